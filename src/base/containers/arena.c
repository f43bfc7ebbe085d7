#include "base/containers/arena.h"

#include "base/memory.h"

#define SMALLEST_PAGE ((size_t)256)
#define LARGEST_PAGE MIB

struct arena_page {
	struct arena_page *earlier;
	char bytes[];
};

void *arena_allocate(struct arena *arena, size_t size)
{
	size = align_up(size, 8);
	if (UNLIKELY(size >= arena->left)) {
		/* Pages double, so that a small arena stays small. */
		size_t room = size + MIN_OF(arena->total + SMALLEST_PAGE, LARGEST_PAGE);
		struct arena_page *page = memory_resize(NULL, 1, sizeof(*page) + room);

		page->earlier = arena->pages;
		*arena = (struct arena){ page, page->bytes, room, arena->total + room };
	}
	arena->next += size;
	arena->left -= size;
	return arena->next - size;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
	void *copy = arena_allocate(arena, size);

	return size ? memcpy(copy, bytes, size) : copy;
}

char *arena_string(struct arena *arena, struct text text)
{
	char *copy = arena_allocate(arena, text.length + 1);

	if (text.length)
		memcpy(copy, text.data, text.length);
	copy[text.length] = '\0';
	return copy;
}

void arena_free(struct arena *arena)
{
	for (struct arena_page *page = arena->pages, *earlier; page; page = earlier) {
		earlier = page->earlier;
		free(page);
	}
	*arena = (struct arena){ 0 };
}
