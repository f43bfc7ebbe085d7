/*
 * A filter for `script --dlfilter`, built with perf's own header. It prints all that it can learn
 * of every 50th sample, and keeps those that fell in the function that its first argument names.
 * A second argument names a call that is to fail.
 */
#include <perf/perf_dlfilter.h>
#include <stdio.h>
#include <string.h>

struct perf_dlfilter_fns perf_dlfilter_fns;
static char **arguments;
static int argument_count, early, late;

static int result_of(const char *call)
{
	return argument_count > 1 && !strcmp(arguments[1], call) ? -5 : 0;
}

static void location_print(const struct perf_dlfilter_al *at)
{
	printf("%s+%u %llx %llx-%llx %s binding %d, %d %d, id %u %x\n", at->sym ?: "-", at->symoff,
	       at->addr, at->sym_start, at->sym_end, at->dso ?: "-", at->sym_binding, at->is_64_bit,
	       at->is_kernel_ip, at->buildid_size, at->buildid_size ? at->buildid[0] : 0);
}

int start(void **data, void *context)
{
	arguments = perf_dlfilter_fns.args(context, &argument_count);
	*data = &early;
	printf("start %d %d\n", argument_count, !perf_dlfilter_fns.resolve_ip(context));
	return result_of("start");
}

int filter_event_early(void *data, const struct perf_dlfilter_sample *sample, void *context)
{
	const struct perf_dlfilter_al *at = perf_dlfilter_fns.resolve_ip(context);
	struct perf_dlfilter_al other = { .size = sizeof(other) };
	unsigned char code[4];
	__u32 length, line;

	if ((*(int *)data)++ % 50 || !at->sym || strcmp(at->sym, arguments[0]))
		return 0;
	printf("%s %s %d/%d %llu %llu cpu %d mode %d, %llx %llx, %llu frames, config %llu, %d\n",
	       sample->event, at->comm, sample->pid, sample->tid, sample->time, sample->period,
	       sample->cpu, sample->cpumode, sample->ip, sample->addr, sample->raw_callchain_nr,
	       perf_dlfilter_fns.attr(context)->config, !!at->filtered);
	location_print(at);
	location_print(perf_dlfilter_fns.resolve_addr(context));
	perf_dlfilter_fns.resolve_address(context, sample->ip + 1, &other);
	location_print(&other);
	const __u8 *instruction = perf_dlfilter_fns.insn(context, &length);
	const char *file = perf_dlfilter_fns.srcline(context, &line);
	int size = perf_dlfilter_fns.object_code(context, sample->ip, code, sizeof(code));

	printf("%u %x %s:%u %d %x\n", length, instruction[0], file, line, size, code[1]);
	return 0;
}

int filter_event(void *data, const struct perf_dlfilter_sample *sample, void *context)
{
	const char *function = perf_dlfilter_fns.resolve_ip(context)->sym;

	if (!function || strcmp(function, arguments[0]))
		return 1;
	printf("[%d]", ++late);
	return late == 3 ? result_of("filter_event") : 0;
}

int stop(void *data, void *context)
{
	printf("stop %d %d\n", early, late);
	return result_of("stop");
}

const char *filter_description(const char **longer)
{
	*longer = "It has\ntwo lines.";
	return "Keeps one function";
}
