#include "base/containers/radix.h"

#define DIGIT_BITS 11
#define DIGIT_MASK ((1U << DIGIT_BITS) - 1)

struct radix radix_of(size_t count)
{
	struct radix radix = { memory_resize(NULL, count, sizeof(*radix.order)), count };

	for (size_t i = 0; i < count; i++)
		radix.order[i] = i;
	return radix;
}

/* A stable sort by one digit. */
static void digit_sort(const uint64_t *from, uint64_t *to, size_t count, unsigned shift)
{
	uint32_t places[DIGIT_MASK + 2] = { 0 };

	for (size_t i = 0; i < count; i++)
		places[(from[i] >> shift & DIGIT_MASK) + 1]++;
	for (size_t digit = 1; digit <= DIGIT_MASK; digit++)
		places[digit] += places[digit - 1];
	for (size_t i = 0; i < count; i++)
		to[places[from[i] >> shift & DIGIT_MASK]++] = from[i];
}

/*
 * Copies 32 bits of each key, from `shift` up, beside its number. Returns the bits in which the
 * keys differ, or 0 if they are in order.
 */
static uint64_t keys_copy(struct radix *radix, const char *keys, size_t stride, unsigned shift)
{
	uint64_t differing = 0, last = 0;
	bool is_sorted = true;

	for (size_t i = 0; i < radix->count; i++) {
		uint32_t number = (uint32_t)radix->order[i];
		uint64_t key = *(const uint64_t *)(keys + number * stride);

		radix->order[i] = key >> shift << 32 | number;
		differing |= i ? key ^ last : 0;
		is_sorted &= last <= key;
		last = key;
	}
	return is_sorted ? 0 : differing;
}

void radix_sort(struct radix *radix, const uint64_t *keys, size_t stride)
{
	AUTO_FREE uint64_t *spare = memory_resize(NULL, radix->count, sizeof(*spare));
	uint64_t differing = UINT64_MAX;

	for (unsigned half = 0; half < 64 && differing >> half; half += 32) {
		differing = keys_copy(radix, (const char *)keys, stride, half);
		for (uint32_t bits = (uint32_t)(differing >> half); bits;) {
			unsigned lowest = (unsigned)__builtin_ctz(bits);
			uint64_t *from = radix->order;

			digit_sort(from, spare, radix->count, 32 + lowest);
			radix->order = spare;
			spare = from;
			bits &= ~(DIGIT_MASK << lowest);
		}
	}
}
