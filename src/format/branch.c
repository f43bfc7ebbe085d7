#include "format/branch.h"

#include "format/capabilities.h"
#include "format/io/features.h"

_Static_assert(sizeof(struct branch) == 24, "the layout is the kernel's");

const char *branch_type_name(struct branch branch)
{
	static const char *const types[] = { "",         "COND", "UNCOND",  "IND",    "CALL",
					     "IND_CALL", "RET",  "SYSCALL", "SYSRET", "COND_CALL",
					     "COND_RET", "ERET", "IRQ",     "SERROR", "NO_TX" };
	static const char *const new_types[] = {
		"FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1",
		"ARCH_2",     "ARCH_3",     "ARCH_4",     "ARCH_5"
	};

	if (branch.type < COUNT_OF(types))
		return types[branch.type];
	return branch.new_type < COUNT_OF(new_types) ? new_types[branch.new_type] : "";
}

const char *branch_speculation_name(struct branch branch)
{
	static const char *const names[] = { NULL, "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH",
					     "SPEC_CORRECT_PATH" };

	return names[branch.speculation];
}

struct error *branch_filter_parse(struct text list, uint64_t *type)
{
	/* In the order of the kernel's bits. */
	static const char *const names[] = {
		"u",        "k",         "hv",        "any",      "any_call", "any_ret", "ind_call",
		"abort_tx", "in_tx",     "no_tx",     "cond",     "stack",    "ind_jmp", "call",
		"no_flags", "no_cycles", "save_type", "hw_index", "priv",     "counter",
	};
	AUTO_BUFFER struct buffer choices = { 0 };

	for (struct text name; text_split(&list, ',', &name);) {
		size_t bit = 0;

		name = text_is_any_case(name, "call_stack") ? text_of("stack") : text_trim(name);
		for (choices.length = 0;
		     bit < COUNT_OF(names) && !text_is_any_case(name, names[bit]); bit++)
			buffer_format(&choices, "%s%s", bit ? ", " : "", names[bit]);
		if (bit == COUNT_OF(names))
			return error_new("'%.*s' is no branch filter; choose from %s",
					 TEXT_ARGS(name), buffer_string(&choices));
		*type |= UINT64_C(1) << bit;
	}
	if (!(*type & ~(uint64_t)PERF_SAMPLE_BRANCH_PLM_ALL))
		*type |= PERF_SAMPLE_BRANCH_ANY;
	return NULL;
}

struct error *branch_counters_find(const struct header *header, const struct event *event,
				   struct branch_counters *out)
{
	struct event *const *members = header->events.items + event->leader->index;
	size_t size = event_group_size(header, event->leader);
	unsigned count = 0;

	*out = (struct branch_counters){ 0 };
	for (size_t i = 0; i < size && count < BRANCH_COUNTER_LIMIT; i++)
		if (members[i]->attr.branch_sample_type & BRANCH_SAMPLE_COUNTERS)
			out->events[count++] = members[i];
	if (!count)
		return NULL;
	struct pmu_capabilities found = pmu_capabilities_of(header, &out->events[0]->attr);
	uint64_t width = found.branch_counter_width;

	if (!found.branch_counter_count || !width || found.branch_counter_count > 64 / width)
		return error_new("branch counters are left out: the capabilities branch_counter_nr "
				 "and branch_counter_width of %s%.*s are missing or unusable",
				 found.pmu.length ? "the PMU " : "their PMU", TEXT_ARGS(found.pmu));
	out->count = (unsigned)MIN_OF(count, found.branch_counter_count);
	out->width = (unsigned)width;
	return NULL;
}
