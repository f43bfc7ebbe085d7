/* The settings of diff, which `kvm diff` shares. */
#pragma once

#include "cmd/report/input_options.h"
#include "cmd/report/inspect.h"
#include "input/diff_inputs.h"
#include "view/report/comparison.h"

struct diff_settings {
	struct input_settings input;
	struct comparison_style style;
	struct gate gate;
	struct inspect_settings inspect;
	option_list old, new;
	const char *sort, *event;
	const char *usual_paths[2]; /* of the sides that no operand names */
	unsigned order;
	bool is_absolute, children, is_json, full_names;
} DESIGNATED;
