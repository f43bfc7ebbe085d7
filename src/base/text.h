/* A borrowed run of characters, which need not end in a zero byte. */
#pragma once

#include "base/macros.h"

struct text {
	const char *data;
	size_t length;
};

/* For "%.*s". */
#define TEXT_ARGS(text) (int)(text).length, (text).data

static inline struct text text_of(const char *string)
{
	return (struct text){ string, strlen(string) };
}

static inline bool text_equal(struct text a, struct text b)
{
	return a.length == b.length && (!a.length || !memcmp(a.data, b.data, a.length));
}

static inline bool text_is(struct text text, const char *string)
{
	return text_equal(text, text_of(string));
}

static inline bool text_starts(struct text text, const char *prefix)
{
	size_t length = strlen(prefix);

	return text.length >= length && text_is((struct text){ text.data, length }, prefix);
}

static inline bool text_ends(struct text text, const char *suffix)
{
	size_t length = strlen(suffix);

	return text.length >= length &&
	       text_is((struct text){ text.data + text.length - length, length }, suffix);
}

/* All but the first `count` characters. */
static inline struct text text_after(struct text text, size_t count)
{
	count = MIN_OF(count, text.length);
	return count ? (struct text){ text.data + count, text.length - count } : text;
}

/* Moves the first `count` characters, which it must have, out of `rest`. */
static inline struct text text_take(struct text *rest, size_t count)
{
	struct text taken = { rest->data, count };

	*rest = text_after(*rest, count);
	return taken;
}

/* NULL counts as empty. */
static inline int string_compare(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a ?: "", b ?: "");
}

bool text_equal_any_case(struct text a, struct text b);
bool text_is_any_case(struct text text, const char *string);
struct text text_trim(struct text text);
/* What follows the last slash. */
struct text text_basename(struct text path);
/* Turns a string to lower case, in place. */
struct text text_lower(char *string);
/* Returns a string that the caller frees. */
char *text_copy(struct text text);

/* Moves the text before the next separator out of `rest`. False when `rest` is empty. */
bool text_split(struct text *rest, char separator, struct text *piece);
/* Moves the next line that is not blank out of `rest`, trimmed and without a byte order mark. */
bool text_line(struct text *rest, struct text *line);
/* Moves the next run of characters other than white space out of `rest`. */
bool text_word(struct text *rest, struct text *word);

/* Whether `word` is one of `words`, which white space separates. */
bool text_has_word(const char *words, struct text word);

/*
 * Parses all of `text` as a number without a sign, in base 10 or 16. Base 16 allows a leading
 * "0x", and base 0 means 16 with that prefix and 10 without. False on anything else, or overflow.
 */
bool text_number(struct text text, unsigned base, uint64_t *number);

/*
 * The position of a name, in any letter case, in an array of strings or of rows that start with
 * one. The count of the array if it is not there.
 */
#define TABLE_FIND(table, name) table_row_find(table, COUNT_OF(table), sizeof(*(table)), name)
size_t table_row_find(const void *rows, size_t count, size_t size, struct text name);

/* Tracks the candidate that a mistyped word most likely means. Start with only `word` set. */
struct suggestion {
	struct text word;
	const char *best; /* NULL while no candidate is close */
	size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);
