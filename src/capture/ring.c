#include "capture/ring.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

struct error *ring_map(struct ring *ring, int fd, size_t size)
{
	size_t page_size = (size_t)getpagesize();
	void *memory = mmap(NULL, page_size + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return error_system(errno, "cannot map a ring buffer of %zu KiB", size / KIB);
	*ring = (struct ring){ memory, (const uint8_t *)memory + page_size, size };
	vector_push(&ring->fds, fd);
	return NULL;
}

struct error *ring_share(struct ring *ring, int fd)
{
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fds.items[0]))
		return error_system(errno, "cannot let two events share a ring buffer");
	vector_push(&ring->fds, fd);
	return NULL;
}

void rings_close(ring_list *rings)
{
	vector_each(ring, rings) {
		munmap(ring->page, (size_t)getpagesize() + ring->size);
		vector_free(&ring->fds);
	}
	vector_free(rings);
}

void ring_prepare_poll(struct ring *ring, struct pollfd *polled)
{
	if (polled->revents & ~POLLIN && ring->fds.count)
		ring->fds.count--;
	*polled = (struct pollfd){ ring->fds.count ? *vector_last(&ring->fds) : -1, POLLIN };
}

void ring_refresh(struct ring *ring)
{
	uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);

	/* The ring may have filled up before any of what was there last time had been read. */
	if (head != ring->head || !head)
		ring->may_have_lost = head - ring->earlier_tail + RECORD_SIZE_LIMIT > ring->size;
	ring->head = head;
	ring->earlier_tail = ring->tail;
}

bool ring_next(struct ring *ring, struct buffer *scratch, struct record *record)
{
	size_t offset = ring->tail & (ring->size - 1), before_end = ring->size - offset;
	const uint8_t *bytes = ring->data + offset;

	/* Only now may the kernel overwrite the previous record. */
	__atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
	if (ring->tail == ring->head)
		return false;
	/* Records are aligned, so a header never wraps. */
	size_t size = load_u16(bytes + offsetof(struct perf_event_header, size));

	if (size > before_end) {
		scratch->length = 0;
		buffer_add(scratch, bytes, before_end);
		buffer_add(scratch, ring->data, size - before_end);
		bytes = (const uint8_t *)scratch->data;
	}
	struct cursor in = cursor_of(bytes, size);

	ring->tail += size;
	return record_next(&in, record);
}
