#include "view/report/c2c_graphs.h"

void c2c_graphs_build(struct c2c_graphs *graphs, const struct profile *stacks)
{
	graphs->histogram = (struct histogram){ stacks, .callers_first = graphs->options.order ==
									 ORDER_CALLER };
	histogram_build(&graphs->histogram);
	label_style_find_overloads(&graphs->style, &stacks->locations);
	vector_each(row, &graphs->histogram.rows) {
		uint32_t user = stacks->keys.items[row->key].cpu;

		vector_extend(&graphs->rows, (size_t)user + 1);
		graphs->rows.items[user] = row;
	}
}

void c2c_graphs_add(struct c2c_graphs *graphs, const struct line_user *user,
		    const struct cache_line *line, struct buffer *out)
{
	const struct row *row = user->id < graphs->rows.count ? graphs->rows.items[user->id] : NULL;
	struct call_graph graph = { &graphs->options, &graphs->style, &graphs->histogram, ";" };

	if (row && call_graph_is_shown(&graphs->options, row, line->accesses.period))
		call_graph_format(&graph, row, line->accesses.period, &graphs->tree, out);
}

void c2c_graphs_free(struct c2c_graphs *graphs)
{
	label_style_free(&graphs->style);
	histogram_free(&graphs->histogram);
	vector_free(&graphs->rows);
	call_tree_free(&graphs->tree);
}
