/* The output of diff: a table in perf's layout, or JSON. */
#pragma once

#include "analysis/diff/regression_gate.h"
#include "base/json_writer.h"
#include "view/report/report.h"

struct comparison_style {
	/* Its keys, labels, separator, least percentage, `shows_period` and `is_quiet` apply. */
	struct report_options report;
	enum computation computation;
	double factors[2]; /* see struct comparison */
	bool is_baseline_only, shows_formula;
	/* Only perf's columns, as wide as it has them, and empty for a row that a side lacks. */
	bool is_as_perf;
	const struct gate *gate; /* or NULL */
	const char *const *sources; /* of each run */
	const struct run_losses *losses; /* likewise */
};

void comparison_format(const struct comparison_style *style, const struct comparison *comparison,
		       struct buffer *out);
/* Adds an object for each side but the baseline. */
void comparison_format_json(const struct comparison_style *style,
			    const struct comparison *comparison, struct json_writer *json);
/* "spin in a.out grew by 52% ± 9%": one row that fails the gate. */
void regression_format(const struct comparison_style *style, const struct compared_row *row,
		       size_t side, struct buffer *out);
