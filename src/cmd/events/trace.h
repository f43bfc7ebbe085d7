/* The trace command: trace.c fills these settings and reads files, and trace_live.c the rings. */
#pragma once

#include "base/os/file.h"
#include "capture/capture.h"
#include "cmd/record/event_options.h"
#include "cmd/report/input_options.h"
#include "view/events/trace.h"

struct trace_settings {
	struct event_options requests; /* once the calls are chosen, only the other events */
	struct target_options target;
	struct capture_options capture;
	struct input_settings input;
	struct trace_options view;
	const char *output, *faults, *hidden_ids;
	enum choice calls;
	bool no_inherit, no_bpf, only_summary, with_summary, errno_summary;
	unsigned verbosity, delay; /* in milliseconds */

	struct atomic_file file; /* zeroed for standard error */
	struct arena arena;
} DESIGNATED;

MUST_USE struct error *trace_live(struct trace_settings *settings, struct invocation *invocation);
/* Moves --switch-on and --switch-off from the input to the view, which must see every sample. */
MUST_USE struct error *trace_switch_open(struct trace_settings *settings,
					 const struct header *header);
/* After the replay: says how much was lost, if any. */
void trace_losses_warn(const struct replay *replay, const char *advice, struct warnings *warnings);
