/*
 * The whole screen and the keyboard. This is all that knows ncurses. One thread uses it, and
 * opens it before others start. The terminal is restored on closing, and when a signal or a lack
 * of memory ends the process.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Any other press is a character. */
enum press {
	PRESS_NONE,
	PRESS_TAB = '\t',
	PRESS_ENTER = '\n',
	PRESS_ESCAPE = 27,
	PRESS_ERASE = 127,
	PRESS_UP = 0x110000,
	PRESS_DOWN,
	PRESS_LEFT,
	PRESS_RIGHT,
	PRESS_PAGE_UP,
	PRESS_PAGE_DOWN,
	PRESS_HOME,
	PRESS_END,
	PRESS_BACK_TAB,
	PRESS_HELP,
	PRESS_OTHER, /* a new size too */
	PRESS_HANG_UP,
};

/* Within printable text, each sets the look of what follows. */
#define INK_PLAIN "\1"
#define INK_HOT "\2"
#define INK_WARM "\3"
#define INK_FAINT "\4"
#define INK_BOLD "\5"

static inline const char *ink_of_percent(double percent)
{
	return percent >= 5 ? INK_HOT : percent >= 0.5 ? INK_WARM : INK_PLAIN;
}

struct terminal;

struct area {
	int x, y, width, height;
};

/* Fails, with the cause, unless terminal_open() can work. It leaves the screen alone. */
MUST_USE struct error *terminal_check(void);
MUST_USE struct error *terminal_open(struct terminal **terminal);
void terminal_close(struct terminal *terminal);

int terminal_read(struct terminal *terminal, bool waits);

/* Starts an empty picture, and returns its size. */
struct area terminal_begin(void);
/* Fills line `y` of the area with the text from its column `shift` on. */
void terminal_put(struct area area, int y, struct text text, size_t shift, bool is_reversed);
/* Draws a frame around the area. */
void terminal_frame(struct area area);
void terminal_show(void);

bool terminal_is_unicode(void);
/* How many columns the text takes. */
size_t terminal_width(struct text text);
/* Pads or cuts what was added since `start`, so that it takes `width` columns. */
void terminal_fit(struct buffer *out, size_t start, size_t width);
