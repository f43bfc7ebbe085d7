#include "capture/sampling.h"

#include "base/arch.h"
#include "base/os/file.h"

/*
 * Odd, so that sampling does not fall into step with a program's timers. In a virtual machine a
 * sample with its stack can cost the program 35 µs, and twice this rate slows it by over 5%.
 */
#define FREQUENCY_UNWOUND 499
/* A ring of whole stacks must last this part of a second while its reader waits for a CPU. */
#define RING_FILLS_PER_SECOND 32
/* One thread moves the stacks of all CPUs, and can do so for this many of 20 KB. */
#define STACKS_PER_SECOND_LIMIT 32768

struct error *stack_mode_parse(struct text name, enum stack_mode *call_graph)
{
	static const char *const names[] = {
		[STACKS_NONE] = "no",    [STACKS_FRAME_POINTERS] = "fp", [STACKS_BRANCHES] = "lbr",
		[STACKS_COPY] = "dwarf", [STACKS_UNWOUND] = "auto",
	};

	*call_graph = (enum stack_mode)TABLE_FIND(names, name);
	if (*call_graph < COUNT_OF(names))
		return NULL;
	return error_new("'%.*s' is no kind of call graph; use auto, fp, dwarf, lbr or no",
			 TEXT_ARGS(name));
}

static struct error *stacks_configure(struct event_spec *spec,
				      const struct sampling_options *options)
{
	enum stack_mode call_graph = options->call_graph;
	struct event_attr *attr = &spec->attr;
	const struct arch *arch = arch_host();
	uint32_t size = spec->given & GIVEN_STACK_SIZE ? spec->stack_size : options->stack_size;

	if (spec->call_graph)
		TRY(stack_mode_parse(text_of(spec->call_graph), &call_graph));
	if (!call_graph && (spec->call_graph || !(spec->given & GIVEN_MAX_STACK)))
		return NULL;
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr->exclude_callchain_kernel = attr->exclude_kernel || options->only_user_chains;
	attr->exclude_callchain_user = options->only_kernel_chains;
	/* The kernel walks its own stack, which leaves nothing to unwind. */
	if (options->only_kernel_chains && call_graph == STACKS_UNWOUND)
		call_graph = STACKS_FRAME_POINTERS;
	if (!(spec->given & GIVEN_MAX_STACK))
		attr->sample_max_stack = options->depth;
	if (call_graph < STACKS_COPY)
		return NULL;
	if (!arch)
		return error_new("perch cannot unwind on this architecture; use --call-graph fp");
	if (call_graph == STACKS_UNWOUND)
		size = STACK_COPY_LIMIT;
	attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr->sample_regs_user = arch->sampled_mask;
	/* Only the processor's own events can sample it; see extra_drop(). */
	if (arch_host_has_sve())
		attr->sample_regs_user |= UINT64_C(1) << ARCH_VG;
	attr->sample_stack_user =
		(uint32_t)MIN_OF(align_up(size ?: STACK_COPY_DEFAULT, 8), STACK_COPY_LIMIT);
	attr->exclude_callchain_user = call_graph == STACKS_COPY;
	return NULL;
}

static struct error *event_configure(struct event_list *list, struct event_spec *spec,
				     const struct sampling_options *options)
{
	struct event_attr *attr = &spec->attr;

	if (spec->tool)
		return error_new("it can be counted, but not sampled; use 'perch stat'");
	if (spec->given & GIVEN_TIME && !spec->wants_time)
		return error_new("perch needs the time of each sample; leave time=0 out");
	attr->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | options->fields;
	attr->read_format = PERF_FORMAT_ID | READ_FORMAT_LOST;
	attr->sample_id_all = true;
	attr->use_clockid = options->clock != CLOCK_OF_KERNEL;
	attr->clockid = attr->use_clockid ? options->clock : 0;
	/* All the events of the first name, because each may have only some of the CPUs. */
	attr->context_switch = options->switch_events &&
			       spec->origin == list->events.items->origin &&
			       (spec == list->events.items || spec->cpus);
	attr->context_switch |= spec->tells_switches;
	if (!(spec->given & GIVEN_INHERIT))
		attr->inherit = options->inherit;
	if (!(spec->given & (GIVEN_HOST | GIVEN_LEVELS | GIVEN_MOST_PRECISE)))
		attr->exclude_guest = true;
	if (list->events.count > 1)
		attr->sample_type |= PERF_SAMPLE_IDENTIFIER;
	if (attr->type == PERF_TYPE_TRACEPOINT)
		attr->sample_type |= PERF_SAMPLE_RAW | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;
	if (spec->given & GIVEN_SAMPLE_READ) {
		attr->sample_type |= PERF_SAMPLE_READ;
		attr->read_format = PERF_FORMAT_ID | PERF_FORMAT_GROUP;
		/* Kernels before 6.12 refuse that, and perf 6.12 cannot tell the threads apart. */
		if (!(spec->given & GIVEN_INHERIT))
			attr->inherit &= options->inherit_reads;
	}
	attr->inherit_stat = options->counts_threads;
	if (options->counts_threads || options->reads_times)
		attr->read_format |=
			PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
	event_restrict(spec, options->only_user, options->only_kernel);
	return stacks_configure(spec, options);
}

