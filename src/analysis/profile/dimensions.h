/*
 * A dimension is a further property of a sample or a branch, by which rows can be told apart. A
 * sample's key holds only the dimensions that were chosen.
 */
#pragma once

#include "analysis/profile/locations.h"
#include "format/data_source.h"
#include "replay/replay.h"

/* Each has a row in dimensions.c. */
enum dimension {
	DIMENSION_NONE,
	/* Of a branch. Its target's function and line are those of the row's own location. */
	DIMENSION_FROM_MODULE,
	DIMENSION_FROM_FUNCTION,
	DIMENSION_FROM_LINE,
	DIMENSION_FROM_ADDRESS,
	DIMENSION_TO_ADDRESS,
	DIMENSION_PREDICTION,
	DIMENSION_ABORTED,
	DIMENSION_IN_TRANSACTION,
	DIMENSION_CYCLES,
	/* Of a sample. */
	DIMENSION_CODE_ADDRESS,
	DIMENSION_DATA_MODULE,
	DIMENSION_DATA_ADDRESS,
	DIMENSION_CACHE_LINE,
	DIMENSION_PHYSICAL_ADDRESS,
	DIMENSION_LEVEL,
	DIMENSION_SNOOP,
	DIMENSION_TLB,
	DIMENSION_LOCK,
	DIMENSION_BLOCKED,
	DIMENSION_IP,
	DIMENSION_MAPPING_SIZE, /* of the mapping in which it fell */
	DIMENSION_DATA_PAGE_SIZE,
	DIMENSION_CODE_PAGE_SIZE,
	DIMENSION_WEIGHT,
	DIMENSION_INSTRUCTION_LATENCY,
	DIMENSION_THIRD_WEIGHT,
	DIMENSION_TRANSACTION,
	DIMENSION_TIME,
	DIMENSION_SOCKET,
	DIMENSION_PARENT,
	DIMENSION_NAME_PATTERN, /* its thread's name, without the numbers */
	/* Of its surroundings. */
	DIMENSION_PARALLELISM,
	DIMENSION_CGROUP,
	DIMENSION_CGROUP_NAMESPACE,
	DIMENSION_PROCESS_NAME,
	DIMENSION_COUNT,
};

/* Sets of dimensions have a bit for each. */
#define DIMENSION_BIT(dimension) (UINT64_C(1) << (dimension))
#define DIMENSIONS_OF_BRANCHES                                                                     \
	(DIMENSION_BIT(DIMENSION_CODE_ADDRESS) - DIMENSION_BIT(DIMENSION_FROM_MODULE))
#define DIMENSIONS_OF_SAMPLES                                                                      \
	(DIMENSION_BIT(DIMENSION_COUNT) - DIMENSION_BIT(DIMENSION_CODE_ADDRESS))

#define DIMENSIONS_OF_SURROUNDINGS                                                                 \
	(DIMENSION_BIT(DIMENSION_PROCESS_NAME + 1) - DIMENSION_BIT(DIMENSION_PARALLELISM))

bool dimension_is_location(enum dimension dimension);

/* For the dimensions from DIMENSION_LEVEL to DIMENSION_BLOCKED. */
static inline enum data_source_part dimension_source_part(enum dimension dimension)
{
	return DATA_SOURCE_LEVEL + (dimension - DIMENSION_LEVEL);
}

union dimension_value {
	uint64_t number; /* a branch's flags and a data source keep their layout */
	const struct location *location; /* a module or a text is one with that as `file` */
};

/* Interned, as are their locations: equal dimensions are equal pointers. */
struct dimensions {
	uint64_t chosen;
	union dimension_value values[];
};

/* The dimension must be among the chosen. */
static inline union dimension_value dimensions_get(const struct dimensions *dimensions,
						   enum dimension dimension)
{
	return dimensions
		->values[__builtin_popcountll(dimensions->chosen & (DIMENSION_BIT(dimension) - 1))];
}

/* What dimensions are taken from. `from`, `to` and `flags` are only for a branch. */
struct dimension_source {
	struct worker *worker;
	const struct sample_context *context;
	const struct sample *sample;
	struct frame *from, *to;
	uint64_t flags;
	uint64_t time_quantum;
	struct cursor cpu_places; /* see header_cpu_places() */
	struct frame *parent; /* or NULL */
	struct buffer *scratch;
};

/* The flags of a branch on which the chosen dimensions depend. */
uint64_t dimensions_flag_mask(uint64_t chosen);
/* The result lies in `store`. */
const struct dimensions *dimensions_take(uint64_t chosen, const struct dimension_source *source,
					 struct strings *store);
/* Interns the chosen ones in another store, and adds their functions to `locations`. */
const struct dimensions *dimensions_move(const struct dimensions *dimensions, uint64_t chosen,
					 struct strings *store, struct locations *locations);
/* By content. Both have the same chosen dimensions, unless they are NULL. */
int dimensions_compare(const struct dimensions *a, const struct dimensions *b);
