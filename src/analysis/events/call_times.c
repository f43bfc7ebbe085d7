#include "analysis/events/call_times.h"

static void call_count(struct call_times *times, struct text name, uint64_t span)
{
	uint32_t number = strings_add(&times->names, name);
	size_t bucket = times->buckets.count;

	if (number == times->functions.count)
		vector_push(&times->functions,
			    (struct call_sum){ times->names.texts.items[number].data });
	time_sum_add(&times->functions.items[number].calls, span);
	time_sum_add(&times->all, span);
	while (bucket && times->buckets.items[bucket - 1].start > span)
		bucket--;
	if (bucket)
		times->buckets.items[bucket - 1].count++;
}

/* Microseconds, with fewer decimals the more there are: "1.292", "12345.67" or "1234567". */
static bool duration_parse(struct text text, uint64_t *span)
{
	struct text whole;
	uint64_t fraction = 0;

	if (!text_split(&text, '.', &whole) || !text_number(whole, 10, span) || text.length > 3 ||
	    (text.length && !text_number(text, 10, &fraction)))
		return false;
	for (size_t digits = text.length; digits < 3; digits++)
		fraction *= 10;
	*span = *span * 1000 + fraction;
	return true;
}

/* " 1) + 58.026 us   |    read_zero();", or a closing brace with the name in a comment. */
static void line_take(struct call_times *times, struct text line)
{
	struct text columns, word, before = { 0 }, name;
	uint64_t number;

	text_split(&line, '|', &columns);
	while (text_word(&columns, &word) && !text_is(word, "us")) {
		/* "CPU:0 [LOST 12 EVENTS]", which may lack the number. */
		if (text_is(before, "[LOST"))
			times->lost += text_number(word, 10, &number) ? number : 1;
		before = word;
	}
	if (!text_is(word, "us") || !duration_parse(before, &number))
		return;
	while (text_word(&line, &word) && (text_is(word, "}") || text_is(word, "/*")))
		;
	if (text_split(&word, '(', &name))
		call_count(times, name, number);
}

void call_times_take(struct call_times *times, struct buffer *text)
{
	const char *end = text->length ? memrchr(text->data, '\n', text->length) : NULL;

	if (!end)
		return;
	size_t length = (size_t)(end + 1 - text->data);

	for (struct text rest = { text->data, length }, line; text_line(&rest, &line);)
		line_take(times, line);
	text->length -= length;
	memmove(text->data, end + 1, text->length);
}

void call_times_free(struct call_times *times)
{
	vector_free(&times->buckets);
	vector_free(&times->functions);
	strings_free(&times->names);
}
