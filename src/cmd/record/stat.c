#include "cmd/record/stat.h"

#include <unistd.h>

#include "cmd/commands.h"
#include "pmu/events/catalog.h"
#include "pmu/topology.h"

#define FIELD_OF(field) OPTION_FIELD(struct stat_settings, field)

/* What each further -d adds. */
static const char *const detailed_events[] = {
	"L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
	("L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,"
	 "iTLB-loads,iTLB-load-misses"),
	"L1-dcache-prefetches,L1-dcache-prefetch-misses",
};

static struct error *aggregation_choose(struct stat_settings *settings)
{
	settings->aggregation = BY_NOTHING;
	for (enum aggregation each = 0; each < BY_NOTHING; each++) {
		if (settings->aggregations[each] && settings->aggregation != BY_NOTHING)
			return error_new(
				"-A and the --per flags each choose the rows; use one of them");
		settings->aggregation = settings->aggregations[each] ? each : settings->aggregation;
	}
	return NULL;
}

static struct error *settings_check(struct stat_settings *settings, struct invocation *invocation)
{
	struct counts_style *style = &settings->style;
	bool is_attached = settings->target.pids || settings->target.tids || settings->target.trees;
	const char *first = invocation->operands[0];

	if (first && (!strcmp(first, "record") || !strcmp(first, "report")))
		return error_new("stat %s is a command of perf that perch does not have; save "
				 "counts with -j -o FILE",
				 first);
	if (style->separator && style->is_json)
		return error_new("-x and -j each choose a format; use one of them");
	if (style->separator && (!*style->separator || strpbrk(style->separator, "\"\n")))
		return error_new("-x needs a separator without quotes or new lines, such as -x,");
	if (style->separator && !strcmp(style->separator, "\\t"))
		style->separator = "\t";
	if (settings->interval_count && !settings->interval)
		return error_new("--interval-count counts the intervals of -I; give that too");
	if (settings->repeats != 1 && (!invocation->operands[0] || settings->interval))
		return error_new(
			"-r repeats a command, and does not go with -I; give a command, and no -I");
	if (settings->only_user && settings->only_kernel)
		return error_new("--all-user and --all-kernel leave nothing; use one of them");
	if (settings->topdown_level > 1)
		return error_new("--topdown has only level 1; for level %u, use -M TopdownL%u",
				 settings->topdown_level, settings->topdown_level);
	if (settings->output && settings->log_fd != STDERR_FILENO)
		return error_new("-o and --log-fd each choose the output; use one of them");
	if (is_attached && settings->target.cpus) {
		warnings_add(invocation->warnings,
			     "-p, -t and --tree count tasks on any CPU, so -C does nothing");
		settings->target.cpus = NULL;
	}
	style->has_intervals = settings->interval;
	style->has_spread = settings->repeats != 1;
	style->is_metric_only |= settings->is_topdown;
	return aggregation_choose(settings);
}

static bool cores_have_alias(struct event_list *list, const char *name)
{
	vector_each(pmu, &catalog_pmus(event_list_catalog(list))->all) {
		if (pmu->is_core && names_find(&pmu_read(pmu)->aliases, text_of(name)))
			return true;
	}
	return false;
}

static struct error *defaults_add(struct event_list *list, const struct target *target)
{
	static const char *const stalls[] = { "stalled-cycles-frontend", "stalled-cycles-backend" };

	TRY(event_list_parse(list, target->is_system_wide ? "cpu-clock" : "task-clock"));
	TRY(event_list_parse(list, "context-switches,cpu-migrations,page-faults,cycles"));
	for (size_t i = 0; i < COUNT_OF(stalls); i++)
		if (cores_have_alias(list, stalls[i]))
			TRY(event_list_parse(list, stalls[i]));
	return event_list_parse(list, "instructions,branches,branch-misses");
}

static struct error *core_kind_choose(struct event_list *list, const char *kind,
				      struct table_scope *scope)
{
	AUTO_FREE char *name = string_format("cpu_%s", kind);

