/* What the parts of `perch test` share: its workloads, its checks, and how those run perch. */
#pragma once

#include "capture/target/feature_probe.h"
#include "cli/command.h"

#define SELF "/proc/self/exe"

/* `words` may hold an amount, and ends with NULL. */
MUST_USE struct error *workload_run(const char *name, char *const *words);

/* The calls of workload_descend() that lie between workload_faults() and workload_touch(). */
#define WORKLOAD_DEPTH 20

/* A round of workload_loop() has this many instructions, and three taken branches. */
#define ROUND_INSTRUCTIONS 5
#define ROUND_BRANCHES 3
extern const struct round_branch {
	const char *from, *to;
} round_branches[ROUND_BRANCHES];

struct trial {
	char *folder; /* in which the commands run */
	bool is_verbose;
	const char *pmu; /* the one that has what the check needs */
	struct buffer output; /* the latest command's standard output */
};

/* Runs perch with these words, which have spaces between them. */
PRINTF(2) MUST_USE struct error *trial_run(struct trial *trial, const char *format, ...);

struct check {
	const char *name;
	/* An error says what was expected and found. */
	struct error *(*run)(struct trial *trial, const char *variant);
	const char *variant;
	unsigned needs; /* a bit for each enum probed_feature, beyond CAN_USER_CODE */
};

/* An error with this code is the reason for a skip. */
#define CHECK_SKIPPED (-1)
PRINTF(1) MUST_USE struct error *check_skip(const char *format, ...);

/* Ends with a zeroed row. There are at most 64. */
extern const struct check checks[];
