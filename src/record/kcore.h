/*
 * --kcore: a recording in a folder, beside a copy of the running kernel's code and symbols. The
 * kernel patches its code as it runs, so its file does not show what was executed.
 */
#pragma once

#include "base/error.h"

/*
 * Makes the folder `path`, with kcore_dir/kcore, kallsyms and modules in it. What had that name
 * becomes PATH.old. The recording belongs in PATH/data.
 */
MUST_USE struct error *kcore_folder_make(const char *path);
/*
 * Puts the same three files in the build-id cache, from `path`, which is ROOT/proc/kcore. Unless
 * `force` is set, it adds nothing if there is a copy with that kernel and its modules in the same
 * places. The caller frees `folder`, which holds the copy.
 */
MUST_USE struct error *kcore_cache_add(const char *path, bool force, char **folder);
