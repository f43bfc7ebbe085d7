#include "view/dry_run.h"

#include "base/json_writer.h"
#include "capture/counters.h"
#include "pmu/capabilities.h"
#include "view/attr_text.h"

static void numbers_add(struct json_writer *json, const struct header *machine,
			const struct event_attr *attr)
{
	struct pmu_capabilities capabilities = pmu_capabilities_of(machine, attr);
	uint64_t flags = attr->flags;

	json_add_number(json, "type", attr->type);
	json_add_number(json, "config", attr->config);
	json_add_number(json, "config1", attr->config1);
	json_add_number(json, "config2", attr->config2);
	json_add_number(json, "config3", attr->config3);
	json_add_number(json, "bp_type", attr->bp_type);
	json_add_number(json, "sample_period", attr->freq ? 0 : attr->sample_period);
	json_add_number(json, "sample_freq", attr->freq ? attr->sample_freq : 0);
	json_add_number(json, "sample_type", attr->sample_type);
	json_add_number(json, "read_format", attr->read_format);
	json_add_number(json, "branch_sample_type", attr->branch_sample_type);
	json_add_number(json, "sample_regs_user", attr->sample_regs_user);
	json_add_number(json, "sample_regs_intr", attr->sample_regs_intr);
	json_add_number(json, "sample_stack_user", attr->sample_stack_user);
	json_add_number(json, "sample_max_stack", attr->sample_max_stack);
	json_add_number(json, "aux_watermark", attr->aux_watermark);
	json_add_number(json, "clockid", (uint64_t)attr->clockid);
	json_add_number(json, "caps_max_precise", capabilities.max_precise);
	json_add_number(json, "caps_branches", capabilities.branches);
	json_add_number(json, "caps_branch_counter_nr", capabilities.branch_counter_count);
	json_add_number(json, "caps_branch_counter_width", capabilities.branch_counter_width);
	for (struct attr_flag flag = { 0 }; attr_flag_next(&flag, &flags);) {
		json_add_key(json, flag.name, "");
		json_add_number(json, NULL, flag.value);
	}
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
	struct json_writer json = { .out = out, .colon = ": " };

	cpu_set_format(&cpus, &cpu_list);
	json_open(&json, NULL, '{');
	json_add_string(&json, "name", event->name);
	json_add_string(&json, "pmu", event->pmu_name);
	json_add_text(&json, "cpus", buffer_text(&cpu_list));
	json_add_number(&json, "system_wide", takes_cpus);
	json_add_number(&json, "leader", event->leader);
	json_add_string(&json, "cgroup", cgroup ? cgroup->name : NULL);
	json_add_string(&json, "filter", event->filter);
	json_add_string(&json, "unit", event->unit);
	json_add_format(&json, "scale", "%.17g", event->scale);
	numbers_add(&json, machine, &attr);
	json_close(&json, "}\n");
}

void dry_run_format(const struct event_list *list, const struct target *target, struct buffer *out)
{
	struct header machine = { 0 };

	pmus_describe(&machine);
	vector_each(event, &list->events)
		event_format(list, event, target, &machine, out);
	header_free(&machine);
}
