/* One header feature. The first byte is its number, and the second says if it is big-endian. */
#include "format/io/features.h"
#include "format/io/swap.h"
#include "fuzz.h"
#include "view/header_text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct header header = { 0 };
	struct event *event;

	if (size < 2)
		return 0;
	for (uint32_t type = 0; type <= PERF_TYPE_TRACEPOINT; type++) {
		error_free(header_add_event(&header, &(struct event_attr){ type, .config = 7 },
					    &event));
		error_free(header_add_id(&header, event, 100 + type));
	}
	buffer_add_u64(header_set_feature(&header, FEATURE_NRCPUS), 2);
	struct buffer *contents = header_set_feature(&header, data[0]);

	/* Of its exact size, so that the sanitizer knows where it ends. */
	buffer_free(contents);
	*contents = (struct buffer){ memory_new(size - 2, 1), size - 2, size - 2 };
	memcpy(contents->data, data + 2, size - 2);
	if (data[1] & 1)
		swap_feature(&header, data[0], (uint8_t *)contents->data, contents->length);
	features_decode(&header, NULL);
	header_format(&header, (struct reader_layout){ 0 }, true, &out);
	for (size_t i = 0; i < out.length; i++)
		if ((uint8_t)out.data[i] < ' ' && out.data[i] != '\n')
			abort();
	features_encode(&header);
	header_free(&header);
	return 0;
}
