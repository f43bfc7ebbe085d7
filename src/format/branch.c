#include "format/branch.h"

#include "format/features.h"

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

/* Empty if the header does not say. */
static struct text event_pmu_name(const struct header *header, const struct event *event)
{
	struct cursor in = header_feature(header, FEATURE_PMU_MAPPINGS);
	uint32_t type = event->attr.type;

	/* A generic event names its kind of core above its config, or goes to the raw PMU. */
	if (type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE)
		type = event->attr.config >> 32 ? event->attr.config >> 32 : PERF_TYPE_RAW;
	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		uint32_t number = cursor_u32(&in);
		struct text name = feature_text_decode(&in);

		if (number == type)
			return name;
	}
	return text_of("");
}

struct counter_capabilities {
	uint64_t count, width;
};

static struct counter_capabilities capabilities_decode(struct cursor *in)
{
	struct counter_capabilities found = { 0 };

	for (uint32_t left = cursor_u32(in); left && !in->overrun; left--) {
		struct text name = feature_text_decode(in), value = feature_text_decode(in);

		if (text_is(name, "branch_counter_nr"))
			text_number(value, 10, &found.count);
		else if (text_is(name, "branch_counter_width"))
			text_number(value, 10, &found.width);
	}
	return found;
}

/* A CPU with one kind of core has a feature of its own. */
static struct counter_capabilities capabilities_find(const struct header *header, struct text pmu)
{
	struct cursor in = header_feature(header, FEATURE_PMU_CAPS);

	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		struct counter_capabilities found = capabilities_decode(&in);

		if (text_equal(feature_text_decode(&in), pmu))
			return found;
	}
	in = header_feature(header, FEATURE_CPU_PMU_CAPS);
	return capabilities_decode(&in);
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
	struct text pmu = event_pmu_name(header, out->events[0]);
	struct counter_capabilities found = capabilities_find(header, pmu);

	if (!found.count || !found.width || found.width > 64 || found.count > 64 / found.width)
		return error_new("branch counters are left out: the capabilities branch_counter_nr "
				 "and branch_counter_width of %s%.*s are missing or unusable",
				 pmu.length ? "the PMU " : "their PMU", TEXT_ARGS(pmu));
	out->count = (unsigned)MIN_OF(count, found.count);
	out->width = (unsigned)found.width;
	return NULL;
}
