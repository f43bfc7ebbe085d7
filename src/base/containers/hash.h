/*
 * Hash tables. `struct index` finds entries that the caller keeps in an array; `struct map` and
 * `struct strings` are the two common uses of it. Zeroed, each is empty. None is thread-safe.
 */
#pragma once

#include "base/containers/arena.h"
#include "base/containers/vector.h"

static inline uint64_t hash_pair(uint64_t a, uint64_t b)
{
	unsigned __int128 product = (unsigned __int128)(a ^ UINT64_C(0x9e3779b97f4a7c15)) *
				    (b ^ UINT64_C(0xd6e8feb86659fd93));

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);

#define INDEX_NONE UINT32_MAX

struct index {
	struct index_slot {
		uint32_t hash, entry; /* entry + 1, so that a zeroed slot is free */
	} * slots;
	size_t size, count;
};

/* A search in progress. */
struct hash_cursor {
	uint32_t hash, position;
};

static inline struct hash_cursor hash_cursor_of(uint64_t hash)
{
	uint32_t folded = (uint32_t)((hash * UINT64_C(0x9e3779b97f4a7c15)) >> 32);

	return (struct hash_cursor){ folded, folded };
}

/*
 * Yields each entry with the cursor's hash, for the caller to compare:
 *
 *	struct hash_cursor cursor = hash_cursor_of(hash);
 *	for (uint32_t entry; index_next(&index, &cursor, &entry);)
 *		if (matches(entry))
 *			return entry;
 *	index_add(&index, &cursor, new_entry);
 */
static inline bool index_next(const struct index *index, struct hash_cursor *cursor,
			      uint32_t *entry)
{
	while (LIKELY(index->size)) {
		struct index_slot slot = index->slots[cursor->position++ & (index->size - 1)];

		if (!slot.entry)
			break;
		if (slot.hash == cursor->hash) {
			*entry = slot.entry - 1;
			return true;
		}
	}
	return false;
}

static inline void index_prefetch(const struct index *index, struct hash_cursor cursor)
{
	if (LIKELY(index->size))
		prefetch(&index->slots[cursor.position & (index->size - 1)]);
}

/* Makes room for `count` entries in all. */
void index_reserve(struct index *index, size_t count);
void index_add(struct index *index, const struct hash_cursor *cursor, size_t entry);
/* Forgets every entry, and keeps the memory. */
void index_clear(struct index *index);
void index_free(struct index *index);

/* From numbers to numbers or pointers. Walk `entries` to see them all. */
struct map {
	struct index index;
	VECTOR(struct map_entry {
		uint64_t key;
		union {
			uint64_t number;
			void *pointer;
		};
	}) entries;
};

/* An entry is valid until the map next gains or loses one. */
static inline struct map_entry *map_find(const struct map *map, uint64_t key)
{
	struct hash_cursor cursor = hash_cursor_of(key);

	for (uint32_t entry; index_next(&map->index, &cursor, &entry);)
		if (map->entries.items[entry].key == key)
			return &map->entries.items[entry];
	return NULL;
}

/* The pointer under `key`, or NULL. */
static inline void *map_get(const struct map *map, uint64_t key)
{
	const struct map_entry *entry = map_find(map, key);

	return entry ? entry->pointer : NULL;
}

/* Finds the entry, or adds it with the value 0. */
struct map_entry *map_insert(struct map *map, uint64_t key);
/* The pointer under `key`, which for a new key is to `size` zeroed bytes. */
void *map_get_or_new(struct map *map, uint64_t key, size_t size);
void map_remove(struct map *map, uint64_t key);
/* A copy of the entries by rising key, which the caller frees. NULL if there are none. */
struct map_entry *map_sorted(const struct map *map);
void map_free(struct map *map);
/* Also frees what each entry points to. */
void map_free_pointers(struct map *map);

/* Keeps one copy of each distinct string, and numbers them from 0. */
struct strings {
	struct index index;
	struct arena arena;
	VECTOR(struct text) texts; /* each is also a C string, and never moves */
};

/* The string's number, or INDEX_NONE. */
uint32_t strings_find(const struct strings *strings, struct text text);
uint32_t strings_add(struct strings *strings, struct text text);
/* The one copy of `text`: equal strings give equal pointers. */
const char *strings_intern(struct strings *strings, struct text text);
void strings_free(struct strings *strings);
