#include "analysis/events/schedstat_format.h"

#define CPU_COUNTERS 9
#define FIRST_WIDE_COUNTER 6 /* of a CPU: its last three have 64 bits */
#define OLD_DOMAIN_COUNTERS 36
#define NAMING_VERSION 17 /* also the one that splits each imbalance into four */

size_t schedstat_counter_count(const struct schedstat_line *line)
{
	if (line->domain == SCHEDSTAT_NO_DOMAIN)
		return CPU_COUNTERS;
	return line->version < NAMING_VERSION ? OLD_DOMAIN_COUNTERS : SCHEDSTAT_COUNTER_LIMIT;
}

uint64_t schedstat_counter_mask(const struct schedstat_line *line, size_t counter)
{
	return line->domain == SCHEDSTAT_NO_DOMAIN && counter >= FIRST_WIDE_COUNTER ? UINT64_MAX :
										      UINT32_MAX;
}

static struct error *version_check(uint64_t version)
{
	if (version >= SCHEDSTAT_FIRST_VERSION && version <= SCHEDSTAT_LAST_VERSION)
		return NULL;
	return error_new("the scheduler's counters are of version %lu, and perch knows %d to %d",
			 version, SCHEDSTAT_FIRST_VERSION, SCHEDSTAT_LAST_VERSION);
}

static bool number_next(struct text *rest, uint64_t *number)
{
	struct text word;

	return text_word(rest, &word) && text_number(word, 10, number);
}

/* Turns a mask such as "00,000000f3" into "0-1,4-7". */
static void mask_list(struct text mask, struct buffer *out)
{
	AUTO_VECTOR VECTOR(bool) members = { 0 };
	uint64_t digit;

	for (size_t i = mask.length; i--;)
		if (text_number((struct text){ mask.data + i, 1 }, 16, &digit))
			for (unsigned bit = 0; bit < 4; bit++)
				vector_push(&members, digit >> bit & 1);
	for (size_t first = 0, last; first < members.count; first = last + 1) {
		last = first;
		if (!members.items[first])
			continue;
		while (last + 1 < members.count && members.items[last + 1])
			last++;
		buffer_format(out, "%s%zu", out->length ? "," : "", first);
		if (last > first)
			buffer_format(out, "-%zu", last);
	}
}

/* Takes the name and the mask that come before a domain's counters. */
static bool domain_parse(struct text *rest, const struct schedstat_line *line, struct buffer *info)
{
	AUTO_BUFFER struct buffer list = { 0 };
	struct text word;

	buffer_add_u32(info, (uint32_t)line->domain);
	if (line->version >= NAMING_VERSION) {
		if (!text_word(rest, &word))
			return false;
		feature_text_encode(info, word);
	}
	if (!text_word(rest, &word))
		return false;
	mask_list(word, &list);
	feature_text_encode(info, word);
	feature_text_encode(info, buffer_text(&list));
	return true;
}

static bool counters_parse(struct text rest, struct schedstat_line *line)
{
	for (size_t i = 0; i < schedstat_counter_count(line); i++)
		if (!number_next(&rest, &line->counters[i]))
			return false;
	return !text_trim(rest).length;
}

/* Raises the number at `offset` to `count`. */
static void count_raise(struct buffer *info, size_t offset, uint32_t count)
{
	if (count > load_u32(info->data + offset))
		memcpy(info->data + offset, &count, sizeof(count));
}

struct error *schedstat_parse(struct text text, struct header *header, schedstat_lines *lines)
{
	struct buffer *info = header_set_feature(header, FEATURE_CPU_DOMAIN_INFO);
	struct schedstat_line line = { 0 };
	size_t count_offset = 0; /* of the latest CPU's number of domains */
	struct text whole, rest, word;
	uint64_t number;

