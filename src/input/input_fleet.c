/* A profile of the samples that a fleet has pushed to a server. */
#include <time.h>

#include "fleet/query.h"
#include "input/input.h"

static struct error *settings_check(const struct input_settings *settings)
{
	const char *unstored = settings->pids       ? "--pid" :
			       settings->tids       ? "--tid" :
			       settings->cpus       ? "--cpu" :
			       settings->full_paths ? "--full-source-path" :
						      NULL;
	const char *naming = settings->symfs        ? "--symfs" :
			     settings->kallsyms     ? "--kallsyms" :
			     settings->vmlinux      ? "--vmlinux" :
			     settings->keep_mangled ? "--no-demangle" :
			     settings->itrace       ? "--itrace" :
						      NULL;

	if (!settings->from)
		return error_new("%s chooses among a fleet's samples; add --from URL",
				 settings->since ? "--since" :
				 settings->until ? "--until" :
						   "--label");
	if (settings->path)
		return error_new(
			"--from takes the place of recordings; leave out one or the other");
	if (settings->times)
		return error_new("--time is by one recording's clock; with --from, use --since and "
				 "--until");
	if (settings->switch_on || settings->switch_off)
		return error_new("a fleet's samples are in no order, which --switch-on and "
				 "--switch-off need; use --since and --until");
	if (unstored)
		return error_new("%s: a fleet's samples have no process ids, CPUs or source files; "
				 "choose with --comms or --label",
				 unstored);
	if (naming)
		return error_new(
			"%s: a fleet's samples got their names when they were pushed; give "
			"it to 'perch push'",
			naming);
	return NULL;
}

static struct error *selection_fill(struct selection *selection,
				    const struct input_settings *settings)
{
	int64_t now = time(NULL);

	*selection = (struct selection){ 0, LATEST_SECOND, settings->labels.items,
					 settings->labels.count };
	vector_each(label, &settings->labels)
		TRY(label_check(*label));
	if (settings->since)
		TRY(error_prefix(selection_parse_time(settings->since, now, &selection->since),
				 "--since"));
	if (settings->until)
		TRY(error_prefix(selection_parse_time(settings->until, now, &selection->until),
				 "--until"));
	if (selection->since >= selection->until)
		return error_new("--since must be before --until, as in --since 2h --until 1h");
	return NULL;
}

static struct error *nothing_found(const struct input *input)
{
	const struct input_settings *settings = input->settings;

	if (settings->since || settings->until)
		return error_new("%s has no samples in that time; widen --since and --until",
				 input->name);
	return error_new("%s has no samples; %s", input->name,
			 settings->labels.count ? "check the labels" :
						  "store some with 'perch push'");
}

struct error *input_open_fleet(struct input *input)
{
	const struct input_settings *settings = input->settings;
	struct query *query = input->query = NEW(struct query);

	query->warnings = input->warnings;
	TRY(settings_check(settings));
	TRY(selection_fill(&query->selection, settings));
	TRY(query_open(query, settings->from));
	buffer_add_string(&input->fleet_name, server_name(query->server));
	vector_each(label, &settings->labels)
		buffer_format(&input->fleet_name, " %s", *label);
	input->name = buffer_string(&input->fleet_name);
	input->header = &query->answer.header;
	input->has_sought_trace = true; /* it was decoded for the push */
	return query->answer.quality.samples ? NULL : nothing_found(input);
}

static struct error *options_check(const struct profile_options *options)
{
	unsigned parts = options->key_parts;
	const char *keys = parts & KEY_TID           ? "pid and tid" :
			   parts & KEY_PID           ? "tgid" :
			   parts & KEY_CPU           ? "cpu" :
			   parts & KEY_TRACE         ? "trace" :
			   options->detail.addresses ? "address" :
			   options->detail.lines     ? "srcline and srcfile" :
			   options->dimensions || options->blocks || options->history ||
					   options->weighing != WEIGH_PERIODS ?
						   "addr, symoff, branches, memory and the like" :
						   NULL;

	if (keys)
		return error_new(
			"a fleet's samples are not kept apart by %s; with --from, the keys "
			"are comm, dso, symbol and state",
			keys);
	vector_each(name, &options->filter->dsos.texts) {
		if (text_starts(*name, "/") || text_starts(*name, "[JIT] "))
			return error_new(
				"--dsos: a fleet knows %s only by the name that its report "
				"shows; give that",
				name->data);
	}
	return NULL;
}

struct error *input_profile_fleet(struct input *input, struct profile_options options)
{
	TRY(input_restrict(input, &options));
	TRY(options_check(&options));
	input_progress(input, "asking", -1);
	struct error *error = query_fetch(input->query, &options);

	input_progress(input, NULL, 0);
	if (error || !input->query->answer.sums.count)
		return error ?: nothing_found(input);
	if (input_settings_fold(input->settings))
		answer_fold(&input->query->answer);
	input->merge = merge_new(&options, input->header, false);
	input->profile =
		answer_join(&input->query->answer, &options, input->merge, &input->quality);
	input->has_quality = true;
	if (input_is_damaged(input))
		warnings_add(
			input->warnings,
			"%s: %lu of the recordings were damaged or cut short when they were pushed",
			input->name, input->query->answer.damaged);
	if (!input->states_losses)
		quality_warn(&input->quality, input->name, input->warnings);
	return NULL;
}

void input_close_fleet(struct input *input)
{
	if (input->query)
		query_close(input->query);
	free(input->query);
	buffer_free(&input->fleet_name);
}
