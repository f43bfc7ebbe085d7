#include "view/tui/code_view.h"

const char code_view_help[] = "Enter        Follow a jump or a call\n"
			      "q, Esc       Go back\n"
			      "H            Go to the hottest instruction\n"
			      "Tab, S-Tab   Go to the next less hot one, or the next hotter\n"
			      "/, n         Search, and search again\n"
			      "s            Show or hide the source\n"
			      "O            Show or hide the instructions' bytes\n"
			      "M            Switch between AT&T and Intel syntax\n"
			      "t            Show percentages, samples or periods\n"
			      "p            Show shares of the function, or of the profile\n"
			      "b            Show shares of the period, or of the samples\n";

static void weights_count(struct code_view *view, const struct outline *outline)
{
	struct derive_source source = { outline->source,
					.zoom = { outline->zoom.key_parts, outline->zoom.key } };
	struct profile *profile =
		profile_derive(&source, 1, &(struct profile_options){ .detail = DERIVE_DETAIL }, 1);

	annotation_count(&view->annotation, profile);
	annotation_count_blocks(&view->annotation, &outline->source->blocks, outline->header,
				view->warnings);
	view->events.count = 0;
	for (uint32_t i = 0; i < profile->events.count; i++)
		if (profile->events.items[i].covered.samples)
			vector_push(&view->events, i);
	view->style.groups = outline->source->options.groups;
	view->style.events = view->events.items;
	view->style.event_count = view->events.count;
	profile_free(profile);
}

/* After a failure, the view is as it was. */
static struct error *function_show(struct code_view *view, const struct outline *outline,
				   struct module *module, const struct symbol *symbol)
{
	if (outline->source->is_merged)
		return error_new("a merged profile has no instructions; annotate one recording");
	struct annotation made = { 0 };
	struct error *error =
		annotation_make(&made, &view->annotator, module, symbol,
				&outline->source->locations, outline->header->events.count);

	annotation_free(error ? &made : &view->annotation);
	if (error)
		return error;
	view->annotation = made;
	view->pane.count = made.lines.count;
	weights_count(view, outline);
	return NULL;
}

void code_view_count(struct code_view *view, const struct outline *outline)
{
	struct annotation *annotation = &view->annotation;

	if (!annotation->module)
		return;
	/* New samples may have brought new lines. If none is left, the old lines stay. */
	if (annotation_is_of_language(annotation))
		error_free(function_show(view, outline, annotation->module, annotation->symbol));
	weights_count(view, outline);
}

/* Whether one line comes before another, from the hottest on. */
static bool is_hotter(const struct code_view *view, uint32_t event, size_t a, size_t b)
{
	uint64_t first = annotation_weight(&view->annotation, a, event).period;
	uint64_t second = annotation_weight(&view->annotation, b, event).period;

	return first != second ? first > second : a < b;
}

/* Goes to the neighbour in heat of line `from`. Past the end, or from LINE_NONE, it starts anew. */
static void heat_follow(struct code_view *view, uint32_t event, size_t from, bool goes_up)
{
	size_t best = LINE_NONE;

	vector_each(line, &view->annotation.instructions) {
		if (annotation_weight(&view->annotation, *line, event).samples && *line != from &&
		    (from == LINE_NONE || is_hotter(view, event, *line, from) == goes_up) &&
		    (best == LINE_NONE || is_hotter(view, event, *line, best) != goes_up))
			best = *line;
	}
	if (best != LINE_NONE)
		pane_jump(&view->pane, best);
	else if (from != LINE_NONE)
		heat_follow(view, event, LINE_NONE, goes_up);
}

/* Whether the code at `offset` comes from the inlined function of `location`. */
static bool code_is_of(const struct location *location, uint64_t offset)
{
	struct source_chain chain = module_source(location->module, offset, false);

	for (uint32_t i = 0; i + 1 < chain.count; i++)
		if (!strcmp(chain.positions[i].function ?: UNKNOWN_NAME, location->inlined))
			return true;
	return false;
}

/* The address of an inlined function that has the most samples, or else calls. NULL if none. */
static const struct location *inlined_hottest(const struct profile *source,
					      const struct location *location)
{
	AUTO_FREE struct weight *weights =
		memory_new(source->locations.all.count, sizeof(*weights));
	const struct location *locations = source->locations.all.items, *best = NULL;

	vector_each(count, &source->counts)
		weight_add(&weights[count->own], count->weight);
	vector_each(other, &source->locations.all) {
		if (other->module != location->module || !other->symbol ||
		    !code_is_of(location, other->offset))
			continue;
		if (!best ||
		    (COMPARE(weights[other - locations].period, weights[best - locations].period) ?:
			     COMPARE(best->offset, other->offset)) > 0)
			best = other;
	}
	return best;
}

struct error *code_view_open(struct code_view *view, const struct outline *outline,
			     const struct location *location)
{
	const struct location *within = location->inlined && !outline->source->is_merged ?
						inlined_hottest(outline->source, location) :
						NULL;

	if (!location->symbol && !location->inlined)
		return error_new("only a line that names a function can be annotated");
	if (location->inlined && !within && !outline->source->is_merged)
		return error_new("the function that holds this inlined one has no symbol");
	TRY(function_show(view, outline, location->module, (within ?: location)->symbol));
	view->pane.cursor = view->pane.top = view->pane.shift = 0;
	heat_follow(view, outline->event, LINE_NONE, false);
	vector_each(line, &view->annotation.instructions)
		if (within && view->annotation.lines.items[*line].offset == within->offset)
			pane_jump(&view->pane, *line);
	const struct annotation_line *first = view->annotation.lines.items;

	return first->kind == LINE_NOTE ? error_new("%s", first->text) : NULL;
}

