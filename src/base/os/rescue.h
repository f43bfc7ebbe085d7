/*
 * A draft that is published at once and written for long, as a recording is, may be renamed,
 * replaced or deleted meanwhile. These keep it under some name, and replace no other file.
 */
#pragma once

#include "base/os/file.h"

/* Frees its path for another draft, by giving it a temporary name. It may still be written. */
void draft_set_aside(struct draft *draft);

/*
 * Makes sure that a complete file has a name, and puts that in `draft->name`. It is `wanted`, or
 * with NULL the draft's path, unless someone has given the file another. If that name is taken,
 * ".PID" is added; if its folder is gone, the working folder or the scratch folder stands in.
 * Does nothing for a draft that is written directly.
 */
MUST_USE struct error *draft_rescue(struct draft *draft, const char *wanted);
