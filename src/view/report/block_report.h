/* A profile's basic blocks as the text of report --total-cycles. */
#pragma once

#include "view/report/report.h"

/* Writes a table for each event that has timed branches to standard output. */
MUST_USE struct error *block_report_print(const struct report_options *options,
					  const struct profile *profile,
					  const struct header *header);
