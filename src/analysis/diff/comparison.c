#include "analysis/diff/comparison.h"

#include <math.h>

#include "analysis/diff/significance.h"

/* That any of the rows of note lies outside its margin. */
#define RISK 0.05

/* The samples of one row in one run. */
struct sum {
	struct weight weight;
	double variance;
};

struct builder {
	struct comparison *comparison;
	VECTOR(struct sum) sums; /* for each row, those of all runs */
	struct weight *wholes; /* of each run */
	struct sum *totals;
	struct confidence confidence;
};

static void rows_gather(struct builder *builder)
{
	struct comparison *comparison = builder->comparison;
	const struct histogram *histogram = comparison->histogram;
	size_t runs = comparison->layout->run_count;
	CLEANUP(strings_free) struct strings sample_keys = { 0 };
	CLEANUP(pairs_free) struct pairs keys = { 0 };

	vector_each(row, &histogram->rows) {
		struct sample_key sample_key = histogram->profile->keys.items[row->key];
		size_t run = sample_key.event % runs;

		if (sample_key.event / runs != comparison->event)
			continue;
		double variance =
			weight_variance(histogram->profile->header, &sample_key, row->total);

		sample_key.event = sample_key.magnitude = 0;
		sample_key.named_at = 0;
		struct sample_key key = sample_key;

		key.comm = histogram->profile->options.key_parts & KEY_COMM ? key.comm : NULL;
		uint32_t known = sample_key_number(&sample_keys, &key);
		size_t number =
			pairs_add(&keys, hash_pair(known, row->location), known, row->location);

		if (number == comparison->rows.count)
			vector_push(&comparison->rows,
				    (struct compared_row){
					    sample_key,
					    &histogram->locations.all.items[row->location] });
		vector_extend(&builder->sums, comparison->rows.count * runs);
		weight_add(&builder->sums.items[number * runs + run].weight, row->total);
		builder->sums.items[number * runs + run].variance += variance;
	}
}

/* Finds the variance of each run's total, and from that its typical period. */
static void totals_measure(struct builder *builder)
{
	struct comparison *comparison = builder->comparison;
	const struct profile *profile = comparison->histogram->profile;
	const struct node *nodes = profile->nodes.items;
	size_t runs = comparison->layout->run_count;

	for (uint32_t top = nodes->first_child; top; top = nodes[top].next_sibling) {
		const struct sample_key *key = &profile->keys.items[nodes[top].label];

		if (key->event / runs == comparison->event)
			builder->totals[key->event % runs].variance +=
				weight_variance(profile->header, key, nodes[top].weight);
	}
	comparison->typical_periods = arena_allocate(&comparison->arena, runs * sizeof(double));
	for (size_t run = 0; run < runs; run++) {
		struct sum total = builder->totals[run];
		struct weight whole = builder->wholes[run];

		comparison->typical_periods[run] =
			total.weight.period ?
				total.variance / (double)total.weight.period :
				(double)whole.period / (double)MAX_OF(whole.samples, 1);
	}
}

static void run_measure(const struct builder *builder, struct sum sum, size_t run,
			struct measurement *weights, struct measurement *shares)
{
	/* Whatever has no samples, or only light ones, might have had a typical one. */
	double one = builder->comparison->typical_periods[run];
	double whole = (double)MAX_OF(builder->wholes[run].period, 1);
	double variance = fmax(sum.variance, one * one);
	double of_rest = fmax(whole * one - sum.variance, one * one);
	double share = (double)sum.weight.period / whole;
	/* A sample pulls the share towards itself, so as in a jackknife the others judge it. */
	double others = fmax(whole - one, whole / 2);

	measurement_add(weights, (double)sum.weight.period, variance);
	measurement_add(shares, share,
			((1 - share) * (1 - share) * variance + share * share * of_rest) /
				(others * others));
}

