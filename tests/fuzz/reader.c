/* A recording of any form, read in stored order, shown, and written again. */
#include "format/io/reader.h"
#include "format/io/writer.h"
#include "fuzz.h"
#include "view/header_text.h"
#include "view/record_text.h"

/* A little compressed data may give millions of records. */
#define RECORDS_SHOWN 2000

static void records_copy(struct reader *reader, struct writer *writer, struct buffer *out)
{
	struct error *error = NULL;
	struct record record;
	uint64_t position;

	for (int i = 0; i < RECORDS_SHOWN && !error; i++) {
		error = reader_next(reader, &record, &position);
		if (error || !record.bytes)
			break;
		out->length = 0;
		record_format_dump(reader_header(reader), &record, position, out);
		error = writer_add(writer, record.bytes, record.size);
	}
	error_free(error_first(error, writer_finish(writer)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct writer_options options = { .fd = open("/dev/null", O_WRONLY),
					  .name = "nothing",
					  .as_pipe = size % 2 };
	struct warnings *warnings = warnings_new();
	AUTO_BUFFER struct buffer out = { 0 };
	struct reader *reader = NULL;
	struct writer *writer = NULL;
	struct error *error = reader_open(fuzz_file(data, size), warnings, &reader);

	if (!error) {
		header_format(reader_header(reader), reader_layout(reader), true, &out);
		error = writer_new(&options, reader_header(reader), &writer);
	}
	if (!error)
		records_copy(reader, writer, &out);
	error_free(error);
	writer_free(writer);
	reader_close(reader);
	warnings_free(warnings);
	close(options.fd);
	return 0;
}
