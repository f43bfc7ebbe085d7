/* A row's call tree as text, in the forms of perf report -g. */
#pragma once

#include "analysis/report/histogram.h"
#include "view/labels.h"

struct call_tree;

struct call_graph_options {
	enum {
		GRAPH_ABSOLUTE,
		GRAPH_FRACTAL,
		GRAPH_FLAT,
		GRAPH_FOLDED,
		GRAPH_NONE
	} form;
	enum {
		ORDER_DEFAULT,
		ORDER_CALLER,
		ORDER_CALLEE
	} order;
	bool is_as_perf; /* "(inlined)" follows a frame's line, and not its function */
	enum {
		BY_FUNCTION,
		BY_LINE,
		BY_ADDRESS
	} detail;
	enum {
		VALUE_PERCENT,
		VALUE_PERIOD,
		VALUE_COUNT
	} value;
	bool has_branches; /* the word "branch" was given */
	double threshold; /* a percentage */
	unsigned limit; /* on the stacks or topmost branches of a row; 0 for none */
} DESIGNATED;

/* Applies the words of a -g, in any order. */
MUST_USE struct error *call_graph_parse(struct call_graph_options *options, const char *words);

struct call_graph {
	const struct call_graph_options *options;
	const struct label_style *style;
	const struct histogram *histogram;
	const char *separator; /* of folded frames */
	bool row_names_function; /* in its first column, so the graph need not repeat it */
};

/* The name of the frame at a position in the tree's `locations`, and the figure of a branch. */
void call_graph_frame(const struct call_graph *graph, const struct call_tree *tree, size_t position,
		      struct buffer *out);
void call_graph_value(const struct call_graph_options *options, struct weight weight,
		      uint64_t whole, struct buffer *out);

/* Whether a row is heavy enough to have any graph. `whole` is the period of its event. */
bool call_graph_is_shown(const struct call_graph_options *options, const struct row *row,
			 uint64_t whole);
/* `tree` is scratch space, for one thread. */
void call_graph_format(const struct call_graph *graph, const struct row *row, uint64_t whole,
		       struct call_tree *tree, struct buffer *out);
