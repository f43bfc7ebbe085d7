/* Locations as text. All of it is printable. Any thread may use these. */
#pragma once

#include "analysis/profile/locations.h"
#include "replay/unwind/history.h"

/* Zeroed, it shows names as they are. */
struct label_style {
	size_t name_width; /* longer names lose their template arguments; 0 for no limit */
	bool full_paths;
	bool is_bare; /* for programs: no padding, and no "[.] " before a function */
	struct map overloads; /* the symbols that are shown with their parameters */
	struct map shortened; /* from the hash of a short name to that of the full one */
};

/* Notes the functions that would be shown alike: overloads, and names that shorten to the same. */
void label_style_find_overloads(struct label_style *style, const struct locations *locations);
void label_style_free(struct label_style *style);

/* The function's name, not yet escaped, or NULL. It may lie in `scratch`. */
const char *label_full_name(const struct label_style *style, const struct location *location,
			    struct buffer *scratch);
/* The same, but code without a name is "[MODULE]": single addresses would shatter a flame graph. */
const char *label_stack_name(const struct label_style *style, const struct location *location,
			     struct buffer *scratch);
/* "main", "helper (inlined)", or an address of at least `digits` digits. */
void label_function(const struct label_style *style, const struct location *location, size_t digits,
		    struct buffer *out);
/* "main.c", or "??". */
void label_file(const struct label_style *style, const struct location *location,
		struct buffer *out);
/* "main.c:12", or without a line "main+30" or "a.out[1139]". */
void label_line(const struct label_style *style, const struct location *location,
		struct buffer *out);

/* " (CALL predicted:75.0%)" for a target, " (cycles:12 iter:3)" for a source, or nothing. */
void label_branch_note(const struct branch_note *note, struct buffer *out);

/* What "%.2f%%" gives for part / whole. */
void label_percent(uint64_t part, uint64_t whole, struct buffer *out);