static void row_measure(struct builder *builder, struct compared_row *row, const struct sum *runs)
{
	const struct run_layout *layout = builder->comparison->layout;
	struct measurement old_weights = { 0 }, old_shares = { 0 };

	row->sides = arena_allocate(&builder->comparison->arena,
				    layout->side_count * sizeof(*row->sides));
	for (size_t side = 0, run = 0; side < layout->side_count; side++) {
		struct measurement weights = { 0 }, shares = { 0 };
		struct standing *standing = &row->sides[side];
		uint64_t samples = 0;

		for (; run < layout->run_count && layout->sides[run] == side; run++) {
			run_measure(builder, runs[run], run, &weights, &shares);
			samples += runs[run].weight.samples;
		}
		*standing =
			(struct standing){ { weights.runs.mean }, { shares.runs.mean }, samples };
		if (!side) {
			old_weights = weights;
			old_shares = shares;
			continue;
		}
		standing->weight.margin =
			significance_margin(&builder->confidence, &old_weights, &weights);
		standing->share.margin =
			significance_margin(&builder->confidence, &old_shares, &shares);
	}
}

static size_t notable_count(const struct builder *builder)
{
	size_t runs = builder->comparison->layout->run_count, count = 0;

	for (size_t row = 0; row < builder->comparison->rows.count; row++) {
		bool is_notable = false;

		for (size_t run = 0; run < runs; run++)
			is_notable |= (double)builder->sums.items[row * runs + run].weight.period >
				      SHARE_OF_NOTE * (double)builder->totals[run].weight.period;
		count += is_notable;
	}
	return count;
}

void comparison_build(struct comparison *comparison)
{
	const struct profile *profile = comparison->histogram->profile;
	size_t runs = comparison->layout->run_count;
	AUTO_FREE struct weight *wholes = memory_new(runs, sizeof(*wholes));
	AUTO_FREE struct sum *totals = memory_new(runs, sizeof(*totals));
	struct builder builder = { comparison, .wholes = wholes, .totals = totals };

	for (size_t run = 0; run < runs; run++) {
		uint32_t event = run_event(comparison->layout, comparison->event, run);
		const struct event_weights *weights = &profile->events.items[event];

		totals[run].weight = weights->passed;
		wholes[run] = comparison->is_relative ? weights->passed : weights->covered;
	}
	totals_measure(&builder);
	rows_gather(&builder);
	builder.confidence.risk = RISK / (double)MAX_OF(notable_count(&builder), 1);
	row_measure(&builder, &comparison->total, totals);
	for (size_t i = 0; i < comparison->rows.count; i++)
		row_measure(&builder, &comparison->rows.items[i], &builder.sums.items[i * runs]);
	vector_free(&builder.sums);
}

void comparison_free(struct comparison *comparison)
{
	vector_free(&comparison->rows);
	arena_free(&comparison->arena);
}

static double row_difference(const struct compared_row *row, size_t side,
			     enum computation computation)
{
	return standing_estimate(&row->sides[side], computation).value -
	       standing_estimate(row->sides, computation).value;
}

bool row_is_noise(const struct compared_row *row, size_t side, enum computation computation)
{
	return fabs(row_difference(row, side, computation)) <=
	       standing_estimate(&row->sides[side], computation).margin;
}

struct ranking {
	const double *factors;
	size_t side;
	enum computation computation;
	bool puts_vanished_last;
};

static double row_rank(const struct compared_row *row, const struct ranking *ranking)
{
	double old = row->sides->weight.value;
	double difference = row_difference(row, ranking->side, ranking->computation);

	if (ranking->puts_vanished_last && !row->sides[ranking->side].samples)
		return -INFINITY;
	if (!ranking->side)
		return old;
	/* As in perf, what has no ratio comes last. */
	if (ranking->computation == COMPUTE_RATIO)
		return old > 0 ? row->sides[ranking->side].weight.value / old : -1;
	if (ranking->computation == COMPUTE_WEIGHTED)
		return row_weighted_difference(row, ranking->side, ranking->factors);
	return ranking->computation == COMPUTE_DELTA ? difference : fabs(difference);
}

static int row_compare(const void *first, const void *second, void *ranking)
{
	const struct compared_row *a = first, *b = second;

	return COMPARE(row_rank(b, ranking), row_rank(a, ranking))             ?:
		       COMPARE(b->sides->weight.value, a->sides->weight.value) ?:
		       location_compare(a->location, b->location)              ?:
		       sample_key_compare(&a->key, &b->key);
}

void comparison_sort(struct comparison *comparison, size_t side, enum computation computation,
		     bool puts_vanished_last)
{
	struct ranking ranking = { comparison->factors, side, computation, puts_vanished_last };

	vector_sort_with(&comparison->rows, row_compare, &ranking);
}
