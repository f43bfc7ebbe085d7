/* The columns that --sort chooses. */
#pragma once

#include "analysis/report/histogram.h"
#include "view/labels.h"

struct cell {
	const struct label_style *style;
	const struct sample_key *key;
	const struct location *location;
	uint64_t samples; /* that fell in the row */
	union dimension_value dimension; /* set by sort_key_format() */
};

/* The columns of numbers, in their usual order. */
enum measure {
	MEASURE_NONE,
	MEASURE_LATENCY_CHILDREN,
	MEASURE_CHILDREN,
	MEASURE_OVERHEAD,
	MEASURE_LATENCY,
	MEASURE_KERNEL,
	MEASURE_USER,
	MEASURE_GUEST_KERNEL,
	MEASURE_GUEST_USER,
	MEASURE_SAMPLES,
	MEASURE_PERIOD,
	MEASURE_WEIGHT1,
	MEASURE_WEIGHT2,
	MEASURE_WEIGHT3,
};

#define MEASURE_BIT(measure) (1U << (measure))
#define MEASURES_OF_LATENCY (MEASURE_BIT(MEASURE_LATENCY) | MEASURE_BIT(MEASURE_LATENCY_CHILDREN))
#define MEASURES_OF_MODES (MEASURE_BIT(MEASURE_SAMPLES) - MEASURE_BIT(MEASURE_KERNEL))
#define MEASURES_OF_WEIGHTS (MEASURE_BIT(MEASURE_WEIGHT3 + 1) - MEASURE_BIT(MEASURE_WEIGHT1))

static inline bool measure_is_mean(enum measure measure)
{
	return MEASURE_BIT(measure) & MEASURES_OF_WEIGHTS;
}

static inline bool measure_is_share(enum measure measure)
{
	return measure && measure < MEASURE_SAMPLES;
}

struct sort_key {
	const char *name, *heading;
	unsigned key_parts, location_parts; /* what it needs to tell apart */
	void (*add)(const struct cell *cell, struct buffer *out); /* see sort_key_format() */
	bool heading_on_right;
	enum dimension dimension; /* what it needs beyond those parts */
	bool is_target; /* the location is that of a branch's target */
	enum measure measure;
	bool is_on_right; /* its cells are, in a table that is not a hierarchy */
};

/* A row gives the first five fields by position, and names the others. */
_Static_assert(offsetof(struct sort_key, add) == 2 * sizeof(char *) + 2 * sizeof(unsigned),
	       "add new fields after `add`");

void sort_key_format(const struct sort_key *key, struct cell cell, struct buffer *out);

#define SORT_KEY_LIMIT 80

struct sort_keys {
	const struct sort_key *keys[SORT_KEY_LIMIT];
	size_t count;
	unsigned key_parts, location_parts;
	uint64_t dimensions;
	unsigned measures; /* a bit for each */
	/* Of each key in a hierarchy. Those in one pair of braces share theirs. */
	uint8_t levels[SORT_KEY_LIMIT];
	const char *of_branches, *of_samples; /* a key that only those have, or NULL */
};

/* Adds the keys of a list with commas. As in perf, the start of a name is enough. */
MUST_USE struct error *sort_keys_add(struct sort_keys *keys, const char *list);
/* The same for a list that may also have columns of numbers. Its other keys go to `keys` too. */
MUST_USE struct error *sort_fields_add(struct sort_keys *fields, struct sort_keys *keys,
				       const char *list);
bool sort_keys_hold(const struct sort_keys *keys, const struct sort_key *key);
/* Adds a key, unless it is there. */
void sort_keys_include(struct sort_keys *keys, const struct sort_key *key);
const struct sort_key *sort_key_of_measure(enum measure measure);
/* The first column of numbers among them, or MEASURE_NONE. */
enum measure sort_keys_first_measure(const struct sort_keys *keys);
/* Gives tgid the name of the process, as perf does. */
void sort_keys_name_processes(struct sort_keys *keys);
/* Stops showing a key. Rows still differ by it. */
void sort_keys_hide(struct sort_keys *keys, const char *name);
