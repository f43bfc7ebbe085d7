#include "view/events/locks.h"

#define NAME_WIDTH 20

enum figure {
	FIGURE_ACQUIRED,
	FIGURE_COUNT,
	FIGURE_TOTAL,
	FIGURE_LONGEST,
	FIGURE_SHORTEST,
	FIGURE_MEAN,
	FIGURE_NONE
};

static const struct {
	const char *name, *heading;
} figures[] = {
	{ "acquired", "acquired" }, { "contended", "contended" }, { "wait_total", "total wait" },
	{ "wait_max", "max wait" }, { "wait_min", "min wait" },   { "avg_wait", "avg wait" },
};

static enum figure figure_find(struct text name)
{
	enum figure figure = 0;

	while (figure < FIGURE_NONE && !text_is(name, figures[figure].name))
		figure++;
	return figure;
}

struct error *locks_style_check(const struct locks_style *style)
{
	struct text rest = text_of(style->fields), name = text_of(style->sort);

	do {
		if (figure_find(name) == FIGURE_NONE)
			return error_new(
				"'%.*s' is not one of acquired, contended, wait_total, wait_max, "
				"wait_min and avg_wait",
				TEXT_ARGS(name));
	} while (text_split(&rest, ',', &name));
	if (style->separator && (!*style->separator || strpbrk(style->separator, ":+._")))
		return error_new("-x: a separator cannot be empty, or hold what names do: ':', "
				 "'+', '.' or '_'");
	return NULL;
}

static uint64_t figure_of(const struct locks_row *row, enum figure figure)
{
	return (uint64_t[]){ row->acquired,
			     row->waits.count,
			     row->waits.total,
			     row->waits.longest,
			     row->waits.shortest,
			     row->waits.total / (row->waits.count ?: 1),
			     0 }[figure];
}

static int row_compare(const void *a, const void *b, void *figure)
{
	const struct locks_row *left = a, *right = b;

	return COMPARE(figure_of(right, *(enum figure *)figure), figure_of(left, *(enum figure *)figure)) ?:
		       COMPARE(right->waits.total, left->waits.total) ?:
		       COMPARE(left->address, right->address)         ?:
		       strcmp(left->stack, right->stack);
}

static void span_format(uint64_t span, struct buffer *out)
{
	static const struct {
		double size;
		const char *name;
	} units[] = {
		{ 3600e9, "h " }, { 60e9, "m " }, { 1e9, "s " }, { 1e6, "ms" }, { 1e3, "us" }
	};

	for (size_t i = 0; i < COUNT_OF(units); i++)
		if ((double)span >= units[i].size) {
			buffer_format(out, "%.2f %s", (double)span / units[i].size, units[i].name);
			return;
		}
	buffer_format(out, "%lu ns", span);
}

/* Ends the cell that starts at `start`. Within one, the separator becomes a dot. */
static void cell_end(const struct locks_style *style, size_t start, int width, struct buffer *out)
{
	if (!style->separator) {
		buffer_pad(out, start, width);
		return;
	}
	size_t length = strlen(style->separator);

	for (char *found;
	     (found = memmem(out->data + start, out->length - start, style->separator, length));)
		memset(found, '.', length);
	if (width)
		buffer_format(out, "%s ", style->separator);
}

/* A width of 0 is for the last one. */
PRINTF(4)
static void cell_add(const struct locks_style *style, int width, struct buffer *out,
		     const char *format, ...)
{
	if (!style->separator && width <= 0)
		buffer_add_string(out, "   ");
	size_t start = out->length;

	BUFFER_ADD_ARGUMENTS(out, format);
	cell_end(style, start, width, out);
}

/* Without a row, these give the headings. */
static void figures_format(const struct locks_style *style, int count_width,
			   const struct locks_row *row, struct buffer *out)
{
	/* As in perf, a report always shows what it is sorted by. No name holds another. */
	AUTO_FREE char *fields = style->is_report && !strstr(style->fields, style->sort) ?
					 string_format("%s,%s", style->fields, style->sort) :
					 string_copy(style->fields);

	for (struct text rest = text_of(fields), name; text_split(&rest, ',', &name);) {
		enum figure figure = figure_find(name);
		size_t start = out->length;

		if (!row)
			buffer_add_string(out, figures[figure].heading);
		else if (figure <= FIGURE_COUNT || style->separator)
			buffer_format(out, "%lu", figure_of(row, figure));
		else
			span_format(figure_of(row, figure), out);
		cell_end(style, start, figure <= FIGURE_COUNT ? count_width : 13, out);
	}
}

