#include "analysis/events/schedstat_format.h"

#include <criterion/criterion.h>

static void domain_add(struct buffer *text, const char *start, unsigned count)
{
	buffer_add_string(text, start);
	for (unsigned i = 1; i <= count; i++)
		buffer_format(text, " %u", i);
	buffer_add_char(text, '\n');
}

Test(schedstat, the_kernels_text_survives_as_records)
{
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_BUFFER struct buffer records = { 0 };
	AUTO_VECTOR schedstat_lines parsed = { 0 };
	AUTO_VECTOR schedstat_lines lines = { 0 };
	CLEANUP(header_free) struct header header = { 0 };
	struct schedstat_line line;
	struct record record;

	buffer_add_string(&text, "version 17\ntimestamp 4295\ncpu3 1 0 3 4 5 6 70000000000 8 9\n");
	domain_add(&text, "domain0 SMT 00,0000000c", 45);
	domain_add(&text, "domain1 MC 81,800000fd", 45);
	cr_assert_null(schedstat_parse(buffer_text(&text), &header, &parsed));
	vector_each(each, &parsed)
		schedstat_encode(each, &records);
	for (struct cursor in = cursor_of(records.data, records.length);
	     record_next(&in, &record);) {
		cr_assert_null(schedstat_decode(&record, &line));
		vector_push(&lines, line);
	}
	schedstat_describe(&header, &lines);
	cr_assert_eq(lines.count, 3);
	cr_assert_eq(lines.items[0].counters[6], 70000000000);
	line = lines.items[2];
	cr_assert(line.cpu == 3 && line.domain == 1 && line.jiffies == 4295);
	cr_assert_eq(line.counters[44], 45);
	cr_assert(text_is(line.name, "MC") && text_is(line.cpus, "0,2-7,31-32,39"));
}

Test(schedstat, a_line_of_another_version_is_refused)
{
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_VECTOR schedstat_lines lines = { 0 };
	CLEANUP(header_free) struct header header = { 0 };

	buffer_add_string(&text, "version 16\ntimestamp 1\ncpu0 1 0 3 4 5 6 7 8 9\n");
	domain_add(&text, "domain0 3", 45);
	struct error *error = schedstat_parse(buffer_text(&text), &header, &lines);

	cr_assert(error && strstr(error->message, "domain0"));
	error_free(error);
}
