#include "view/events/schedule.h"

#define NAME_WIDTH 30
#define BAR_WIDTH 40
#define COLOUR_OF_CPU "\033[41m"
#define COLOUR_OF_THREAD "\033[34m"
#define COLOUR_END "\033[m"

static void time_format(uint64_t time, size_t width, struct buffer *out)
{
	buffer_add_decimal(out, time / NS_PER_SECOND, width - 7, ' ');
	buffer_add_char(out, '.');
	buffer_add_decimal(out, time % NS_PER_SECOND / 1000, 6, '0');
}

/* In milliseconds, cut off as perf has it. */
static void span_format(uint64_t span, size_t width, struct buffer *out)
{
	buffer_add_decimal(out, span / NS_PER_MS, width - 4, ' ');
	buffer_add_char(out, '.');
	buffer_add_decimal(out, span % NS_PER_MS / 1000, 3, '0');
}

static void name_format(const struct thread *thread, struct buffer *out)
{
	if (!thread->tid)
		buffer_add_string(out, "swapper");
	else if (*thread->name)
		buffer_add_printable(out, text_of(thread->name));
	else
		buffer_format(out, ":%d", (int)thread->tid);
}

/* NAME[TID/PID] */
static void thread_format(const struct thread *thread, int width, struct buffer *out)
{
	size_t start = out->length;

	name_format(thread, out);
	if (thread->tid && thread->pid != thread->tid && thread->pid != SAMPLE_UNKNOWN)
		buffer_format(out, "[%d/%d]", (int)thread->tid, (int)thread->pid);
	else if (thread->tid)
		buffer_format(out, "[%d]", (int)thread->tid);
	buffer_pad(out, start, width);
}

struct latency {
	const struct thread *first;
	size_t threads;
	uint64_t runtime;
	struct delays delays;
};

#define LATENCY_KEYS "avg max switch runtime pid"

static uint64_t latency_figure(const struct latency *row, char key)
{
	switch (key) {
	case 'a':
		return row->delays.count ? row->delays.total / row->delays.count : 0;
	case 'm':
		return row->delays.longest;
	case 's':
		return row->delays.count;
	case 'r':
		return row->runtime;
	default:
		return row->first->tid;
	}
}

static int latency_compare(const void *a, const void *b, void *keys)
{
	for (const char *key = keys; *key; key++)
		if (latency_figure(a, *key) != latency_figure(b, *key))
			return latency_figure(a, *key) < latency_figure(b, *key) ? 1 : -1;
	return 0;
}

static void latency_row_format(const struct latency *row, struct buffer *out)
{
	size_t start = out->length;

	buffer_add_string(out, "  ");
	name_format(row->first, out);
	if (row->threads > 1)
		buffer_format(out, ":(%zu)", row->threads);
	else
		buffer_format(out, ":%d", (int)row->first->tid);
	buffer_pad(out, start, -23);
	buffer_format(out, " |%11.3f ms |%9lu | avg:%8.3f ms | max:%8.3f ms | max start: ",
		      (double)row->runtime / 1e6, row->delays.count,
		      (double)latency_figure(row, 'a') / 1e6, (double)row->delays.longest / 1e6);
	time_format(row->delays.longest_end - row->delays.longest, 12, out);
	buffer_add_string(out, " s | max end: ");
	time_format(row->delays.longest_end, 12, out);
	buffer_add_string(out, " s\n");
}

static void rule_format(size_t length, struct buffer *out)
{
	buffer_add_char(out, ' ');
	buffer_fill(out, '-', length);
	buffer_add_char(out, '\n');
}

struct error *latency_format(const struct schedule *schedule, const char *keys, bool by_thread,
			     struct buffer *out)
{
	AUTO_VECTOR VECTOR(struct latency) rows = { 0 };
	CLEANUP(strings_free) struct strings names = { 0 };
	AUTO_BUFFER struct buffer letters = { 0 };
	struct latency sum = { 0 };

