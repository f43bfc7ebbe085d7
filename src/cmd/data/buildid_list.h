/* The settings of `buildid-list`, on which `kvm buildid-list` builds. */
#pragma once

#include "input/input.h"

struct buildid_list_settings {
	struct input_settings input;
	bool with_hits, kernel, kernel_parts, is_verbose;
} DESIGNATED;