	if (!text_word(&text, &word) || !text_is(word, "version") || !number_next(&text, &number) ||
	    !text_word(&text, &word) || !number_next(&text, &line.jiffies))
		return error_new("it does not start with a version and a timestamp");
	TRY(version_check(number));
	line.version = (unsigned)number;
	buffer_add_u32(info, line.version);
	buffer_add_u32(info, 0);
	while (text_line(&text, &whole)) {
		rest = whole;
		text_word(&rest, &word);
		bool is_cpu = text_starts(word, "cpu");
		bool is_sound = (is_cpu || (count_offset && text_starts(word, "domain"))) &&
				text_number(text_after(word, is_cpu ? 3 : 6), 10, &number) &&
				number <= UINT16_MAX;

		if (is_sound && is_cpu) {
			line.cpu = (uint32_t)number;
			line.domain = SCHEDSTAT_NO_DOMAIN;
			buffer_add_u32(info, line.cpu);
			count_offset = info->length;
			buffer_add_u32(info, 0);
		} else if (is_sound) {
			uint32_t count = load_u32(info->data + count_offset) + 1;

			line.domain = (int)number;
			count_raise(info, count_offset, count);
			count_raise(info, sizeof(uint32_t), count);
			is_sound = domain_parse(&rest, &line, info);
		}
		if (!is_sound || !counters_parse(rest, &line))
			return error_new("the line of %.*s is not as version %u has it",
					 TEXT_ARGS(word), line.version);
		vector_push(lines, line);
	}
	return NULL;
}

void schedstat_encode(const struct schedstat_line *line, struct buffer *out)
{
	bool is_cpu = line->domain == SCHEDSTAT_NO_DOMAIN;
	size_t start =
		record_begin(out, is_cpu ? RECORD_SCHEDSTAT_CPU : RECORD_SCHEDSTAT_DOMAIN, 0);
	size_t count = schedstat_counter_count(line);

	buffer_add_u64(out, line->jiffies);
	buffer_add_u32(out, line->cpu);
	buffer_add_u16(out, (uint16_t)line->version);
	buffer_add_u16(out, is_cpu ? 0 : (uint16_t)line->domain);
	for (size_t i = 0; i < count; i++)
		if (schedstat_counter_mask(line, i) == UINT64_MAX)
			buffer_add_u64(out, line->counters[i]);
		else
			buffer_add_u32(out, (uint32_t)line->counters[i]);
	/* A domain's record has one size for all versions, which is a multiple of 8. */
	if (!is_cpu)
		buffer_fill(out, 0, (SCHEDSTAT_COUNTER_LIMIT + 1 - count) * sizeof(uint32_t));
	record_end(out, start);
}

struct error *schedstat_decode(const struct record *record, struct schedstat_line *line)
{
	struct cursor in = record_body(record);

	*line = (struct schedstat_line){ .jiffies = cursor_u64(&in) };
	line->cpu = cursor_u32(&in);
	line->version = cursor_u16(&in);
	line->domain = cursor_u16(&in);
	if (record->type == RECORD_SCHEDSTAT_CPU)
		line->domain = SCHEDSTAT_NO_DOMAIN;
	for (size_t i = 0; i < schedstat_counter_count(line); i++)
		line->counters[i] = schedstat_counter_mask(line, i) == UINT64_MAX ?
					    cursor_u64(&in) :
					    cursor_u32(&in);
	return cursor_error(&in, "record of the scheduler's counters") ?:
									 version_check(line->version);
}

void schedstat_describe(const struct header *header, schedstat_lines *lines)
{
	struct cursor in = header_feature(header, FEATURE_CPU_DOMAIN_INFO);
	bool has_names = cursor_u32(&in) >= NAMING_VERSION;
	size_t next = 0;

	cursor_u32(&in);
	while (in.left) {
		uint32_t cpu = cursor_u32(&in);

		for (uint32_t count = cursor_u32(&in); count && in.left; count--) {
			int64_t domain = cursor_u32(&in);
			struct text name = has_names ? feature_text_decode(&in) : text_of("");

			feature_text_decode(&in);
			struct text cpus = feature_text_decode(&in);

			for (; next < lines->count; next++) {
				struct schedstat_line *line = &lines->items[next];

				if (line->cpu > cpu || (line->cpu == cpu && line->domain > domain))
					break;
				if (line->cpu == cpu && line->domain == domain) {
					line->name = name;
					line->cpus = cpus;
				}
			}
		}
	}
}
