#include "input/diff_inputs.h"

#include <sys/stat.h>

#include "fleet/selection.h"

void diff_inputs_add(struct diff_inputs *inputs, uint32_t side, const char *source)
{
	vector_push(&inputs->sources, source);
	vector_push(&inputs->numbers, side);
}

/* As in perf, colons separate the runs' own times. */
static char *times_of_run(const char *times, size_t run)
{
	struct text rest = text_of(times), piece = rest;

	for (size_t i = 0; strchr(times, ':') && i <= run; i++)
		if (!text_split(&rest, ':', &piece))
			return NULL;
	return piece.length ? text_copy(piece) : NULL;
}

static struct error *run_read(struct diff_inputs *inputs, struct diff_input *run, size_t number,
			      const struct diff_input_options *options)
{
	const struct input_settings *shared = options->settings;
	const char *source = inputs->sources.items[number];

	run->settings = *shared;
	memset(&run->settings.labels, 0, sizeof(run->settings.labels));
	vector_each(label, &shared->labels)
		vector_push(&run->settings.labels, *label);
	/* The values of one key are alternatives, so both sides would have that label's samples. */
	vector_each(label, &shared->labels)
		if (shared->from && text_equal(label_key(*label), label_key(source)))
			return error_new("--label %s has the key that is compared; leave it out",
					 *label);
	if (shared->from)
		vector_push(&run->settings.labels, source);
	else
		run->settings.path = source;
	run->settings.times = run->times =
		shared->times ? times_of_run(shared->times, number) : NULL;
	TRY(input_open(&run->input, &run->settings, options->warnings, options->progress));
	if (options->output)
		TRY(input_check_output(&run->input, options->output));
	TRY(input_merge_cores(&run->input, options->event));
	struct profile_options profile = options->profile;
	struct run_losses losses = { 0 };

	/* All count their time as the first does, whether or not they have stacks. */
	run->input.filter.has_inlined = inputs->first.input.credits_inlined;
	profile.detail.credits_inlined &= inputs->first.input.credits_inlined;
	profile.detail.inlines |= profile.detail.credits_inlined;
	profile.groups = &run->input.cores;
	profile.key_parts |= KEY_MAGNITUDE;
	run->input.states_losses = options->states_losses;
	TRY(input_profile(&run->input, profile));
	quality_add(&losses.quality, input_quality(&run->input));
	losses.is_damaged = input_is_damaged(&run->input);
	vector_push(&inputs->losses, losses);
	buffer_add_printable(&inputs->about, text_of(source));
	buffer_add_string(&inputs->about, ": ");
	quality_format(input_quality(&run->input), "", &inputs->about);
	return NULL;
}

static void run_close(struct diff_input *run)
{
	input_close(&run->input);
	vector_free(&run->settings.labels);
	free(run->times);
}

static bool has_samples(const struct profile *profile, size_t event)
{
	return event < profile->events.count && profile->events.items[event].covered.samples;
}

/* Gives the merge an event for each run and each compared event of the first run. */
static struct error *events_plan(struct diff_inputs *inputs,
				 const struct diff_input_options *options)
{
	const struct input *first = &inputs->first.input;
	uint32_t chosen;

	TRY(input_choose_event(first, options->event, options->is_one_event, &chosen));
	vector_each(event, &first->header->events) {
		bool is_wanted = options->event || options->is_one_event ?
					 (*event)->index == chosen :
					 has_samples(first->profile, (*event)->index);

		vector_push(&inputs->compared, is_wanted ? (uint32_t)(inputs->header.events.count /
								      inputs->sources.count) :
							   INDEX_NONE);
		for (size_t run = 0; is_wanted && run < inputs->sources.count; run++) {
			AUTO_FREE char *name =
				groups_event_name(&first->cores, first->header, (*event)->index);
			struct event *copy;

			TRY(header_add_event(&inputs->header, &(*event)->attr, &copy));
			header_name_event(&inputs->header, copy, text_of(name));
		}
	}
	inputs->merge =
		merge_new(&options->profile, &inputs->header, options->settings->keep_mangled);
	return NULL;
}

static struct error *event_absence(const char *source, const struct event *event)
{
	return error_new("%s has no samples of %s, so that cannot be compared; record both sides "
			 "with the same -e, or choose an event with --event",
			 source, event->name ?: UNKNOWN_NAME);
}