void code_view_close(struct code_view *view)
{
	annotation_free(&view->annotation);
	vector_free(&view->events);
	vector_free(&view->trail);
}

static struct error *line_follow(struct code_view *view, const struct outline *outline)
{
	struct annotation *annotation = &view->annotation;
	struct annotation_line line = annotation->lines.items[view->pane.cursor];
	struct code_position here = { annotation->symbol, view->pane.cursor };

	if (line.kind != LINE_INSTRUCTION || (line.target == LINE_NONE && !line.callee))
		return error_new("this line is no jump or call to a known place");
	if (line.target == LINE_NONE) {
		TRY(function_show(view, outline, annotation->module, line.callee));
		vector_push(&view->trail, here);
	}
	pane_jump(&view->pane, line.target == LINE_NONE ? 0 : line.target);
	return NULL;
}

static struct error *trail_return(struct code_view *view, const struct outline *outline)
{
	if (!view->trail.count) {
		code_view_close(view);
		return NULL;
	}
	struct code_position back = view->trail.items[--view->trail.count];

	TRY(function_show(view, outline, view->annotation.module, back.symbol));
	pane_jump(&view->pane, MIN_OF(back.line, view->pane.count - 1));
	return NULL;
}

/* Makes the lines anew, and stays at the instruction. */
static struct error *option_toggle(struct code_view *view, const struct outline *outline,
				   bool *option)
{
	struct annotation *annotation = &view->annotation;
	size_t line = view->pane.cursor;

	while (line + 1 < view->pane.count &&
	       annotation->lines.items[line].kind != LINE_INSTRUCTION)
		line++;
	uint64_t offset = annotation->lines.items[line].offset;

	*option = !*option;
	annotator_free(&view->annotator); /* its disassembler keeps to one syntax */
	TRY(function_show(view, outline, annotation->module, annotation->symbol));
	pane_jump(&view->pane, MIN_OF(annotation_find(annotation, offset), view->pane.count - 1));
	return NULL;
}

struct error *code_view_press(struct code_view *view, const struct outline *outline, int press)
{
	if (press == 'q' || press == PRESS_ESCAPE || (press == PRESS_LEFT && !view->pane.shift))
		return trail_return(view, outline);
	if (press == PRESS_ENTER)
		return line_follow(view, outline);
	if (press == 's' || press == 'M')
		return option_toggle(view, outline,
				     press == 's' ? &view->annotator.hides_source :
						    &view->annotator.intel_syntax);
	if (press == 'H' || press == PRESS_TAB || press == PRESS_BACK_TAB)
		heat_follow(view, outline->event, press == 'H' ? LINE_NONE : view->pane.cursor,
			    press == PRESS_BACK_TAB);
	if (press == 't')
		view->style.figure = (view->style.figure + 1) % (FIGURE_PERIOD + 1);
	view->style.shows_bytes ^= press == 'O';
	view->style.is_global ^= press == 'p';
	view->style.by_samples ^= press == 'b';
	pane_move(&view->pane, press);
	return NULL;
}

struct error *code_view_search(struct code_view *view, const char *text)
{
	AUTO_BUFFER struct buffer code = { 0 };

	for (size_t step = 1; step <= view->pane.count; step++) {
		size_t line = (view->pane.cursor + step) % view->pane.count;

		code.length = 0;
		annotation_format_code(&view->annotation, &view->style, line, &code);
		if (strcasestr(buffer_string(&code), text)) {
			pane_jump(&view->pane, line);
			return NULL;
		}
	}
	return error_new("no line holds '%s'", text);
}

void code_view_title(const struct code_view *view, const struct outline *outline,
		     struct buffer *out)
{
	const struct annotation *annotation = &view->annotation;

	label_function(&outline->report.style,
		       &(struct location){ annotation->module, annotation->symbol }, 0, out);
	buffer_add_string(out, INK_PLAIN " in ");
	buffer_add_printable(out, text_of(annotation->module->name));
	buffer_format(out, ": shares of the %s's %s",
		      view->style.is_global ? "profile" : "function",
		      outline->source->options.weighing == WEIGH_BRANCHES ? "branch targets" :
		      view->style.by_samples                              ? "samples" :
									    "period");
}

static void line_format(void *context, size_t line, struct buffer *out)
{
	const struct code_view *view = context;
	const struct annotation *annotation = &view->annotation;
	double percent = 0;

	for (size_t event = 0; event < annotation->event_count; event++)
		percent =
			MAX_OF(percent, annotation_percent(annotation, &view->style, line, event));
	buffer_add_string(out, annotation->lines.items[line].kind == LINE_INSTRUCTION ?
				       ink_of_percent(percent) :
				       INK_FAINT);
	annotation_format_figures(annotation, &view->style, line, out);
	buffer_add_string(out, "  ");
	annotation_format_code(annotation, &view->style, line, out);
}

void code_view_draw(struct code_view *view, const struct outline *outline, struct area area)
{
	AUTO_BUFFER struct buffer heading = { 0 };

	view->style.is_unicode = terminal_is_unicode();
	annotation_format_legend(&view->annotation, &view->style, outline->header, &heading);
	buffer_add_string(&heading, INK_BOLD);
	annotation_format_heading(&view->annotation, &view->style, &heading);
	for (struct text rest = buffer_text(&heading), line; text_split(&rest, '\n', &line);
	     area.y++, area.height--)
		terminal_put(area, 0, line, view->pane.shift, false);
	pane_draw(&view->pane, area, line_format, view);
}
