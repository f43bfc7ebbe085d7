#include "view/tui/pane.h"

#define SHIFT_STEP 8

static size_t less(size_t value, size_t step)
{
	return value - MIN_OF(value, step);
}

bool pane_move(struct pane *pane, int press)
{
	size_t *at = pane->has_no_cursor ? &pane->top : &pane->cursor;
	size_t step = press == PRESS_UP || press == PRESS_DOWN  ? 1 :
		      press == PRESS_HOME || press == PRESS_END ? pane->count :
								  pane->height;

	if (press == PRESS_LEFT || press == PRESS_RIGHT)
		pane->shift = press == PRESS_LEFT ? less(pane->shift, SHIFT_STEP) :
						    pane->shift + SHIFT_STEP;
	else if (press == PRESS_UP || press == PRESS_PAGE_UP || press == PRESS_HOME)
		*at = less(*at, step);
	else if (press == PRESS_DOWN || press == PRESS_PAGE_DOWN || press == ' ' ||
		 press == PRESS_END)
		*at = MIN_OF(*at + step, less(pane->count, 1));
	else
		return false;
	return true;
}

void pane_jump(struct pane *pane, size_t line)
{
	pane->cursor = line;
	if (line < pane->top || line >= pane->top + pane->height * 3 / 4)
		pane->top = less(line, pane->height / 2);
}

void pane_draw(struct pane *pane, struct area area,
	       void (*format)(void *context, size_t line, struct buffer *out), void *context)
{
	AUTO_BUFFER struct buffer text = { 0 };

	pane->height = (size_t)MAX_OF(area.height, 1);
	pane->cursor = MIN_OF(pane->cursor, less(pane->count, 1));
	if (!pane->has_no_cursor)
		pane->top = MAX_OF(MIN_OF(pane->top, pane->cursor),
				   less(pane->cursor + 1, pane->height));
	pane->top = MIN_OF(pane->top, less(pane->count, pane->height));
	for (size_t y = 0, line = pane->top; y < pane->height; y++, line++) {
		text.length = 0;
		if (line < pane->count)
			format(context, line, &text);
		terminal_put(area, (int)y, buffer_text(&text), pane->shift,
			     !pane->has_no_cursor && line == pane->cursor && line < pane->count);
	}
}
