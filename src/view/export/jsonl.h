/* A sink that writes a line of JSON for each sample, in time order, as the recording is read. */
#pragma once

#include "analysis/profile/filter.h"
#include "view/export/export.h"

struct jsonl {
	const struct export_options *options;
	const struct filter *filter;
	const struct event *event; /* NULL for all */
	const struct groups *cores; /* which other events count for that one */
	bool inlines; /* and lines */
	size_t max_stack;
	bool has_written;
};

struct sink jsonl_sink(struct jsonl *jsonl);
/* After the replay, even one that failed. */
void jsonl_finish(const struct replay *replay);
