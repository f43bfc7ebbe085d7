/* Regular expressions for the functions in a stack: those of --parent and --ignore-callees. */
#pragma once

#include <regex.h>

#include "replay/unwind/stack.h"

/* Zeroed, it is not set. Threads may share one. */
struct function_pattern {
	bool is_set;
	regex_t regex;
};

/* Takes an extended regular expression. */
MUST_USE struct error *function_pattern_set(struct function_pattern *pattern, const char *text);
void function_pattern_free(struct function_pattern *pattern);

/* What one worker knows of its frames and one pattern, by their ids. Zeroed, it is empty. */
typedef VECTOR(uint8_t) frame_matches;

/* The position of the innermost or outermost frame that matches, or `count` if none does. */
size_t function_pattern_find(const struct function_pattern *pattern, frame_matches *known,
			     const struct stack_entry *entries, size_t count, bool is_outermost);
