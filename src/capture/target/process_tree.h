/*
 * Attaches to a tree of processes that goes on forking, so that each of its tasks ends up with the
 * events exactly once: opened on it, or inherited.
 *
 * A task that is born while its parent's events are being opened inherits none, some or all of
 * them, and the kernel does not say which. So those events are opened between two markers, which
 * are inherited too, and which write a record as soon as a task runs. A task that shows the second
 * marker has all the events, and one that has run without showing the first has none. For one in
 * between, its ancestor's events are closed, which takes the inherited ones away, and opened anew.
 */
#pragma once

#include "base/warnings.h"
#include "capture/target/target.h"

struct tree_events {
	void *context;
	/* Opens them, disabled, on one thread. It is no error if that has ended. */
	struct error *(*open)(void *context, pid_t tid);
	void (*close)(void *context, pid_t tid);
} DESIGNATED;

/* Sets `is_possible`. If there is no memory to lock for the markers, nothing is opened. */
MUST_USE struct error *tree_attach(struct target *target, const struct tree_events *events,
				   struct warnings *warnings, bool *is_possible);

/*
 * Keeps the kernel from swapping the events of the target's threads with the copies that their
 * children have. Only a copy tells its count as it ends, so a swap would silence a child.
 */
void target_guard_threads(struct target *target);
