#include "pmu/metrics/metrics.h"

#include "base/os/file.h"
#include "pmu/built_in.h"
#include "pmu/events/catalog.h"
#include "pmu/metrics/metric_formula.h"
#include "pmu/topology.h"

#define USE_LIMIT 4096
/* So many events fit together in nearly every PMU. */
#define SMALL_GROUP 4
#define TOPDOWN_GROUP "TopdownL1"

/* Events that are opened together, for one metric or several. */
struct bundle {
	const struct table_scope *scope;
	bool is_group;
	VECTOR(struct binding) events;
};

typedef VECTOR(struct bundle) bundle_list;

static bool metric_is_in_group(const struct metric *metric, struct text group)
{
	struct text rest = text_of(metric->groups), name;

	while (text_split(&rest, ';', &name))
		if (group.length && text_equal_any_case(text_trim(name), group))
			return true;
	return false;
}

static struct error *use_add(struct metric_plan *plan, const struct metric *metric, bool is_named)
{
	vector_each(use, &plan->uses) {
		if (use->metric == metric) {
			use->is_named |= is_named;
			return NULL;
		}
	}
	if (plan->uses.count == USE_LIMIT)
		return error_new("there are more than %d metrics; ask for fewer", USE_LIMIT);
	vector_push(&plan->uses, (struct metric_use){ metric, is_named });
	return NULL;
}

static struct error *metric_refuse(struct tables *tables, struct text name)
{
	struct suggestion suggestion = { .word = name };
	struct error *error =
		error_new("this machine has no metric or group of metrics '%.*s'", TEXT_ARGS(name));

	vector_each(metric, &tables->metrics) {
		struct text rest = text_of(metric->groups), group;

		suggestion_offer(&suggestion, metric->name);
		while (text_split(&rest, ';', &group))
			suggestion_offer(&suggestion, arena_string(&tables->arena, group));
	}
	if (suggestion.best)
		return error_advise(error, "did you mean %s?", suggestion.best);
	if (tables->idle_folder)
		return tables_advise(tables, error);
	return error_advise(error, "%s",
			    tables->metrics.count ? "see 'perch list metric'" :
						    "metrics come from perf's JSON tables: name "
						    "their folder in PERCH_EVENTS_PATH");
}

static struct error *name_choose(struct metric_plan *plan, struct text name, size_t *found)
{
	const struct table_scope *only = plan->list->scope;

	vector_each(metric, &catalog_tables(event_list_catalog(plan->list))->metrics) {
		bool is_named = text_is_any_case(name, metric->name);
		const char *unit = metric->scope.unit;

		if (only && unit && text_starts(text_of(unit), "cpu_") &&
		    strcasecmp(unit, only->unit))
			continue;
		if (is_named || metric_is_in_group(metric, name) || text_is_any_case(name, "all")) {
			TRY(use_add(plan, metric, is_named));
			++*found;
		}
	}
	return NULL;
}

struct error *metric_plan_choose(struct metric_plan *plan, const char *names)
{
	struct text rest = text_of(names), name = rest;

	do {
		size_t found = 0;

		text_split(&rest, ',', &name);
		TRY(name_choose(plan, text_trim(name), &found));
		if (!found)
			return metric_refuse(catalog_tables(plan->list->catalog), text_trim(name));
	} while (rest.length);
	return NULL;
}

struct error *metric_plan_choose_topdown(struct metric_plan *plan)
{
	size_t found = 0;

	TRY(name_choose(plan, text_of(TOPDOWN_GROUP), &found));
	if (found)
		return NULL;
	/* Without a table, one kind of core must be meant: that with Intel's top-down events. */
	struct tables *tables = catalog_tables(plan->list->catalog);
	size_t first = tables->metrics.count;

	tables_parse(tables, &(struct table_file){ "topdown.json", .is_universal = true },
		     text_of(TABLE_TOPDOWN));
	for (size_t i = first; i < tables->metrics.count && tables->pmus->core_count > 1; i++)
		tables->metrics.items[i].scope.unit =
			plan->list->scope ? plan->list->scope->unit : "cpu_core";
	TRY(name_choose(plan, text_of(TOPDOWN_GROUP), &found));
	struct binding probe = { "topdown-be-bound" },
		       older_probe = { "uops_retired.retire_slots" };
	struct error *error =
		found ? metric_probe_event(plan, plan->uses.items->metric, &probe) : NULL;

