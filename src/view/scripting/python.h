/* A sink that runs a Python script, by the interface of perf-script-python(1). */
#pragma once

#include "replay/replay.h"

struct python;

struct python_options {
	char *const *words; /* the script and its arguments; ends with NULL */
	bool shares_input; /* the script may read standard input, since no recording comes there */
	bool inlines;
	size_t max_stack;
	struct warnings *warnings;
	/* The value of a variable of the configuration, or NULL. */
	const char *(*variable_find)(const void *config, struct text name);
	const void *config;
} DESIGNATED;

/* Runs the script through trace_begin(). Borrows the options. Sets `*python` even if it fails. */
MUST_USE struct error *python_start(const struct python_options *options,
				    const struct header *header, struct python **python);
/* False once the script has ended: by an error, or by sys.exit(). */
bool python_is_running(const struct python *python);
/* What the script gave to perf_set_itrace_options(), or NULL. */
const char *python_itrace_letters(const struct python *python);

/* If the script ends early, the sink fails, with a message that nobody needs to see. */
struct sink python_sink(struct python *python);

/*
 * Runs trace_end() if `is_whole`, waits for the script and frees it. Call it while the modules
 * last. Gives the script's status as waitpid() does.
 */
int python_finish(struct python *python, bool is_whole);
