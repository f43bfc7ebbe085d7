#include "view/tui/outline.h"

#include "format/wall.h"
#include "view/tui/terminal.h"

#define GAP 2
#define INDENT 3
#define LEAST_WIDTH 13
/* The first rows decide how wide the columns are. */
#define MEASURED_ROWS 1000

enum fold {
	FOLD_CLOSED = 1,
	FOLD_OPEN,
	FOLD_DEEP
};

void outline_widen(struct profile_options *options, const struct header *header)
{
	options->detail = DERIVE_DETAIL;
	options->key_parts |= KEY_TASK;
	vector_each(event, &header->events) {
		options->key_parts |= (*event)->attr.sample_type & PERF_SAMPLE_CPU ? KEY_CPU : 0;
		options->key_parts |= event_is_wall(*event) ? KEY_STATE : 0;
		options->blocks |= !!((*event)->attr.branch_sample_type & PERF_SAMPLE_BRANCH_ANY);
	}
	if (options->weighing == WEIGH_BRANCHES)
		options->dimensions |= DIMENSION_BIT(DIMENSION_FROM_MODULE) |
				       DIMENSION_BIT(DIMENSION_FROM_FUNCTION) |
				       DIMENSION_BIT(DIMENSION_PREDICTION) |
				       DIMENSION_BIT(DIMENSION_CYCLES);
}

static void counts_free(struct outline *outline)
{
	histogram_free(&outline->histogram);
	profile_free(outline->profile);
	label_style_free(&outline->report.style);
	/* It remembers the nodes of the profile. */
	call_tree_free(&outline->tree);
}

static uint32_t row_event(const struct outline *outline, const struct row *row)
{
	return outline->profile->keys.items[row->key].event;
}

/* Leaves the rows that pass the zoom and the limit. */
static void rows_keep(struct outline *outline, const struct zoom *zoom)
{
	struct histogram *histogram = &outline->histogram;
	size_t kept = 0, of_event = 0;

	vector_each(row, &histogram->rows) {
		if (kept &&
		    row_event(outline, row) != row_event(outline, &histogram->rows.items[kept - 1]))
			of_event = 0;
		if (zoom_has_location(zoom, &histogram->locations.all.items[row->location]) &&
		    (!outline->row_limit || of_event++ < outline->row_limit))
			histogram->rows.items[kept++] = *row;
	}
	histogram->rows.count = kept;
}

void outline_count(struct outline *outline)
{
	struct report_options *report = &outline->report;
	struct profile_options options = outline->source->options;
	struct derive_source source = { outline->source, outline->zoom };
	/* A function's Children include its callees in other binaries. */
	bool zooms_rows = outline->children && report->keys.location_parts & LOCATION_FUNCTION;

	options.key_parts = report->keys.key_parts;
	options.dimensions = report->keys.dimensions;
	options.detail = report_detail(report, outline->inlines);
	options.blocks = false;
	if (zooms_rows)
		source.zoom = (struct zoom){ source.zoom.key_parts, source.zoom.key };
	counts_free(outline);
	outline->profile = profile_derive(&source, 1, &options, report->workers);
	outline->histogram = report_histogram(report, outline->profile, outline->children,
					      outline->callers_first);
	histogram_build(&outline->histogram);
	label_style_find_overloads(&report->style, &outline->profile->locations);
	report_arrange(report, &outline->histogram);
	rows_keep(outline, zooms_rows ? &outline->zoom : &(struct zoom){ 0 });
}

bool outline_has_event(const struct outline *outline, uint32_t event)
{
	const struct profile *source = outline->source;

	for (uint32_t i = event; i < source->events.count; i++)
		if (report_is_member(source, event, i))
			return true;
	return false;
}

/* Settles whether a line is open, and adds it. */
static struct outline_line line_add(struct outline *outline, struct outline_line line)
{
	const struct map_entry *entry = map_find(&outline->folds, line.key);

	if (line.fold != ' ') {
		line.fold = (entry ? entry->number != FOLD_CLOSED : line.is_deep) ? '-' : '+';
		line.is_deep = entry ? entry->number == FOLD_DEEP : line.is_deep;
	}
	vector_push(&outline->lines, line);
	return line;
}

