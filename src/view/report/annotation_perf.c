/* An annotation in the layout of perf, which is that of objdump with a column of figures. */
#include "view/report/annotation.h"

#define BYTES_WIDTH 24
#define SUMMARY_PERCENT 0.5
/* perf's rule goes on for this far beyond the names in the title. */
#define RULE_EXTRA 68

static void margin_add(size_t width, struct buffer *out)
{
	buffer_fill(out, ' ', width);
	buffer_add_string(out, " :");
}

static void title_add(const struct annotation *annotation, const struct annotation_style *style,
		      const struct header *header, size_t width, struct buffer *out)
{
	static const char *const headings[] = { [FIGURE_PERCENT] = " Percent",
						[FIGURE_SAMPLES] = " Samples",
						[FIGURE_PERIOD] = " Period" };
	const struct module *module = annotation->module;
	const char *basis = style->by_samples ? "hits" : "period";
	AUTO_BUFFER struct buffer names = { 0 };
	uint64_t samples = 0;
	size_t start = out->length;

	buffer_add_printable(&names, text_of(style->full_paths ? module->path : module->name));
	for (size_t i = 0; i < style->event_count; i++) {
		AUTO_FREE char *name = groups_event_name(style->groups, header, style->events[i]);

		buffer_add_string(&names, i ? ", " : " for ");
		buffer_add_printable(&names, text_of(name));
		samples = samples ?: annotation->totals[style->events[i]].samples;
	}
	buffer_add_string(out, headings[style->figure]);
	buffer_pad(out, start, -(int)width);
	buffer_format(out, " |\tSource code & Disassembly of %s (%lu samples, percent: %s %s)\n",
		      buffer_string(&names), samples, style->is_global ? "global" : "local", basis);
	buffer_fill(out, '-', width + names.length + RULE_EXTRA + style->is_global + strlen(basis));
	buffer_add_char(out, '\n');
}

/* objdump gives a target no 0x if it names it, and sets the remark on an operand further off. */
static void instruction_add(const struct annotation_line *line, struct buffer *out)
{
	struct text text = text_of(line->text);
	AUTO_FREE char *target = string_format(" %#lx", line->instruction.target);
	const char *found = strstr(line->text, line->instruction.names_data ? "  # 0x" : target);

	if (!found || !(line->instruction.names_data || strstr(found, " <"))) {
		buffer_add_text(out, text);
		return;
	}
	buffer_add(out, text.data, (size_t)(found - text.data));
	buffer_add_string(out, line->instruction.names_data ? "        # " : " ");
	buffer_add_string(out, strchr(found, 'x') + 1);
}

/* The text of a line of source is "FILE:NUMBER  CODE". */
static void source_add(const struct annotation_line *line, struct buffer *out)
{
	AUTO_FREE char *number = string_format(":%u  ", line->position.line);
	const char *code = strstr(line->text, number);

	buffer_format(out, " %-4u %s", line->position.line,
		      code ? text_trim(text_of(code + strlen(number))).data : line->text);
}

static void place_add(const struct annotation *annotation, const struct annotation_style *style,
		      const struct annotation_line *line, struct buffer *out)
{
	struct text file = text_of(line->position.file ?: annotation->module->name);

	buffer_add_printable(out, style->full_paths ? file : text_basename(file));
	if (line->position.file)
		buffer_format(out, ":%u", line->position.line);
	else
		buffer_format(out, "[%lx]", line->address);
}

struct spot {
	const char *place;
	double percent;
};

static int spot_compare(const void *left, const void *right)
{
	const struct spot *a = left, *b = right;

	return COMPARE(b->percent, a->percent) ?: strcmp(a->place, b->place);
}

static void summary_add(const struct annotation *annotation, const struct annotation_style *style,
			struct buffer *out)
{
	CLEANUP(strings_free) struct strings places = { 0 };
	AUTO_VECTOR VECTOR(struct spot) spots = { 0 };
	AUTO_BUFFER struct buffer place = { 0 };

	vector_each(number, &annotation->instructions) {
		place.length = 0;
		place_add(annotation, style, &annotation->lines.items[*number], &place);
		uint32_t index = strings_add(&places, buffer_text(&place));

		vector_extend(&spots, (size_t)index + 1);
		spots.items[index].place = places.texts.items[index].data;
		spots.items[index].percent +=
			annotation_percent(annotation, style, *number, style->events[0]);
	}
	vector_sort(&spots, spot_compare);
	buffer_add_string(out, "\nSorted summary for file ");
	buffer_add_printable(out, text_of(annotation->module->path));
	buffer_add_string(out, "\n----------------------------------------------\n\n");
	vector_each(spot, &spots)
		if (spot->percent > SUMMARY_PERCENT)
			buffer_format(out, " %7.2f %s\n", spot->percent, spot->place);
}

static void line_add(const struct annotation *annotation, const struct annotation_style *style,
		     size_t number, struct buffer *out)
{
	const struct annotation_line *line = &annotation->lines.items[number];

	buffer_format(out, " :   %lx:", line->address);
	buffer_add_string(out, "   ");
	size_t start = out->length;

	for (size_t i = 0; style->shows_bytes && i < line->instruction.length; i++)
		buffer_format(out, "%02x ", line->bytes[i]);
	buffer_pad(out, start, style->shows_bytes ? -BYTES_WIDTH : 0);
	instruction_add(line, out);
	if (style->shows_lines &&
	    annotation_percent(annotation, style, number, style->events[0]) > SUMMARY_PERCENT) {
		buffer_add_string(out, " // ");
		place_add(annotation, style, line, out);
	}
}

void annotation_format_as_perf(const struct annotation *annotation,
			       const struct annotation_style *style, const struct header *header,
			       const char *name, struct buffer *out)
{
	size_t width = annotation_counts_width(annotation, style);

	if (style->shows_lines)
		summary_add(annotation, style, out);
	title_add(annotation, style, header, width, out);
	for (int i = 1; i <= 6; i++) {
		margin_add(width, out);
		if (i == 4)
			buffer_add_string(out, " 3    Disassembly of section .text:");
		if (i == 6) {
			buffer_format(
				out, " 5    %016lx <",
				annotation->lines.items[*annotation->instructions.items].address);
			buffer_add_printable(out, text_of(name));
			buffer_add_string(out, ">:");
		}
		buffer_add_char(out, '\n');
	}
	for (size_t number = 0; number < annotation->lines.count; number++) {
		const struct annotation_line *line = &annotation->lines.items[number];

		if (line->kind != LINE_SOURCE && line->kind != LINE_INSTRUCTION)
			continue;
		annotation_format_counts(annotation, style, number, out);
		if (line->kind == LINE_INSTRUCTION) {
			line_add(annotation, style, number, out);
		} else {
			buffer_add_string(out, " :");
			source_add(line, out);
		}
		buffer_add_char(out, '\n');
	}
}
