/* Intel BTS has a record for each branch, and no times. Only its kind comes from the code. */
#include "replay/auxtrace/itrace_private.h"

static struct error *bts_open(const struct record *record, const struct header *header,
			      struct itrace_options *options, struct aux_trace *trace)
{
	struct trace_info info = trace_info_decode(record);

	trace->event = aux_event_of_pmu(header, info.pmu_type);
	trace->is_snapshot = info.tsc_bit; /* the sixth word */
	if (options->instructions && !options->branches && !options->is_default)
		return error_new("an Intel BTS trace has only branches; use --itrace=b");
	options->branches |= options->instructions;
	return NULL;
}

static void bts_decode(const void *state, struct aux_queue *queue)
{
	(void)state;
	while (!queue->is_done && queue_has_room(queue)) {
		if (queue->window.length - queue->used < BTS_ENTRY_SIZE) {
			if (!queue_read(queue))
				queue_cross_gap(queue);
			continue;
		}
		const char *entry = queue->window.data + queue->used;
		uint64_t from = load_u64(entry), to = load_u64(entry + 8);
		struct trace_step step = { .flags = STEP_BRANCH | (from ? STEP_END : STEP_BEGIN) };

		queue->used += BTS_ENTRY_SIZE;
		if (from && to) {
			const struct span *span = queue_span(queue, from, false);

			step = (struct trace_step){ 0, span && span->count == 1 ? span->flags : 0,
						    span ? span->lengths[0] : 0 };
			if (!span)
				queue_error(queue, TRACE_ERROR_NO_CODE, from);
			/* Only an interrupt enters the kernel from another instruction. */
			if (!(from >> 63) && to >> 63 && !(step.flags & STEP_SYSTEM))
				step.flags = STEP_INTERRUPTED;
		}
		if (from || to)
			queue_branch(queue, from, to, step);
	}
}

const struct aux_decoder intel_bts_decoder = {
	.type = TRACE_INTEL_BTS,
	.offers = { [SYNTHESIZE_BRANCHES] = true },
	.open = bts_open,
	.decode = bts_decode,
};
