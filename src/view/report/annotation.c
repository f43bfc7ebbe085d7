#include "view/report/annotation.h"

#include "base/hex.h"
#include "view/labels.h"

#define FIGURE_WIDTH 7
#define PERIOD_WIDTH 12
#define BYTES_WIDTH 30
#define HOTTEST_LIMIT 10
#define BLUE "\033[34m"

static size_t column_count(const struct annotation *annotation,
			   const struct annotation_style *style)
{
	return style->event_count ?: annotation->event_count;
}

static size_t column_event(const struct annotation_style *style, size_t column)
{
	return style->event_count ? style->events[column] : column;
}

static double share(const struct annotation_style *style, struct weight part, struct weight whole)
{
	if (style->by_samples)
		return whole.samples ? 100.0 * (double)part.samples / (double)whole.samples : 0;
	return whole.period ? 100.0 * (double)part.period / (double)whole.period : 0;
}

static double percent_of(const struct annotation *annotation, const struct annotation_style *style,
			 struct weight weight, size_t event)
{
	return share(style, weight,
		     (style->is_global ? annotation->wholes : annotation->totals)[event]);
}

double annotation_percent(const struct annotation *annotation, const struct annotation_style *style,
			  size_t line, size_t event)
{
	return percent_of(annotation, style, annotation_weight(annotation, line, event), event);
}

static int figure_width(const struct annotation_style *style)
{
	return 1 +
	       (style->figure == FIGURE_PERIOD ? PERIOD_WIDTH - style->is_as_perf : FIGURE_WIDTH);
}

static void figure_add(const struct annotation *annotation, const struct annotation_style *style,
		       struct weight weight, size_t event, struct buffer *out)
{
	double percent = percent_of(annotation, style, weight, event);
	const char *colour = style->is_coloured ? colour_of_percent(percent) : NULL;
	int width = figure_width(style) - 1;

	buffer_add_char(out, ' ');
	buffer_add_string(out, colour ?: "");
	if (!weight.samples && !style->shows_zeros)
		buffer_fill(out, ' ', (size_t)width);
	else if (!weight.samples && style->figure == FIGURE_PERCENT)
		buffer_add_string(out, "   0.00"); /* most lines have this, and printf is slow */
	else if (style->figure == FIGURE_PERCENT)
		buffer_format(out, "%*.2f", width, percent);
	else
		buffer_format(out, "%*lu", width,
			      style->figure == FIGURE_PERIOD ? weight.period : weight.samples);
	buffer_add_string(out, colour ? COLOUR_END : "");
}

/* Event names are too long for headings, so several are numbered, and logged ones lettered. */
static void heading_add(const struct annotation *annotation, const struct annotation_style *style,
			struct buffer *out)
{
	static const char *const names[][2] = {
		[FIGURE_PERCENT] = { "Percent", "%" },
		[FIGURE_SAMPLES] = { "Samples", "n" },
		[FIGURE_PERIOD] = { "Period", "Period" },
	};
	size_t count = column_count(annotation, style);

	for (size_t i = 0; i < count; i++) {
		size_t start = out->length;

		buffer_add_string(out, names[style->figure][count > 1]);
		if (count > 1)
			buffer_format(out, "[%zu]", i + 1);
		buffer_pad(out, start, figure_width(style));
	}
}

static char logged_letter(size_t index)
{
	return (char)('A' + index % 26);
}

void annotation_format_heading(const struct annotation *annotation,
			       const struct annotation_style *style, struct buffer *out)
{
	heading_add(annotation, style, out);
	if (annotation->timings)
		buffer_format(out, " %*s %*s", FIGURE_WIDTH, "IPC", FIGURE_WIDTH, "Cycles");
	for (size_t i = 0; i < annotation->logged.count; i++)
		buffer_format(out, " %*s[%c] ", FIGURE_WIDTH - 3, "", logged_letter(i));
}

static void ratio_add(uint64_t part, uint64_t whole, int decimals, struct buffer *out)
{
	if (whole)
		buffer_format(out, " %*.*f", FIGURE_WIDTH, decimals, (double)part / (double)whole);
	else
		buffer_fill(out, ' ', 1 + FIGURE_WIDTH);
}

size_t annotation_counts_width(const struct annotation *annotation,
			       const struct annotation_style *style)
{
	return column_count(annotation, style) * (size_t)figure_width(style);
}

void annotation_format_counts(const struct annotation *annotation,
			      const struct annotation_style *style, size_t line, struct buffer *out)
{
	if (annotation->lines.items[line].kind != LINE_INSTRUCTION) {
		buffer_fill(out, ' ', annotation_counts_width(annotation, style));
		return;
	}
	for (size_t i = 0; i < column_count(annotation, style); i++) {
		size_t event = column_event(style, i);

		figure_add(annotation, style, annotation_weight(annotation, line, event), event,
			   out);
	}
}