static void report_row_format(const struct locks *locks, const struct locks_style *style,
			      const struct locks_row *row, struct buffer *out)
{
	const char *name = !row ? "Name" : locks->key == LOCKS_BY_THREAD ? row->comm : row->symbol;

	if (!*name)
		buffer_format(out, "%#*lx", NAME_WIDTH, row->address);
	else if (strlen(name) < NAME_WIDTH)
		buffer_format(out, "%*s", NAME_WIDTH, name);
	else
		buffer_format(out, " %.*s...", NAME_WIDTH - 4, name);
	figures_format(style, 11, row, out);
	buffer_add_char(out, ' ');
}

static void row_format(const struct locks *locks, const struct locks_style *style,
		       const struct locks_row *row, struct buffer *out)
{
	if (style->is_report) {
		report_row_format(locks, style, row, out);
		return;
	}
	figures_format(style, 10, row, out);
	if (locks->key == LOCKS_BY_CGROUP) {
		cell_add(style, 0, out, "%s", row ? row->cgroup : "cgroup");
		return;
	}
	if (locks->key == LOCKS_BY_CALLER) {
		cell_add(style, 13, out, "%s", row ? row->type : "type");
		cell_add(style, 0, out, "%s", row ? row->caller : "caller");
		return;
	}
	bool by_thread = locks->key == LOCKS_BY_THREAD;

	if ((by_thread || locks->of_futexes) && row)
		cell_add(style, 13, out, "%d", (int)(by_thread ? row->tid : row->pid));
	else if (by_thread || locks->of_futexes)
		cell_add(style, 13, out, "pid");
	if (by_thread) {
		cell_add(style, 0, out, "%s", row ? row->comm : "comm");
	} else if (row) {
		cell_add(style, -16, out, "%016lx", row->address);
		cell_add(style, 0, out, "%s%s(%s)", row->symbol, *row->symbol ? " " : "",
			 row->type);
	} else {
		cell_add(style, -16, out, "%16s", "address");
		cell_add(style, 0, out, "symbol");
	}
}

void locks_format(struct locks *locks, const struct locks_style *style, struct buffer *out)
{
	enum figure sort = figure_find(text_of(style->sort));
	uint64_t shown = 0;

	vector_sort_with(&locks->rows, row_compare, &sort);
	if (!style->is_quiet) {
		buffer_add_string(out, style->separator ? "# output: " : "");
		row_format(locks, style, NULL, out);
		buffer_add_string(out, style->separator ? "\n" : "\n\n");
	}
	vector_each(row, &locks->rows) {
		if (style->entries && shown++ == style->entries)
			break;
		row_format(locks, style, row, out);
		buffer_add_string(out,
				  style->separator && style->shows_stacks ? style->separator : "");
		for (struct text rest = text_of(style->shows_stacks ? row->stack : ""), line;
		     text_split(&rest, '\n', &line);) {
			buffer_add_string(out, style->separator ? " " : "\n\t\t\t");
			size_t start = out->length;

			buffer_format(out, "%.*s%s", TEXT_ARGS(line),
				      style->separator && rest.length ? " :" : "");
			cell_end(style, start, 0, out);
		}
		buffer_add_char(out, '\n');
	}
}

void locks_format_threads(const struct locks *locks, struct buffer *out)
{
	AUTO_FREE struct map_entry *threads = map_sorted(&locks->comms);

	buffer_add_string(out, " Thread ID: comm\n");
	for (size_t i = 0; i < locks->comms.entries.count; i++)
		buffer_format(out, "%10d: %s\n", (int)threads[i].key, (char *)threads[i].pointer);
}

void locks_format_instances(const struct locks *locks, struct buffer *out)
{
	AUTO_FREE struct map_entry *all = map_sorted(&locks->symbols);

	buffer_add_string(out, "Address of instance: name of class\n");
	for (size_t i = 0; i < locks->symbols.entries.count; i++)
		buffer_format(out, " %#lx: %s\n", all[i].key, (char *)all[i].pointer);
}
