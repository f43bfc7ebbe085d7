/* The settings of top, which `kvm top` shares. */
#pragma once

#include "cmd/record/record.h"
#include "cmd/report/report.h"

struct top_settings {
	struct record_settings record;
	struct report_settings report;
	double delay;
	unsigned rows;
	bool zeroes;
	const char *annotated;
} DESIGNATED;