	for (struct text rest = text_of(keys), key; text_split(&rest, ',', &key);) {
		if (!text_has_word(LATENCY_KEYS, key = text_trim(key)))
			return error_new("'%.*s' is no sort key; use one of " LATENCY_KEYS,
					 TEXT_ARGS(key));
		buffer_add_char(&letters, *key.data);
	}
	if (!schedule)
		return NULL;
	buffer_add_char(&letters, 'p');
	vector_each(each, &schedule->threads) {
		const struct thread *thread = *each;

		if (!thread->tid || !thread->phase)
			continue;
		size_t number = by_thread ? rows.count : strings_add(&names, text_of(thread->name));

		vector_extend(&rows, number + 1);
		rows.items[number].first = rows.items[number].first ?: thread;
		rows.items[number].threads++;
		rows.items[number].runtime += thread->runtime;
		delays_add(&rows.items[number].delays, &thread->delays);
	}
	vector_sort_with(&rows, latency_compare, (void *)buffer_string(&letters));
	buffer_add_char(out, '\n');
	rule_format(139, out);
	buffer_add_string(
		out, "  Task                  |   Runtime ms  |  Count   | Avg delay ms    | Max "
		     "delay ms    | Max delay start           | Max delay end          |\n");
	rule_format(139, out);
	vector_each(row, &rows) {
		if (!row->delays.count)
			continue;
		latency_row_format(row, out);
		sum.runtime += row->runtime;
		delays_add(&sum.delays, &row->delays);
	}
	rule_format(113, out);
	buffer_format(out, "  TOTAL:                |%11.3f ms |%9lu |\n",
		      (double)sum.runtime / 1e6, sum.delays.count);
	rule_format(51, out);
	buffer_add_char(out, '\n');
	return NULL;
}

/* As in perf, a logarithmic scale calls 1024 µs a millisecond. */
static void bucket_format(enum delay_scale scale, unsigned bucket, struct buffer *out)
{
	unsigned start = bucket * LINEAR_BUCKET_US, end = start + LINEAR_BUCKET_US;

	if (!bucket)
		buffer_format(out, "< %u us", scale == SCALE_LOG ? 1 : end);
	else if (scale == SCALE_LOG && bucket == DELAY_BUCKETS - 1)
		buffer_format(out, ">= %.2f s", (1U << (bucket - 1)) / 1e6);
	else if (scale == SCALE_LOG)
		buffer_format(out, "%u - %u %s", 1U << (bucket - 1) % 10, 2U << (bucket - 1) % 10,
			      bucket <= 10 ? "us" : "ms");
	else if (bucket == DELAY_BUCKETS - 1)
		buffer_format(out, ">= %.1f ms", start / 1e3);
	else if (start < 1000)
		buffer_format(out, "%u - %u us", start, end);
	else
		buffer_format(out, "%.1f - %.1f ms", start / 1e3, end / 1e3);
}

void delay_histogram_format(const struct schedule *schedule, struct buffer *out)
{
	uint64_t total = 0;

	for (unsigned bucket = 0; bucket < DELAY_BUCKETS; bucket++)
		total += schedule->delay_counts[bucket];
	buffer_format(out,
		      "\n CPU Wait Latency Distribution Histogram (between snapshots) (total "
		      "samples: %lu)\n",
		      total);
	rule_format(67, out);
	buffer_add_string(out, "  Latency Range    |      Count |    Pct | Histogram Graph\n");
	rule_format(67, out);
	for (unsigned bucket = 0; bucket < DELAY_BUCKETS; bucket++) {
		uint64_t count = schedule->delay_counts[bucket];
		size_t start = out->length;

		if (!count)
			continue;
		buffer_add_string(out, "  ");
		bucket_format(schedule->scale, bucket, out);
		buffer_pad(out, start, -18);
		buffer_format(out, " | %10lu | %5.1f%% | ", count,
			      100.0 * (double)count / (double)total);
		buffer_fill(out, '#', MAX_OF(BAR_WIDTH * count / total, 1));
		buffer_add_char(out, '\n');
	}
	rule_format(67, out);
}

void schedule_text_free(struct schedule_text *text)
{
	buffer_free(&text->out);
	vector_free(&text->columns);
	map_free(&text->coloured_tids);
}

