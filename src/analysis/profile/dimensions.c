#include "analysis/profile/dimensions.h"

#include "replay/addresses.h"

/* Declares `fact` as each of a set in turn, and `index` as its position. */
#define facts_each(fact, index, set)                                                               \
	for (uint32_t rest_ = (uint32_t)(set), index = 0, fact;                                    \
	     rest_ && (fact = (uint32_t)__builtin_ctz(rest_)); rest_ &= rest_ - 1, index++)

union facts_room {
	struct facts facts;
	uint64_t words[1 + FACT_COUNT];
};

static const struct branch flag_masks[FACT_COUNT] = {
	[FACT_PREDICTION] = { .mispredicted = 1, .predicted = 1 },
	[FACT_ABORTED] = { .aborted = 1 },
	[FACT_IN_TRANSACTION] = { .in_transaction = 1 },
	[FACT_CYCLES] = { .cycles = UINT16_MAX },
};

uint64_t facts_flag_mask(uint32_t chosen)
{
	uint64_t mask = 0;

	facts_each(fact, index, chosen)
		mask |= flag_masks[fact].flags;
	return mask;
}

static struct place module_place(const struct module *module)
{
	return (struct place){ .file = module ? module->name : UNKNOWN_NAME };
}

static struct place address_place(struct frame *frame)
{
	return (struct place){ frame->module, frame_symbol(frame), .offset = frame->offset,
			       .mode = frame->mode };
}

static struct place function_place(struct frame *frame)
{
	struct place place = address_place(frame);

	place.offset = place.symbol ? 0 : place.offset;
	return place;
}

static struct place line_place(struct frame *frame)
{
	struct source_chain chain = frame_source(frame, false, true);

	if (!chain.count || !chain.positions->file)
		return address_place(frame);
	return (struct place){ .file = chain.positions->file, .line = chain.positions->line };
}

/* A variable, or else the address in the process. */
static struct place data_place(const struct fact_source *source, uint64_t address)
{
	struct frame *frame = worker_data(source->worker, source->item, address);

	if (frame && frame_symbol(frame))
		return address_place(frame);
	return (struct place){ .offset = address, .mode = record_mode(&source->item->record) };
}

/*
 * Processes share the lines of a file, wherever they map it. Other user memory is each one's own,
 * so there the place's `line` is the process.
 */
static struct place cache_line_place(const struct fact_source *source)
{
	uint64_t address = source->sample->address & ~(uint64_t)(CACHE_LINE - 1);
	const struct mapping *mapping = item_data_mapping(source->item, address);
	struct place place = data_place(source, address);

	if (mapping && mapping->module->kind == MODULE_FILE)
		return address_place(worker_data(source->worker, source->item, address | !address));
	place.line = place.mode == PERF_RECORD_MISC_USER ? source->sample->pid : 0;
	return place;
}

static struct place place_take(enum fact fact, const struct fact_source *source)
{
	const struct sample *sample = source->sample;
	const struct mapping *mapping;

	switch (fact) {
	case FACT_FROM_MODULE:
		return module_place(source->from->module);
	case FACT_FROM_FUNCTION:
		return function_place(source->from);
	case FACT_FROM_LINE:
		return line_place(source->from);
	case FACT_FROM_ADDRESS:
		return address_place(source->from);
	case FACT_TO_ADDRESS:
		return address_place(source->to);
	case FACT_CODE_ADDRESS:
		return address_place(worker_leaf(source->worker, source->item, sample));
	case FACT_DATA_MODULE:
		mapping = item_data_mapping(source->item, sample->address);
		return module_place(mapping ? mapping->module : NULL);
	case FACT_DATA_ADDRESS:
		return data_place(source, sample->address);
	case FACT_CACHE_LINE:
		return cache_line_place(source);
	default:
		return (struct place){ .offset = sample->physical_address,
				       .mode = record_mode(&source->item->record) };
	}
}

static uint64_t number_take(enum fact fact, const struct fact_source *source)
{
	const struct sample *sample = source->sample;
	const uint64_t plain[] = {
		sample->ip,     sample->data_page_size,      sample->code_page_size,
		sample->weight, sample->instruction_latency, sample->third_weight
	};

	if (fact <= FACT_CYCLES)
		return source->flags & flag_masks[fact].flags;
	if (fact <= FACT_BLOCKED)
		return sample->data_source & data_source_mask(fact_source_part(fact));
	return plain[fact - FACT_IP];
}

static const void *bytes_intern(struct strings *store, const void *bytes, size_t size)
{
	return strings_intern(store, (struct text){ bytes, size });
}

static const struct place *place_intern(struct strings *store, struct place place)
{
	place.file = place.file ? strings_intern(store, text_of(place.file)) : NULL;
	return bytes_intern(store, &place, sizeof(place));
}

static const struct facts *facts_intern(struct strings *store, const struct facts *facts)
{
	return bytes_intern(store, facts, 8 + 8 * (size_t)__builtin_popcountll(facts->chosen));
}

const struct facts *facts_take(uint32_t chosen, const struct fact_source *source,
			       struct strings *store)
{
	union facts_room room = { .words = { chosen } };

	facts_each(fact, index, chosen) {
		if (FACT_BIT(fact) & FACTS_OF_PLACES)
			room.facts.values[index].place =
				place_intern(store, place_take(fact, source));
		else
			room.facts.values[index].number = number_take(fact, source);
	}
	return facts_intern(store, &room.facts);
}

const struct facts *facts_move(const struct facts *facts, uint32_t chosen, struct strings *store,
			       struct places *places)
{
	union facts_room room = { .words = { chosen } };

	if (!chosen)
		return NULL;
	facts_each(fact, index, chosen) {
		union fact_value value = facts_get(facts, fact);

		if (FACT_BIT(fact) & FACTS_OF_PLACES) {
			value.place = place_intern(store, *value.place);
			if (value.place->symbol)
				places_add(places, value.place);
		}
		room.facts.values[index] = value;
	}
	return facts_intern(store, &room.facts);
}

int facts_compare(const struct facts *a, const struct facts *b)
{
	if (a == b || !a || !b)
		return COMPARE(!!a, !!b);
	facts_each(fact, index, a->chosen) {
		union fact_value first = a->values[index], second = b->values[index];

		if (first.number != second.number)
			return FACT_BIT(fact) & FACTS_OF_PLACES ?
				       place_compare(first.place, second.place) :
				       COMPARE(first.number, second.number);
	}
	return 0;
}