/* Adds the frames of a branch from `first` on. Returns the line under which its children go. */
static struct outline_line branch_add(struct outline *outline, const struct tree_branch *branch,
				      size_t first, size_t level, struct outline_line head)
{
	const struct call_tree *tree = &outline->tree;
	struct buffer *labels = &outline->labels;
	uint64_t whole = outline->table.members.items->whole;
	bool has_children =
		branch < vector_last(&tree->branches) && branch[1].level > branch->level;

	for (size_t i = first; i < branch->length && head.fold == '-'; i++) {
		struct outline_line line = { head.row, NULL, 0,           labels->length,
					     ' ',      true, head.is_deep };

		line.location =
			&outline->profile->locations.all.items[branch_location(tree, branch, i)];
		buffer_fill(labels, ' ', INDENT * (level + (i > first)) + 2);
		if (i == first) {
			buffer_add_string(labels,
					  ink_of_percent(100.0 * (double)branch->weight.period /
							 (double)whole));
			call_graph_value(&outline->report.graph, branch->weight,
					 outline->report.graph.form == GRAPH_FRACTAL ?
						 tree->branches.items[branch->parent].below.period :
						 whole,
					 labels);
			buffer_add_string(labels, INK_PLAIN " ");
		}
		size_t name = labels->length;

		call_graph_frame(&outline->table.graph, tree, branch->start + i, labels);
		line.key = hash_bytes(labels->data + name, labels->length - name,
				      head.key + i - first);
		if (outline->shows_modules && line.location->module) {
			buffer_add_string(labels, INK_FAINT "  ");
			buffer_add_printable(labels, text_of(line.location->module->name));
		}
		buffer_add_char(labels, '\0');
		line.fold = i == first && (has_children || i + 1 < branch->length) ? '+' : ' ';
		line = line_add(outline, line);
		if (i == first) {
			labels->data[line.label + INDENT * level] = line.fold;
			head = line;
		}
	}
	return head;
}

static void tree_add(struct outline *outline, struct outline_line head)
{
	const struct row *row = report_row_first(&outline->table, head.row);
	const struct call_graph_options *graph = &outline->report.graph;
	struct call_tree *tree = &outline->tree;
	AUTO_VECTOR VECTOR(struct fork_head {
		struct outline_line line;
		size_t level;
	}) heads = { 0 };

	call_tree_build(tree, &outline->histogram, row,
			&(struct call_tree_options){ .least_share = graph->threshold / 100,
						     .whole = row->total.period,
						     .is_relative = graph->form == GRAPH_FRACTAL,
						     .by_function = graph->detail == BY_FUNCTION,
						     .starts_at_row = true });
	vector_push(&heads, (struct fork_head){ head, 1 });
	for (const struct tree_branch *branch = tree->branches.items + 1;
	     branch <= vector_last(&tree->branches); branch++) {
		struct fork_head parent = heads.items[branch->parent];
		/* The row has named its function already. */
		size_t first = branch->is_row && graph->detail == BY_FUNCTION &&
			       outline->histogram.location_parts & LOCATION_FUNCTION;

		vector_push(&heads, (struct fork_head){ branch_add(outline, branch, first,
								   parent.level, parent.line),
							parent.level + (first < branch->length) });
	}
}

static void lines_make(struct outline *outline)
{
	/* In a hierarchy: the latest line of each height. */
	struct outline_line above[SORT_KEY_LIMIT + 1] = { 0 };

	outline->lines.count = outline->labels.length = 0;
	vector_each(row, &outline->rows) {
		unsigned height = row->row->height;
		const struct outline_line *parent =
			above[height + 1].row ? &above[height + 1] : NULL;

		if (parent && parent->fold != '-') {
			above[height] = *parent;
			continue;
		}
		row->is_deep = (parent ? parent->is_deep : outline->opens_all) &&
			       (height || report_row_has_graph(&outline->table, row->row));
		struct outline_line line = above[height] = line_add(outline, *row);

		if (line.fold == '-' && !height)
			tree_add(outline, line);
	}
}

/* Whether a row has any frame under it but its own. */
static bool row_has_tree(const struct outline *outline, const struct row *row)
{
	if (outline->report.graph.form == GRAPH_NONE || !row->total.samples)
		return false;
	return !outline->children || !outline->callers_first ||
	       !(outline->histogram.location_parts & LOCATION_FUNCTION) ||
	       row->total.samples > row->own.samples;
}

static void row_consider(struct outline *outline, const struct row *row, struct buffer *text)
{
	struct report_table *table = &outline->table;
	const struct location *location = &outline->histogram.locations.all.items[row->location];
	size_t widths[SORT_KEY_LIMIT] = { 0 };

	text->length = 0;
	for (size_t i = 0; i < table->columns.count; i++) {
		size_t start = text->length;

		if (!table->columns.keys[i]->measure &&
		    (!row->height ||
		     report_column_level(table, i) <= report_row_level(&outline->report, row)))
			report_cell_add(table, row, i, text);
		if (outline->rows.count < MEASURED_ROWS && !outline->report.widths[i])
			widths[i] = terminal_width(text_after(buffer_text(text), start));
		buffer_add_char(text, '\n');
	}
	if (!row->height && !strcasestr(buffer_string(text), buffer_string(&outline->search)))
		return;
	for (size_t i = 0; i < table->columns.count; i++)
		table->widths[i] = MAX_OF(table->widths[i], widths[i]);
	vector_push(
		&outline->rows,
		(struct outline_line){
			row, location,
			hash_bytes(text->data, text->length,
				   location->symbol && !row->height ? location->symbol->start : 0),
			.fold = row->height || row_has_tree(outline, report_row_first(table, row)) ?
					'+' :
					' ' });
}

