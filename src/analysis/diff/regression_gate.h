/*
 * The verdict of `diff --fail-above`. What the recordings lack always counts against the verdict:
 * for the baseline before a regression is declared, and for the other side before it passes.
 * docs/diff.md gives the rules.
 */
#pragma once

#include "analysis/diff/comparison.h"
#include "analysis/quality.h"

/* What a run's recording lacks. */
struct run_losses {
	struct quality quality;
	bool is_damaged;
};

struct gate {
	/* Each of these two is a fraction. */
	double growth; /* of the row's own weight */
	double least; /* of the baseline's total */
	const struct run_losses *losses; /* of each run */
	const char *const *sources; /* of each run, for messages */
};

/* Whether a row's weight grew by more than both fractions, and than its margin. */
bool row_is_regression(const struct comparison *comparison, const struct compared_row *row,
		       size_t side, const struct gate *gate);

enum gate_verdict {
	GATE_PASS,
	GATE_INCONCLUSIVE,
	GATE_REGRESSION,
};

/* For an inconclusive side, adds "cause; remedy" to `doubt`. It is not yet escaped. */
enum gate_verdict gate_judge(const struct gate *gate, const struct comparison *comparison,
			     size_t side, struct buffer *doubt);
