/*
 * What depends on whose process this is. process.c answers for the perch program. libperch, which
 * is a guest in another program, links its own answers in place of that file.
 */
#pragma once

#include "base/macros.h"

/*
 * Only then may the process's limits and environment be changed, or base/os/fault.h be relied on.
 */
extern const bool process_is_ours;

/* The program ends with a message. The library abandons the call that it is in. */
__attribute__((noreturn)) void process_out_of_memory(void);