struct error *sampling_configure(struct event_list *list, const struct sampling_options *options)
{
	if (options->frequency && options->period)
		return error_new("-F gives a rate and -c a period; use one of them");
	if (options->only_user && options->only_kernel)
		return error_new("--all-user and --all-kernel leave nothing; use one of them");
	if (options->only_user_chains && options->only_kernel_chains)
		return error_new(
			"--user-callchains and --kernel-callchains leave nothing; use one of them");
	/* A precise sample's registers are older than its copy of the stack. */
	if (!list->events.count)
		TRY(event_list_parse(list,
				     options->call_graph < STACKS_COPY ? "cycles:P" : "cycles"));
	vector_each(spec, &list->events)
		TRY(error_prefix(event_configure(list, spec, options), "%s", spec->name));
	return NULL;
}

uint64_t sampling_default_frequency(const struct event_attr *attr,
				    const struct sampling_options *options, size_t ring_size,
				    size_t cpu_count)
{
	uint64_t wanted = MIN_OF(options->unwound_frequency ?: FREQUENCY_UNWOUND,
				 (STACKS_PER_SECOND_LIMIT / cpu_count - 1) | 1);
	uint64_t affordable = MAX_OF(ring_size / STACK_COPY_LIMIT, 1) * RING_FILLS_PER_SECOND - 1;

	return attr_is_for_unwinding(attr) ? MIN_OF(affordable, wanted) : FREQUENCY_DEFAULT;
}

static void rate_choose(struct event_spec *spec, const struct sampling_options *options,
			uint64_t frequency)
{
	struct event_attr *attr = &spec->attr;
	bool takes_each = attr->type == PERF_TYPE_TRACEPOINT || attr->type == PERF_TYPE_BREAKPOINT;
	/* A vendor's period takes no account of what copies of the stack cost. */
	uint64_t own_period = takes_each ? 1 : attr->sample_stack_user ? 0 : spec->suggested_period;

	attr->freq = options->frequency || (!options->period && !own_period);
	if (attr->freq)
		attr->sample_freq = options->frequency ?: frequency;
	else
		attr->sample_period = options->period ?: own_period;
}

uint64_t sampling_frequency_limit(void)
{
	return (uint64_t)file_read_integer(INT32_MAX,
					   "/proc/sys/kernel/perf_event_max_sample_rate");
}

struct error *sampling_pace(struct event_list *list, const struct sampling_options *options,
			    size_t ring_size, size_t cpu_count, struct warnings *warnings)
{
	uint64_t limit = sampling_frequency_limit();

	vector_each(spec, &list->events) {
		const struct event_spec *leader = &list->events.items[spec->leader];
		uint64_t usual =
			sampling_default_frequency(&spec->attr, options, ring_size, cpu_count);
		struct event_attr *attr = &spec->attr;

		if (!(spec->given & GIVEN_PERIOD))
			rate_choose(spec, options, MIN_OF(usual, limit));
		/* One event's samples read the others. */
		if (leader->given & GIVEN_SAMPLE_READ &&
		    spec != event_list_sampler(list, spec->leader))
			attr->sample_period = attr->freq = 0;
		if (!attr->freq && attr->sample_period > INT64_MAX)
			return error_new("the period of %s is too long; the most is %ld",
					 spec->name, INT64_MAX);
		/* Asked for the period in each sample, the kernel would sample every one. */
		if (!attr->freq && attr->sample_period > 1 && attr_is_raised_by_kernel(attr))
			attr->sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
		if (attr->freq)
			attr->sample_type |= PERF_SAMPLE_PERIOD;
		if (options->omits_period)
			attr->sample_type &= ~(uint64_t)PERF_SAMPLE_PERIOD;
		if (options->takes_no_samples)
			attr->sample_period = 0;
		if (!attr->freq)
			continue;
		if (attr->sample_freq > limit && attr->sample_freq != FREQUENCY_MOST) {
			struct error *error = error_new(
				"%lu Hz is above kernel.perf_event_max_sample_rate, which is %lu",
				attr->sample_freq, limit);

			if (options->strict_frequency)
				return error_advise(error, "raise that, or use -F max");
			warnings_absorb(warnings, error_advise(error, "sampling at that rate"));
		}
		attr->sample_freq = MIN_OF(attr->sample_freq, limit);
	}
	return NULL;
}
