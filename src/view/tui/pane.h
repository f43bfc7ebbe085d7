/* A list that scrolls, with a cursor. Zeroed, it is at its start. */
#pragma once

#include "view/tui/terminal.h"

struct pane {
	size_t count, cursor, top, shift, height;
	bool has_no_cursor;
};

/* False unless the press is one that moves. */
bool pane_move(struct pane *pane, int press);
/* Puts the cursor on a line, and that in the middle unless it is well in sight. */
void pane_jump(struct pane *pane, size_t line);
void pane_draw(struct pane *pane, struct area area,
	       void (*format)(void *context, size_t line, struct buffer *out), void *context);
