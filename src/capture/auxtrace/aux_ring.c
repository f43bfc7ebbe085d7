#include "capture/auxtrace/aux_ring.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

struct error *aux_ring_map(struct aux_ring *aux, const struct ring *ring, bool overwrites)
{
	aux->page = ring->page;
	aux->page->aux_offset = (uint64_t)getpagesize() + ring->size;
	aux->page->aux_size = aux->size;
	void *data = mmap(NULL, aux->size, PROT_READ | (overwrites ? 0 : PROT_WRITE), MAP_SHARED,
			  ring->fds.items[0], (off_t)aux->page->aux_offset);

	if (data == MAP_FAILED)
		return error_system(errno, "cannot map a ring of %zu KiB for the trace",
				    aux->size / KIB);
	aux->data = data;
	return NULL;
}

void aux_ring_unmap(struct aux_ring *aux)
{
	if (aux->data)
		munmap((void *)aux->data, aux->size);
}

static uint64_t counter_read(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

/* Adds the bytes from `start` to `end`, which count on across wraps. */
static void piece_encode(const struct aux_ring *aux, uint64_t start, uint64_t end,
			 struct buffer *out)
{
	size_t offset = start & (aux->size - 1);
	size_t first = MIN_OF(end - start, aux->size - offset), second = end - start - first;
	struct trace_piece piece = aux->origin;
	size_t record = record_begin(out, RECORD_AUXTRACE, 0);

	first -= first % aux->entry_size;
	piece.size = align_up(first + second, 8);
	piece.offset = start;
	piece.reference = counter_read();
	buffer_add(out, &piece, sizeof(piece));
	record_end(out, record);
	buffer_add(out, aux->data + offset, first);
	buffer_add(out, aux->data, second);
	buffer_fill(out, 0, piece.size - first - second);
}

bool aux_ring_drain(struct aux_ring *aux, struct buffer *out)
{
	uint64_t head = __atomic_load_n(&aux->page->aux_head, __ATOMIC_ACQUIRE);

	if (head == aux->taken)
		return false;
	piece_encode(aux, head - MIN_OF(head - aux->taken, aux->size), head, out);
	/* Only now may the kernel overwrite it. */
	__atomic_store_n(&aux->page->aux_tail, aux->taken = head, __ATOMIC_RELEASE);
	return true;
}

/* A ring starts zeroed, so anything beyond the head is from an earlier lap. */
static bool has_wrapped(const struct aux_ring *aux, size_t head)
{
	for (size_t i = head; i < aux->size; i++)
		if (aux->data[i])
			return true;
	return false;
}

void aux_ring_snapshot(struct aux_ring *aux, size_t limit, struct buffer *out)
{
	/* Intel's PMUs give the head within the ring, which hides any number of laps. */
	uint64_t head = __atomic_load_n(&aux->page->aux_head, __ATOMIC_ACQUIRE);
	uint64_t end = MAX_OF(head, aux->taken + ((head - aux->taken) & (aux->size - 1)));

	if (end < aux->size && has_wrapped(aux, end))
		end += aux->size;
	uint64_t start = end - MIN_OF(end, MIN_OF(limit, aux->size));
	size_t offset = start & (aux->size - 1);

	start += MIN_OF((aux->entry_size - offset % aux->entry_size) % aux->entry_size,
			aux->size - offset);
	aux->taken = end;
	if (start < end)
		piece_encode(aux, start, end, out);
}
