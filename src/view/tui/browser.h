/* The terminal browser of report and top. browser.c draws it, and browser_keys.c obeys the keys. */
#pragma once

#include "view/tui/code_view.h"

struct browser;

/* A list in a frame, over the rest: a menu, or a text to read. */
struct panel {
	const char *title; /* NULL while there is none */
	struct buffer text;
	VECTOR(struct text) lines;
	VECTOR(uint64_t) values; /* of a menu's lines */
	struct error *(*choose)(struct browser *browser, uint64_t value);
	struct pane pane;
} DESIGNATED;

/* Set the first three fields, and the outline's and the annotator's options. Zero the rest. */
struct browser {
	struct warnings *warnings; /* shown as they come, and printed again on closing */
	bool is_live, zeroes;
	struct outline outline;

	/* The owner's printable lines: the first is always in sight, and `i` shows them all. */
	struct buffer about;
	bool is_paused, is_done;
	bool ends_with_code; /* there is no table to go back to */

	struct terminal *terminal;
	struct pane table;
	struct code_view code;
	struct panel panel;
	struct prompt {
		const char *question; /* NULL while there is none */
		struct error *(*take)(struct browser *browser, const char *answer);
		struct buffer answer;
	} DESIGNATED prompt;
	struct buffer message, warned, sought;
	struct strings names; /* for the zoom */
	bool hides_headings;
};

/* Close the browser even if this fails, or was never called. */
MUST_USE struct error *browser_open(struct browser *browser);
void browser_close(struct browser *browser);

/* Shows a profile that was made with DERIVE_DETAIL, and borrows it until the next call. */
void browser_show(struct browser *browser, const struct profile *profile);
void browser_draw(struct browser *browser);
/* Obeys the keys that have been pressed. With `waits`, it goes on until `is_done`. */
void browser_listen(struct browser *browser, bool waits);
/* Shows an error until the next key, and frees it. */
void browser_say(struct browser *browser, struct error *error);

MUST_USE struct error *browser_press(struct browser *browser, int press);
/* Counts again, and keeps the cursor on its line if that is still there. */
void browser_recount(struct browser *browser);
/* The line under the cursor, or NULL. */
const struct outline_line *browser_line(const struct browser *browser);