	vector_each(pmu, &catalog_pmus(event_list_catalog(list))->all) {
		if (pmu->is_core &&
		    (!strcasecmp(pmu->name, kind) || !strcasecmp(pmu->name, name))) {
			scope->unit = pmu->name;
			list->scope = scope;
			return NULL;
		}
	}
	return error_new("--cputype: this machine has no kind of core '%s'; on a hybrid CPU, use "
			 "core or atom",
			 kind);
}

static struct error *events_choose(const struct stat_settings *settings, struct metric_plan *plan,
				   const struct target *target)
{
	struct event_list *list = plan->list;
	bool has_metrics = settings->is_topdown || settings->metrics.count;

	TRY(event_options_apply(&settings->events, list));
	if (settings->is_null)
		return list->events.count || has_metrics || settings->detail ?
			       error_new("-n counts nothing; leave out either it or the events") :
			       NULL;
	if (!list->events.count && !has_metrics)
		TRY(defaults_add(list, target));
	for (size_t i = 0; i < settings->detail && i < COUNT_OF(detailed_events); i++)
		TRY(event_list_parse(list, detailed_events[i]));
	if (!has_metrics)
		return NULL;
	plan->is_core_wide = target->is_system_wide && settings->aggregation != BY_CPU &&
			     topology_is_core_wide(&target->cpus);
	if (settings->is_topdown)
		TRY(metric_plan_choose_topdown(plan));
	vector_each(names, &settings->metrics)
		TRY(metric_plan_choose(plan, *names));
	return metric_plan_finish(plan);
}

/* Events that no task has make the run system-wide, unless there are others. */
static struct error *target_settle(const struct stat_settings *settings,
				   const struct event_list *list, struct target *target,
				   struct warnings *warnings)
{
	const struct event_spec *of_system = NULL, *of_task = NULL;

	vector_each(event, &list->events) {
		if (!event->tool)
			*(event->is_system_wide ? &of_system : &of_task) = event;
		if (!event->is_system_wide || !target->has_cpu_list)
			continue;
		struct cpu_set cpus = counters_cpus(target, event);

		if (!cpu_set_count(&cpus))
			warnings_add(
				warnings,
				"%s is not counted, because -C has no CPU of its cpumask; use -a",
				event->pmu_name);
	}
	target->is_system_wide |= of_system && !of_task && !target->is_attached;
	if (of_system && target->is_attached)
		warnings_add(warnings, "%s counts for the whole machine, not only for the tasks",
			     of_system->name);
	if (settings->aggregation <= BY_CPU && !target->is_system_wide)
		return error_new("-A, --per-core, --per-die and --per-socket divide a count of "
				 "whole CPUs; add -a or -C");
	if (settings->aggregation == BY_THREAD && !target->is_attached)
		return error_new(
			"--per-thread divides the count of running tasks; add -p, -t or --tree");
	return NULL;
}

static void attribute_fill(const struct stat_settings *settings, const struct target *target,
			   struct event_spec *event)
{
	counter_prepare(event, !settings->no_inherit);
	event->attr.enable_on_exec = !target->is_attached && !settings->delay;
	event_restrict(event, settings->only_user, settings->only_kernel);
}

static struct error *stat_plan_run(struct stat_settings *settings, struct metric_plan *plan,
				   struct target *target, struct invocation *invocation)
{
	TRY(settings_check(settings, invocation));
	TRY(target_resolve(target, &settings->target, invocation->operands[0]));
	TRY(events_choose(settings, plan, target));
	TRY(target_settle(settings, plan->list, target, invocation->warnings));
	vector_each(event, &plan->list->events)
		attribute_fill(settings, target, event);
	if (settings->events.is_dry_run)
		return event_options_dry_run(plan->list, target);
	return stat_count(settings, plan, target, invocation);
}

