/* Prints what a recording holds, without following its tasks: shared by report and script. */
#pragma once

#include "cli/options.h"
#include "format/io/reader.h"

struct inspect_settings {
	bool header, header_only, full_header, dump;
	/* Only report has flags for these. */
	bool stats, keeps_empty;
	bool is_as_perf; /* no flag: the command sets it */
} DESIGNATED;

extern const struct option inspect_options[];

static inline bool inspect_is_wanted(const struct inspect_settings *settings)
{
	return settings->header || settings->header_only || settings->full_header ||
	       settings->dump || settings->stats;
}

/* Prints what was asked for, if anything. Sets `is_done` if that is all that the command does. */
MUST_USE struct error *inspect_run(const struct inspect_settings *settings, struct reader *reader,
				   bool *is_done);
