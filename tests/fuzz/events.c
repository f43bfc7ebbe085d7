/* The event language, on a hybrid machine with uncore PMUs and tracepoints that seeds.sh writes. */
#include "fuzz.h"
#include "pmu/events/event_list.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = text_copy((struct text){ (const char *)data, size });
	static struct event_list list;

	fuzz_machine();
	/* The sources of names are kept, because reading them costs more than parsing. */
	list.events.count = 0;
	list.is_probing = size % 16; /* suggestions are slow too */
	arena_free(&list.arena);
	error_free(event_list_parse(&list, text));
	for (size_t i = 0; i < list.events.count; i++) {
		const struct event_spec *event = &list.events.items[i];

		if (!*event->name ||
		    (event->leader != i && (!i || event->leader != event[-1].leader)))
			abort();
	}
	return 0;
}
