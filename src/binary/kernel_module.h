/* Where a kernel module's files are. The caller frees the paths, which lack the root. */
#pragma once

#include "binary/module_private.h"

/* perch records only a module's name, so the kernel's list of modules gives its path. */
char *kernel_module_path(const struct module_state *state);
/* Where a kernel's debug package has it, never compressed. */
char *kernel_module_debug_path(const struct module_state *state);