void history_heading_format(struct schedule_text *text)
{
	static const char *const lines[][6] = {
		{ "           time    cpu  ", "task name                       ", "prio      ",
		  "wait time  sch delay   run time", "  state", "  pre-mig time" },
		{ "                        ", "[tid/pid]                       ", "          ",
		  "   (msec)     (msec)     (msec)", "", "     (msec)" },
		{ "--------------- ------  ", "------------------------------  ", "--------  ",
		  "---------  ---------  ---------", "  -----", "  ---------" },
	};

	for (size_t i = 0; i < COUNT_OF(lines); i++) {
		buffer_add_string(&text->out, lines[i][0]);
		for (size_t cpu = 0; text->shows_cpus && cpu < text->cpu_count; cpu++)
			buffer_add_char(&text->out, i ? " -"[i - 1] : "0123456789abcdef"[cpu % 16]);
		buffer_format(&text->out, "%s%s%s%s%s%s\n", text->shows_cpus ? "  " : "",
			      lines[i][1], text->shows_priority ? lines[i][2] : "", lines[i][3],
			      text->shows_queue_moves ? lines[i][5] : "",
			      text->shows_state ? lines[i][4] : "");
	}
}

static void switch_format(const struct schedule_text *text, const struct schedule_step *step,
			  struct buffer *out)
{
	if (text->shows_priority)
		buffer_format(out, "%-8d  ", step->priority);
	span_format(step->wait, 9, out);
	span_format(step->delay, 11, out);
	span_format(step->run, 11, out);
	if (text->shows_queue_moves)
		span_format(step->before_migration, 11, out);
	if (text->shows_state)
		buffer_format(out, "  %5c", step->thread->tid ? step->state : 'I');
	if (text->shows_next) {
		buffer_add_string(out, "  next: ");
		buffer_add_printable(out, text_of(step->other->name));
		buffer_format(out, "[%d]", (int)step->other->tid);
	}
	if (step->stack.length && step->thread->tid) {
		buffer_add_string(out, "    ");
		buffer_add_text(out, step->stack);
	}
}

void history_step_format(struct schedule_text *text, const struct schedule_step *step)
{
	struct buffer *out = &text->out;
	bool is_idle = step->kind == STEP_SWITCH && !step->thread->tid;

	if ((step->kind == STEP_WAKING && !text->shows_wakings) ||
	    (step->kind == STEP_MIGRATION && !text->shows_migrations))
		return;
	time_format(step->time, 15, out);
	buffer_add_string(out, " [");
	buffer_add_decimal(out, step->cpu, 4, '0');
	buffer_add_string(out, "]  ");
	for (size_t cpu = 0; text->shows_cpus && cpu < text->cpu_count + 2; cpu++)
		buffer_add_char(out, cpu != step->cpu ? ' ' : "s mi"[is_idle ? 3 : step->kind]);
	if (is_idle)
		buffer_format(out, "%-*s", NAME_WIDTH, "<idle>");
	else
		thread_format(step->thread, -NAME_WIDTH, out);
	buffer_add_string(out, "  ");
	if (step->kind == STEP_SWITCH) {
		switch_format(text, step, out);
	} else {
		buffer_fill(out, ' ',
			    33 + 11 * text->shows_queue_moves + 10 * text->shows_priority +
				    7 * text->shows_state);
		buffer_add_string(out, step->kind == STEP_WAKING ? "awakened: " : "migrated: ");
		thread_format(step->other, 0, out);
	}
	if (step->kind == STEP_MIGRATION)
		buffer_format(out, " cpu %d => %d", (int)step->from_cpu, (int)step->to_cpu);
	buffer_add_char(out, '\n');
}

static void thread_summary_format(const struct thread *thread, bool by_state, struct buffer *out)
{
	const uint64_t states[] = { thread->run, thread->asleep, thread->blocked, thread->preempted,
				    thread->delay };
	const uint64_t runs[] = { thread->run, thread->shortest_run,
				  thread->run / thread->turns.count, thread->longest_run };

	thread_format(thread, NAME_WIDTH, out);
	buffer_format(out, " %7d %10u ", (int)thread->parent, thread->turns.count);
	for (size_t i = 0; i < (by_state ? COUNT_OF(states) : COUNT_OF(runs)); i++)
		span_format(by_state ? states[i] : runs[i], i == 1 ? 11 : 12, out);
	if (!by_state)
		buffer_format(out, " %7.2f %7lu", running_stats_percent(&thread->turns),
			      thread->migrations);
	buffer_add_char(out, '\n');
}

