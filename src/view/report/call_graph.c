#include "view/report/call_graph.h"

#include "analysis/report/call_tree.h"

#define MARGIN "            "
#define BAR "|          "
#define NO_BAR "           "
#define LEVEL_WIDTH (sizeof(BAR) - 1)

struct printer {
	const struct call_graph *graph;
	const struct call_tree *tree;
	uint64_t whole;
	struct buffer *out;
};

/* The position of the first of `words` that starts with `word`, or -1. */
static int word_find(const char *words, struct text word)
{
	struct text rest = text_of(words), other;

	for (int position = 0; word.length && text_word(&rest, &other); position++) {
		other.length = MIN_OF(other.length, word.length);
		if (text_equal(word, other))
			return position;
	}
	return -1;
}

static struct error *number_apply(struct call_graph_options *options, struct text word,
				  bool is_first)
{
	AUTO_FREE char *string = text_copy(word);
	char *end;
	double number = strtod(string, &end);

	if (end == string || *end || !(number >= 0 && number <= (is_first ? 100 : UINT32_MAX)))
		return error_new(
			"'%s' is none of graph, fractal, flat, folded, none; caller, callee; "
			"function, srcline, address; percent, period, count; or a percentage",
			string);
	if (is_first)
		options->threshold = number;
	else
		options->limit = (unsigned)number;
	return NULL;
}

struct error *call_graph_parse(struct call_graph_options *options, const char *words)
{
	size_t numbers = 0;

	for (struct text rest = text_of(words), word; text_split(&rest, ',', &word);) {
		int form = word_find("graph fractal flat folded none", word);
		int order = word_find("caller callee", word);
		int detail = word_find("function srcline address", word);
		int value = word_find("percent period count", word);

		if (form >= 0)
			options->form = form;
		else if (order >= 0)
			options->order = ORDER_CALLER + order;
		else if (detail >= 0)
			options->detail = detail;
		else if (value >= 0)
			options->value = value;
		else if (text_is(word, "branch"))
			options->has_branches = true;
		else
			TRY(number_apply(options, word, !numbers++));
	}
	return NULL;
}

void call_graph_frame(const struct call_graph *graph, const struct call_tree *tree, size_t position,
		      struct buffer *out)
{
	const struct location *location =
		&graph->histogram->profile->locations.all.items[tree->locations.items[position]];
	bool marks_last = graph->options->is_as_perf && graph->options->detail != BY_FUNCTION;

	(marks_last ? label_unmarked_function : label_function)(graph->style, location, 0, out);
	if (graph->options->detail == BY_FUNCTION)
		return;
	if (location->file) {
		buffer_add_char(out, ' ');
		label_line(graph->style, location, out);
	} else if (location->symbol) {
		buffer_format(out, " +%lu", location->offset - location->symbol->start);
	}
	if (marks_last)
		label_inlined_mark(location, out);
	if (tree->notes.count)
		label_branch_note(&tree->notes.items[position], out);
}

static void frame_add(const struct printer *printer, const struct tree_branch *branch, size_t index)
{
	call_graph_frame(printer->graph, printer->tree, branch->start + index, printer->out);
}

void call_graph_value(const struct call_graph_options *options, struct weight weight,
		      uint64_t whole, struct buffer *out)
{
	if (options->value == VALUE_PERCENT)
		label_percent(weight.period, whole, out);
	else
		buffer_add_decimal(
			out, options->value == VALUE_PERIOD ? weight.period : weight.samples, 0, 0);
}

static void value_add(const struct printer *printer, struct weight weight, uint64_t whole)
{
	size_t start = printer->out->length;

	call_graph_value(printer->graph->options, weight, whole, printer->out);
	if (printer->graph->options->value == VALUE_PERCENT)
		label_colour(printer->graph->style, weight.period, whole, start, printer->out);
}

/* A branch's frames from `index` on, one a line. */
static void frames_add(const struct printer *printer, const struct tree_branch *branch,
		       size_t index, struct text margin)
{
	for (; index < branch->length; index++) {
		buffer_add_text(printer->out, margin);
		frame_add(printer, branch, index);
		buffer_add_char(printer->out, '\n');
	}
}

static bool shows_hidden(const struct printer *printer, const struct tree_branch *parent)
{
	return printer->graph->options->form == GRAPH_FRACTAL && parent->hidden.period;
}

/* "|--75.00%--", after the margin. */
static void fork_add(const struct printer *printer, const struct tree_branch *parent,
		     struct weight weight, bool is_last)
{
	bool is_relative = printer->graph->options->form == GRAPH_FRACTAL;

	buffer_add_string(printer->out, is_last ? " --" : "|--");
	value_add(printer, weight, is_relative ? parent->below.period : printer->whole);
	buffer_add_string(printer->out, "--");
}

/* Where all of a row's stacks start alike, that start needs no percentage. Extends the margin. */
static void trunk_add(const struct printer *printer, struct buffer *margin)
{
	const struct tree_branch *trunk = &printer->tree->branches.items[1];
	size_t first = printer->graph->row_names_function && trunk->is_row;

	if (first == trunk->length)
		return;
	buffer_add_string(printer->out, MARGIN "|\n" MARGIN "---");
	frame_add(printer, trunk, first);
	buffer_add_char(printer->out, '\n');
	buffer_add_string(margin, "   ");
	frames_add(printer, trunk, first + 1, buffer_text(margin));
}

