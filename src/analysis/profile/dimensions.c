#include "analysis/profile/dimensions.h"

#include "replay/addresses.h"

/* Declares `dimension` as each of a set in turn, and `index` as its position. */
#define dimensions_each(dimension, index, set)                                                     \
	for (uint32_t rest_ = (uint32_t)(set), index = 0, dimension;                               \
	     rest_ && (dimension = (uint32_t)__builtin_ctz(rest_)); rest_ &= rest_ - 1, index++)

union dimensions_room {
	struct dimensions dimensions;
	uint64_t words[1 + DIMENSION_COUNT];
};

static const struct branch flag_masks[DIMENSION_COUNT] = {
	[DIMENSION_PREDICTION] = { .mispredicted = 1, .predicted = 1 },
	[DIMENSION_ABORTED] = { .aborted = 1 },
	[DIMENSION_IN_TRANSACTION] = { .in_transaction = 1 },
	[DIMENSION_CYCLES] = { .cycles = UINT16_MAX },
};

uint64_t dimensions_flag_mask(uint32_t chosen)
{
	uint64_t mask = 0;

	dimensions_each(dimension, index, chosen)
		mask |= flag_masks[dimension].flags;
	return mask;
}

static struct location module_location(const struct module *module)
{
	return (struct location){ .file = module ? module->name : UNKNOWN_NAME };
}

static struct location address_location(struct frame *frame)
{
	return (struct location){ frame->module, frame_symbol(frame), .offset = frame->offset,
				  .mode = frame->mode };
}

static struct location function_location(struct frame *frame)
{
	struct location location = address_location(frame);

	location.offset = location.symbol ? 0 : location.offset;
	return location;
}

static struct location line_location(struct frame *frame)
{
	struct source_chain chain = frame_source(frame, false, true);

	if (!chain.count || !chain.positions->file)
		return address_location(frame);
	return (struct location){ .file = chain.positions->file, .line = chain.positions->line };
}

/* A variable, or else the address in the process. */
static struct location data_location(const struct dimension_source *source, uint64_t address)
{
	struct frame *frame = worker_data(source->worker, source->context, address);

	if (frame && frame_symbol(frame))
		return address_location(frame);
	return (struct location){ .offset = address,
				  .mode = record_mode(&source->context->record) };
}

/*
 * Processes share the lines of a file, wherever they map it. Other user memory is each one's own,
 * so there the location's `line` is the process.
 */
static struct location cache_line_location(const struct dimension_source *source)
{
	uint64_t address = source->sample->address & ~(uint64_t)(CACHE_LINE - 1);
	const struct mapping *mapping = context_data_mapping(source->context, address);
	struct location location = data_location(source, address);

	if (mapping && mapping->module->kind == MODULE_FILE)
		return address_location(
			worker_data(source->worker, source->context, address | !address));
	location.line = location.mode == PERF_RECORD_MISC_USER ? source->sample->pid : 0;
	return location;
}

static struct location location_take(enum dimension dimension,
				     const struct dimension_source *source)
{
	const struct sample *sample = source->sample;
	const struct mapping *mapping;

	switch (dimension) {
	case DIMENSION_FROM_MODULE:
		return module_location(source->from->module);
	case DIMENSION_FROM_FUNCTION:
		return function_location(source->from);
	case DIMENSION_FROM_LINE:
		return line_location(source->from);
	case DIMENSION_FROM_ADDRESS:
		return address_location(source->from);
	case DIMENSION_TO_ADDRESS:
		return address_location(source->to);
	case DIMENSION_CODE_ADDRESS:
		return address_location(worker_leaf(source->worker, source->context, sample));
	case DIMENSION_DATA_MODULE:
		mapping = context_data_mapping(source->context, sample->address);
		return module_location(mapping ? mapping->module : NULL);
	case DIMENSION_DATA_ADDRESS:
		return data_location(source, sample->address);
	case DIMENSION_CACHE_LINE:
		return cache_line_location(source);
	default:
		return (struct location){ .offset = sample->physical_address,
					  .mode = record_mode(&source->context->record) };
	}
}

static uint64_t number_take(enum dimension dimension, const struct dimension_source *source)
{
	const struct sample *sample = source->sample;
	const uint64_t plain[] = {
		sample->ip,     sample->data_page_size,      sample->code_page_size,
		sample->weight, sample->instruction_latency, sample->third_weight
	};

	if (dimension <= DIMENSION_CYCLES)
		return source->flags & flag_masks[dimension].flags;
	if (dimension <= DIMENSION_BLOCKED)
		return sample->data_source & data_source_mask(dimension_source_part(dimension));
	return plain[dimension - DIMENSION_IP];
}

static const void *bytes_intern(struct strings *store, const void *bytes, size_t size)
{
	return strings_intern(store, (struct text){ bytes, size });
}

static const struct location *location_intern(struct strings *store, struct location location)
{
	location.file = location.file ? strings_intern(store, text_of(location.file)) : NULL;
	return bytes_intern(store, &location, sizeof(location));
}

static const struct dimensions *dimensions_intern(struct strings *store,
						  const struct dimensions *dimensions)
{
	return bytes_intern(store, dimensions,
			    8 + 8 * (size_t)__builtin_popcountll(dimensions->chosen));
}

const struct dimensions *dimensions_take(uint32_t chosen, const struct dimension_source *source,
					 struct strings *store)
{
	union dimensions_room room = { .words = { chosen } };

	dimensions_each(dimension, index, chosen) {
		if (DIMENSION_BIT(dimension) & DIMENSIONS_OF_LOCATIONS)
			room.dimensions.values[index].location =
				location_intern(store, location_take(dimension, source));
		else
			room.dimensions.values[index].number = number_take(dimension, source);
	}
	return dimensions_intern(store, &room.dimensions);
}

const struct dimensions *dimensions_move(const struct dimensions *dimensions, uint32_t chosen,
					 struct strings *store, struct locations *locations)
{
	union dimensions_room room = { .words = { chosen } };

	if (!chosen)
		return NULL;
	dimensions_each(dimension, index, chosen) {
		union dimension_value value = dimensions_get(dimensions, dimension);

		if (DIMENSION_BIT(dimension) & DIMENSIONS_OF_LOCATIONS) {
			value.location = location_intern(store, *value.location);
			if (value.location->symbol)
				locations_add(locations, value.location);
		}
		room.dimensions.values[index] = value;
	}
	return dimensions_intern(store, &room.dimensions);
}

int dimensions_compare(const struct dimensions *a, const struct dimensions *b)
{
	if (a == b || !a || !b)
		return COMPARE(!!a, !!b);
	dimensions_each(dimension, index, a->chosen) {
		union dimension_value first = a->values[index], second = b->values[index];

		if (first.number != second.number)
			return DIMENSION_BIT(dimension) & DIMENSIONS_OF_LOCATIONS ?
				       location_compare(first.location, second.location) :
				       COMPARE(first.number, second.number);
	}
	return 0;
}
