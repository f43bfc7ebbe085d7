/* What every replay of a recording needs from its header. */
#pragma once

#include "binary/module.h"
#include "format/header.h"

/*
 * Modules that know the recorded machine and time, and the names that are stored. `path` is the
 * recording's, as for reader_open(). Free them before the header.
 */
struct modules *recorded_modules_new(struct header *header, const char *path,
				     struct module_options options);
