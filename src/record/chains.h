/* Turns samples that carry registers and a stack into samples with an ordinary call chain. */
#pragma once

#include "replay/replay.h"

/* A sink's `take_sample`. Adds the sample to `worker->out`, rewritten for STACKS_UNWOUND. */
void chains_take_sample(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample);
/* A sink's `take_record`. Adds the record as it is. */
void chains_take_record(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample);
