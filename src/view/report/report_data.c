/* A report's rows for programs: JSON and CSV. A group's row becomes one for each member. */

#include "view/export/export.h"
#include "view/report/report.h"
#include "view/spool.h"

struct sheet {
	struct report_table table;
	bool is_json;
	struct buffer out, cell;
	struct json_writer json;
};

/* A spreadsheet runs a cell that starts like a formula, in quotes too. An apostrophe stops it. */
static void csv_text_add(struct text text, struct buffer *out)
{
	struct text start = text_trim(text);

	buffer_add_string(out, start.length && strchr("=+-@", start.data[0]) ? "\"'" : "\"");
	for (size_t i = 0; i < text.length; i++)
		buffer_fill(out, text.data[i], 1 + (text.data[i] == '"'));
	buffer_add_char(out, '"');
}

/* Moves `cell` to the output. `key` is for JSON. */
static void cell_move(struct sheet *sheet, const char *key, bool is_text)
{
	struct text text = buffer_text(&sheet->cell);

	if (!is_text)
		buffer_add_text(sheet->is_json ? json_begin_value(&sheet->json, key) : &sheet->out,
				text);
	else if (sheet->is_json)
		json_add_text(&sheet->json, key, text);
	else
		csv_text_add(text, &sheet->out);
	sheet->cell.length = 0;
}

/* Starts with an event's name, which is "a + b" where kinds of core count as one. */
static void line_begin(struct sheet *sheet, const char *key, uint32_t event)
{
	const struct profile *profile = sheet->table.histogram->profile;
	AUTO_FREE char *name = groups_event_name(profile->options.groups, profile->header, event);

	if (sheet->is_json) {
		json_break_line(&sheet->json);
		json_open(&sheet->json, NULL, '{');
	}
	buffer_add_printable(&sheet->cell, text_of(name));
	cell_move(sheet, key, true);
}

static void measure_add(enum measure measure, struct figure figure, struct buffer *out)
{
	if (measure_is_share(measure))
		buffer_format(out, "%.4f",
			      figure.whole ? 100 * (double)figure.part / (double)figure.whole : 0);
	else if (measure_is_mean(measure))
		buffer_format(out, "%.4f", figure_ratio(figure));
	else
		buffer_add_decimal(out, figure.part, 0, 0);
}

static void row_add(struct sheet *sheet, const struct row *head, uint32_t event,
		    struct member member)
{
	const struct report_table *table = &sheet->table;
	const struct row *row = histogram_member(table->histogram, head, member.number);

	if (!row->total.samples)
		return;
	line_begin(sheet, "event", event + member.number);
	for (size_t i = 0; i < table->columns.count; i++) {
		const struct sort_key *key = table->columns.keys[i];

		buffer_fill(&sheet->out, ',', !sheet->is_json);
		if (key->measure)
			measure_add(key->measure,
				    report_figure(table->histogram, row, member, key->measure),
				    &sheet->cell);
		else
			report_cell_add(table, head, i, &sheet->cell);
		cell_move(sheet, key->name, !key->measure);
	}
	if (sheet->is_json)
		json_close(&sheet->json, "}");
	else
		buffer_add_char(&sheet->out, '\n');
}

static void json_begin(struct sheet *sheet, const struct quality *quality)
{
	const struct profile *profile = sheet->table.histogram->profile;
	struct json_writer *json = &sheet->json;

	json_open(json, NULL, '{');
	losses_format_json(quality, json);
	json_open(json, "events", '[');
	for (uint32_t i = 0; i < profile->events.count; i++) {
		struct weight whole = report_event_whole(sheet->table.options, profile, i);

		if (!profile->events.items[i].covered.samples)
			continue;
		line_begin(sheet, "name", i);
		json_add_string(
			json, "unit",
			profile->options.weighing == WEIGH_LATENCIES ?
				"latency" :
			profile->options.weighing == WEIGH_BRANCHES ?
				"branches" :
				export_unit(event_counts_time(profile->header->events.items[i])));
		json_add_number(json, "samples", whole.samples);
		json_add_number(json, "period",
				report_event_period(sheet->table.options, profile, i));
		json_close(json, "}");
	}
	json_close(json, "]");
	json_break_line(json);
	json_open(json, "rows", '[');
}

static void csv_begin(struct sheet *sheet)
{
	buffer_add_string(&sheet->out, "event");
	for (size_t i = 0; i < sheet->table.columns.count; i++)
		buffer_format(&sheet->out, ",%s", sheet->table.columns.keys[i]->name);
	buffer_add_char(&sheet->out, '\n');
}

static struct error *rows_print(struct sheet *sheet)
{
	struct report_table *table = &sheet->table;
	const struct histogram *histogram = table->histogram;
	uint32_t event = INDEX_NONE;

	vector_each(row, &histogram->rows) {
		if (histogram->profile->keys.items[row->key].event != event) {
			event = histogram->profile->keys.items[row->key].event;
			report_table_start(table, table->options, histogram, event);
		}
		if (!report_row_is_shown(table, row))
			continue;
		vector_each(member, &table->members)
			row_add(sheet, row, event, *member);
		TRY(spool_print_chunk(&sheet->out));
	}
	if (sheet->is_json)
		json_close(&sheet->json, "]}\n");
	return spool_print(&sheet->out);
}

struct error *report_print_data(const struct report_options *options,
				const struct histogram *histogram, bool is_json,
				const struct quality *quality)
{
	struct sheet sheet = { .is_json = is_json, .json = { .out = &sheet.out } };

	report_table_start(&sheet.table, options, histogram, 0);
	if (is_json)
		json_begin(&sheet, quality);
	else
		csv_begin(&sheet);
	struct error *error = rows_print(&sheet);

	vector_free(&sheet.table.members);
	buffer_free(&sheet.out);
	buffer_free(&sheet.cell);
	return error;
}