static struct error *stat_run(void *untyped, struct invocation *invocation)
{
	struct stat_settings *settings = untyped;
	struct event_list list = { .warnings = invocation->warnings };
	struct table_scope scope = { 0 };
	struct target target = { 0 };
	struct metric_plan plan = {
		.list = &list,
		.skips_groups = settings->skips_groups,
		.skips_sharing = settings->skips_sharing,
		.skips_thresholds = settings->skips_thresholds || settings->style.separator ||
				    settings->style.is_metric_only || settings->is_topdown,
	};
	struct error *error =
		settings->core_kind ? core_kind_choose(&list, settings->core_kind, &scope) : NULL;

	error = error ? error : stat_plan_run(settings, &plan, &target, invocation);
	metric_plan_free(&plan);
	target_free(&target);
	event_list_free(&list);
	return error;
}

static void stat_release(void *untyped)
{
	struct stat_settings *settings = untyped;

	event_options_free(&settings->events);
	vector_free(&settings->metrics);
}

static const struct option target_options[] = {
	{ 'p', "pid", "LIST", "Count these processes. A command then only sets the duration.",
	  FIELD_OF(target.pids) },
	{ 0, "tree", "LIST", "Count these processes and all their descendants, present and future.",
	  FIELD_OF(target.trees) },
	{ 't', "tid", "LIST", "Count these threads.", FIELD_OF(target.tids) },
	{ 'a', "all-cpus", NULL, "Count all that runs. The default without a command.",
	  FIELD_OF(target.all_cpus) },
	{ 'C', "cpu", "LIST", "Count all that runs on these CPUs, such as 0,4-7.",
	  FIELD_OF(target.cpus) },
	{ 'G', "cgroup", "LIST", "Count in these cgroups: one for each event, or one for all.",
	  FIELD_OF(target.cgroups) },
	{ 'i', "no-inherit", NULL, "Do not count new threads and children.", FIELD_OF(no_inherit) },
	{ 0, "all-user", NULL, "Count only in user code.", FIELD_OF(only_user) },
	{ 0, "all-kernel", NULL, "Count only in the kernel.", FIELD_OF(only_kernel) },
	{ 0 },
};

static const struct option metric_options[] = {
	{ 'd', "detailed", NULL, "Add cache events. Repeat it, up to three times, for more.",
	  OPTION_AS(OPTION_COUNT, struct stat_settings, detail) },
	{ 'n', "null", NULL, "Count nothing, and only time the command.", FIELD_OF(is_null) },
	{ 0, "cputype", "KIND", "On a hybrid CPU, count only on core or on atom.",
	  FIELD_OF(core_kind) },
	{ 'M', "metrics", "LIST",
	  "Compute these metrics or groups of them. See 'perch list metric'.", FIELD_OF(metrics) },
	{ 0, "topdown", NULL, "Show what the CPU's issue slots were spent on.",
	  FIELD_OF(is_topdown) },
	{ 0, "td-level", "1", "The level of --topdown.", FIELD_OF(topdown_level) },
	{ 0, "metric-no-group", NULL, "Do not put a metric's events in a group.",
	  FIELD_OF(skips_groups) },
	{ 0, "metric-no-merge", NULL, "Do not share events between metrics.",
	  FIELD_OF(skips_sharing) },
	{ 0, "metric-no-threshold", NULL, "Do not compute thresholds, which may need more events.",
	  FIELD_OF(skips_thresholds) },
	{ 0 },
};

