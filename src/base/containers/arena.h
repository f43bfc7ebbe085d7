/* Memory that never moves, and is freed all at once. A zeroed arena is empty. Not thread-safe. */
#pragma once

#include "base/text.h"

struct arena {
	struct arena_page *pages;
	char *next;
	size_t left, total;
};

/* Returns memory that is not initialised, aligned to 8 bytes. */
void *arena_allocate(struct arena *arena, size_t size);
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
/* Copies `text` as a C string. */
char *arena_string(struct arena *arena, struct text text);

void arena_free(struct arena *arena);

/* A zeroed object. */
#define ARENA_NEW(arena, type)                                                                     \
	((type *)memset(arena_allocate(arena, sizeof(type)), 0, sizeof(type)))
