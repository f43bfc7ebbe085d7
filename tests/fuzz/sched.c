/* A recording, as each of the tables of sched and lock. */
#include "format/io/reader.h"
#include "fuzz.h"
#include "view/events/locks.h"
#include "view/events/schedule.h"

static void reader_replay(struct reader *reader, struct sink sink)
{
	struct modules *modules = modules_new(&(struct module_options){ .symfs = "/nowhere" });
	struct replay *replay =
		replay_new(reader_source(reader),
			   &(struct replay_options){ .workers = 1, .modules = modules });

	error_free(replay_run(replay, &sink));
	replay_free(replay);
	modules_free(modules);
}

static struct error *step_observe(void *context, const struct schedule_step *step)
{
	struct schedule_text *text = context;

	text->out.length = 0;
	history_step_format(text, step);
	map_step_format(text, step);
	return NULL;
}

static bool schedule_try(struct reader *reader, size_t choice)
{
	CLEANUP(schedule_text_free)
	struct schedule_text text = { true, true, true, choice & 1, true, true, choice & 2 };
	CLEANUP(schedule_free)
	struct schedule schedule = { .filter = &(struct filter){ 0 },
				     .stack_depth = 5,
				     .counts_turns = true,
				     .observe = step_observe,
				     .context = &text };

	if (warnings_absorb(NULL, schedule_open(&schedule, reader_header(reader))))
		return false;
	text.schedule = &schedule;
	reader_replay(reader, schedule_sink(&schedule, reader_header(reader)));
	history_summary_format(&text, true);
	error_free(latency_format(&schedule, "avg,max", choice & 1, &text.out));
	return true;
}

static bool locks_try(struct reader *reader, size_t choice, bool of_futexes)
{
	CLEANUP(locks_free) struct locks locks = { of_futexes, choice % 4, 8 };
	struct locks_style style = { "avg_wait", "contended,wait_min", choice & 4 ? ";" : NULL,
				     .shows_stacks = true };
	AUTO_BUFFER struct buffer out = { 0 };

	if (warnings_absorb(NULL, locks_open(&locks, reader_header(reader))))
		return false;
	reader_replay(reader, locks_sink(&locks));
	locks_format(&locks, &style, &out);
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader *reader = NULL;

	if (!warnings_absorb(NULL, reader_open(fuzz_file(data, size), NULL, &reader)) &&
	    !schedule_try(reader, size) && !locks_try(reader, size, false))
		locks_try(reader, size, true);
	reader_close(reader);
	return 0;
}
