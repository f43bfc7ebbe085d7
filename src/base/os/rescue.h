/*
 * An atomic file that is published at once and written for long, as a recording is, may be renamed,
 * replaced or deleted meanwhile. These keep it under some name, and replace no other file.
 */
#pragma once

#include "base/os/file.h"

/*
 * Frees its path for another atomic file, by giving it a temporary name. It may still be written.
 */
void atomic_file_set_aside(struct atomic_file *file);

/*
 * Makes sure that a complete file has a name, and puts that in `file->name`. It is `wanted`, or
 * with NULL the file's path, unless someone has given the file another. If that name is taken,
 * ".PID" is added; if its folder is gone, the working folder or the scratch folder stands in.
 * Does nothing for a file that is written directly.
 */
MUST_USE struct error *atomic_file_rescue(struct atomic_file *file, const char *wanted);
