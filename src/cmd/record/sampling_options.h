/* The flags that the commands which sample share. The settings are a struct sampling_options. */
#pragma once

#include "capture/sampling.h"
#include "cli/options.h"

/* -F, -c, --all-user and --all-kernel. */
extern const struct option sampling_rate_options[];
/* -g and --call-graph. */
extern const struct option sampling_stack_options[];
/* -b and -j. */
extern const struct option sampling_branch_options[];
/* -I and --user-regs. */
extern const struct option sampling_register_options[];

/* The field that -W asks for on this machine. */
uint64_t sampling_weight_field(void);
