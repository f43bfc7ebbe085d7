/*
 * Keeps each thread's time, and writes it as the samples of "wall-clock" or "offcpu-time". Every
 * nanosecond between a thread's start and end is in exactly one state. For one thread.
 */
#pragma once

#include "record/offcpu/offcpu.h"

/* Borrows both. `header` is as waits_describe() left it. */
struct ledger *ledger_new(const struct waits *waits, const struct header *header);
void ledger_free(struct ledger *ledger);

/*
 * Takes records in time order, as record/chains.h leaves them, and gives those that belong in the
 * recording. They last until the next call.
 */
struct text ledger_take(struct ledger *ledger, struct text records);

/* Says how much of the time has no callers, if that matters. */
void ledger_explain(const struct ledger *ledger, struct warnings *warnings);
