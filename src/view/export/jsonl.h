/* A sink that writes a line of JSON for each sample, in time order, as the recording is read. */
#pragma once

#include "view/export/export.h"

struct jsonl {
	const struct export_options *options;
	const struct event *event; /* NULL for all */
	const struct groups *cores; /* which other events count for that one */
	bool inlines; /* and lines */
	size_t max_stack;
	bool has_written;
};

struct sink jsonl_sink(struct jsonl *jsonl);
/* Keeps the samples of `event`. */
struct sample_filter jsonl_filter(struct jsonl *jsonl);
