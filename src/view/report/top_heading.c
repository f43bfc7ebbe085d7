#include "view/report/top_heading.h"

#include "base/clock.h"

#define CLEAR_SCREEN "\033[H\033[2J"
#define RULE_WIDTH 79

static bool sample_count(void *self, struct worker *worker, const struct sample_context *context,
			 const struct sample *sample)
{
	struct top_heading *heading = self;

	(void)worker;
	(void)sample;
	heading->samples++;
	heading->kernel_samples += record_mode(&context->record) == PERF_RECORD_MISC_KERNEL;
	heading->exact_samples += !!(context->record.misc & PERF_RECORD_MISC_EXACT_IP);
	return true;
}

struct sample_filter top_heading_counter(struct top_heading *heading)
{
	return (struct sample_filter){ .context = heading, .keeps = sample_count };
}

static void target_add(const struct target_options *asked, const struct target *target,
		       struct buffer *out)
{
	size_t cpus = cpu_set_count(&target->cpus);

	if (asked->pids || asked->trees)
		buffer_format(out, "target_pid: %s", asked->pids ?: asked->trees);
	else if (asked->tids)
		buffer_format(out, "target_tid: %s", asked->tids);
	else if (asked->cpus)
		buffer_format(out, "all, CPU%s: %s", cpus > 1 ? "s" : "", asked->cpus);
	else
		buffer_format(out, "all, %zu CPU%s", cpus, cpus > 1 ? "s" : "");
}

void top_heading_format(struct top_heading *heading, const struct header *header,
			const struct target_options *asked, const struct target *target,
			uint64_t lost, struct buffer *out)
{
	const struct event *event = header->events.items[0];
	uint64_t now = clock_now(CLOCK_MONOTONIC);
	double whole = (double)MAX_OF(heading->samples, 1);

	buffer_format(out,
		      CLEAR_SCREEN "\n   PerfTop:%8.0f irqs/sec  kernel:%4.1f%%  exact: %4.1f%% "
				   "lost: %lu/%lu drop: 0/0 [%lu%s ",
		      (double)heading->samples * NS_PER_SECOND / (double)(now - heading->since),
		      100.0 * (double)heading->kernel_samples / whole,
		      100.0 * (double)heading->exact_samples / whole, lost - heading->lost, lost,
		      (uint64_t)event->attr.sample_period, event->attr.freq ? "Hz" : "");
	buffer_add_printable(out, text_of(event->name));
	buffer_add_string(out, "],  (");
	target_add(asked, target, out);
	buffer_add_string(out, ")\n");
	buffer_fill(out, '-', RULE_WIDTH);
	buffer_add_string(out, "\n\n");
	*heading = (struct top_heading){ .since = now, .lost = lost };
}
