/* One event's flame graph as a picture without scripts. Each box has its figures as a tooltip. */
#include <math.h>

#include "analysis/diff/significance.h"
#include "view/labels.h"
#include "view/web/flame.h"
#include "view/web/xml.h"

/* In pixels. */
#define WIDTH 1200
#define MARGIN 12
#define GRAPH_WIDTH (WIDTH - 2 * MARGIN)
#define ROW 18
#define CHARACTER_WIDTH 6.7
#define LEAST_WIDTH 0.2
/* Narrower boxes do not make the picture higher: one deep stack would fill it with nothing. */
#define LEAST_TOP_WIDTH 3
#define LEGEND_STEP 90

#define STYLE                                                                                      \
	"text{font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1f2328}"                 \
	"g text{pointer-events:none}#title{font-size:15px;font-weight:bold}"

struct box {
	struct weight weight, old;
	double variance; /* in a comparison, of the difference */
	uint64_t left, used; /* periods: before it, and in the callees placed so far */
	size_t depth;
};

static double pixels(const struct box *boxes, uint64_t period)
{
	return GRAPH_WIDTH * (double)period / (double)MAX_OF(boxes[0].weight.period, 1);
}

/* Returns the depth of the highest box that is drawn. */
static size_t boxes_place(const struct flame *flame, const struct flame_caption *caption,
			  struct box *boxes)
{
	size_t depth = 2;

	vector_each(cell, &flame->cells) {
		struct box *box = &boxes[cell->node];
		const struct sample_key *key = &flame->keys.items[cell->key];
		double scale = key->event == caption->event ? 1 : caption->old_scale;

		weight_add(key->event == caption->event ? &box->weight : &box->old, cell->weight);
		box->variance += scale * scale *
				 weight_variance(caption->profile->header, key, cell->weight);
	}
	for (size_t i = flame->nodes.count - 1; i; i--) {
		weight_add(&boxes[flame->nodes.items[i].parent].weight, boxes[i].weight);
		weight_add(&boxes[flame->nodes.items[i].parent].old, boxes[i].old);
		boxes[flame->nodes.items[i].parent].variance += boxes[i].variance;
	}
	for (size_t i = 1; i < flame->nodes.count; i++) {
		struct box *parent = &boxes[flame->nodes.items[i].parent];

		boxes[i].left = parent->left + parent->used;
		boxes[i].depth = parent->depth + 1;
		parent->used += boxes[i].weight.period;
		if (pixels(boxes, boxes[i].weight.period) >= LEAST_TOP_WIDTH)
			depth = MAX_OF(depth, boxes[i].depth);
	}
	return depth;
}

/* Adds how a box changed, and returns its colour. The page has the same in Boxes.change(). */
static const char *change_add(const struct box *box, const struct flame_caption *caption,
			      struct buffer *out)
{
	double scale = caption->old_scale;
	double old = scale * (double)box->old.period, new = (double)box->weight.period;
	bool is_noise = (new - old) * (new - old) <= 4 * box->variance;
	int steps = is_noise ? 0 : (int)ceil(FLAME_CHANGE_STEPS * fmin(fabs(log2(new / old)), 1));

	if (old > 0)
		buffer_format(out, ", %+.0f%%%s", 100 * (new / old - 1),
			      caption->by_share ? " in share" : "");
	else
		buffer_add_string(out, ", new");
	buffer_add_string(out, is_noise ? ", noise" : "");
	return flame_change_colours[FLAME_CHANGE_STEPS + (new < old ? -steps : steps)];
}

/* Of a qualified name, the last part says the most. The page has the same in fitted(). */
static void name_add(const struct flame_function *function, size_t columns, struct buffer *out)
{
	struct text name =
		text_of(strlen(function->name) > columns && function->shorter ? function->shorter :
										function->name);
	size_t last_part = 0;

	for (size_t i = 1; i + 1 < name.length && name.data[i] != '('; i++) {
		if (text_starts(text_after(name, i), "::"))
			last_part = i + 2;
		else if (name.data[i] == '.' && function->kind == FLAME_LANGUAGE)
			last_part = i + 1;
	}
	if (name.length > columns && last_part) {
		columns--;
		size_t start = MIN_OF(last_part, name.length - columns);

		while (start < last_part && (name.data[start] & 0xc0) == 0x80)
			start++;
		buffer_add_string(out, "…");
		name = text_after(name, start);
	}
	xml_add(out, name, columns);
}

