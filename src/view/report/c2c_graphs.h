/* The call graphs under the rows of c2c report. */
#pragma once

#include "analysis/events/c2c.h"
#include "analysis/report/call_tree.h"
#include "view/report/call_graph.h"

/* Set the first two fields, and leave the rest zeroed. */
struct c2c_graphs {
	struct call_graph_options options;
	struct label_style style;

	struct histogram histogram;
	VECTOR(const struct row *) rows; /* by the ids of the users */
	struct call_tree tree;
} DESIGNATED;

/* `stacks` is the finished profile of struct c2c_options, and is borrowed. */
void c2c_graphs_build(struct c2c_graphs *graphs, const struct profile *stacks);
/* The percentages are of all the accesses to the line. */
void c2c_graphs_add(struct c2c_graphs *graphs, const struct line_user *user,
		    const struct cache_line *line, struct buffer *out);
void c2c_graphs_free(struct c2c_graphs *graphs);
