/*
 * Keeps each thread's time, and writes it as the samples of "wall-clock" or "offcpu-time". Every
 * nanosecond between a thread's start and end is in exactly one state. For one thread.
 */
#pragma once

#include "record/offcpu/offcpu.h"

/* Borrows both. `header` is as offcpu_describe() left it. */
struct offcpu_accounting *accounting_new(const struct offcpu *offcpu, const struct header *header);
void accounting_free(struct offcpu_accounting *accounting);

/*
 * Takes records in time order, as record/chains.h leaves them, and gives those that belong in the
 * recording. They last until the next call.
 */
struct text accounting_take(struct offcpu_accounting *accounting, struct text records);

/* Says how much of the time has no callers, if that matters. */
void accounting_explain(const struct offcpu_accounting *accounting, struct warnings *warnings);
