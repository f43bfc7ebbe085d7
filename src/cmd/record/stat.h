/* The stat command: stat.c chooses what to count, and stat_session.c counts it. */
#pragma once

#include "analysis/stat/derived_metrics.h"
#include "cli/command.h"
#include "cmd/record/event_options.h"
#include "view/counts.h"

struct stat_settings {
	struct event_options events;
	struct target_options target;
	option_list metrics;
	unsigned detail, topdown_level, verbosity;
	const char *core_kind;
	bool is_topdown, is_null, only_user, only_kernel, no_inherit;
	bool skips_groups, skips_sharing, skips_thresholds;

	unsigned repeats, interval, interval_count, timeout; /* times are in milliseconds */
	uint64_t delay; /* in nanoseconds, or DELAY_FOREVER */
	const char *control;
	bool syncs;

	bool aggregations[BY_NOTHING];
	enum aggregation aggregation;
	struct counts_style style;
	const char *output;
	unsigned log_fd;
	bool appends, no_scale, groups_digits, has_summary;
} DESIGNATED;

/* Counts the plan's events, which are ready to be opened, and prints the results. */
MUST_USE struct error *stat_count(const struct stat_settings *settings, struct metric_plan *plan,
				  struct target *target, struct invocation *invocation);