void annotation_format_figures(const struct annotation *annotation,
			       const struct annotation_style *style, size_t line,
			       struct buffer *out)
{
	bool is_instruction = annotation->lines.items[line].kind == LINE_INSTRUCTION;

	annotation_format_counts(annotation, style, line, out);
	if (annotation->timings) {
		const struct timing *timing = &annotation->timings[line];

		ratio_add(timing->held_instructions, is_instruction ? timing->held_cycles : 0, 2,
			  out);
		ratio_add(timing->cycles, timing->runs, 1, out);
	}
	vector_each(logged, &annotation->logged) {
		ratio_add(logged->counts[line].count, logged->counts[line].runs, 2, out);
		buffer_add_char(out, logged->counts[line].is_saturated ? '+' : ' ');
	}
}

static void lanes_add(const struct annotation *annotation, const struct annotation_style *style,
		      const struct annotation_line *line, struct buffer *out)
{
	/* By whether an arrow leaves up, leaves down, and crosses on its way to the instruction. */
	static const char *const cells[][8] = {
		{ " ", "`", ",", "|", "-", "`", ",", "|" },
		{ " ", "└", "┌", "│", "─", "┴", "┬", "┼" },
	};
	unsigned crosses = 0;

	for (unsigned lane = annotation->lane_count; lane--;) {
		unsigned ends = (line->lanes_up >> lane & 1) | (line->lanes_down >> lane & 1) << 1;

		buffer_add_string(out, cells[style->is_unicode][ends | crosses]);
		crosses |= ends == 1 || ends == 2 ? 4 : 0;
	}
	buffer_add_string(out, line->is_target ? ">" : cells[style->is_unicode][crosses]);
}

/* perf's marks, which also show the way of a jump that is too long to be drawn. */
static const char *mark_of(const struct annotation_style *style, const struct annotation_line *line,
			   size_t number)
{
	enum flow flow = line->instruction.flow;

	if (line->target != LINE_NONE && line->target <= number)
		return style->is_unicode ? "↑" : "^";
	if (line->target != LINE_NONE)
		return style->is_unicode ? "↓" : "v";
	if (!style->is_unicode || flow == FLOW_NEXT || flow > FLOW_RETURN)
		return " ";
	return flow == FLOW_RETURN ? "←" : "→";
}

void annotation_format_code(const struct annotation *annotation,
			    const struct annotation_style *style, size_t number, struct buffer *out)
{
	const struct annotation_line *line = &annotation->lines.items[number];
	size_t digits = hex_length(vector_last(&annotation->lines)->address);
	bool is_instruction = line->kind == LINE_INSTRUCTION;

	if (line->kind == LINE_NOTE) {
		buffer_add_string(out, line->text);
		return;
	}
	if (annotation_is_of_language(annotation)) {
		buffer_format(out, "%5u%s%s", line->position.line, *line->text ? "  " : "",
			      line->text);
		return;
	}
	if (is_instruction)
		buffer_add_hex(out, line->address, digits, ' ');
	else
		buffer_fill(out, ' ', digits);
	buffer_add_string(out, is_instruction ? ": " : "  ");
	lanes_add(annotation, style, line, out);
	if (!is_instruction) {
		buffer_fill(out, ' ', 2 * (size_t)line->depth);
		buffer_format(out, style->is_coloured ? BLUE "%s" COLOUR_END : "%s", line->text);
		return;
	}
	buffer_add_string(out, "  ");
	buffer_add_string(out, mark_of(style, line, number));
	buffer_add_char(out, ' ');
	size_t start = out->length;

	for (size_t i = 0; style->shows_bytes && i < line->instruction.length; i++)
		buffer_format(out, "%02x ", line->bytes[i]);
	buffer_pad(out, start, style->shows_bytes ? -BYTES_WIDTH : 0);
	buffer_add_string(out, line->text);
}

/* The instructions of one source line that have samples, or one instruction without source. */
struct spot {
	const uint32_t *members;
	size_t count;
	double percent; /* the highest of any event */
};

static int position_compare(const struct source_position *a, const struct source_position *b)
{
	return COMPARE((uintptr_t)a->file, (uintptr_t)b->file) ?: COMPARE(a->line, b->line);
}

static int member_compare(const void *left, const void *right, void *context)
{
	const struct annotation_line *lines = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	return position_compare(&lines[a].position, &lines[b].position) ?: COMPARE(a, b);
}

static int spot_compare(const void *left, const void *right)
{
	const struct spot *a = left, *b = right;

	return COMPARE(b->percent, a->percent) ?: COMPARE(*a->members, *b->members);
}

static struct weight spot_weight(const struct annotation *annotation, const struct spot *spot,
				 size_t event)
{
	struct weight sum = { 0 };

	for (size_t i = 0; i < spot->count; i++)
		weight_add(&sum, annotation_weight(annotation, spot->members[i], event));
	return sum;
}

