/* The columns that --sort chooses. */
#pragma once

#include "analysis/histogram.h"
#include "view/labels.h"

struct cell {
	const struct label_style *style;
	const struct origin *origin;
	const struct place *place;
};

struct sort_key {
	const char *name, *heading;
	unsigned origin_parts, place_parts; /* what it needs to tell apart */
	void (*format)(const struct cell *cell, struct buffer *out);
	bool heading_on_right;
};

#define SORT_KEY_LIMIT 16

struct sort_keys {
	const struct sort_key *keys[SORT_KEY_LIMIT];
	size_t count;
	unsigned origin_parts, place_parts;
};

/* Adds the keys of a list with commas. As in perf, the start of a name is enough. */
MUST_USE struct error *sort_keys_add(struct sort_keys *keys, const char *list);
/* Stops showing a key. Rows still differ by it. */
void sort_keys_hide(struct sort_keys *keys, const char *name);