static void idle_causes_format(const struct schedule *schedule, struct buffer *out)
{
	if (!schedule->stacks.texts.count)
		return;
	buffer_add_string(out, "\nIdle stats by callchain:\n");
	vector_each(cpu, &schedule->cpus) {
		if (!cpu->idle_causes.entries.count)
			continue;
		buffer_format(out, "  CPU %2td:", cpu - schedule->cpus.items);
		span_format(cpu->idle->run, 10, out);
		buffer_add_string(out, "  msec\n  Idle time (msec)     Count  Callchains\n  "
				       "----------------  -------- ");
		rule_format(50, out);
		vector_each(entry, &cpu->idle_causes.entries) {
			const struct idle_cause *cause = entry->pointer;

			span_format(cause->time, 18, out);
			buffer_format(out, "  %8lu  %s\n", cause->count, cause->stack);
		}
		buffer_add_char(out, '\n');
	}
}

static void summary_heading_format(bool is_idle, bool by_state, struct buffer *out)
{
	buffer_format(out,
		      "\n%s summary\n%30s  parent  %s%s\n%49s       (msec)     "
		      "(msec)      (msec)      (msec)       %s\n",
		      is_idle  ? "Idle-time" :
		      by_state ? "Wait-time" :
				 "Runtime",
		      "comm", is_idle ? "sched-out    idle-time" : " sched-in     run-time",
		      is_idle  ? "   min-idle    avg-idle    max-idle  stddev  migrations" :
		      by_state ? "      sleep      iowait     preempt       delay" :
				 "    min-run     avg-run     max-run  stddev  migrations",
		      "(count)", by_state ? "(msec)" : "%");
	buffer_fill(out, '-', 117);
	buffer_add_char(out, '\n');
}

void history_summary_format(struct schedule_text *text, bool with_cpus)
{
	const struct schedule *schedule = text->schedule;
	uint64_t span = schedule->last_switch - schedule->first_switch, run = 0, switches = 0,
		 threads = 0;
	struct buffer *out = &text->out;
	bool by_state = text->shows_state && !schedule->only_idle;

	summary_heading_format(schedule->only_idle, by_state, out);
	vector_each(thread, &schedule->threads) {
		if (!(*thread)->turns.count)
			continue;
		switches += (*thread)->turns.count;
		if (!(*thread)->tid)
			continue;
		thread_summary_format(*thread, by_state, out);
		run += (*thread)->run;
		threads++;
	}
	if (!with_cpus)
		return;
	buffer_add_string(out, "\nIdle stats:\n");
	vector_each(cpu, &schedule->cpus) {
		uint64_t idle = cpu->idle ? cpu->idle->run : 0;

		if (!cpu->running)
			continue;
		buffer_format(out, "    CPU %2td idle for ", cpu - schedule->cpus.items);
		span_format(idle, 10, out);
		buffer_format(out, "  msec  (%6.2f%%)\n",
			      span ? 100.0 * (double)idle / (double)span : 0);
	}
	idle_causes_format(schedule, out);
	buffer_format(out,
		      "\n    Total number of unique tasks: %lu\nTotal number of context switches: "
		      "%lu\n           Total run time (msec): ",
		      threads, schedule->only_idle ? schedule->idle_switches : switches);
	span_format(run, 6, out);
	buffer_add_string(out, "\n    Total scheduling time (msec): ");
	span_format(span, 6, out);
	buffer_format(out, "  (x %zu)\n", MAX_OF(text->cpu_count, schedule->cpus.count));
}

/* A0, B0 and so on to Z9, and then again. False if the mark is already explained. */
static bool mark_give(struct schedule_text *text, struct thread *thread)
{
	bool is_shown = thread->is_name_shown;

	thread->is_name_shown = true;
	if (*thread->mark)
		return !is_shown;
	thread->mark[0] = thread->tid ? (char)('A' + text->marks % 26) : '.';
	thread->mark[1] = thread->tid ? (char)('0' + text->marks++ / 26 % 10) : ' ';
	return thread->tid || !text->idle_marks++;
}