	if (error) {
		error_free(error);
		error = metric_probe_event(plan, plan->uses.items->metric, &older_probe);
	}
	if (found && !error)
		return NULL;
	error_free(error);
	return error_new("--topdown needs a CPU with top-down events, which virtual machines "
			 "often hide; for other CPUs than Intel's, name perf's JSON tables in "
			 "PERCH_EVENTS_PATH");
}

struct error *metric_plan_choose_cost(struct metric_plan *plan, const char *group)
{
	size_t found = 0, first = plan->uses.count;

	TRY(name_choose(plan, text_of(group), &found));
	if (!found) {
		if (first)
			return error_new(
				"the metrics of %s cannot be added to others; use them alone",
				group);
		tables_parse(catalog_tables(plan->list->catalog),
			     &(struct table_file){ "costs.json", .is_universal = true },
			     text_of(TABLE_COSTS));
		TRY(metric_plan_choose(plan, group));
	}
	return NULL;
}

/* On failure, the metric keeps the bindings that it had. */
static struct error *formula_bind(struct metric_plan *plan, struct metric_use *use,
				  const struct expression *formula)
{
	size_t first = use->bindings.count;
	struct error *error = metric_find_events(plan, use, formula);

	/* A metric is shown beside an event. */
	if (!use->bindings.count)
		vector_push(&use->bindings, (struct binding){ "duration_time" });
	for (size_t i = first; !error && i < use->bindings.count; i++) {
		struct binding *binding = &use->bindings.items[i];
		AUTO_FREE char *dashed = string_format("%s-", binding->name);

		error = metric_probe_event(plan, use->metric, binding);
		if (error && strstr(use->metric->formula, dashed))
			error = error_advise(error, "in a formula, write \\- for the - of a name");
	}
	if (error)
		use->bindings.count = first;
	return error;
}

static struct error *use_bind(struct metric_plan *plan, struct metric_use *use)
{
	const struct metric *metric = use->metric;

	TRY(error_prefix(formula_bind(plan, use, metric->expression), "%s: cannot compute %s",
			 metric->source, metric->name));
	if (metric->threshold && !plan->skips_thresholds)
		use->has_threshold =
			!warnings_absorb(plan->list->warnings,
					 error_prefix(formula_bind(plan, use, metric->threshold),
						      "%s: %s is shown without its threshold",
						      metric->source, metric->name));
	return NULL;
}

static bool metric_wants_group(const struct metric_plan *plan, const struct metric *metric)
{
	const char *constraint = metric->constraint;

	if (plan->skips_groups || !constraint)
		return !plan->skips_groups;
	if (strstr(constraint, "NMI"))
		return !file_read_integer(0, "/proc/sys/kernel/nmi_watchdog");
	if (strstr(constraint, "SMT"))
		return !topology_has_smt();
	return !text_starts(text_of(constraint), "NO_GROUP");
}

static const struct binding *bundle_find(const struct bundle *bundle, const struct binding *wanted)
{
	vector_each(event, &bundle->events) {
		if (event->identity == wanted->identity)
			return event;
	}
	return NULL;
}

/*
 * A ratio of multiplexed counts is right only if they ran at the same times. So a metric shares a
 * group only if all its events are there, or can be without making the group too large.
 */
static bool bundle_suits(const struct bundle *bundle, const struct bundle *wanted)
{
	size_t missing = 0;

	if (bundle->is_group != wanted->is_group)
		return false;
	vector_each(event, &wanted->events)
		missing += !bundle_find(bundle, event);
	if (!missing)
		return true;
	return table_scope_equal(bundle->scope, wanted->scope) &&
	       (!bundle->is_group ||
		(missing < wanted->events.count && bundle->events.count + missing <= SMALL_GROUP));
}

/* Puts a metric's events of one sort in a bundle, and returns its position. */
static size_t bundle_choose(const struct metric_plan *plan, bundle_list *bundles,
			    const struct metric_use *use, bool competing)
{
	struct bundle wanted = { &use->metric->scope,
				 competing && metric_wants_group(plan, use->metric) };
	size_t position = plan->skips_sharing ? bundles->count : 0;

	vector_each(binding, &use->bindings) {
		if (binding->competes == competing && !bundle_find(&wanted, binding))
			vector_push(&wanted.events, *binding);
	}
	while (position < bundles->count && !bundle_suits(&bundles->items[position], &wanted))
		position++;
	if (position == bundles->count)
		vector_push(bundles, (struct bundle){ wanted.scope, wanted.is_group });
	vector_each(event, &wanted.events) {
		if (!bundle_find(&bundles->items[position], event))
			vector_push(&bundles->items[position].events, *event);
	}
	vector_free(&wanted.events);
	return position;
}

