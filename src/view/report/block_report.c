#include "view/report/block_report.h"

#include "format/branch.h"
#include "view/spool.h"

/* A bar of more letters than this is harder to read than a number. */
#define LONGEST_BAR 7

enum {
	SHARE,
	CYCLES,
	AVERAGE_SHARE,
	AVERAGE,
	COUNTERS,
	RANGE,
	MODULE,
	COLUMN_COUNT
};

/* perf's headings and widths. */
static const struct {
	const char *heading;
	size_t width;
} columns[COLUMN_COUNT] = {
	{ "Sampled Cycles%", 15 }, { "Sampled Cycles", 14 }, { "Avg Cycles%", 11 },
	{ "Avg Cycles", 10 },      { "Branch Counter", 30 }, { "[Program Block Range]", 70 },
	{ "Shared Object", 20 },
};

struct table {
	const struct report_options *options;
	struct branch_counters counters;
	VECTOR(struct basic_block) rows;
	uint64_t cycles, averages; /* of all the events' branches, and of this table's rows */
	size_t widths[COLUMN_COUNT];
};

static int row_compare(const void *first, const void *second)
{
	const struct basic_block *a = first, *b = second;

	return COMPARE(b->cycles, a->cycles)                 ?:
		       COMPARE(a->module->id, b->module->id) ?:
							       COMPARE(a->end, b->end);
}

/* As in perf, the blocks that end in one branch are one row, which starts with the longest. */
static void rows_find(struct table *table, const struct blocks *blocks, uint32_t event)
{
	struct basic_block *last = NULL;

	vector_each(block, &blocks->all) {
		if (block->event != event)
			continue;
		if (last && last->module == block->module && last->end == block->end) {
			basic_block_add(last, block);
		} else {
			vector_push(&table->rows, *block);
			last = vector_last(&table->rows);
		}
	}
	vector_each(row, &table->rows)
		table->averages += row->cycles / row->runs;
	vector_sort(&table->rows, row_compare);
}

static void cycles_add(uint64_t cycles, struct buffer *out)
{
	if (cycles >= 1000)
		buffer_format(out, "%.1f%c", (double)cycles / (cycles >= 1000000 ? 1e6 : 1e3),
			      cycles >= 1000000 ? 'M' : 'K');
	else
		buffer_add_decimal(out, cycles, 0, 0);
}

/* Each event's average for a run, rounded up: "|AA+ |-   |", or "A=2+,B=- ". */
static void counters_add(const struct table *table, const struct basic_block *row,
			 struct buffer *out)
{
	uint64_t ceiling = branch_counter_ceiling(&table->counters);
	bool as_numbers = table->options->shows_counter_numbers || ceiling > LONGEST_BAR;

	for (unsigned i = 0; i < table->counters.count; i++) {
		uint64_t average = row->counts[i] / row->runs + !!(row->counts[i] % row->runs);
		size_t start = out->length;

		if (as_numbers)
			buffer_format(out, "%s%c=", i ? "," : "", 'A' + i);
		else
			buffer_add_char(out, '|');
		if (!average)
			buffer_add_char(out, '-');
		else if (as_numbers)
			buffer_add_decimal(out, average, 0, 0);
		else
			buffer_fill(out, (char)('A' + i), average);
		buffer_add_char(out, row->saturated >> i & 1 ? '+' : ' ');
		buffer_pad(out, start, as_numbers ? 0 : -(int)(ceiling + 2));
	}
	buffer_add_string(out, as_numbers ? "" : "|");
}

/* A start that no stack shows is given as that of the function. */
static void range_add(const struct table *table, const struct basic_block *row, struct buffer *out)
{
	uint64_t offsets[] = { row->start == BLOCK_START_UNKNOWN ? row->symbol->start : row->start,
			       row->end };

	for (size_t i = 0; i < COUNT_OF(offsets); i++) {
		struct source_chain chain = module_source(row->module, offsets[i], true);
		struct location location = { row->module, row->symbol,
					     .offset = MAX_OF(offsets[i], row->symbol->start) };

		if (chain.count) {
			location.file = chain.positions->file;
			location.line = chain.positions->line;
		}
		buffer_add_string(out, i ? " -> " : "[");
		label_line(&table->options->style, &location, out);
	}
	buffer_add_char(out, ']');
}

