#include "view/report/comparison.h"

#include <math.h>
#include <stdio.h>

#include "format/wall.h"
#include "view/export/export.h"

#define TOTAL_NAME "[total]"
#define PERF_COLUMN 7
#define PERF_WIDE_COLUMN 14
#define PERF_FORMULA_COLUMN 70

struct table {
	const struct comparison_style *style;
	const struct comparison *comparison;
	bool is_time;
	VECTOR(struct column {
		void (*add)(const struct table *table, const struct compared_row *row, size_t index,
			    struct buffer *out);
		size_t index; /* of a side or a key */
		char heading[32];
		bool is_on_left;
		size_t width;
	} DESIGNATED) columns;
};

static bool row_is_shown(const struct comparison_style *style, const struct comparison *comparison,
			 const struct compared_row *row)
{
	double share = 0;

	for (size_t side = 0; side < comparison->layout->side_count; side++)
		share = fmax(share, row->sides[side].share.value);
	return 100 * share >= style->report.least_percent &&
	       (row->sides->samples || !style->is_baseline_only);
}

static void baseline_add(const struct table *table, const struct compared_row *row, size_t side,
			 struct buffer *out)
{
	if (row->sides[side].samples)
		buffer_format(out, "%.2f%s", 100 * row->sides[side].share.value,
			      table->style->report.separator ? "" : "%");
}

static void period_add(const struct table *table, const struct compared_row *row, size_t side,
		       struct buffer *out)
{
	if (!table->style->is_as_perf || !side || row->sides[side].samples)
		buffer_format(out, "%.0f", row->sides[side].weight.value);
}

static void amount_add(const struct table *table, const struct compared_row *row, size_t side,
		       struct buffer *out)
{
	if (table->is_time && !table->style->report.separator)
		buffer_format(out, "%.1f ms", row->sides[side].weight.value / 1e6);
	else
		period_add(table, row, side, out);
}

/* Larger changes have no decimals, which the samples would not bear out. */
static void growth_add(const char *sign, double part, double whole, struct buffer *out)
{
	double percent = 100 * fabs(part) / whole;

	buffer_format(out, "%s%.*f%%", sign, percent < 9.95, percent);
}

static void change_add(const struct table *table, const struct compared_row *row, size_t side,
		       struct buffer *out)
{
	enum computation computation = table->style->computation;
	double old = standing_estimate(row->sides, computation).value;
	double new = standing_estimate(&row->sides[side], computation).value;

	if (table->style->is_as_perf && !row->sides[side].samples)
		return;
	if (computation <= COMPUTE_DELTA)
		buffer_format(out, "%+.2f%%", 100 * (new - old));
	else if (computation == COMPUTE_WEIGHTED)
		buffer_format(out, "%.0f",
			      row_weighted_difference(row, side, table->style->factors));
	else if (old > 0 && computation == COMPUTE_RATIO)
		buffer_format(out, "%f", new / old);
	else if (old > 0)
		growth_add(new < old ? "-" : "+", new - old, old, out);
}

/* A share's whole; for a side of several runs, the one that gives their mean share. */
static double whole_of(const struct table *table, const struct compared_row *row, size_t side)
{
	const struct standing *standing = row->sides[side].samples ?
						  &row->sides[side] :
						  &table->comparison->total.sides[side];

	return standing->share.value > 0 ? standing->weight.value / standing->share.value : 0;
}

static void formula_add(const struct table *table, const struct compared_row *row, size_t side,
			struct buffer *out)
{
	const struct comparison_style *style = table->style;
	double old = row->sides->weight.value, new = row->sides[side].weight.value;

	if (style->is_as_perf && !row->sides[side].samples)
		return;
	if (style->computation <= COMPUTE_DELTA)
		buffer_format(out, "(%.0f * 100 / %.0f) - (%.0f * 100 / %.0f)", new,
			      whole_of(table, row, side), old, whole_of(table, row, 0));
	else if (style->computation == COMPUTE_WEIGHTED)
		buffer_format(out, "(%.0f * %.0f) - (%.0f * %.0f)", new, style->factors[1], old,
			      style->factors[0]);
	else
		buffer_format(out, "%.0f / %.0f%s", new, old,
			      style->computation == COMPUTE_ABSOLUTE ? " - 1" : "");
}