static struct error *bundle_add(struct event_list *list, struct bundle *bundle)
{
	AUTO_BUFFER struct buffer text = { 0 };
	const struct table_scope *scope = list->scope;
	uint32_t origin = list->origin_count;

	if (!bundle->events.count)
		return NULL;
	buffer_add_string(&text, bundle->is_group ? "{" : "");
	vector_each(event, &bundle->events) {
		buffer_format(&text, "%s%s", event == bundle->events.items ? "" : ",", event->name);
		event->origin = origin++;
	}
	buffer_add_string(&text, bundle->is_group ? "}:W" : "");
	/* A metric for any core follows the user's choice of one. */
	list->scope = bundle->scope->unit || !scope ? bundle->scope : scope;
	struct error *error = event_list_parse(list, buffer_string(&text));

	list->scope = scope;
	return error;
}

struct placement {
	struct metric_use *use;
	size_t bundles[2]; /* by `competes` */
};

/* The largest come first, so that smaller ones find their events already there. */
static int placement_compare(const void *left, const void *right)
{
	const struct metric_use *a = ((const struct placement *)left)->use;
	const struct metric_use *b = ((const struct placement *)right)->use;

	return a->bindings.count != b->bindings.count ?
		       COMPARE(b->bindings.count, a->bindings.count) :
		       COMPARE(a, b);
}

static struct error *events_add(struct metric_plan *plan)
{
	AUTO_VECTOR VECTOR(struct placement) placements = { 0 };
	AUTO_VECTOR bundle_list bundles = { 0 };
	struct error *error = NULL;

	vector_each(use, &plan->uses)
		vector_push(&placements, (struct placement){ use });
	vector_sort(&placements, placement_compare);
	vector_each(placement, &placements) {
		placement->bundles[1] = bundle_choose(plan, &bundles, placement->use, true);
		placement->bundles[0] = bundle_choose(plan, &bundles, placement->use, false);
	}
	vector_each(bundle, &bundles)
		error = error ?: bundle_add(plan->list, bundle);
	vector_each(placement, &placements) {
		vector_each(binding, &placement->use->bindings)
			binding->origin =
				bundle_find(&bundles.items[placement->bundles[binding->competes]],
					    binding)
					->origin;
	}
	vector_each(bundle, &bundles)
		vector_free(&bundle->events);
	return error;
}

struct error *metric_plan_finish(struct metric_plan *plan)
{
	size_t kept = 0;

	vector_each(use, &plan->uses) {
		struct error *error = use_bind(plan, use);

		if (error && use->is_named)
			return error;
		if (warnings_absorb(plan->list->warnings, error))
			vector_free(&use->bindings);
	}
	vector_each(use, &plan->uses) {
		if (use->bindings.count)
			plan->uses.items[kept++] = *use;
	}
	if (plan->uses.count && !kept)
		return error_new("none of those metrics can be computed on this machine; see "
				 "'perch list metric'");
	plan->uses.count = kept;
	return events_add(plan);
}

struct error *metric_plan_repeat(struct metric_plan *plan, size_t times)
{
	size_t count = plan->uses.count;
	uint32_t origins = plan->list->origin_count;

	TRY(event_list_repeat(plan->list, times));
	vector_each(use, &plan->uses)
		use->is_repeated = true;
	for (size_t i = 0; i + count < count * times; i++) {
		struct metric_use copy = plan->uses.items[i];

		memset(&copy.bindings, 0, sizeof(copy.bindings));
		vector_each(binding, &plan->uses.items[i].bindings) {
			vector_push(&copy.bindings, *binding);
			vector_last(&copy.bindings)->origin += origins;
		}
		vector_push(&plan->uses, copy);
	}
	return NULL;
}

void metric_plan_free(struct metric_plan *plan)
{
	vector_each(use, &plan->uses)
		vector_free(&use->bindings);
	vector_free(&plan->uses);
	vector_free(&plan->answers);
	strings_free(&plan->questions);
}
