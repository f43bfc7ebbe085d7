#include "input/diff_inputs.h"

#include <sys/stat.h>

#include "fleet/selection.h"

void sides_add(struct sides *sides, uint32_t side, const char *source)
{
	vector_push(&sides->sources, source);
	vector_push(&sides->numbers, side);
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

static struct error *run_read(struct sides *sides, struct side_input *run, size_t number,
			      const struct side_options *options)
{
	const struct input_settings *shared = options->settings;
	const char *source = sides->sources.items[number];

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
	run->input.filter.has_inlined = sides->first.input.credits_inlined;
	profile.detail.credits_inlined &= sides->first.input.credits_inlined;
	profile.detail.inlines |= profile.detail.credits_inlined;
	profile.groups = &run->input.cores;
	profile.origin_parts |= ORIGIN_MAGNITUDE;
	run->input.states_losses = options->states_losses;
	TRY(input_profile(&run->input, profile));
	quality_add(&losses.quality, input_quality(&run->input));
	losses.is_damaged = input_is_damaged(&run->input);
	vector_push(&sides->losses, losses);
	buffer_add_printable(&sides->about, text_of(source));
	buffer_add_string(&sides->about, ": ");
	quality_format(input_quality(&run->input), "", &sides->about);
	return NULL;
}

static void run_close(struct side_input *run)
{
	input_close(&run->input);
	vector_free(&run->settings.labels);
	free(run->times);
}

static bool has_samples(const struct profile *profile, size_t event)
{
	return event < profile->events.count && profile->events.items[event].covered.samples;
}

/* Gives the joint an event for each run and each compared event of the first run. */
static struct error *events_plan(struct sides *sides, const struct side_options *options)
{
	const struct input *first = &sides->first.input;
	uint32_t chosen;

	TRY(input_choose_event(first, options->event, options->is_one_event, &chosen));
	vector_each(event, &first->header->events) {
		bool is_wanted = options->event || options->is_one_event ?
					 (*event)->index == chosen :
					 has_samples(first->profile, (*event)->index);

		vector_push(&sides->compared, is_wanted ? (uint32_t)(sides->header.events.count /
								     sides->sources.count) :
							  INDEX_NONE);
		for (size_t run = 0; is_wanted && run < sides->sources.count; run++) {
			AUTO_FREE char *name =
				groups_event_name(&first->cores, first->header, (*event)->index);
			struct event *copy;

			TRY(header_add_event(&sides->header, &(*event)->attr, &copy));
			header_name_event(&sides->header, copy, text_of(name));
		}
	}
	sides->joint =
		joint_new(&options->profile, &sides->header, options->settings->keep_mangled);
	return NULL;
}

static struct error *event_absence(const char *source, const struct event *event)
{
	return error_new("%s has no samples of %s, so that cannot be compared; record both sides "
			 "with the same -e, or choose an event with --event",
			 source, event->name ?: UNKNOWN_NAME);
}

static struct error *run_join(struct sides *sides, const struct input *input, size_t run,
			      const struct side_options *options)
{
	const struct profile *profile = input->profile;
	AUTO_FREE uint32_t *events = memory_new(profile->events.count, sizeof(*events));

	for (uint32_t i = 0; i < profile->events.count; i++) {
		uint32_t match = has_samples(profile, i) ? i : INDEX_NONE;

		if (run && match != INDEX_NONE) {
			struct error *error = input_match_event(
				input, input->header->events.items[i], &sides->first.input,
				input->cores.merges_cores, &match);

			if (error && options->needs_every_event)
				return error;
			warnings_absorb(options->event ? NULL : options->warnings, error);
		}
		if (match != INDEX_NONE && sides->compared.items[match] == INDEX_NONE &&
		    options->needs_every_event)
			return event_absence(sides->sources.items[0],
					     input->header->events.items[i]);
		match = match == INDEX_NONE ? match : sides->compared.items[match];
		events[i] = match == INDEX_NONE ? match : run_event(&sides->layout, match, run);
	}
	renames_learn(&sides->renames, profile);
	struct joint_translation translation = renames_translation(&sides->renames, events);

	joint_add_profile(sides->joint, profile, &translation);
	return NULL;
}

/* Keeps the events of which every run has samples. */
static struct error *events_settle(struct sides *sides, const struct side_options *options)
{
	struct warnings *warnings = options->warnings;
	size_t runs = sides->sources.count;
	struct error *error = NULL;

	for (uint32_t event = 0; event < sides->header.events.count / runs; event++) {
		size_t run = 0;

		while (run < runs &&
		       has_samples(sides->profile, run_event(&sides->layout, event, run)))
			run++;
		if (run == runs) {
			vector_push(&sides->events, event);
			continue;
		}
		warnings_absorb(warnings, error);
		error = event_absence(sides->sources.items[run],
				      sides->header.events.items[event * runs]);
		if (options->needs_every_event)
			return error;
	}
	if (!sides->events.count)
		return error ?:
			       error_new("no sample of %s lies in the chosen times and CPUs",
					 sides->sources.items[0]);
	warnings_absorb(warnings, error);
	return NULL;
}

static struct error *runs_read(struct sides *sides, const struct side_options *options)
{
	size_t runs = sides->sources.count;

	if (runs > RUN_LIMIT)
		return error_new("at most %d recordings can be compared", RUN_LIMIT);
	sides->layout = (struct run_layout){ *vector_last(&sides->numbers) + (size_t)1, runs,
					     sides->numbers.items };
	sides->renames.joins_inlined = options->joins_inlined;
	TRY(run_read(sides, &sides->first, 0, options));
	TRY(events_plan(sides, options));
	TRY(run_join(sides, &sides->first.input, 0, options));
	for (size_t number = 1; number < runs; number++) {
		CLEANUP(run_close) struct side_input run = { 0 };

		TRY(run_read(sides, &run, number, options));
		TRY(run_join(sides, &run.input, number, options));
	}
	sides->profile = joint_finish(sides->joint);
	renames_format(&sides->renames, &sides->about);
	return events_settle(sides, options);
}

static bool are_files(const struct sides *sides)
{
	struct stat status;

	vector_each(source, &sides->sources)
		if (!strcmp(*source, "-") || stat(*source, &status) || S_ISFIFO(status.st_mode))
			return false;
	return true;
}

/* Where only some runs know a binary's inlined functions, time would seem to have moved. */
struct error *sides_read(struct sides *sides, const struct side_options *options)
{
	TRY(runs_read(sides, options));
	const char *uneven = renames_uneven_binary(&sides->renames);

	if (!uneven)
		return NULL;
	if (!are_files(sides))
		return error_new("%s has debug information in only some of the recordings, and a "
				 "pipe cannot be read twice; add --no-inline",
				 uneven);
	struct sides again = { .sources = sides->sources, .numbers = sides->numbers };
	struct side_options plain = *options;

	buffer_add_printable(&again.about, text_of(uneven));
	buffer_add_string(&again.about, " has debug information in only some of the recordings, so "
					"inlined code counts in the function that holds it\n");
	sides->sources.items = NULL;
	sides->numbers.items = NULL;
	sides_free(sides);
	*sides = again;
	plain.profile.detail.credits_inlined = false;
	return runs_read(sides, &plain);
}

void sides_free(struct sides *sides)
{
	profile_free(sides->profile);
	joint_free(sides->joint);
	renames_free(&sides->renames);
	run_close(&sides->first);
	header_free(&sides->header);
	vector_each(losses, &sides->losses)
		quality_free(&losses->quality);
	vector_free(&sides->losses);
	buffer_free(&sides->about);
	vector_free(&sides->compared);
	vector_free(&sides->events);
	vector_free(&sides->numbers);
	vector_free(&sides->sources);
}
