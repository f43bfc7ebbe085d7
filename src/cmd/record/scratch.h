/* A recording that a command makes only to read it. */
#pragma once

#include "cmd/record/record.h"

/* Zeroed, there is none. */
struct scratch {
	char *folder, *path;
	bool is_kept;
};

/* Records the invocation's command. `flags` are record's, end with NULL, and add to `settings`. */
MUST_USE struct error *scratch_record(struct scratch *scratch, struct record_settings *settings,
				      const char *const *flags, struct invocation *invocation);
/* Removes the file, unless it `is_kept`. */
void scratch_free(struct scratch *scratch);
