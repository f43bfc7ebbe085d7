/* Locations as text. All of it is printable. Any thread may use these. */
#pragma once

#include "analysis/profile/locations.h"
#include "replay/unwind/history.h"

/* Zeroed, it shows names as they are. */
struct label_style {
	size_t name_width; /* longer names lose their template arguments; 0 for no limit */
	bool full_paths;
	bool is_bare; /* for programs: no padding, and no "[.] " before a function */
	bool is_verbose; /* in a table, binaries have their paths, and functions their addresses */
	bool has_nanoseconds;
	bool is_coloured; /* by escape codes */
	/* The symbols that are shown with their parameters, or so many parts of their files' paths.
	 */
	struct map overloads;
	struct map shortened; /* from the hash of a short name to that of the full one */
};

/*
 * Notes the functions that would be shown alike: overloads, a language's functions of one name in
 * several files, and names that shorten to the same.
 */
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
/* Its two parts: the name, and " (inlined)" if that is due. */
void label_unmarked_function(const struct label_style *style, const struct location *location,
			     size_t digits, struct buffer *out);
void label_inlined_mark(const struct location *location, struct buffer *out);
/* "main.c", or "??". */
void label_file(const struct label_style *style, const struct location *location,
		struct buffer *out);
/* "main.c:12", or without a line "main+30" or "a.out[1139]". */
void label_line(const struct label_style *style, const struct location *location,
		struct buffer *out);

/* " (CALL predicted:75.0%)" for a target, " (cycles:12 iter:3)" for a source, or nothing. */
void label_branch_note(const struct branch_note *note, struct buffer *out);

#define COLOUR_END "\033[m"

/* The escape code for red from 5% on, and for green from 0.5%, as in perf. Below that, NULL. */
static inline const char *colour_of_percent(double percent)
{
	return percent >= 5 ? "\033[31m" : percent >= 0.5 ? "\033[32m" : NULL;
}

/* If the style has colours, gives that of a share to what was added from `start` on. */
void label_colour(const struct label_style *style, uint64_t part, uint64_t whole, size_t start,
		  struct buffer *out);

/* What "%.2f%%" gives for part / whole. */
void label_percent(uint64_t part, uint64_t whole, struct buffer *out);
