#include "format/io/damage.h"

#include <byteswap.h>

#include "format/sample.h"

/* Types below this are taken for those of a newer kernel or tool, with no further evidence. */
#define LIKELY_TYPE_LIMIT 256
/* One header can be imitated by chance, but hardly a chain of this many. */
#define CHAIN_LENGTH 4

static struct stored stored_after(struct stored stored, size_t count)
{
	stored.bytes += count;
	stored.size -= count;
	return stored;
}

/* Judges a record by its own sizes alone. */
static enum verdict sizes_judge(struct stored stored, struct record *record)
{
	uint8_t start[RECORD_HEADER_SIZE + 8] = { 0 };

	if (stored.size < RECORD_HEADER_SIZE)
		return VERDICT_SHORT;
	memcpy(start, stored.bytes, MIN_OF(stored.size, sizeof(start)));
	*record = (struct record){ stored.bytes, load_u16(start + 6), load_u32(start),
				   load_u16(start + 4) };
	if (stored.is_swapped) {
		*record = (struct record){ stored.bytes, bswap_16((uint16_t)record->size),
					   bswap_32(record->type), bswap_16(record->misc) };
		uint64_t payload = record->type == RECORD_AUXTRACE ?
					   bswap_64(load_u64(start + RECORD_HEADER_SIZE)) :
					   bswap_32(load_u32(start + RECORD_HEADER_SIZE));

		memcpy(start + RECORD_HEADER_SIZE, &payload, sizeof(payload));
	}
	if (record->size < RECORD_HEADER_SIZE || !record->type)
		return VERDICT_DAMAGE;
	if (record->size > stored.size)
		return VERDICT_SHORT;
	uint64_t payload = record_payload_size(start, record->type, record->size);

	if (payload > PAYLOAD_SIZE_LIMIT)
		return VERDICT_DAMAGE;
	record->size += payload;
	return record->size > stored.size ? VERDICT_SHORT : VERDICT_RECORD;
}

static bool record_is_usual(const struct record *record)
{
	if (record->type >= RECORD_FIRST_TOOL_TYPE && record_type_name(record->type))
		return true;
	return record->type < LIKELY_TYPE_LIMIT && record->size % 8 == 0;
}

enum verdict record_judge_slowly(struct stored stored, struct record *record)
{
	enum verdict verdict = sizes_judge(stored, record);
	struct record next = { 0 };

	if (verdict != VERDICT_RECORD || record_is_usual(record))
		return verdict;
	/* An odd record is believed if its size leads to the end, or to a record like it. */
	stored = stored_after(stored, record->size);
	verdict = sizes_judge(stored, &next);
	if (verdict == VERDICT_SHORT && !stored.is_last)
		return VERDICT_SHORT;
	if (!stored.size)
		return VERDICT_RECORD;
	return verdict != VERDICT_DAMAGE && next.type &&
			       (record_type_name(next.type) || next.type == record->type) ?
		       VERDICT_RECORD :
		       VERDICT_DAMAGE;
}

bool record_seems_cut(struct stored stored)
{
	struct record record;

	sizes_judge(stored, &record);
	return stored.size < RECORD_HEADER_SIZE || record_is_usual(&record);
}

/* A stricter test than reading applies: here, most candidates are no records. */
static bool record_is_believable(const struct header *header, const struct record *record,
				 bool is_swapped)
{
	struct sample sample;

	if (!record_type_name(record->type) || !record_is_usual(record))
		return false;
	if (record->type == RECORD_FINISHED_ROUND)
		return record->size == RECORD_HEADER_SIZE;
	if (record->type >= RECORD_FIRST_TOOL_TYPE || is_swapped)
		return true;
	const struct event *event = header_event_of(header, record);

	return event &&
	       (record->type != PERF_RECORD_SAMPLE || sample_decode(event, record, &sample));
}

static enum verdict chain_judge(const struct header *header, struct stored stored)
{
	for (size_t count = 0; count < CHAIN_LENGTH; count++) {
		struct record record;
		enum verdict verdict = sizes_judge(stored, &record);

		if (verdict == VERDICT_SHORT && stored.is_last)
			return count > 1 || (count && !stored.size) ? VERDICT_RECORD :
								      VERDICT_DAMAGE;
		if (verdict != VERDICT_RECORD)
			return verdict;
		if (!record_is_believable(header, &record, stored.is_swapped))
			return VERDICT_DAMAGE;
		stored = stored_after(stored, record.size);
	}
	return VERDICT_RECORD;
}

size_t damage_skip(const struct header *header, struct stored stored, bool *found)
{
	*found = false;
	for (size_t skipped = 0; skipped + RECORD_HEADER_SIZE <= stored.size; skipped++) {
		uint32_t type = load_u32(stored.bytes + skipped);

		if ((stored.is_swapped ? bswap_32(type) : type) - 1 >= RECORD_TYPE_LIMIT)
			continue;
		enum verdict verdict = chain_judge(header, stored_after(stored, skipped));

		*found = verdict == VERDICT_RECORD;
		if (verdict != VERDICT_DAMAGE)
			return skipped;
	}
	return stored.is_last ? stored.size : stored.size - MIN_OF(stored.size, RECORD_HEADER_SIZE);
}

bool record_swallows_others(const struct header *header, const struct record *record)
{
	struct stored rest = { record->bytes, record->size, .is_last = true };
	const uint8_t *fields_end = record->bytes + RECORD_HEADER_SIZE;
	bool found;

	/* A sample may hold a copy of anything, records too. */
	if (record->type == PERF_RECORD_SAMPLE) {
		const struct event *event = header_event_of(header, record);

		if (event)
			fields_end = sample_end(event, record);
	}
	damage_skip(header, stored_after(rest, (size_t)(fields_end - record->bytes)), &found);
	return found;
}