/* After a branch without children, closes each fork that it is the last of. */
static void forks_close(const struct printer *printer, const struct tree_branch *branch,
			uint32_t top, struct buffer *margin)
{
	const struct tree_branch *branches = printer->tree->branches.items;

	for (; branch->level > top && branch->is_last; branch = &branches[branch->parent]) {
		const struct tree_branch *parent = &branches[branch->parent];

		margin->length -= LEVEL_WIDTH;
		if (!shows_hidden(printer, parent))
			continue;
		buffer_add_text(printer->out, buffer_text(margin));
		fork_add(printer, parent, parent->hidden, true);
		buffer_add_string(printer->out, "[...]\n");
	}
}

static void graph_add(const struct printer *printer, const struct row *row)
{
	const struct tree_branch *branches = printer->tree->branches.items;
	const struct tree_branch *end = branches + printer->tree->branches.count;
	uint32_t top = branches[1].weight.samples == row->total.samples;
	unsigned limit = printer->graph->options->limit, topmost = 0;
	AUTO_BUFFER struct buffer margin = { 0 };

	buffer_add_string(&margin, MARGIN);
	if (top)
		trunk_add(printer, &margin);
	size_t base = margin.length;

	for (const struct tree_branch *branch = branches + 1 + top; branch < end; branch++) {
		const struct tree_branch *parent = &branches[branch->parent];
		bool ends_fork = branch->is_last && !shows_hidden(printer, parent);

		if (branch->level == top + 1 && limit && topmost++ == limit)
			break;
		margin.length = base + (branch->level - top - 1) * LEVEL_WIDTH;
		buffer_add_text(printer->out, buffer_text(&margin));
		buffer_add_string(printer->out, BAR "\n");
		buffer_add_text(printer->out, buffer_text(&margin));
		fork_add(printer, parent, branch->weight, ends_fork);
		frame_add(printer, branch, 0);
		buffer_add_char(printer->out, '\n');
		buffer_add_string(&margin, ends_fork ? NO_BAR : BAR);
		frames_add(printer, branch, 1, buffer_text(&margin));
		if (branch + 1 == end || branch[1].level <= branch->level)
			forks_close(printer, branch, top, &margin);
	}
	buffer_add_char(printer->out, '\n');
}

/* Of the stacks that end with a branch. */
static struct weight branch_ending(const struct tree_branch *branch)
{
	return weight_less(branch->weight, branch->below);
}

static int ending_compare(const void *first, const void *second)
{
	const struct tree_branch *a = *(const struct tree_branch *const *)first;
	const struct tree_branch *b = *(const struct tree_branch *const *)second;

	return COMPARE(branch_ending(b).period, branch_ending(a).period) ?: COMPARE(a, b);
}

static void stack_add(const struct printer *printer, const struct tree_branch *last)
{
	bool is_flat = printer->graph->options->form == GRAPH_FLAT;
	AUTO_VECTOR VECTOR(const struct tree_branch *) path = { 0 };
	const char *before = is_flat ? "\n                " : " ";

	for (const struct tree_branch *branch = last; branch->level;
	     branch = &printer->tree->branches.items[branch->parent])
		vector_push(&path, branch);
	buffer_add_string(printer->out, is_flat ? NO_BAR : "");
	value_add(printer, branch_ending(last), printer->whole);
	while (path.count--) {
		for (size_t i = 0; i < path.items[path.count]->length; i++) {
			buffer_add_string(printer->out, before);
			frame_add(printer, path.items[path.count], i);
			before = is_flat ? before : printer->graph->separator;
		}
	}
	buffer_add_string(printer->out, is_flat ? "\n\n" : "\n");
}

static bool reaches_threshold(const struct call_graph_options *options, uint64_t period,
			      uint64_t whole)
{
	return (double)period >= options->threshold / 100 * (1 - 1e-12) * (double)whole;
}

static void stacks_add(const struct printer *printer)
{
	const struct call_graph_options *options = printer->graph->options;
	AUTO_VECTOR VECTOR(const struct tree_branch *) endings = { 0 };

	vector_each(branch, &printer->tree->branches) {
		struct weight ending = branch_ending(branch);

		if (branch->level && ending.samples &&
		    reaches_threshold(options, ending.period, printer->whole))
			vector_push(&endings, branch);
	}
	vector_sort(&endings, ending_compare);
	for (size_t i = 0; i < endings.count && (!options->limit || i < options->limit); i++)
		stack_add(printer, endings.items[i]);
}

bool call_graph_is_shown(const struct call_graph_options *options, const struct row *row,
			 uint64_t whole)
{
	return options->form == GRAPH_FRACTAL ||
	       (options->form != GRAPH_NONE &&
		reaches_threshold(options, row->total.period, whole));
}

void call_graph_format(const struct call_graph *graph, const struct row *row, uint64_t whole,
		       struct call_tree *tree, struct buffer *out)
{
	const struct call_graph_options *options = graph->options;
	struct printer printer = { graph, tree, whole, out };

	call_tree_build(
		tree, graph->histogram, row,
		&(struct call_tree_options){ .least_share = options->threshold / 100,
					     .whole = whole,
					     .is_relative = options->form == GRAPH_FRACTAL,
					     .by_function = options->detail == BY_FUNCTION });
	if (tree->branches.count == 1)
		return;
	if (options->form == GRAPH_FLAT || options->form == GRAPH_FOLDED)
		stacks_add(&printer);
	else
		graph_add(&printer, row);
}
