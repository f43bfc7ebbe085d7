/*
 * What the formats of `perch export` share: the samples of one event in an order that depends only
 * on the recording, their stacks, and an output that is written as it grows.
 */
#pragma once

#include "analysis/profile/timeline.h"
#include "analysis/quality.h"
#include "base/containers/pairs.h"
#include "base/json_writer.h"
#include "view/labels.h"

struct export_options {
	const char *title;
	bool counts_samples; /* each sample weighs 1 instead of its period */
	int fd;
	const char *name; /* of the output, for messages */
	const struct quality *quality; /* of the profile */
} DESIGNATED;

/* The samples of one sample key. */
struct export_thread {
	const struct sample_key *key;
	const struct moment *first, *end;
	uint64_t weight;
};

struct export
{
	const struct export_options *options;
	const struct profile *profile;
	const struct event *event; /* on several kinds of core, it has their common name */
	bool is_time; /* weights are nanoseconds */
	struct label_style style;
	struct buffer out;
	struct json_writer json; /* to `out` */
	struct error *error;

	/*
	 * Made by export_sort(). Without an exact timeline, a sample stands for all that have its
	 * stack.
	 */
	VECTOR(struct moment) samples;
	VECTOR(struct export_thread) threads;
	uint32_t *ranks; /* of each node */

	VECTOR(uint32_t) stack; /* see export_stack() */
	/* In the order of their first use. The names are not yet escaped. */
	VECTOR(struct export_function {
		const char *name;
		struct module *module;
		const char *origin; /* see location_origin() */
	}) functions;
	struct strings function_keys;
	uint32_t *location_functions; /* plus 1 */
};

typedef void export_format(struct export *export);

export_format folded_format, pprof_format, speedscope_format, firefox_format, chrome_format;

MUST_USE struct error *export_write(export_format *format, const struct profile *profile,
				    uint32_t event, const struct export_options *options);

/* Fills `samples` and `threads`. A sample without a time gets the last one that is known. */
void export_sort(struct export *export);
/* After that. At least 1. */
uint64_t export_mean_period(const struct export *export);
/* Fills `stack` with a sample's locations, the root first. It has at least one. */
void export_stack(struct export *export, const struct moment *sample);
/* The index in `functions`. */
uint32_t export_function(struct export *export, uint32_t location);
/* Writes `out` if enough has gathered. */
void export_flush(struct export *export);

static inline uint64_t export_weight(const struct export *export, struct weight weight)
{
	return export->options->counts_samples ? weight.samples : weight.period;
}

static inline const char *export_unit(bool is_time)
{
	return is_time ? "nanoseconds" : "count";
}

static inline const struct location *export_location(const struct export *export, uint32_t location)
{
	return &export->profile->locations.all.items[location];
}

/* Adds the members of a JSON object that say what a recording lost. */
void losses_format_json(const struct quality *quality, struct json_writer *json);