static const struct option time_options[] = {
	{ 'r', "repeat", "N",
	  "Run the command N times, or with 0 until Ctrl-C, and show the mean and its standard "
	  "error.",
	  FIELD_OF(repeats) },
	{ 'S', "sync", NULL, "Write cached data to disk before each run.", FIELD_OF(syncs) },
	{ 'D', "delay", "MS", "Start counting this much later; with -1, when --control says so.",
	  OPTION_FIELD_PARSER(option_delay, struct stat_settings, delay) },
	{ 0, "timeout", "MS", "Stop after counting this long, and end the command.",
	  FIELD_OF(timeout) },
	{ 'I', "interval-print", "MS", "Print the counts of each interval.", FIELD_OF(interval) },
	{ 0, "interval-count", "N", "Stop after N intervals.", FIELD_OF(interval_count) },
	{ 0, "summary", NULL, "Print the totals after the intervals.", FIELD_OF(has_summary) },
	{ 0, "control", "CHANNEL",
	  "Obey enable, disable, stop, evlist and ping from fd:CTL[,ACK] or fifo:CTL[,ACK].",
	  FIELD_OF(control) },
	{ 0 },
};

static const struct option output_options[] = {
	{ 'A', "no-aggr", NULL, "Show each CPU, and each numbered PMU.",
	  FIELD_OF(aggregations[BY_CPU]) },
	{ 0, "per-core", NULL, "Show each core.", FIELD_OF(aggregations[BY_CORE]) },
	{ 0, "per-die", NULL, "Show each die.", FIELD_OF(aggregations[BY_DIE]) },
	{ 0, "per-socket", NULL, "Show each socket.", FIELD_OF(aggregations[BY_SOCKET]) },
	{ 0, "per-thread", NULL, "Show each thread of -p, -t or --tree.",
	  FIELD_OF(aggregations[BY_THREAD]) },
	{ 'x', "field-separator", "SEP", "Print separated values, in quotes where they need them.",
	  FIELD_OF(style.separator) },
	{ 'j', "json-output", NULL, "Print a JSON object on each line.", FIELD_OF(style.is_json) },
	{ 0, "metric-only", NULL, "Print only the derived figures, side by side.",
	  FIELD_OF(style.is_metric_only) },
	{ 0, "no-scale", NULL, "Do not scale up the counts of events that took turns.",
	  FIELD_OF(no_scale) },
	{ 'B', "big-num", NULL,
	  "Group digits as the locale does. The default, but never with -x or -j.",
	  FIELD_OF(groups_digits) },
	{ 'o', "output", "FILE", "Write here, not to standard error.", FIELD_OF(output) },
	{ 0, "append", NULL, "Add to the file of -o.", FIELD_OF(appends) },
	{ 0, "log-fd", "N", "Write to this descriptor.", FIELD_OF(log_fd) },
	{ 'v', "verbose", NULL, "Show each counter before scaling; twice, also what was opened.",
	  OPTION_AS(OPTION_COUNT, struct stat_settings, verbosity) },
	{ 0 },
};

const struct command stat_command = {
	.syntax = {
		.command = "stat",
		.groups = (const struct option_group[]){
			{ "What to count", target_options },
			{ "Events", event_option_table, offsetof(struct stat_settings, events) },
			{ "Sets of events, and metrics", metric_options },
			{ "When to count", time_options },
			{ "Output", output_options },
			{ 0 } },
		.lacking = "record report -b --bpf-prog -g --group -T --transaction --affinity "
			   "--bpf-attr-map --bpf-counters --for-each-cgroup --hide-zero-events "
			   "--hybrid-merge --interval-clear --iostat --no-csv-summary --no-merge "
			   "--per-cache --per-cluster --per-node --percore-show-thread "
			   "--pfm-events --pmu-filter --post --pre --quiet --record-tpebs "
			   "--smi-cost --table --tpebs-mode",
		.runs_command = true,
	},
	.summary = "Count the events of a command, of running tasks or of whole CPUs.",
	.operands = "[--] [COMMAND...]",
	.examples = "perch stat -r 5 -- make\n"
		    "perch stat -e '{cycles,instructions}:u' -p 1234 -I 1000\n"
		    "perch stat -a -M TopdownL1 -- sleep 10\n",
	.settings_size = sizeof(struct stat_settings),
	.defaults = &(const struct stat_settings){ .repeats = 1, .log_fd = STDERR_FILENO, .groups_digits = true },
	.run = stat_run,
	.release = stat_release,
};
