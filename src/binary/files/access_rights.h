/*
 * Opens the files that a profiled program names, with no more rights than it has. The checks are
 * made here and not by the kernel, since only root could take on another's identity. Each is made
 * on an open descriptor, so nothing can be swapped between the check and the reading.
 */
#pragma once

#include <sys/types.h>

#include "base/containers/arena.h"
#include "base/error.h"

struct user {
	uid_t uid;
	bool has_groups; /* otherwise they are looked up */
	const gid_t *groups;
	size_t group_count;
};

/* Zeroed, it restricts only what another user's links lead to. All is borrowed. */
struct rights {
	const char *root; /* of a container, or NULL; a path that starts with it cannot leave it */
	const struct user *process; /* NULL if it is not known, or may read anything */
	uid_t author; /* owns the file that gave the name; 0 for none */
	bool is_from_memory; /* a process of any user gave the name; only source files heed this */
};

/* From the text of /proc/PID/status, which may be NULL. See `process`. */
const struct user *user_of_process(const char *status, struct arena *arena);
/* What follows a label of /proc/PID/status, on its line. Empty if `status` is NULL. */
struct text status_line(const char *status, const char *label);
/* The last number there, or `fallback`. */
uint64_t status_number(const char *status, const char *label, uint64_t fallback);

/*
 * Opens a regular file. `rights` may be NULL for a path of perch's or its user's own. The first
 * `known` bytes of the path are folders that the program need not be able to enter, such as the one
 * that its binary was mapped from. A refusal has the code EPERM.
 */
MUST_USE struct error *rights_open(const struct rights *rights, const char *path, size_t known,
				   int *fd);
/* The same, where all the folders are known. */
MUST_USE struct error *rights_open_mapped(const struct rights *rights, const char *path, int *fd);
