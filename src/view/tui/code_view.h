/* The browser's screen for one annotated function, and those that were entered from it. */
#pragma once

#include "view/report/annotation.h"
#include "view/tui/outline.h"
#include "view/tui/pane.h"

/* Zeroed but for the annotator's options, it is closed. */
struct code_view {
	struct annotator annotator;
	struct warnings *warnings;
	struct annotation_style style;
	VECTOR(uint32_t) events; /* that have samples */
	struct annotation annotation; /* its module is NULL while the view is closed */
	struct pane pane;
	VECTOR(struct code_position {
		const struct symbol *symbol;
		size_t line;
	}) trail;
};

extern const char code_view_help[];

/* An error may be a mere note about the source, with the view open. */
MUST_USE struct error *code_view_open(struct code_view *view, const struct outline *outline,
				      const struct location *location);
void code_view_close(struct code_view *view);
/* Takes the weights from the outline's source, which may be a new one. */
void code_view_count(struct code_view *view, const struct outline *outline);

MUST_USE struct error *code_view_press(struct code_view *view, const struct outline *outline,
				       int press);
/* Moves to the next line that holds the text. */
MUST_USE struct error *code_view_search(struct code_view *view, const char *text);

void code_view_title(const struct code_view *view, const struct outline *outline,
		     struct buffer *out);
void code_view_draw(struct code_view *view, const struct outline *outline, struct area area);
