/* Finds the kernel's tracepoints. A zeroed tracefs has not been looked for yet. */
#pragma once

#include "base/error.h"

struct tracefs {
	char *path;
	int mount; /* a mount of perch's own, or 0 */
	bool never_mounts; /* set by the caller */
};

/*
 * Sets `path` to the folder that holds "events", unless it is set. Where tracefs is not mounted,
 * root gets a mount that is attached nowhere and ends with the process, so the path is good only
 * in this process. TRACEFS_PATH stands in for the machine's.
 */
MUST_USE struct error *tracefs_find(struct tracefs *tracefs);
void tracefs_close(struct tracefs *tracefs);

/* Its ids are of the root pid namespace, and inside another nothing tells a process those. */
bool tracefs_knows_own_pids(void);
/* A tracepoint filter that leaves this process out. The caller frees it. */
char *tracefs_filter_not_self(void);
