#include "replay/tasks/thread_counts.h"

bool thread_counts_add(struct thread_counts *counts, const struct header *header,
		       const struct event *event, const struct record *record)
{
	struct cursor in = record_body(record);
	uint32_t pid = cursor_u32(&in), tid = cursor_u32(&in);
	struct words read = sample_read_decode(&in, event->attr.read_format);
	struct sample_counter counter;

	for (size_t i = 0;
	     !in.overrun && sample_counter(read, event->attr.read_format, i, &counter); i++) {
		const struct event *counted = map_get(&header->events_by_id, counter.id) ?: event;
		struct map_entry *entry =
			map_insert(&counts->numbers, (uint64_t)counted->index << 32 | tid);

		if (!entry->number) {
			vector_push(&counts->all, (struct thread_count){ pid, tid, counted });
			entry->number = counts->all.count;
		}
		/* A thread has a counter on each CPU. */
		counts->all.items[entry->number - 1].value += counter.value;
	}
	return !in.overrun;
}

void thread_counts_free(struct thread_counts *counts)
{
	vector_free(&counts->all);
	map_free(&counts->numbers);
}