static void box_add(const struct flame_function *function, const struct box *boxes, size_t number,
		    size_t bottom, const struct flame_caption *caption, struct buffer *out)
{
	const char *colour = flame_styles[function->kind].colours[function->shade];
	const struct box *box = &boxes[number];
	double x = MARGIN + pixels(boxes, box->left), width = pixels(boxes, box->weight.period);
	size_t y = bottom - box->depth * ROW, columns = (size_t)(width / CHARACTER_WIDTH);

	buffer_add_string(out, "<g><title>");
	xml_add(out, text_of(function->name), SIZE_MAX);
	buffer_format(out, " (%lu sample%s, ", box->weight.samples,
		      box->weight.samples == 1 ? "" : "s");
	label_percent(box->weight.period, boxes[0].weight.period, out);
	if (caption->old_scale > 0)
		colour = change_add(box, caption, out);
	buffer_format(out, ")</title><rect x='%.2f' y='%zu' width='%.2f' height='%d' fill='%s'/>",
		      x, y, width - MIN_OF(width / 4, 1), ROW - 1, colour);
	if (columns > 3) {
		buffer_format(out, "<text x='%.2f' y='%zu'>", x + 3, y + ROW - 6);
		name_add(function, columns - 1, out);
		buffer_add_string(out, "</text>");
	}
	buffer_add_string(out, "</g>\n");
}

static void line_add(struct text text, const char *attributes, size_t *y, struct buffer *out)
{
	buffer_format(out, "<text x='%d' y='%zu'%s>", MARGIN, *y += ROW, attributes);
	xml_add(out, text, (size_t)(GRAPH_WIDTH / CHARACTER_WIDTH));
	buffer_add_string(out, "</text>\n");
}

/* Returns its height. */
static size_t caption_add(const struct flame_caption *caption, struct weight whole,
			  struct buffer *out)
{
	AUTO_FREE char *event = groups_event_name(caption->profile->options.groups,
						  caption->profile->header, caption->event);
	AUTO_FREE char *summary = string_format("%s: %lu drawn", event, whole.samples);
	size_t y = MARGIN / 2;

	line_add(text_of(caption->title), " id='title'", &y, out);
	for (struct text rest = caption->quality, line; text_line(&rest, &line);)
		line_add(line, "", &y, out);
	line_add(text_of(summary), "", &y, out);
	static const char *const changes[] = { "less", "noise", "more" };
	bool compares = caption->old_scale > 0;
	size_t count = compares ? COUNT_OF(changes) : FLAME_KIND_COUNT;

	for (size_t i = 0; i < count; i++) {
		size_t x = WIDTH - (count - i) * LEGEND_STEP;

		buffer_format(out,
			      "<circle cx='%zu' cy='%zu' r='5' fill='%s'/>"
			      "<text x='%zu' y='%zu'>%s</text>\n",
			      x, y - 4,
			      compares ? flame_change_colours[i * FLAME_CHANGE_STEPS] :
					 flame_styles[i].colours[0],
			      x + 9, y, compares ? changes[i] : flame_styles[i].name);
	}
	return y + MARGIN;
}

void flame_svg_format(const struct flame *flame, const struct flame_caption *caption,
		      struct buffer *out)
{
	AUTO_FREE struct box *boxes = memory_new(flame->nodes.count, sizeof(*boxes));
	AUTO_BUFFER struct buffer top = { 0 };
	size_t depth = boxes_place(flame, caption, boxes);
	size_t bottom = caption_add(caption, boxes[0].weight, &top) + depth * ROW;

	buffer_format(out,
		      "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' "
		      "viewBox='0 0 %d %zu'>\n<style>" STYLE "</style>\n"
		      "<rect width='100%%' height='100%%' fill='#fff'/>\n%s",
		      WIDTH, bottom + MARGIN, WIDTH, bottom + MARGIN, buffer_string(&top));
	for (size_t i = 1; i < flame->nodes.count; i++)
		if (boxes[i].depth <= depth && pixels(boxes, boxes[i].weight.period) >= LEAST_WIDTH)
			box_add(&flame->functions.items[flame_function_of(
					flame, flame->nodes.items[i].site)],
				boxes, i, bottom, caption, out);
	buffer_add_string(out, "</svg>\n");
}