static void margin_add(const struct table *table, const struct compared_row *row, size_t side,
		       struct buffer *out)
{
	enum computation computation = table->style->computation;
	double old = standing_estimate(row->sides, computation).value;
	double margin = standing_estimate(&row->sides[side], computation).margin;

	if (computation <= COMPUTE_DELTA)
		buffer_format(out, "±%.2f%%", 100 * margin);
	else if (old > 0 && computation == COMPUTE_RATIO)
		buffer_format(out, "±%.2f", margin / old);
	else if (old > 0)
		growth_add("±", margin, old, out);
}

/* NULL for a row that both sides have, or neither. */
static const char *presence_of(const struct compared_row *row, size_t side)
{
	if (!row->sides->samples == !row->sides[side].samples)
		return NULL;
	return row->sides->samples ? "vanished" : "new";
}

static bool fails_gate(const struct comparison_style *style, const struct comparison *comparison,
		       const struct compared_row *row, size_t side)
{
	return style->gate && row_is_regression(comparison, row, side, style->gate);
}

static void note_add(const struct table *table, const struct compared_row *row, size_t side,
		     struct buffer *out)
{
	const char *presence = presence_of(row, side);
	const char *verdict = fails_gate(table->style, table->comparison, row, side) ?
				      "regression" :
			      row_is_noise(row, side, table->style->computation) ? "noise" :
										   NULL;

	buffer_format(out, "%s%s%s", presence ?: "", presence && verdict ? " " : "", verdict ?: "");
}

static struct cell cell_of(const struct comparison_style *style, const struct compared_row *row)
{
	return (struct cell){ &style->report.style, &row->key, row->location };
}

static void key_add(const struct table *table, const struct compared_row *row, size_t key,
		    struct buffer *out)
{
	const struct comparison_style *style = table->style;
	size_t start = out->length;

	if (row->location)
		sort_key_format(style->report.keys.keys[key], cell_of(style, row), out);
	else if (!key)
		buffer_add_string(out, TOTAL_NAME);
	report_separator_hide(&style->report, start, out);
}

/* Several sides' columns are numbered, as in perf. */
static void column_add(struct table *table, __typeof__(key_add) *add, const char *heading,
		       size_t index)
{
	struct column column = { .add = add,
				 .index = index,
				 .is_on_left = add == key_add || add == note_add };

	snprintf(column.heading, sizeof(column.heading),
		 add != key_add && table->comparison->layout->side_count > 2 ? "%s/%zu" : "%s",
		 heading, index);
	if (table->style->is_as_perf && add != key_add)
		column.width = add == formula_add ? PERF_FORMULA_COLUMN :
			       add == period_add || (add == change_add &&
						     table->style->computation >= COMPUTE_RATIO) ?
						    PERF_WIDE_COLUMN :
						    PERF_COLUMN;
	vector_push(&table->columns, column);
}

static void noise_columns_add(struct table *table, size_t side)
{
	/* The margins are those of plain differences. */
	if (table->style->is_as_perf || table->style->computation == COMPUTE_WEIGHTED)
		return;
	column_add(table, margin_add, "Margin", side);
	column_add(table, note_add, "Note", side);
}

/* With a separator, the columns that perf has keep their numbers. */
static void columns_choose(struct table *table)
{
	static const char *const headings[] = {
		[COMPUTE_DELTA_ABS] = "Delta Abs", "Delta", "Ratio", "Weighted diff", "Change"
	};
	const struct report_options *report = &table->style->report;
	bool is_absolute = table->style->computation == COMPUTE_ABSOLUTE;
	size_t sides = table->comparison->layout->side_count;

	column_add(table, is_absolute ? amount_add : baseline_add, "Baseline", 0);
	if (report->shows_period)
		column_add(table, period_add, "Base period", 0);
	for (size_t side = 1; side < sides; side++) {
		if (is_absolute)
			column_add(table, amount_add, "Compared", side);
		column_add(table, change_add, headings[table->style->computation], side);
		if (table->style->shows_formula)
			column_add(table, formula_add, "Formula", side);
		if (report->shows_period)
			column_add(table, period_add, "Period", side);
		if (!report->separator)
			noise_columns_add(table, side);
	}
	for (size_t key = 0; key < report->keys.count; key++)
		column_add(table, key_add, report->keys.keys[key]->heading, key);
	for (size_t side = 1; report->separator && side < sides; side++)
		noise_columns_add(table, side);
}

