#include "analysis/event_switch.h"

bool event_switch_passes(struct event_switch *state, const struct event *event)
{
	if (event != (state->is_off ? state->on : state->off))
		return !state->is_off;
	state->is_off = !state->is_off;
	return state->shows_switches;
}

static bool sample_is_between(void *self, struct worker *worker,
			      const struct sample_context *context, const struct sample *sample)
{
	(void)worker;
	(void)sample;
	return event_switch_passes(self, context->counted);
}

void event_switch_link(struct event_switch *state, bool is_last, filter_chain *chain)
{
	struct sample_filter filter = { .context = state,
					.needs = SINK_ONE_WORKER,
					.keeps = sample_is_between };
	size_t place = chain->count;

	if (!state->on && !state->off)
		return;
	state->is_off = state->on;
	vector_push(chain, filter);
	for (; !is_last && place && chain->items[place - 1].keeps_totals; place--)
		chain->items[place] = chain->items[place - 1];
	chain->items[place] = filter;
}
