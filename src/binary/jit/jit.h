/* What perf maps and jitdumps share. Only binary/ includes this. */
#pragma once

#include "binary/jit/jitdump.h"
#include "binary/module_private.h"

struct perf_map {
	/* The file grew to `size` between two times of the recording's clock. Under `lock`. */
	VECTOR(struct growth { uint64_t size, after, until; }) growth;
	uint64_t watched_at;
	struct once overlaps; /* finds the following, which are empty unless lines overlap */
	struct symbols earliest; /* the earlier line wins */
	struct symbols dated; /* at the offsets of `loads` */
	struct jit_loads loads;
};

/* The own state of either kind. See struct jit_process. */
struct jit_file {
	const char *live_path; /* by which its running process is reached */
	uint64_t born_at, recorded_from, recorded_until;
	_Atomic(struct module_state *) dump;
	bool is_described;
	bool is_missing; /* or it has nothing to add to the recording's names */
	struct perf_map map;
	struct jitdump *jitdump; /* under `lock` */
};

static inline struct jit_file *jit_of(const struct module_state *state)
{
	return state->own;
}

/* Sets `live_path`, for a process that is running. `status` is the text of that file in /proc. */
void jit_attach(struct module_state *state, const char *status);
/* Of a live perf map or jitdump. False if there is no such file. */
bool jit_file_find(const struct module_state *state, struct stat *status);
/* Returns a descriptor, or -1 after noting why. */
int perf_map_open(struct module_state *state);
/* Reads the jitdump at first, and with `read_on` what it has gained. The caller holds `lock`. */
struct jitdump *jit_dump(struct module_state *state, bool read_on);
/* See module_jit_loads(). */
size_t jit_loads_copy(const struct jit_loads *all, size_t first, struct jit_load *loads,
		      size_t room);
