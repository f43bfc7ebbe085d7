/* For a recorder: notices when a program or library is overwritten in place, and mapped again. */
#pragma once

#include "binary/module.h"
#include "format/header.h"

/*
 * Marks the mappings among the records from `start` on with their builds: see modules_tell_build().
 * Call it as soon as they are drained.
 */
void builds_mark(struct modules *modules, const struct header *header, struct buffer *records,
		 size_t start);
