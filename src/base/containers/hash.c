#include "base/containers/hash.h"

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed)
{
	const uint8_t *at = bytes;
	uint64_t hash = hash_pair(seed, size), tail[2] = { 0 };

	for (; size >= sizeof(tail); at += sizeof(tail), size -= sizeof(tail))
		hash += hash_pair(load_u64(at) ^ hash, load_u64(at + 8));
	if (size)
		memcpy(tail, at, size);
	return hash + hash_pair(tail[0] ^ hash, tail[1]);
}

static void index_place(struct index *index, struct index_slot slot)
{
	size_t mask = index->size - 1, position = slot.hash & mask;

	while (index->slots[position].entry)
		position = (position + 1) & mask;
	index->slots[position] = slot;
}

static bool index_holds(size_t size, size_t count)
{
	return count * 3 <= size * 2;
}

void index_reserve(struct index *index, size_t count)
{
	struct index old = *index;

	if (index_holds(index->size, count))
		return;
	for (index->size = 8; !index_holds(index->size, count);)
		index->size *= 2;
	index->slots = memory_new(index->size, sizeof(*index->slots));
	for (size_t i = 0; i < old.size; i++)
		if (old.slots[i].entry)
			index_place(index, old.slots[i]);
	free(old.slots);
}

void index_add(struct index *index, const struct hash_cursor *cursor, size_t entry)
{
	if (UNLIKELY(!index_holds(index->size, ++index->count)))
		index_reserve(index, index->count);
	index_place(index, (struct index_slot){ cursor->hash, (uint32_t)entry + 1 });
}

void index_clear(struct index *index)
{
	if (index->count)
		memset(index->slots, 0, index->size * sizeof(*index->slots));
	index->count = 0;
}

void index_free(struct index *index)
{
	free(index->slots);
	*index = (struct index){ 0 };
}

/* Frees a slot, and moves back the later ones that a search would no longer reach. */
static void index_vacate(struct index *index, size_t hole)
{
	size_t mask = index->size - 1;

	for (size_t at = (hole + 1) & mask; index->slots[at].entry; at = (at + 1) & mask) {
		if (((at - index->slots[at].hash) & mask) >= ((at - hole) & mask)) {
			index->slots[hole] = index->slots[at];
			hole = at;
		}
	}
	index->slots[hole] = (struct index_slot){ 0 };
	index->count--;
}

/* The slot that refers to an entry of the map. */
static size_t map_slot(const struct map *map, const struct map_entry *entry)
{
	size_t mask = map->index.size - 1, at = hash_cursor_of(entry->key).position & mask;

	while (map->index.slots[at].entry != entry - map->entries.items + 1)
		at = (at + 1) & mask;
	return at;
}

struct map_entry *map_insert(struct map *map, uint64_t key)
{
	struct map_entry *entry = map_find(map, key);
	struct hash_cursor cursor = hash_cursor_of(key);

	if (entry)
		return entry;
	index_add(&map->index, &cursor, map->entries.count);
	vector_push(&map->entries, (struct map_entry){ .key = key });
	return vector_last(&map->entries);
}

void *map_get_or_new(struct map *map, uint64_t key, size_t size)
{
	struct map_entry *entry = map_insert(map, key);

	return entry->pointer = entry->pointer ?: memory_new(1, size);
}

void map_remove(struct map *map, uint64_t key)
{
	struct map_entry *entry = map_find(map, key);

	if (!entry)
		return;
	struct map_entry *last = vector_last(&map->entries);

	index_vacate(&map->index, map_slot(map, entry));
	if (entry != last) {
		map->index.slots[map_slot(map, last)].entry =
			(uint32_t)(entry - map->entries.items) + 1;
		*entry = *last;
	}
	map->entries.count--;
}

struct map_entry *map_sorted(const struct map *map)
{
	VECTOR(struct map_entry) copy = { 0 };

	vector_each(entry, &map->entries)
		vector_push(&copy, *entry);
	vector_sort_by(&copy, key);
	return copy.items;
}

void map_free(struct map *map)
{
	index_free(&map->index);
	vector_free(&map->entries);
}

void map_free_pointers(struct map *map)
{
	vector_each(entry, &map->entries)
		free(entry->pointer);
	map_free(map);
}

static uint32_t strings_search(const struct strings *strings, struct hash_cursor cursor,
			       struct text text)
{
	for (uint32_t entry; index_next(&strings->index, &cursor, &entry);)
		if (text_equal(strings->texts.items[entry], text))
			return entry;
	return INDEX_NONE;
}

uint32_t strings_find(const struct strings *strings, struct text text)
{
	return strings_search(strings, hash_cursor_of(hash_bytes(text.data, text.length, 0)), text);
}

uint32_t strings_add(struct strings *strings, struct text text)
{
	struct hash_cursor cursor = hash_cursor_of(hash_bytes(text.data, text.length, 0));
	uint32_t entry = strings_search(strings, cursor, text);

	if (entry != INDEX_NONE)
		return entry;
	index_add(&strings->index, &cursor, strings->texts.count);
	vector_push(&strings->texts,
		    (struct text){ arena_string(&strings->arena, text), text.length });
	return (uint32_t)strings->texts.count - 1;
}

const char *strings_intern(struct strings *strings, struct text text)
{
	uint32_t entry = strings_add(strings, text);

	return strings->texts.items[entry].data;
}

void strings_free(struct strings *strings)
{
	index_free(&strings->index);
	arena_free(&strings->arena);
	vector_free(&strings->texts);
}
