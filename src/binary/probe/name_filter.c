#include "binary/probe/name_filter.h"

#include <fnmatch.h>

#include "base/memory.h"
#include "base/text.h"

#define DEPTH_LIMIT 64

struct filter_run {
	const char *rest, *name;
	unsigned depth;
	bool is_broken;
};

static bool mark_take(struct filter_run *run, char mark)
{
	run->rest += strspn(run->rest, " \t");
	if (*run->rest != mark)
		return false;
	run->rest++;
	return true;
}

static bool pattern_take(struct filter_run *run)
{
	const char *start = run->rest, *end = start;

	for (; *end && !strchr("!&|()", *end); end++) {
		if (*end == '\\' && end[1])
			end++;
		else if (*end == '[' && strchr(end, ']'))
			end = strchr(end, ']');
	}
	AUTO_FREE char *pattern =
		text_copy(text_trim((struct text){ start, (size_t)(end - start) }));

	run->rest = end;
	run->is_broken |= !*pattern;
	return !fnmatch(pattern, run->name, 0);
}

static bool alternatives_take(struct filter_run *run);

static bool operand_take(struct filter_run *run)
{
	bool is_negated = false, passes;

	while (mark_take(run, '!'))
		is_negated = !is_negated;
	if (run->depth == DEPTH_LIMIT || !mark_take(run, '('))
		return pattern_take(run) != is_negated;
	run->depth++;
	passes = alternatives_take(run);
	run->depth--;
	run->is_broken |= !mark_take(run, ')');
	return passes != is_negated;
}

static bool alternatives_take(struct filter_run *run)
{
	bool any = false;

	do {
		bool all = operand_take(run);

		while (mark_take(run, '&'))
			all &= operand_take(run);
		any |= all;
	} while (mark_take(run, '|'));
	return any;
}

struct error *name_filter_check(const char *filter)
{
	struct filter_run run = { filter, "" };

	alternatives_take(&run);
	if (!run.is_broken && !*run.rest)
		return NULL;
	return error_new(
		"'%s' is no filter, such as 'tcp_* & !*_v6'; put \\ before a ( or the like "
		"that is part of a name",
		filter);
}

bool name_filter_passes(const char *filter, const char *name)
{
	return alternatives_take(&(struct filter_run){ filter, name });
}