static struct error *run_join(struct diff_inputs *inputs, const struct input *input, size_t run,
			      const struct diff_input_options *options)
{
	const struct profile *profile = input->profile;
	AUTO_FREE uint32_t *events = memory_new(profile->events.count, sizeof(*events));

	for (uint32_t i = 0; i < profile->events.count; i++) {
		uint32_t match = has_samples(profile, i) ? i : INDEX_NONE;

		if (run && match != INDEX_NONE) {
			struct error *error = input_match_event(
				input, input->header->events.items[i], &inputs->first.input,
				input->cores.merges_cores, &match);

			if (error && options->needs_every_event)
				return error;
			warnings_absorb(options->event ? NULL : options->warnings, error);
		}
		if (match != INDEX_NONE && inputs->compared.items[match] == INDEX_NONE &&
		    options->needs_every_event)
			return event_absence(inputs->sources.items[0],
					     input->header->events.items[i]);
		match = match == INDEX_NONE ? match : inputs->compared.items[match];
		events[i] = match == INDEX_NONE ? match : run_event(&inputs->layout, match, run);
	}
	renames_learn(&inputs->renames, profile);
	struct merge_translation translation = renames_translation(&inputs->renames, events);

	merge_add_profile(inputs->merge, profile, &translation);
	return NULL;
}

/* Keeps the events of which every run has samples. */
static struct error *events_settle(struct diff_inputs *inputs,
				   const struct diff_input_options *options)
{
	struct warnings *warnings = options->warnings;
	size_t runs = inputs->sources.count;
	struct error *error = NULL;

	for (uint32_t event = 0; event < inputs->header.events.count / runs; event++) {
		size_t run = 0;

		while (run < runs &&
		       has_samples(inputs->profile, run_event(&inputs->layout, event, run)))
			run++;
		if (run == runs) {
			vector_push(&inputs->events, event);
			continue;
		}
		warnings_absorb(warnings, error);
		error = event_absence(inputs->sources.items[run],
				      inputs->header.events.items[event * runs]);
		if (options->needs_every_event)
			return error;
	}
	if (!inputs->events.count)
		return error ?:
			       error_new("no sample of %s lies in the chosen times and CPUs",
					 inputs->sources.items[0]);
	warnings_absorb(warnings, error);
	return NULL;
}

static struct error *runs_read(struct diff_inputs *inputs, const struct diff_input_options *options)
{
	size_t runs = inputs->sources.count;

	if (runs > RUN_LIMIT)
		return error_new("at most %d recordings can be compared", RUN_LIMIT);
	inputs->layout = (struct run_layout){ *vector_last(&inputs->numbers) + (size_t)1, runs,
					      inputs->numbers.items };
	inputs->renames.joins_inlined = options->joins_inlined;
	TRY(run_read(inputs, &inputs->first, 0, options));
	TRY(events_plan(inputs, options));
	TRY(run_join(inputs, &inputs->first.input, 0, options));
	for (size_t number = 1; number < runs; number++) {
		CLEANUP(run_close) struct diff_input run = { 0 };

		TRY(run_read(inputs, &run, number, options));
		TRY(run_join(inputs, &run.input, number, options));
	}
	inputs->profile = merge_finish(inputs->merge);
	renames_format(&inputs->renames, &inputs->about);
	return events_settle(inputs, options);
}

static bool are_files(const struct diff_inputs *inputs)
{
	struct stat status;

	vector_each(source, &inputs->sources)
		if (!strcmp(*source, "-") || stat(*source, &status) || S_ISFIFO(status.st_mode))
			return false;
	return true;
}

/* Where only some runs know a binary's inlined functions, time would seem to have moved. */
struct error *diff_inputs_read(struct diff_inputs *inputs, const struct diff_input_options *options)
{
	TRY(runs_read(inputs, options));
	const char *uneven = renames_uneven_binary(&inputs->renames);

	if (!uneven)
		return NULL;
	if (!are_files(inputs))
		return error_new("%s has debug information in only some of the recordings, and a "
				 "pipe cannot be read twice; add --no-inline",
				 uneven);
	struct diff_inputs again = { .sources = inputs->sources, .numbers = inputs->numbers };
	struct diff_input_options plain = *options;

	buffer_add_printable(&again.about, text_of(uneven));
	buffer_add_string(&again.about, " has debug information in only some of the recordings, so "
					"inlined code counts in the function that holds it\n");
	inputs->sources.items = NULL;
	inputs->numbers.items = NULL;
	diff_inputs_free(inputs);
	*inputs = again;
	plain.profile.detail.credits_inlined = false;
	return runs_read(inputs, &plain);
}

void diff_inputs_free(struct diff_inputs *inputs)
{
	profile_free(inputs->profile);
	merge_free(inputs->merge);
	renames_free(&inputs->renames);
	run_close(&inputs->first);
	header_free(&inputs->header);
	vector_each(losses, &inputs->losses)
		quality_free(&losses->quality);
	vector_free(&inputs->losses);
	buffer_free(&inputs->about);
	vector_free(&inputs->compared);
	vector_free(&inputs->events);
	vector_free(&inputs->numbers);
	vector_free(&inputs->sources);
}
