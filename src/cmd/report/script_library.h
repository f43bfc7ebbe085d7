/*
 * The scripts that have a name: perf's own, where they are installed, and perch's stand-ins for a
 * few of them. Each is a pair of shell scripts, NAME-record and NAME-report, that call `perf`.
 */
#pragma once

#include "cli/command.h"

/* perf's folder of scripts and filters. Sets PERF_EXEC_PATH to it, since scripts read that. */
const char *exec_path_find(void);

/* The text of `script -l`. */
void script_library_list(struct buffer *out);
/* Runs the operands: "record NAME ...", "report NAME ...", or "NAME ..." for both at once. */
MUST_USE struct error *script_library_run(struct invocation *invocation, bool all_cpus);

/* For a script, or a language, that is Perl's. */
MUST_USE struct error *perl_refuse(const char *name);
