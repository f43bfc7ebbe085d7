#include "capture/cpu_time.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/capture.h"

/* /proc rounds the times of children to 10 ms, and a command's start is not sampled. */
#define MISSING_LEAST (20 * NS_PER_MS)
/* About the most that the end of a small process takes, of which the kernel samples nothing. */
#define EXIT_TIME (NS_PER_MS / 2)

static void process_add(struct cpu_reading *reading, uint32_t pid)
{
	struct proc_stat stat = proc_stat(pid, false);
	clockid_t clock;

	if (!stat.is_known || clock_getcpuclockid((pid_t)pid, &clock))
		return;
	reading->own += (int64_t)clock_now(clock);
	reading->children += (int64_t)(stat.children_user_time + stat.children_system_time);
	reading->user += (int64_t)(stat.user_time + stat.children_user_time);
	reading->system += (int64_t)(stat.system_time + stat.children_system_time);
}

/* The eighth number of /proc/stat. */
static int64_t stolen_read(void)
{
	AUTO_FREE char *machine = file_read_value("/proc/stat");
	struct text rest = text_of(machine ?: ""), word = rest;
	uint64_t ticks = 0;

	for (int i = 0; i <= 8; i++)
		text_word(&rest, &word);
	text_number(word, 10, &ticks);
	return (int64_t)(ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK)));
}

static int64_t timeval_time(struct timeval time)
{
	return time.tv_sec * (int64_t)NS_PER_SECOND + time.tv_usec * 1000;
}

/* Parents mostly come before their children, so that one that ends meanwhile is not counted twice.
 */
static void processes_read(const struct capture *capture, struct cpu_reading *reading)
{
	const struct target *target = capture->target;
	CLEANUP(map_free) struct map pids = { 0 };
	struct rusage usage = { 0 };

	if (!target->is_attached)
		getrusage(RUSAGE_CHILDREN, &usage);
	reading->user = timeval_time(usage.ru_utime);
	reading->system = timeval_time(usage.ru_stime);
	reading->own = reading->user + reading->system;
	vector_each(thread, &target->threads.entries)
		map_insert(&pids, thread->number);
	vector_each(process, &capture->processes.entries)
		map_insert(&pids, process->key);
	vector_each(process, &capture->cpu_check.escaped.entries)
		map_insert(&pids, process->key);
	vector_each(process, &pids.entries)
		process_add(reading, (uint32_t)process->key);
}

static struct cpu_reading reading_take(const struct capture *capture)
{
	const struct cpu_check *check = &capture->cpu_check;
	struct cpu_reading reading = check->now;

	if (check->is_paused)
		return check->at_pause;
	/* The times of a process are those of all its threads and children. */
	if (capture->list->events.items->attr.inherit && !capture->target->tids.count)
		processes_read(capture, &reading);
	reading.stolen = stolen_read();
	reading.followed = (int64_t)capture_read_trackers(capture).time_running;
	reading.counted = (int64_t)capture_read_events(capture, true).value;
	return reading;
}

static struct cpu_reading reading_since(struct cpu_reading end, struct cpu_reading start)
{
	int64_t ends[sizeof(end) / 8], starts[sizeof(end) / 8];

	memcpy(ends, &end, sizeof(end));
	memcpy(starts, &start, sizeof(end));
	for (size_t i = 0; i < COUNT_OF(ends); i++)
		ends[i] -= starts[i];
	memcpy(&end, ends, sizeof(end));
	return end;
}

void cpu_check_open(struct capture *capture)
{
	const struct event_spec *first = capture->list->events.items;
	struct cpu_check *check = &capture->cpu_check;

	check->is_possible = !capture->target->is_system_wide && !capture->target->has_cpu_list &&
			     !capture->aux.event && !first->is_system_wide &&
			     !(first->given & GIVEN_SAMPLE_READ) && !first->attr.exclude_user &&
			     !attr_is_raised_by_kernel(&first->attr) &&
			     (first->attr.freq || attr_is_clock(&first->attr));
	cpu_check_restart(capture);
	cpu_check_follow_pauses(capture);
}

void cpu_check_close(struct cpu_check *check)
{
	map_free(&check->escaped);
	*check = (struct cpu_check){ 0 };
}

void cpu_check_restart(struct capture *capture)
{
	if (capture->cpu_check.is_possible)
		capture->cpu_check.start = reading_take(capture);
}

/* The kernel takes the events from a process that changes its user or group, as if it had ended. */
void cpu_check_take_exit(struct cpu_check *check, const struct task_record *task)
{
	check->now.exits++;
	if (!check->is_possible || task->pid != task->tid)
		return;
	struct proc_stat stat = proc_stat(task->pid, false);

	if (!stat.is_known || stat.is_exiting)
		return;
	check->now.escapes++;
	map_insert(&check->escaped, task->pid);
}

