/* --dlfilter: a shared object that was built for perf, as a link in the chain of filters. */
#pragma once

#include "analysis/profile/filter.h"

struct dlfilter;

struct dlfilter_options {
	const char *file; /* without a slash, it is sought here, in `folder`, and by the loader */
	const char *folder;
	char **arguments;
	size_t argument_count;
	/* The filter is called early, before this one, and again for what this one keeps. */
	struct filter *filter;
	/* What it prints goes to `worker->out`, and so stays in its place among the sink's text. */
	bool joins_text;
} DESIGNATED;

/* Loads it, and calls its start(). The options are borrowed. Sets `*dlfilter` even if it fails. */
MUST_USE struct error *dlfilter_open(const struct dlfilter_options *options,
				     struct dlfilter **dlfilter);
/* Adds it to the chain that runs before `sink`. */
void dlfilter_link(struct dlfilter *dlfilter, filter_chain *chain, struct sink *sink);
/* Calls its stop(), and frees it. NULL is ignored. */
MUST_USE struct error *dlfilter_close(struct dlfilter *dlfilter);

/* Adds a line for each filter in a folder, and with `is_verbose` its longer description. */
void dlfilters_list(const char *folder, bool is_verbose, struct buffer *out);
