#include "view/dry_run.h"

#include "capture/counters.h"
#include "pmu/capabilities.h"
#include "view/attr_text.h"

static void string_add(struct buffer *out, const char *key, const char *value)
{
	buffer_format(out, ", \"%s\": ", key);
	if (value)
		buffer_add_json(out, text_of(value));
	else
		buffer_add_string(out, "null");
}

static void numbers_add(struct buffer *out, const struct header *machine,
			const struct event_attr *attr)
{
	struct pmu_capabilities capabilities = pmu_capabilities_of(machine, attr);
	const struct {
		const char *key;
		uint64_t value;
	} numbers[] = {
		{ "type", attr->type },
		{ "config", attr->config },
		{ "config1", attr->config1 },
		{ "config2", attr->config2 },
		{ "config3", attr->config3 },
		{ "bp_type", attr->bp_type },
		{ "sample_period", attr->freq ? 0 : attr->sample_period },
		{ "sample_freq", attr->freq ? attr->sample_freq : 0 },
		{ "sample_type", attr->sample_type },
		{ "read_format", attr->read_format },
		{ "branch_sample_type", attr->branch_sample_type },
		{ "sample_regs_user", attr->sample_regs_user },
		{ "sample_regs_intr", attr->sample_regs_intr },
		{ "sample_stack_user", attr->sample_stack_user },
		{ "sample_max_stack", attr->sample_max_stack },
		{ "aux_watermark", attr->aux_watermark },
		{ "clockid", (uint64_t)attr->clockid },
		{ "caps_max_precise", capabilities.max_precise },
		{ "caps_branches", capabilities.branches },
		{ "caps_branch_counter_nr", capabilities.branch_counter_count },
		{ "caps_branch_counter_width", capabilities.branch_counter_width },
	};

	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		buffer_format(out, ", \"%s\": %lu", numbers[i].key, numbers[i].value);
}

static void event_format(const struct event_list *list, const struct event_spec *event,
			 const struct target *target, const struct header *machine,
			 struct buffer *out)
{
	bool takes_cpus = target->is_system_wide || event->is_system_wide;
	struct cpu_set cpus = counters_cpus(target, event);
	struct event_attr attr =
		counters_attr(event, event == &list->events.items[event->leader], takes_cpus);
	const struct target_cgroup *cgroup =
		counters_cgroup(target, &list->events.items[event->leader]);
	AUTO_BUFFER struct buffer cpu_list = { 0 };

	cpu_set_format(&cpus, &cpu_list);
	buffer_add_string(out, "{\"name\": ");
	buffer_add_json(out, text_of(event->name));
	string_add(out, "pmu", event->pmu_name);
	string_add(out, "cpus", buffer_string(&cpu_list));
	buffer_format(out, ", \"system_wide\": %d, \"leader\": %u", takes_cpus, event->leader);
	string_add(out, "cgroup", cgroup ? cgroup->name : NULL);
	string_add(out, "filter", event->filter);
	string_add(out, "unit", event->unit);
	buffer_format(out, ", \"scale\": %.17g", event->scale);
	numbers_add(out, machine, &attr);
	attr_format_flags(attr.flags, "\": ", ", \"", true, out);
	buffer_add_string(out, "}\n");
}

void dry_run_format(const struct event_list *list, const struct target *target, struct buffer *out)
{
	struct header machine = { 0 };

	pmus_describe(&machine);
	vector_each(event, &list->events)
		event_format(list, event, target, &machine, out);
	header_free(&machine);
}
