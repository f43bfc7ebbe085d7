#include "capture/hardware.h"

#include "format/batching.h"
#include "pmu/capabilities.h"
#include "pmu/pmu.h"
#include "pmu/trace_pmu.h"

#define CALL_STACK_BRANCHES                                                                        \
	(PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK | PERF_SAMPLE_BRANCH_NO_FLAGS |   \
	 PERF_SAMPLE_BRANCH_NO_CYCLES | PERF_SAMPLE_BRANCH_HW_INDEX)
#define OFTEN_HIDDEN "which virtual machines often hide"

/* Reading every PMU takes a while, and few recordings need it this early. */
static struct pmu_capabilities capabilities_of(struct header *machine,
					       const struct event_attr *attr)
{
	if (!machine->features[FEATURE_PMU_MAPPINGS].present)
		pmus_describe(machine);
	return pmu_capabilities_of(machine, attr);
}

static void branches_configure(struct event_spec *spec, const struct sampling_options *options,
			       struct header *machine, struct warnings *warnings)
{
	struct event_attr *attr = &spec->attr;
	bool wants_calls = spec->call_graph ? !strcmp(spec->call_graph, "lbr") :
					      options->call_graph == STACKS_BRANCHES;

	/* An event's own filters add to the options', unless it says "no". */
	if (!(spec->given & GIVEN_BRANCHES) || attr->branch_sample_type)
		attr->branch_sample_type |= options->branch_type;
	if (wants_calls && (attr->branch_sample_type || attr->exclude_user))
		warnings_add(warnings, "--call-graph lbr %s, so the stacks follow frame pointers",
			     attr->exclude_user ? "sees only user code" :
						  "cannot share the branch stack with -b or -j");
	else if (wants_calls)
		attr->branch_sample_type = CALL_STACK_BRANCHES;
	if (attr->branch_sample_type & BRANCH_SAMPLE_COUNTERS &&
	    !capabilities_of(machine, attr).branch_counter_count) {
		warnings_add(warnings,
			     "branch counters are left out: the PMU %s lacks the "
			     "capability branch_counter_nr, " OFTEN_HIDDEN,
			     spec->pmu_name);
		attr->branch_sample_type &= ~BRANCH_SAMPLE_COUNTERS;
	}
	if (attr->branch_sample_type)
		attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
}

static struct error *registers_configure(struct event_attr *attr,
					 const struct sampling_options *options)
{
	if (options->user_registers && attr_is_for_unwinding(attr))
		return error_new("-g uses up the user registers as it unwinds; to keep them, "
				 "record with --call-graph dwarf or fp");
	attr->sample_regs_user |= options->user_registers;
	attr->sample_regs_intr = options->interrupt_registers;
	attr->sample_type |= (attr->sample_regs_user ? PERF_SAMPLE_REGS_USER : 0) |
			     (attr->sample_regs_intr ? PERF_SAMPLE_REGS_INTR : 0);
	return NULL;
}

/* Only Intel's PMUs, which name their model, batch. They stamp samples with the kernel's clock. */
static bool clock_prevents_batching(struct event_attr attr, struct header *machine)
{
	attr.use_clockid = false;
	if (!batching_is_possible(&attr, NULL))
		return false;
	struct pmu_capabilities capabilities = capabilities_of(machine, &attr);

	return capabilities.max_precise && capabilities.model.length;
}

struct error *hardware_configure(struct event_list *list, const struct sampling_options *options,
				 struct warnings *warnings)
{
	CLEANUP(header_free) struct header machine = { 0 };
	bool drops_clock = false;

	vector_each(spec, &list->events) {
		/* These take no samples, and the kernel would refuse them a branch stack. */
		if (event_trace_type(spec) || (spec->attr.type == PERF_TYPE_SOFTWARE &&
					       spec->attr.config == PERF_COUNT_SW_DUMMY))
			continue;
		branches_configure(spec, options, &machine, warnings);
		TRY(registers_configure(&spec->attr, options));
		drops_clock |=
			!options->insists_on_clock && clock_prevents_batching(spec->attr, &machine);
	}
	/* Events that share a ring must share their clock. */
	vector_each(spec, &list->events)
		if (drops_clock)
			spec->attr.use_clockid = spec->attr.clockid = 0;
	return NULL;
}

char *hardware_explain(const struct event_spec *spec)
{
	CLEANUP(header_free) struct header machine = { 0 };
	const struct event_attr *attr = &spec->attr;
	struct pmu_capabilities capabilities = capabilities_of(&machine, attr);
	struct event_attr cycles = { .type = PERF_TYPE_HARDWARE };
	bool is_core = spec->pmu ? spec->pmu->is_core : !strcmp(spec->pmu_name, "cpu");

	if (attr->branch_sample_type && !capabilities.branches)
		return string_format(
			"%s record without -b, -j and --call-graph lbr",
			capabilities_of(&machine, &cycles).branches ?
				"only the CPU's own events have a branch stack; use cycles, or" :
				"this machine has no branch stack (LBR), " OFTEN_HIDDEN ";");
	if (is_core && attr->precise_ip && !capabilities.max_precise)
		return string_copy(
			"this machine has no precise sampling (PEBS or IBS), " OFTEN_HIDDEN
			"; leave the p modifiers out, or use :P");
	if (is_core && attr->precise_ip > capabilities.max_precise)
		return string_format("its PMU takes at most %lu p modifiers; use :P for the most",
				     capabilities.max_precise);
	if (attr->branch_sample_type & BRANCH_SAMPLE_COUNTERS)
		return string_format("its PMU logs at most %lu events of a group, not on every "
				     "counter, and not with call stacks; use fewer, or leave "
				     "'counter' out",
				     capabilities.branch_counter_count);
	if (attr->branch_sample_type)
		return string_copy("its PMU rejects the event or this branch filter; "
				   "try -b with cycles");
	if (attr->sample_regs_intr >> 32 && !attr->precise_ip)
		return string_copy("only precise events have vector registers, from Ice Lake on; "
				   "add :p, or leave them out of -I");
	return NULL;
}