void cpu_check_follow_pauses(struct capture *capture)
{
	struct cpu_check *check = &capture->cpu_check;

	if (!check->is_possible || check->is_paused == capture->counters.events.items->is_paused)
		return;
	bool was_paused = check->is_paused;

	check->is_paused = false;
	struct cpu_reading reading = reading_take(capture);

	if (was_paused)
		check->start = reading_since(reading, reading_since(check->at_pause, check->start));
	check->at_pause = reading;
	check->is_paused = !was_paused;
}

struct cause {
	double time;
	const char *text;
};

static int cause_compare(const void *a, const void *b)
{
	return COMPARE(((const struct cause *)b)->time, ((const struct cause *)a)->time);
}

/* Names the greatest, and any other that makes up a fifth. */
static void causes_join(struct cause *causes, size_t count, struct cpu_shortfall *out)
{
	AUTO_BUFFER struct buffer text = { 0 };

	qsort(causes, count, sizeof(*causes), cause_compare);
	for (size_t i = 0; i < count && (!i || causes[i].time > (double)out->missing_time / 5); i++)
		buffer_format(&text, "%s%s", i ? ". Also, " : "", causes[i].text);
	snprintf(out->cause, sizeof(out->cause), "%s", buffer_string(&text));
}

/* Takes up to `time` from what has no cause yet. */
static double rest_take(double *rest, double time)
{
	time = MIN_OF(*rest, MAX_OF(time, 0));
	*rest -= time;
	return time;
}

static void shortfall_explain(const struct capture *capture, const struct cpu_reading *span,
			      double left_out, struct cpu_shortfall *shortfall)
{
	double total = (double)shortfall->cpu_time, missing = (double)shortfall->missing_time;
	double period = (total - missing) / (double)MAX_OF(span->samples, 1), rest = missing;
	double exits = (double)span->exits, unfollowed = total - (double)span->followed;
	const struct event_attr *attr = &capture->list->events.items->attr;
	double longest = attr->freq ? NS_PER_SECOND / (double)attr->sample_freq :
				      (double)attr->sample_period;
	double threads = (double)capture->target->threads.entries.count;
	struct cause causes[6];

	/* One that was too short to be seen shows in more time than any ends could take. */
	causes[0] = (struct cause){
		rest_take(&rest, span->escapes ?
					 unfollowed :
					 unfollowed - exits * EXIT_TIME - (double)span->system),
		"the kernel lets nobody follow a child that runs a setuid or setgid program; start "
		"it as that user and group, or use -a"
	};
	causes[1] =
		(struct cause){ rest_take(&rest, left_out),
				"time in the kernel is left out; run as root to measure it too" };
	causes[2] = (struct cause){ rest_take(&rest, (double)span->lost * period),
				    "samples were lost" };
	causes[3] = (struct cause){ rest_take(&rest, span->throttles ? rest - unfollowed : 0),
				    "the kernel throttled sampling" };
	causes[4] = (struct cause){ rest_take(&rest, unfollowed + (exits + threads) * longest),
				    "short tasks ran for less than a period, and no task is "
				    "sampled as it ends; a higher "
				    "-F shows more, and -a their ends too" };
	causes[5] = (struct cause){ rest, "the samples came late, as when interrupts are off or a "
					  "virtual machine's host is busy" };
	causes_join(causes, COUNT_OF(causes), shortfall);
}

struct cpu_shortfall cpu_check_measure(struct capture *capture, bool has_switches)
{
	const struct event_spec *first = capture->list->events.items;

	if (!capture->cpu_check.is_possible)
		return (struct cpu_shortfall){ 0 };
	struct cpu_reading span = reading_since(reading_take(capture), capture->cpu_check.start);
	/* The children that -p leaves out are waited for too. */
	bool has_children = !capture->target->leaves_children_out || span.escapes;
	double followed = (double)span.followed, sampled = (double)span.sampled;
	double total = MAX_OF((double)(span.own + (has_children ? span.children : 0)),
			      followed - (double)span.stolen);
	bool is_divided = span.user >= 0 && span.system >= 0 && span.user + span.system;
	double system = is_divided ? (double)span.system / (double)(span.user + span.system) : 0;
	double left_out = 0;

	/* A counter's samples stand for as much of the time as they do of its count. */
	if (!attr_is_clock(&first->attr))
		sampled = (span.counted > 0 ? sampled / (double)span.counted : 1) * followed *
			  (first->attr.exclude_kernel ? 1 - system : 1);
	if (has_switches)
		sampled = followed;
	else if (capture->counters.events.items->lost_kernel)
		left_out = is_divided ? total * system : total;
	else if (first->attr.exclude_kernel)
		total = is_divided ? total * (1 - system) : 0;
	struct cpu_shortfall shortfall = { (uint64_t)MAX_OF(total, 0) };

	if (total - sampled >= MISSING_LEAST) {
		shortfall.missing_time = (uint64_t)(total - sampled);
		shortfall_explain(capture, &span, left_out, &shortfall);
	}
	return shortfall;
}