/* Without a row, adds the headings. Widens the columns as needed. */
static void line_add(struct table *table, const struct compared_row *row, struct buffer *out)
{
	const char *separator = table->style->report.separator;

	buffer_add_string(out, !row ? "# " : separator ? "" : "  ");
	vector_each(column, &table->columns) {
		size_t start = out->length;

		if (row)
			column->add(table, row, column->index, out);
		else
			buffer_add_string(out, column->heading);
		/* The sign of a margin takes two bytes. */
		size_t spare = row && column->add == margin_add && out->length > start;
		bool is_last = column == vector_last(&table->columns);
		bool is_padded =
			table->style->is_as_perf ? !row || !is_last : !separator && !is_last;
		bool is_on_left = column->is_on_left || (separator && row);

		column->width = MAX_OF(column->width, out->length - start - spare);
		if (is_padded)
			buffer_pad(out, start,
				   (is_on_left ? -1 : 1) * (int)(column->width + spare));
		buffer_add_string(out, is_last ? "\n" : separator ?: "  ");
	}
}

static void lines_add(struct table *table, struct buffer *out)
{
	const struct comparison_style *style = table->style;
	size_t start = out->length;

	line_add(table, NULL, out);
	vector_each(column, &table->columns) {
		if (style->report.separator)
			break;
		buffer_add_string(out, column == table->columns.items ? "# " : "  ");
		buffer_fill(out, '.', column->width);
	}
	buffer_add_string(out, style->report.separator ? "" : "\n#\n");
	out->length = style->report.is_quiet ? start : out->length;
	if (style->computation == COMPUTE_ABSOLUTE)
		line_add(table, &table->comparison->total, out);
	vector_each(row, &table->comparison->rows) {
		if (row_is_shown(style, table->comparison, row))
			line_add(table, row, out);
	}
}

static void sources_add(const struct comparison_style *style, const struct run_layout *layout,
			struct buffer *out)
{
	buffer_add_string(out, "# Data files:\n");
	for (size_t run = 0; run < layout->run_count; run++) {
		buffer_format_printable(out, "#  [%u] %s", layout->sides[run], style->sources[run]);
		buffer_add_string(out, layout->sides[run] ? " \n" : " (Baseline)\n");
	}
	buffer_add_string(out, "#\n");
}

void comparison_format(const struct comparison_style *style, const struct comparison *comparison,
		       struct buffer *out)
{
	const struct event *event = comparison_event(comparison);
	struct table table = { style, comparison, event_counts_time(event) };

	if (!style->report.is_quiet) {
		buffer_format_printable(out, "# Event '%s", event->name);
		buffer_add_string(out, "'\n#\n");
		if (style->is_as_perf && comparison->layout->side_count > 2)
			sources_add(style, comparison->layout, out);
	}
	size_t start = out->length;

	columns_choose(&table);
	lines_add(&table, out); /* to measure them */
	out->length = start;
	lines_add(&table, out);
	vector_free(&table.columns);
}

static void standing_add_json(const char *key, const struct standing *standing,
			      struct json_writer *json)
{
	json_open(json, key, '{');
	json_add_format(json, "weight", "%.17g", standing->weight.value);
	json_add_format(json, "percent", "%.6g", 100 * standing->share.value);
	json_add_number(json, "samples", standing->samples);
	json_close(json, "}");
}

static void row_add_json(const struct comparison_style *style, const struct comparison *comparison,
			 const struct compared_row *row, size_t side, struct json_writer *json)
{
	const struct standing *old = row->sides, *new = &row->sides[side];
	const struct sort_keys *keys = &style->report.keys;

	json_open(json, row == &comparison->total ? "total" : NULL, '{');
	for (size_t key = 0; row->location && key < keys->count; key++) {
		AUTO_BUFFER struct buffer cell = { 0 };

		sort_key_format(keys->keys[key], cell_of(style, row), &cell);
		json_add_text(json, keys->keys[key]->name, buffer_text(&cell));
	}
	standing_add_json("old", old, json);
	standing_add_json("new", new, json);
	if (old->weight.value > 0) {
		json_add_format(json, "change_percent", "%.6g",
				100 * (new->weight.value / old->weight.value - 1));
		json_add_format(json, "change_margin", "%.6g",
				100 * new->weight.margin / old->weight.value);
	} else {
		json_add_raw(json, "change_percent", "null");
		json_add_raw(json, "change_margin", "null");
	}
	json_add_format(json, "delta", "%.6g", 100 * (new->share.value - old->share.value));
	json_add_format(json, "delta_margin", "%.6g", 100 * new->share.margin);
	json_add_string(json, "status", presence_of(row, side) ?: "matched");
	json_add_bool(json, "noise", row_is_noise(row, side, style->computation));
	json_add_bool(json, "regression", fails_gate(style, comparison, row, side));
	json_close(json, "}");
}

