/*
 * What the hardware says about a sample or a branch, as far as it tells rows apart. An origin holds
 * only the facts that were chosen.
 */
#pragma once

#include "analysis/profile/locations.h"
#include "format/data_source.h"
#include "replay/replay.h"

enum fact {
	FACT_NONE,
	/* Of a branch. Its target's function and line are those of the row's own place. */
	FACT_FROM_MODULE,
	FACT_FROM_FUNCTION,
	FACT_FROM_LINE,
	FACT_FROM_ADDRESS,
	FACT_TO_ADDRESS,
	FACT_PREDICTION,
	FACT_ABORTED,
	FACT_IN_TRANSACTION,
	FACT_CYCLES,
	/* Of a sample. */
	FACT_CODE_ADDRESS,
	FACT_DATA_MODULE,
	FACT_DATA_ADDRESS,
	FACT_CACHE_LINE,
	FACT_PHYSICAL_ADDRESS,
	FACT_LEVEL,
	FACT_SNOOP,
	FACT_TLB,
	FACT_LOCK,
	FACT_BLOCKED,
	FACT_IP,
	FACT_DATA_PAGE_SIZE,
	FACT_CODE_PAGE_SIZE,
	FACT_WEIGHT,
	FACT_INSTRUCTION_LATENCY,
	FACT_THIRD_WEIGHT,
	FACT_COUNT,
};

/* Sets of facts have a bit for each. */
#define FACT_BIT(fact) (UINT32_C(1) << (fact))
#define FACTS_OF_BRANCHES (FACT_BIT(FACT_CODE_ADDRESS) - FACT_BIT(FACT_FROM_MODULE))
#define FACTS_OF_SAMPLES (FACT_BIT(FACT_COUNT) - FACT_BIT(FACT_CODE_ADDRESS))
#define FACTS_OF_PLACES                                                                            \
	((FACT_BIT(FACT_PREDICTION) - FACT_BIT(FACT_FROM_MODULE)) |                                \
	 (FACT_BIT(FACT_LEVEL) - FACT_BIT(FACT_CODE_ADDRESS)))

/* For the facts from FACT_LEVEL to FACT_BLOCKED. */
static inline enum data_source_part fact_source_part(enum fact fact)
{
	return DATA_SOURCE_LEVEL + (fact - FACT_LEVEL);
}

union fact_value {
	uint64_t number; /* a branch's flags and a data source keep their layout */
	const struct place *place; /* a module is a place whose `file` is its name */
};

/* Interned, as are their places: equal facts are equal pointers. */
struct facts {
	uint64_t chosen;
	union fact_value values[];
};

/* The fact must be among the chosen. */
static inline union fact_value facts_get(const struct facts *facts, enum fact fact)
{
	return facts->values[__builtin_popcountll(facts->chosen & (FACT_BIT(fact) - 1))];
}

/* What facts are taken from. The last three are only for those of a branch. */
struct fact_source {
	struct worker *worker;
	const struct item *item;
	const struct sample *sample;
	struct frame *from, *to;
	uint64_t flags;
};

/* The flags of a branch on which the chosen facts depend. */
uint64_t facts_flag_mask(uint32_t chosen);
/* The result lies in `store`. */
const struct facts *facts_take(uint32_t chosen, const struct fact_source *source,
			       struct strings *store);
/* Interns the chosen ones in another store, and adds their functions to `places`. */
const struct facts *facts_move(const struct facts *facts, uint32_t chosen, struct strings *store,
			       struct places *places);
/* By content. Both have the same chosen facts, unless they are NULL. */
int facts_compare(const struct facts *a, const struct facts *b);
