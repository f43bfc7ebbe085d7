/* Seeded properties of the writer and the reader together. */
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "format/io/reader.h"
#include "format/io/writer.h"

#define SUCCEEDS(call)                                                                             \
	do {                                                                                       \
		struct error *error_ = (call);                                                     \
		cr_assert_null(error_, "%s", error_ ? error_->message : "");                       \
	} while (0)

struct fixture {
	struct header header;
	struct writer *writer;
	struct buffer records; /* all that were added */
	uint64_t random;
	int fd;
	char *path;
};

static uint64_t random_next(struct fixture *fixture)
{
	return hash_pair(fixture->random++, 1);
}

static void fixture_start(struct fixture *fixture, uint64_t seed, bool as_pipe, int level)
{
	struct event_attr attr = { PERF_TYPE_SOFTWARE, .sample_type = PERF_SAMPLE_RAW };
	struct build_id_record entry = { .build_id = build_id_of("id", 2), .path = text_of("/a") };
	struct event *event;

	*fixture = (struct fixture){ .random = seed << 32, .fd = memfd_create("recording", 0) };
	fixture->path = string_format("/proc/self/fd/%d", fixture->fd);
	SUCCEEDS(header_add_event(&fixture->header, &attr, &event));
	SUCCEEDS(header_add_id(&fixture->header, event, 5));
	header_name_event(&fixture->header, event, text_of("named"));
	header_add_build_id(&fixture->header, &entry);
	feature_text_encode(header_set_feature(&fixture->header, FEATURE_ARCH), text_of("riscv64"));
	SUCCEEDS(writer_new(&(struct writer_options){ .fd = fixture->fd,
						      .name = "it",
						      .as_pipe = as_pipe,
						      .compression_level = level },
			    &fixture->header, &fixture->writer));
}

static void fixture_free(struct fixture *fixture)
{
	writer_free(fixture->writer);
	header_free(&fixture->header);
	buffer_free(&fixture->records);
	close(fixture->fd);
	free(fixture->path);
}

/* Half of the samples cannot be compressed at all. */
static void samples_add(struct fixture *fixture, size_t count, size_t word_limit)
{
	struct buffer *out = &fixture->records;
	size_t first = out->length;

	for (size_t i = 0; i < count; i++) {
		size_t start = record_begin(out, PERF_RECORD_SAMPLE, 0);
		uint64_t words = random_next(fixture) % word_limit,
			 noise = random_next(fixture) % 2;

		buffer_add_u64(out, 8 * words + 4);
		while (words--)
			buffer_add_u64(out, noise ? random_next(fixture) : i);
		record_end(out, start);
	}
	SUCCEEDS(writer_add(fixture->writer, out->data + first, out->length - first));
}

/* Checks that the samples in the file start those that were added, and returns their size. */
static size_t samples_check(const struct fixture *fixture)
{
	struct reader *reader;
	struct record record;
	uint64_t position;
	size_t size = 0;

	SUCCEEDS(reader_open(fixture->path, NULL, &reader));
	const struct header *header = reader_header(reader);

	cr_assert_str_eq(header->events.items[0]->name, "named");
	cr_assert(text_is(header_feature_text(header, FEATURE_ARCH), "riscv64"));
	cr_assert_not_null(header_build_id(header, text_of("/a")));
	do {
		SUCCEEDS(reader_next(reader, &record, &position));
		if (record.type != PERF_RECORD_SAMPLE)
			continue;
		cr_assert_leq(size + record.size, fixture->records.length);
		cr_assert(!memcmp(record.bytes, fixture->records.data + size, record.size));
		size += record.size;
	} while (record.bytes);
	reader_close(reader);
	return size;
}

Test(writer, every_flush_and_the_end_leave_all_records_readable)
{
	for (unsigned seed = 0; seed < 16; seed++) {
		struct fixture fixture;

		fixture_start(&fixture, seed, seed & 1, seed & 2 ? 1 : 0);
		for (int round = 0; round < 5; round++) {
			samples_add(&fixture, 1 + random_next(&fixture) % 20, seed & 4 ? 8190 : 40);
			if (random_next(&fixture) % 2)
				SUCCEEDS(writer_end_round(fixture.writer));
			SUCCEEDS(writer_flush(fixture.writer));
			cr_assert_eq(samples_check(&fixture), fixture.records.length, "seed %u",
				     seed);
		}
		samples_add(&fixture, 3, 40);
		SUCCEEDS(writer_finish(fixture.writer));
		cr_assert_eq(samples_check(&fixture), fixture.records.length, "seed %u", seed);
		fixture_free(&fixture);
	}
}

Test(writer, a_cut_anywhere_gives_exactly_the_records_before_it)
{
	enum {
		COUNT = 12
	};

	for (unsigned seed = 0; seed < 4; seed++) {
		uint64_t ends[COUNT + 1], sizes[COUNT + 1];
		struct fixture fixture;
		size_t whole = COUNT;

		fixture_start(&fixture, seed, seed & 1, seed & 2 ? 1 : 0);
		for (size_t i = 0; i <= COUNT; i++) {
			if (i)
				samples_add(&fixture, 1, 6);
			SUCCEEDS(writer_flush(fixture.writer));
			ends[i] = writer_size(fixture.writer);
			sizes[i] = fixture.records.length;
		}
		SUCCEEDS(writer_finish(fixture.writer));
		for (off_t cut = lseek(fixture.fd, 0, SEEK_END); cut >= (off_t)ends[0]; cut--) {
			cr_assert(!ftruncate(fixture.fd, cut));
			whole -= cut < (off_t)ends[whole];
			cr_assert_eq(samples_check(&fixture), sizes[whole], "seed %u, cut at %ld",
				     seed, cut);
		}
		fixture_free(&fixture);
	}
}

Test(writer, damage_to_compressed_data_is_noticed_and_costs_one_frame)
{
	for (unsigned seed = 0; seed < 4; seed++) {
		struct fixture fixture;
		struct reader *reader;
		struct record record;
		uint64_t position, size = 0;

		fixture_start(&fixture, seed, seed & 1, 1);
		samples_add(&fixture, 8000, 80);
		SUCCEEDS(writer_finish(fixture.writer));
		cr_assert_eq(pwrite(fixture.fd, "garbage!", 8, (off_t)(seed + 1) * 100000), 8);
		SUCCEEDS(reader_open(fixture.path, NULL, &reader));
		do {
			SUCCEEDS(reader_next(reader, &record, &position));
			size += record.type == PERF_RECORD_SAMPLE ? record.size : 0;
		} while (record.bytes);
		cr_assert_lt(size, fixture.records.length, "seed %u", seed);
		cr_assert_gt(size, fixture.records.length - 320 * KIB, "seed %u", seed);
		reader_close(reader);
		fixture_free(&fixture);
	}
}

Test(writer, an_event_that_comes_late_reaches_the_file)
{
	struct fixture fixture;
	struct reader *reader;
	struct event *event;

	fixture_start(&fixture, 0, false, 0);
	samples_add(&fixture, 2, 6);
	SUCCEEDS(header_add_event(&fixture.header, &(struct event_attr){ .config3 = 9 }, &event));
	SUCCEEDS(header_add_id(&fixture.header, event, 77));
	SUCCEEDS(writer_finish(fixture.writer));
	SUCCEEDS(reader_open(fixture.path, NULL, &reader));
	event = map_get(&reader_header(reader)->events_by_id, 77);
	cr_assert(event && event->attr.config3 == 9 && event->attr.size == 136);
	reader_close(reader);
	fixture_free(&fixture);
}
