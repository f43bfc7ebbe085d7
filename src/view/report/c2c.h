/* Contended cache lines, in the tables of perf c2c report --stdio. */
#pragma once

#include "view/report/c2c_graphs.h"

struct c2c_style {
	bool only_totals, hides_source, full_paths;
	unsigned node_detail; /* 1 for each node's shares, and 2 for its CPUs */
	struct c2c_graphs *graphs; /* or NULL */
};

void c2c_format(const struct c2c *c2c, const struct header *header, const struct c2c_style *style,
		struct buffer *out);