static void cell_add(const struct table *table, const struct basic_block *row, size_t column,
		     struct buffer *out)
{
	uint64_t cycles = column <= CYCLES ? row->cycles : row->cycles / row->runs;

	if (column == SHARE || column == AVERAGE_SHARE)
		label_percent(cycles, column == SHARE ? table->cycles : table->averages, out);
	else if (column == CYCLES || column == AVERAGE)
		cycles_add(cycles, out);
	else if (column == COUNTERS)
		counters_add(table, row, out);
	else if (column == RANGE)
		range_add(table, row, out);
	else
		buffer_add_printable(out, text_of(row->module->name));
}

/* Without a row, the headings, or with `dots` the line under them. Widens the columns to fit. */
static void line_add(struct table *table, const struct basic_block *row, bool dots,
		     struct buffer *out)
{
	const char *separator = table->options->separator;

	for (size_t column = 0; column < COLUMN_COUNT; column++) {
		if (column == COUNTERS && !table->counters.count)
			continue;
		buffer_add_string(out, column ? separator ?: "  " : row ? "  " : "# ");
		size_t start = out->length, *width = &table->widths[column];

		if (row)
			cell_add(table, row, column, out);
		else if (dots)
			buffer_fill(out, '.', *width);
		else
			buffer_add_string(out, columns[column].heading);
		report_separator_hide(table->options, start, out);
		*width = MAX_OF(MAX_OF(*width, columns[column].width), out->length - start);
		buffer_pad(out, start, (int)*width);
	}
	buffer_add_char(out, '\n');
}

static void legend_add(const struct branch_counters *counters, struct buffer *out)
{
	buffer_add_string(out, "# Branch counter abbr list:\n");
	for (unsigned i = 0; i < counters->count; i++) {
		buffer_format_printable(out, "# %s = %c\n",
					counters->events[i]->name ?: UNKNOWN_NAME, 'A' + i);
	}
	buffer_add_string(out,
			  "# '-' No event occurs\n"
			  "# '+' Event occurrences may be lost due to branch counter saturated\n"
			  "#\n");
}

static void table_add(struct table *table, const struct profile *profile,
		      const struct header *header, uint32_t event, struct buffer *out)
{
	size_t start = out->length;

	for (uint32_t i = event; i < header->events.count && !table->counters.count; i++)
		if (groups_slot(profile->options.groups, i).counted == event)
			warnings_absorb(profile->options.warnings,
					branch_counters_find(header, header->events.items[i],
							     &table->counters));
	table->counters.count = MIN_OF(table->counters.count, BLOCK_COUNTER_LIMIT);
	rows_find(table, &profile->blocks, event);
	while (table->rows.count && 100 * (double)vector_last(&table->rows)->cycles <
					    table->options->least_percent * (double)table->cycles)
		table->rows.count--;
	vector_each(row, &table->rows) {
		line_add(table, row, false, out);
		out->length = start;
	}
	if (!table->options->is_quiet) {
		report_title_format(table->options, profile, header, event, out);
		if (table->counters.count)
			legend_add(&table->counters, out);
		line_add(table, NULL, false, out);
		if (!table->options->separator)
			line_add(table, NULL, true, out);
		buffer_add_string(out, "#\n");
	}
	vector_each(row, &table->rows)
		line_add(table, row, false, out);
	buffer_add_string(out, "\n\n");
}

struct error *block_report_print(const struct report_options *options,
				 const struct profile *profile, const struct header *header)
{
	AUTO_BUFFER struct buffer out = { 0 };
	uint64_t all = 0;

	vector_each(cycles, &profile->blocks.cycles)
		all += *cycles;
	for (uint32_t event = 0; event < profile->blocks.cycles.count; event++) {
		struct table table = { options, .cycles = all };

		if (profile->blocks.cycles.items[event])
			table_add(&table, profile, header, event, &out);
		vector_free(&table.rows);
	}
	return spool_print(&out);
}
