/*
 * Errors as values. A function that can fail returns `struct error *`, which is NULL for success
 * and otherwise belongs to the caller. A message names the thing, the cause and the remedy, in
 * lower case and without a final full stop.
 */
#pragma once

#include "base/macros.h"

struct error {
	int code; /* an errno value, or 0 */
	char *message;
	char *perfs_words; /* or NULL */
	int perfs_status; /* with those */
};

/* perf's exit statuses. */
#define PERF_USAGE_STATUS 129
#define PERF_FAILURE_STATUS 255

PRINTF(1) MUST_USE struct error *error_new(const char *format, ...);
/* "FORMAT: No such file or directory" */
PRINTF(2) MUST_USE struct error *error_system(int code, const char *format, ...);
/* "out of memory for FORMAT", with the remedy: for a large thing that the work can do without. */
PRINTF(1) MUST_USE struct error *error_memory(const char *format, ...);
/* "FORMAT: MESSAGE". NULL passes through. */
PRINTF(2) MUST_USE struct error *error_prefix(struct error *error, const char *format, ...);
/* "MESSAGE; FORMAT". NULL passes through. */
PRINTF(2) MUST_USE struct error *error_advise(struct error *error, const char *format, ...);
/* Adds what perf prints in this case, for programs that look for that. NULL passes through. */
PRINTF(2) MUST_USE struct error *error_in_perfs_words(struct error *error, const char *format, ...);
/* After that, where perf does not end with PERF_FAILURE_STATUS. NULL passes through. */
MUST_USE struct error *error_with_perfs_status(int status, struct error *error);
/* Gives it a code, unless it has one. NULL passes through. */
MUST_USE struct error *error_coded(struct error *error, int code);
/* Keeps the earlier of two failures, and frees the other. */
MUST_USE struct error *error_first(struct error *first, struct error *second);
void error_free(struct error *error);

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
	do {                                                                                       \
		struct error *failure_ = (call);                                                   \
		if (UNLIKELY(failure_))                                                            \
			return failure_;                                                           \
	} while (0)
