#include "analysis/stack_patterns.h"

enum {
	MATCH_UNKNOWN,
	MATCH_YES,
	MATCH_NO
};

struct error *function_pattern_set(struct function_pattern *pattern, const char *text)
{
	char cause[128];

	function_pattern_free(pattern);
	int code = regcomp(&pattern->regex, text, REG_EXTENDED | REG_NOSUB);

	pattern->is_set = !code;
	if (!code)
		return NULL;
	regerror(code, &pattern->regex, cause, sizeof(cause));
	return error_new("'%s' is no regular expression: %s", text, cause);
}

void function_pattern_free(struct function_pattern *pattern)
{
	if (pattern->is_set)
		regfree(&pattern->regex);
	pattern->is_set = false;
}

static bool frame_is_match(const struct function_pattern *pattern, frame_matches *known,
			   struct frame *frame)
{
	vector_extend(known, (size_t)frame->id + 1);
	uint8_t *match = &known->items[frame->id];

	if (*match == MATCH_UNKNOWN)
		*match = frame_symbol(frame) && !regexec(&pattern->regex, frame_function(frame), 0,
							 NULL, 0) ?
				 MATCH_YES :
				 MATCH_NO;
	return *match == MATCH_YES;
}

size_t function_pattern_find(const struct function_pattern *pattern, frame_matches *known,
			     const struct stack_entry *entries, size_t count, bool is_outermost)
{
	for (size_t i = 0; i < count; i++) {
		size_t position = is_outermost ? count - 1 - i : i;

		if (frame_is_match(pattern, known, entries[position].frame))
			return position;
	}
	return count;
}