void outline_choose(struct outline *outline)
{
	AUTO_BUFFER struct buffer text = { 0 };
	size_t count = outline->header->events.count;

	if (!outline->has_chosen_event && outline->source->counts.count) {
		outline->event = groups_slot(outline->source->options.groups,
					     profile_busiest_event(outline->source))
					 .table;
		outline->has_chosen_event = true;
	}
	for (size_t tries = 0; tries < count && !outline_has_event(outline, outline->event);
	     tries++)
		outline->event = (uint32_t)((outline->event + 1) % count);
	report_table_start(&outline->table, &outline->report, &outline->histogram, outline->event);
	outline->rows.count = 0;
	vector_each(row, &outline->histogram.rows)
		if (row_event(outline, row) == outline->event &&
		    report_row_is_shown(&outline->table, row))
			row_consider(outline, row, &text);
	lines_make(outline);
}

void outline_toggle(struct outline *outline, const struct outline_line *line, bool is_deep)
{
	bool closes = line->fold == '-' && (!is_deep || line->is_deep);

	map_insert(&outline->folds, line->key)->number = closes  ? FOLD_CLOSED :
							 is_deep ? FOLD_DEEP :
								   FOLD_OPEN;
	lines_make(outline);
}

void outline_free(struct outline *outline)
{
	counts_free(outline);
	vector_free(&outline->table.members);
	vector_free(&outline->rows);
	vector_free(&outline->lines);
	buffer_free(&outline->search);
	buffer_free(&outline->labels);
	map_free(&outline->folds);
}

void outline_fit(struct outline *outline, size_t width)
{
	const struct sort_keys *columns = &outline->table.columns;
	size_t *widths = outline->widths, total = 0;

	for (size_t i = 0; i < columns->count; i++)
		total += GAP + (widths[i] = outline->table.widths[i]);
	/* Takes from the widest, where a function counts a third. */
	for (size_t most = 1; total > width && most; total--) {
		size_t widest = most = 0;

		for (size_t i = 0; i < columns->count; i++) {
			const struct sort_key *key = columns->keys[i];
			size_t size = strstr(key->name, "symbol") ? widths[i] / 3 : widths[i];

			if (!key->measure && widths[i] > LEAST_WIDTH && size > most) {
				most = size;
				widest = i;
			}
		}
		widths[widest] -= !!most;
	}
}

void outline_format(const struct outline *outline, const struct outline_line *line,
		    struct buffer *out)
{
	const struct report_table *table = &outline->table;

	if (line && line->is_frame) {
		if (outline->report.is_hierarchy)
			buffer_fill(out, ' ',
				    (size_t)LEVEL_INDENT *
					    report_row_level(&outline->report, line->row));
		buffer_add_string(out, outline->labels.data + line->label);
		return;
	}
	if (line && outline->report.is_hierarchy)
		buffer_fill(out, ' ',
			    (size_t)LEVEL_INDENT * report_row_level(&outline->report, line->row));
	buffer_format(out, line ? "%c " : INK_BOLD "%c ", line ? line->fold : ' ');
	for (size_t i = 0; i < table->columns.count; i++) {
		const struct sort_key *key = table->columns.keys[i];
		size_t start = out->length;

		if (outline->report.is_hierarchy && !key->measure) {
			report_level_add(table, line ? line->row : NULL, out);
			break;
		}
		if (line)
			report_cell_add(table, line->row, i, out);
		else
			buffer_format(out, "%*s",
				      key->heading_on_right ? (int)outline->widths[i] : 0,
				      report_heading(table, i));
		if (line && measure_is_share(key->measure)) {
			AUTO_FREE char *shares = text_copy(text_after(buffer_text(out), start));

			out->length = start;
			buffer_format(out, "%s%s" INK_PLAIN, ink_of_percent(strtod(shares, NULL)),
				      shares);
		}
		if (i + 1 == table->columns.count)
			break;
		terminal_fit(out, start, outline->widths[i]);
		buffer_fill(out, ' ', GAP);
	}
}
