/*
 * One profile out of several, which came from other recordings, binaries or machines. Its places
 * are known by their names alone, and stand in modules that have no files.
 *
 * A function is the same where its module's name and its own agree, apart from what a compiler
 * adds to that: suffixes such as ".isra.0" or ".cold", and Rust's hashes.
 */
#pragma once

#include "analysis/profile/profile.h"

/* The strings are borrowed, and each may be NULL. */
struct place_name {
	const char *module;
	const char *symbol; /* not demangled */
	const char *inlined, *file;
	uint64_t offset; /* within the symbol, or without one the address */
	uint32_t line;
	uint16_t kind; /* enum module_kind */
	uint16_t mode;
};

struct place_name place_name_of(const struct place *place);

/* `header` has the joint's events, and must outlive it. */
struct joint *joint_new(const struct profile_options *options, const struct header *header,
			bool keep_mangled);
/* Free its profile first. */
void joint_free(struct joint *joint);

/* Each of these returns a number for the others. Equal things get equal numbers. */
uint32_t joint_add_place(struct joint *joint, struct place_name name);
/* The node from which an origin's stacks start. Its `event` counts in the header, in no group. */
uint32_t joint_add_origin(struct joint *joint, struct origin origin);
uint32_t joint_add_call(struct joint *joint, uint32_t node, uint32_t place);
/* Adds samples whose stack ends at `node`, and which fell in the place `own`. */
uint32_t joint_add_tally(struct joint *joint, uint32_t node, uint32_t own, struct weight weight);
/* The samples of an event, which the tallies do not add to. */
void joint_add_totals(struct joint *joint, uint32_t event, struct event_weights totals);

/* How a profile's events and names become the joint's. */
struct joint_translation {
	/* The joint's event for each of the profile's, or INDEX_NONE to leave it out. */
	const uint32_t *events;
	/* These are optional. */
	void (*rename_place)(void *context, struct place_name *name);
	void (*rename_origin)(void *context, struct origin *origin);
	void *context;
} DESIGNATED;

/* Adds a profile that was made without groups, facts or blocks. Nothing of it is borrowed. */
void joint_add_profile(struct joint *joint, const struct profile *profile,
		       const struct joint_translation *translation);

/* Call it once. The caller frees the result. */
struct profile *joint_finish(struct joint *joint);
