/*
 * Keeps each thread's time, and writes it as the samples of "wall-clock" or "offcpu-time". Every
 * nanosecond between a thread's start and end is in exactly one state. For one thread.
 */
#pragma once

#include "record/offcpu/offcpu.h"

/* Borrows both. Its samples are of `event`, in the header that is written. */
struct record_rewriter accounting_new(const struct offcpu *offcpu, const struct event *event);
