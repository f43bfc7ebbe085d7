/* Tracing data with a format for tracepoint 7, and in the last bytes a sample of it. */
#include "format/tracepoint/tracing.h"
#include "fuzz.h"

#define SAMPLE_SIZE 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct event_attr attr = { PERF_TYPE_TRACEPOINT, .config = 7 };
	AUTO_BUFFER struct buffer out = { 0 };
	struct header header = { 0 };
	struct event *event;

	if (size < SAMPLE_SIZE)
		return 0;
	struct sample sample = { .raw = data + size - SAMPLE_SIZE, .raw_size = SAMPLE_SIZE };

	error_free(header_add_event(&header, &attr, &event));
	buffer_add(header_set_feature(&header, FEATURE_TRACING_DATA), data, size - SAMPLE_SIZE);
	struct tracing *tracing = tracing_new(&header, NULL);

	tracing_format(tracing, event, &sample, NULL, NULL, &out);
	tracing_format_field_names(tracing, event, &out);
	tracing_free(tracing);
	header_free(&header);
	return 0;
}