static void spot_add(const struct annotation *annotation, const struct annotation_style *style,
		     const struct spot *spot, struct buffer *out)
{
	const struct annotation_line *line = &annotation->lines.items[*spot->members],
				     *source = line;

	for (size_t i = 0; i < column_count(annotation, style); i++)
		figure_add(annotation, style, spot_weight(annotation, spot, column_event(style, i)),
			   column_event(style, i), out);
	if (annotation_is_of_language(annotation)) {
		struct text text = text_trim(text_of(line->text));

		buffer_add_string(out, "   ");
		label_line(&(struct label_style){ .full_paths = style->full_paths },
			   &(struct location){ .file = line->position.file ?: "??",
					       .line = line->position.line },
			   out);
		buffer_format(out, "%s%.*s\n", text.length ? "  " : "", TEXT_ARGS(text));
		return;
	}
	if (!line->position.file) {
		buffer_format(out, "   %lx  %s\n", line->address, line->text);
		return;
	}
	while (source->kind != LINE_SOURCE)
		source--;
	buffer_format(out, "   %s", source->text);
	while (line->depth && (source->kind != LINE_INLINE || source->depth != line->depth))
		source--;
	if (line->depth)
		buffer_format(out, "  (%s)", source->text);
	buffer_add_char(out, '\n');
}

static void hottest_add(const struct annotation *annotation, const struct annotation_style *style,
			struct buffer *out)
{
	struct annotation_line *lines = annotation->lines.items;
	AUTO_VECTOR VECTOR(uint32_t) members = { 0 };
	AUTO_VECTOR VECTOR(struct spot) spots = { 0 };

	vector_each(number, &annotation->instructions) {
		uint64_t samples = 0;

		for (size_t i = 0; i < column_count(annotation, style); i++)
			samples += annotation_weight(annotation, *number, column_event(style, i))
					   .samples;
		if (samples)
			vector_push(&members, *number);
	}
	vector_sort_with(&members, member_compare, lines);
	vector_each(member, &members) {
		const struct source_position *position = &lines[*member].position;

		if (!spots.count || !position->file ||
		    position_compare(position, &lines[member[-1]].position))
			vector_push(&spots, (struct spot){ member });
		vector_last(&spots)->count++;
	}
	vector_each(spot, &spots) {
		for (size_t i = 0; i < column_count(annotation, style); i++) {
			size_t event = column_event(style, i);
			double percent = share(style, spot_weight(annotation, spot, event),
					       annotation->totals[event]);

			spot->percent = MAX_OF(spot->percent, percent);
		}
	}
	vector_sort(&spots, spot_compare);
	buffer_add_char(out, '\n');
	heading_add(annotation, style, out);
	buffer_add_string(out, "   Hottest lines\n");
	for (size_t i = 0; i < MIN_OF(spots.count, HOTTEST_LIMIT); i++)
		spot_add(annotation, style, &spots.items[i], out);
}

void annotation_format_legend(const struct annotation *annotation,
			      const struct annotation_style *style, const struct header *header,
			      struct buffer *out)
{
	size_t count = column_count(annotation, style);

	for (size_t i = 0; i < count; i++) {
		size_t event = column_event(style, i);
		struct weight total = annotation->totals[event];

		buffer_format(out, count > 1 ? "# [%zu] " : "# ", i + 1);
		AUTO_FREE char *name = groups_event_name(style->groups, header, (uint32_t)event);

		buffer_format_printable(out, "%s: %lu sample%s, %.2f%% of the profile\n", name,
					total.samples, total.samples == 1 ? "" : "s",
					share(style, total, annotation->wholes[event]));
	}
	for (size_t i = 0; i < annotation->logged.count; i++)
		buffer_format_printable(
			out,
			"# [%c] %s: mean count in a block; + where the counter was saturated\n",
			logged_letter(i), annotation->logged.items[i].event->name ?: UNKNOWN_NAME);
}

void annotation_format(const struct annotation *annotation, const struct annotation_style *style,
		       const struct header *header, const char *name, struct buffer *out)
{
	size_t line = 0;

	buffer_format_printable(
		out, "# %s in %s (percent: %s %s)\n", name,
		style->full_paths ? annotation->module->path : annotation->module->name,
		style->is_global ? "global" : "local", style->by_samples ? "hits" : "period");
	annotation_format_legend(annotation, style, header, out);
	for (; annotation->lines.items[line].kind == LINE_NOTE; line++)
		buffer_format(out, "# %s\n", annotation->lines.items[line].text);
	hottest_add(annotation, style, out);
	buffer_add_char(out, '\n');
	annotation_format_heading(annotation, style, out);
	buffer_add_string(out, annotation_is_of_language(annotation) ?
				       " | Source code\n" :
				       " | Source code & Disassembly\n");
	for (; line < annotation->lines.count; line++) {
		annotation_format_figures(annotation, style, line, out);
		buffer_add_string(out, " :   ");
		annotation_format_code(annotation, style, line, out);
		buffer_add_char(out, '\n');
	}
	buffer_add_char(out, '\n');
}
