#include "analysis/tallies.h"

static struct tally *tallies_find(const struct tallies *tallies, const struct tally *like)
{
	struct probe probe = { like->hash, like->hash };

	for (uint32_t entry; index_next(&tallies->index, &probe, &entry);) {
		struct tally *tally = &tallies->all.items[entry];

		if (tally->length == like->length &&
		    !memcmp(tally->key, like->key, like->length * sizeof(*like->key)))
			return tally;
	}
	return NULL;
}

static struct tally *tallies_add(struct tallies *tallies, struct tally tally)
{
	index_add(&tallies->index, &(struct probe){ tally.hash }, tallies->all.count);
	vector_push(&tallies->all, tally);
	return vector_last(&tallies->all);
}

struct tally *tallies_get(struct tallies *tallies, const uint32_t *key, size_t length)
{
	size_t size = length * sizeof(*key);
	struct tally new = { key, (uint32_t)length, probe_of(hash_bytes(key, size, 0)).hash };
	struct tally *known = tallies_find(tallies, &new);

	if (known)
		return known;
	new.key = arena_copy(&tallies->keys, key, size);
	return tallies_add(tallies, new);
}

void tallies_absorb(struct tallies *tallies, struct tallies *other)
{
	if (other->all.count > tallies->all.count) {
		struct tallies larger = *other;

		*other = *tallies;
		*tallies = larger;
	}
	vector_each(tally, &other->all) {
		struct tally *known = tallies_find(tallies, tally);

		if (known)
			weight_add(&known->weight, tally->weight);
		else
			tallies_add(tallies, *tally);
	}
	arena_absorb(&tallies->keys, &other->keys);
	tallies_free(other);
}

void tallies_free(struct tallies *tallies)
{
	vector_free(&tallies->all);
	index_free(&tallies->index);
	arena_free(&tallies->keys);
}
