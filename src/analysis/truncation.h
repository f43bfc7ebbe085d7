/* Why stacks lack callers, and what would bring those back. */
#pragma once

#include "replay/replay.h"

/*
 * Says "cause; remedy" for the most common of `ends`, which counts a finished replay's stacks. NULL
 * if they were recorded as truncated, without a cause. The caller frees it. `runtimes_advice` is as
 * in struct quality.
 */
char *truncation_explain(const struct replay *replay, const struct header *header,
			 const uint64_t ends[STACK_END_COUNT], bool is_precise,
			 const char *runtimes_advice);