static bool thread_is_mapped(const struct schedule_text *text, const struct thread *thread)
{
	for (struct text rest = text_of(text->map_names ?: ""), name;
	     thread->tid && text_split(&rest, ',', &name);)
		if (text->matches_parts ?
			    !!memmem(thread->name, thread->name_length, name.data, name.length) :
			    text_is(name, thread->name))
			return true;
	return !text->map_names;
}

static void colour_set(bool is_wanted, const char *colour, struct buffer *out)
{
	if (is_wanted)
		buffer_add_string(out, colour);
}

static bool thread_is_coloured(const struct schedule_text *text, const struct thread *thread)
{
	return text->coloured_tids.entries.count && thread &&
	       map_find(&text->coloured_tids, thread->tid);
}

/* The columns and the time. A line that tells of a thread that has left has a dash for its CPU. */
static void columns_format(struct schedule_text *text, const struct schedule_step *step,
			   bool tells_of_leaving)
{
	const struct schedule *schedule = text->schedule;
	struct buffer *out = &text->out;

	buffer_add_string(out, "  ");
	vector_each(cpu, &text->columns) {
		const struct thread *running =
			*cpu < schedule->cpus.count ? schedule->cpus.items[*cpu].running : NULL;
		bool is_own = *cpu == step->cpu,
		     is_marked = is_own && cpu_set_has(&text->coloured_cpus, (int)*cpu);

		if (text->map_cpus && !cpu_set_has(text->map_cpus, (int)*cpu))
			continue;
		colour_set(is_marked, COLOUR_OF_CPU, out);
		buffer_add_char(out, is_own ? '*' : ' ');
		colour_set(is_marked, COLOUR_END, out);
		colour_set(thread_is_coloured(text, running), COLOUR_OF_THREAD, out);
		buffer_add(out,
			   !running                   ? (text->map_names ? "- " : "  ") :
			   is_own && tells_of_leaving ? "- " :
			   !running->tid              ? ". " :
			   *running->mark             ? running->mark :
			   text->map_names            ? "- " :
							"  ",
			   2);
		buffer_add_char(out, ' ');
		colour_set(thread_is_coloured(text, running), COLOUR_END, out);
	}
	time_format(step->time, 14, out);
	buffer_add_string(out, " secs");
}

static void arrival_format(struct schedule_text *text, const struct schedule_step *step,
			   bool is_new_column)
{
	struct buffer *out = &text->out;
	bool is_new = mark_give(text, step->other);

	columns_format(text, step, false);
	if (is_new) {
		buffer_add_char(out, ' ');
		colour_set(thread_is_coloured(text, step->other), COLOUR_OF_THREAD, out);
		buffer_format(out, "%.2s => ", step->other->mark);
		name_format(step->other, out);
		buffer_format(out, ":%d", (int)step->other->tid);
		colour_set(thread_is_coloured(text, step->other), COLOUR_END, out);
	}
	if (is_new_column)
		buffer_format(out, " (CPU %u)", step->cpu);
	buffer_add_char(out, '\n');
}

void map_step_format(struct schedule_text *text, const struct schedule_step *step)
{
	bool is_new_column = true;

	if (step->kind != STEP_SWITCH ||
	    (text->map_cpus && !cpu_set_has(text->map_cpus, (int)step->cpu)))
		return;
	for (size_t cpu = text->columns.count;
	     !text->is_compact && cpu < MAX_OF(text->cpu_count, step->cpu + 1); cpu++)
		vector_push(&text->columns, (uint32_t)cpu);
	vector_each(cpu, &text->columns)
		is_new_column &= *cpu != step->cpu;
	if (is_new_column)
		vector_push(&text->columns, step->cpu);
	if (thread_is_mapped(text, step->other))
		arrival_format(text, step, is_new_column);
	if (text->map_names && thread_is_mapped(text, step->thread)) {
		columns_format(text, step, true);
		buffer_add_char(&text->out, '\n');
	}
}
