/*
 * One profile out of several, which came from other recordings, binaries or machines. Its locations
 * are known by their names alone, and stand in modules that have no files.
 *
 * A function is the same where its module's name and its own agree, apart from what a compiler
 * adds to that: suffixes such as ".isra.0" or ".cold", and Rust's hashes. A language's function is
 * the same where its name and its file agree.
 */
#pragma once

#include "analysis/profile/profile.h"

/* The strings are borrowed, and each may be NULL. */
struct location_name {
	const char *module;
	const char *symbol; /* not demangled */
	const char *inlined, *file;
	const char *symbol_file; /* of a language's function */
	uint64_t offset; /* within the symbol, or without one the address */
	uint32_t line;
	uint16_t kind; /* enum module_kind */
	uint16_t mode;
};

struct location_name location_name_of(const struct location *location);

/* `header` has the merge's events, and must outlive it. */
struct profile_merge *merge_new(const struct profile_options *options, const struct header *header,
				bool keep_mangled);
/* Free its profile first. */
void merge_free(struct profile_merge *merge);

/* Each of these returns a number for the others. Equal things get equal numbers. */
uint32_t merge_add_location(struct profile_merge *merge, struct location_name name);
/* The node from which a key's stacks start. Its `event` counts in the header, in no group. */
uint32_t merge_add_key(struct profile_merge *merge, struct sample_key key);
uint32_t merge_add_call(struct profile_merge *merge, uint32_t node, uint32_t location);
/* Adds samples whose stack ends at `node`, and which fell in the location `own`. */
uint32_t merge_add_count(struct profile_merge *merge, uint32_t node, uint32_t own,
			 struct weight weight);
/* The samples of an event, which the stack counts do not add to. */
void merge_add_totals(struct profile_merge *merge, uint32_t event, struct event_weights totals);

/* How a profile's events and names become the merge's. */
struct merge_translation {
	/* The merge's event for each of the profile's, or INDEX_NONE to leave it out. */
	const uint32_t *events;
	/* These are optional. */
	void (*rename_location)(void *context, struct location_name *name);
	void (*rename_key)(void *context, struct sample_key *key);
	void *context;
} DESIGNATED;

/* Adds a profile that was made without groups, dimensions or blocks. Nothing of it is borrowed. */
void merge_add_profile(struct profile_merge *merge, const struct profile *profile,
		       const struct merge_translation *translation);

/* Call it once. The caller frees the result. */
struct profile *merge_finish(struct profile_merge *merge);
