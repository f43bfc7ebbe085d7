/*
 * Before 3.11, a code object does not know the classes and functions that it lies in. Its source
 * does, by its indentation.
 */
#pragma once

#include "base/buffer.h"

/*
 * Adds what precedes `name` in its qualified name, such as "Class.method.<locals>.". Adds nothing
 * unless the source defines that name at `first_line`.
 */
void python_scopes_add(struct text source, struct text name, uint32_t first_line,
		       struct buffer *out);
