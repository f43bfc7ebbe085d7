/* The kernel's dynamic tracepoints, which last until they are removed. */
#pragma once

#include "base/buffer.h"
#include "base/containers/vector.h"
#include "pmu/tracefs.h"

/* One line of the kernel's lists. An event can have several. */
struct probe_line {
	struct text group, name, place, arguments;
	bool is_kernel, is_return;
};

/* Zeroed, it is closed. */
struct probes {
	struct tracefs tracefs;
	VECTOR(struct probe_line) lines; /* as they were at the opening */
	struct buffer lists[2];
};

MUST_USE struct error *probes_open(struct probes *probes);
void probes_close(struct probes *probes);

/* Adds the line as the kernel takes it. */
void probe_line_format(const struct probe_line *line, struct buffer *out);
/* The same for the kernel's boot configuration. `is_further` adds a place to an earlier line's. */
void probe_line_format_for_boot(const struct probe_line *line, bool is_further, struct buffer *out);
MUST_USE struct error *probes_add(const struct probes *probes, const struct probe_line *line);
/* Removes the whole event of the line. */
MUST_USE struct error *probes_remove(const struct probes *probes, const struct probe_line *line);
