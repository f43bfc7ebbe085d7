/* A recording, as each of the tables of sched, lock, kmem and kvm, and as a time chart. */
#include "analysis/events/kmem.h"
#include "format/io/reader.h"
#include "fuzz.h"
#include "view/events/kvm_exits.h"
#include "view/events/locks.h"
#include "view/events/schedule.h"
#include "view/web/timechart.h"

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
	CLEANUP(locks_free)
	struct locks locks = { .of_futexes = of_futexes,
			       .key = choice % (LOCKS_BY_STACK + 1),
			       .prefers_lockdep = !of_futexes,
			       .stack_depth = 8 };
	struct locks_style style = { "avg_wait", "contended,wait_min", choice & 4 ? ";" : NULL,
				     .shows_stacks = true, .is_report = choice & 8 };
	AUTO_BUFFER struct buffer out = { 0 };

	if (warnings_absorb(NULL, locks_open(&locks, reader_header(reader))))
		return false;
	reader_replay(reader, locks_sink(&locks));
	locks_format(&locks, &style, &out);
	return true;
}

static bool kmem_try(struct reader *reader, size_t choice)
{
	CLEANUP(kmem_free)
	struct kmem kmem = { .follows = { true, true },
			     .fills = { true, choice & 1 },
			     .is_live = choice & 2 };

	if (warnings_absorb(NULL, kmem_open(&kmem, reader_header(reader))))
		return false;
	reader_replay(reader, kmem_sink(&kmem));
	return true;
}

static bool kvm_try(struct reader *reader, size_t choice)
{
	CLEANUP(kvm_exits_free)
	struct kvm_exits exits = { .subject = choice % KVM_SUBJECT_COUNT, .vcpu = KVM_EVERY_VCPU };
	AUTO_BUFFER struct buffer out = { 0 };

	if (warnings_absorb(NULL, kvm_exits_open(&exits, reader_header(reader))))
		return false;
	reader_replay(reader, kvm_exits_sink(&exits));
	kvm_exits_format(&exits, "mean_t", NULL, &out);
	return true;
}

static bool timechart_try(struct reader *reader)
{
	CLEANUP(timechart_free) struct timechart chart = { .merge_distance = 1000 };
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	struct timechart_style style = { .least_threads = 3,
					 .follows_topology = true,
					 .least_call_time = 1000 };

	if (warnings_absorb(NULL, timechart_open(&chart, reader_header(reader))))
		return false;
	reader_replay(reader, timechart_sink(&chart));
	error_free(timechart_finish(&chart)                           ?:
			   atomic_file_open(&file, "/dev/null", 0600) ?:
			   timechart_write(&chart, &style, reader_header(reader), &file));
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader *reader = NULL;

	if (!warnings_absorb(NULL, reader_open(fuzz_file(data, size), NULL, &reader)) &&
	    !(size / 8 % 2 && timechart_try(reader)) && !schedule_try(reader, size) &&
	    !locks_try(reader, size, false) && !kmem_try(reader, size / 8) &&
	    !kvm_try(reader, size / 8))
		locks_try(reader, size, true);
	reader_close(reader);
	return 0;
}
