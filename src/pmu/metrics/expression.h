/* The formulas of metrics, in perf's language, which docs/events.md describes. */
#pragma once

#include "base/containers/arena.h"
#include "base/error.h"

/* Why a formula has no number. Where there are several reasons, the last here counts. */
enum value_state {
	VALUE_KNOWN,
	VALUE_OVERFLOW,
	VALUE_DIVISION_BY_ZERO,
	VALUE_NOT_COUNTED,
	VALUE_NOT_SUPPORTED,
	/* Counting has not begun. Both branches of an `if` that depends on this are visited. */
	VALUE_PENDING,
};

struct value {
	double number;
	enum value_state state;
};

/* What a formula asks of its surroundings. */
enum question {
	QUESTION_NAME, /* an event or a metric, spelt as for -e */
	QUESTION_LITERAL, /* #NAME */
	QUESTION_SOURCE_COUNT,
	QUESTION_HAS_EVENT,
	QUESTION_CPU_ID,
};

struct expression;

typedef struct value expression_oracle(void *context, enum question question, const char *name);

/* The expression belongs to `arena`. */
MUST_USE struct error *expression_parse(const char *text, struct arena *arena,
					const struct expression **expression);
struct value expression_evaluate(const struct expression *node, expression_oracle *oracle,
				 void *context);