static void sources_add_json(const struct comparison_style *style, const struct run_layout *layout,
			     size_t side, struct json_writer *json)
{
	json_open(json, side ? "new" : "old", '[');
	for (size_t run = 0; run < layout->run_count; run++)
		if (layout->sides[run] == side)
			json_add_string(json, NULL, style->sources[run]);
	json_close(json, "]");
}

/* The recordings of the baseline and of one side. */
static void losses_add_json(const struct comparison_style *style, const struct run_layout *layout,
			    size_t side, struct json_writer *json)
{
	json_break_line(json);
	json_open(json, "recordings", '[');
	for (size_t run = 0; run < layout->run_count; run++) {
		const struct run_losses *losses = &style->losses[run];

		if (layout->sides[run] && layout->sides[run] != side)
			continue;
		json_open(json, NULL, '{');
		json_add_string(json, "name", style->sources[run]);
		json_add_number(json, "samples", losses->quality.samples);
		losses_format_json(&losses->quality, json);
		json_add_bool(json, "damaged", losses->is_damaged);
		json_close(json, "}");
	}
	json_close(json, "]");
}

static void verdict_add_json(const struct gate *gate, const struct comparison *comparison,
			     size_t side, struct json_writer *json)
{
	static const char *const names[] = { [GATE_PASS] = "pass",
					     [GATE_INCONCLUSIVE] = "inconclusive",
					     [GATE_REGRESSION] = "regression" };
	AUTO_BUFFER struct buffer doubt = { 0 };

	json_break_line(json);
	json_add_string(json, "verdict", names[gate_judge(gate, comparison, side, &doubt)]);
	if (doubt.length)
		json_add_text(json, "reason", buffer_text(&doubt));
}

void comparison_format_json(const struct comparison_style *style,
			    const struct comparison *comparison, struct json_writer *json)
{
	const struct event *event = comparison_event(comparison);

	for (size_t side = 1; side < comparison->layout->side_count; side++) {
		json_break_line(json);
		json_open(json, NULL, '{');
		json_add_string(json, "event", event->name);
		json_add_string(json, "unit", export_unit(event_counts_time(event)));
		sources_add_json(style, comparison->layout, 0, json);
		sources_add_json(style, comparison->layout, side, json);
		losses_add_json(style, comparison->layout, side, json);
		if (style->gate)
			verdict_add_json(style->gate, comparison, side, json);
		json_break_line(json);
		row_add_json(style, comparison, &comparison->total, side, json);
		json_break_line(json);
		json_open(json, "rows", '[');
		vector_each(row, &comparison->rows) {
			if (!row_is_shown(style, comparison, row) ||
			    !(row->sides->samples || row->sides[side].samples))
				continue;
			json_break_line(json);
			row_add_json(style, comparison, row, side, json);
		}
		json_close(json, "]}");
	}
}

void regression_format(const struct comparison_style *style, const struct compared_row *row,
		       size_t side, struct buffer *out)
{
	const struct sort_keys *keys = &style->report.keys;
	double old = row->sides->weight.value;

	for (size_t key = 0; row->location && key < keys->count; key++) {
		sort_key_format(keys->keys[key], cell_of(style, row), out);
		buffer_add_char(out, ' ');
	}
	buffer_add_string(out, row->location ? "" : "the total ");
	if (old > 0) {
		growth_add("grew by ", row->sides[side].weight.value - old, old, out);
		growth_add(" ±", row->sides[side].weight.margin, old, out);
	} else {
		buffer_format(out, "is new, and takes %.2f%%", 100 * row->sides[side].share.value);
	}
}
