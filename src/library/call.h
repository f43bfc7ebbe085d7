/* The border between a caller of libperch and the core: errors, lack of memory, and options. */
#pragma once

#include "base/error.h"

typedef struct error *call_function(void *context);

/*
 * Runs all that may allocate, in the C locale. Returns 0 or a negative errno value, and keeps the
 * message. Running out of memory abandons `function` midway: that sets `*is_broken`, after which
 * nothing that it worked on may be touched, not even to free it, and later calls fail at once.
 */
int call_run(call_function *function, void *context, bool *is_broken);

/* Keeps a message for perch_last_error(), and returns -code. Allocates nothing. */
PRINTF(2) int call_fail(int code, const char *format, ...);
int call_fail_for_memory(void);

/* Copies a caller's options, or NULL, from any release. Each kind starts with size and flags. */
int call_take_options(void *options, size_t size, const void *given, uint64_t known_flags);
