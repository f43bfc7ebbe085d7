#include "analysis/stat/derived_metrics.h"

#include "format/event_names.h"

#define DURATION SIZE_MAX

/* Events go by their generic names. A base of "" is the CPU time, and NULL the duration. */
static const struct rule {
	const char *event, *base, *unit;
	double factor;
	int decimals;
} rules[] = {
	{ "task-clock", NULL, "CPUs utilized", 1, 3 },
	{ "cpu-clock", NULL, "CPUs utilized", 1, 3 },
	{ "cycles", "", "GHz", 1, 3 },
	{ "instructions", "cycles", "insn per cycle", 1, 2 },
	{ "branch-misses", "branches", "of all branches", 100, 2 },
	{ "cache-misses", "cache-references", "of all cache refs", 100, 2 },
	{ "stalled-cycles-frontend", "cycles", "frontend cycles idle", 100, 2 },
	{ "stalled-cycles-backend", "cycles", "backend cycles idle", 100, 2 },
	{ "L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses", 100, 2 },
	{ "L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses", 100, 2 },
	{ "LLC-load-misses", "LLC-loads", "of all LL-cache accesses", 100, 2 },
	{ "dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses", 100, 2 },
	{ "iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses", 100, 2 },
};
static const struct rule rate_rule = { NULL, "", "/sec", NS_PER_SECOND, 3 };

struct choosing {
	struct figures *figures;
	struct map series_by_kind; /* the first of each kind, plus 1 */
};

/* Sets `name` to the event's generic name, if it has one. */
static void generic_name(const struct series *series, struct buffer *name)
{
	const struct event_attr *attr = &series->spec->attr;

	name->length = 0;
	if (!series->is_unsupported && !series->spec->tool)
		generic_event_format(attr->type, (uint32_t)attr->config, name);
}

/* A ratio means something only between events that count in the same places. */
static uint64_t kind_of(const struct series *series, const char *name)
{
	const struct event_attr *attr = &series->spec->attr;
	uint64_t place = series->cgroup ? name_hash(text_of(series->cgroup)) : 0;

	/* The clocks run whatever is excluded. */
	if (!*name || text_ends(text_of(name), "-clock"))
		return place;
	uint64_t levels = (uint64_t)(attr->exclude_user | attr->exclude_kernel << 1 |
				     attr->exclude_host << 2 | attr->exclude_idle << 3);

	return hash_bytes(name, strlen(name),
			  hash_pair(hash_pair(place, levels), (uintptr_t)series->spec->pmu));
}

static bool rule_apply(struct choosing *choosing, size_t position, const struct rule *rule)
{
	struct figures *figures = choosing->figures;
	const struct series *series = &figures->tally->series.items[position];
	const struct map_entry *base =
		rule->base ? map_find(&choosing->series_by_kind, kind_of(series, rule->base)) :
			     NULL;

	if (rule->base && !base)
		return false;
	bool is_percentage = rule->factor == 100;
	bool is_plain =
		rule->event && !is_percentage && !strpbrk(series->name, ":/") && !series->cgroup;
	AUTO_FREE char *title =
		string_format("%s%s%s%s%s%s", is_plain ? "" : series->name,
			      series->cgroup ? " " : "", series->cgroup ? series->cgroup : "",
			      is_plain ? "" : " ", is_percentage ? "% " : "", rule->unit);

	vector_push(&figures->all, (struct figure){
					   .series = position,
					   .title = arena_string(&figures->arena, text_of(title)),
					   .unit = rule->unit,
					   .decimals = rule->decimals,
					   .is_percentage = is_percentage,
					   .is_rate = !rule->event,
					   .factor = rule->factor,
					   .base = base ? base->number - 1 : DURATION,
				   });
	return true;
}

static void ratio_choose(struct choosing *choosing, size_t position)
{
	const struct series *series = &choosing->figures->tally->series.items[position];
	AUTO_BUFFER struct buffer name = { 0 };

	generic_name(series, &name);
	for (size_t i = 0; i < COUNT_OF(rules); i++)
		if (text_is(buffer_text(&name), rules[i].event) &&
		    rule_apply(choosing, position, &rules[i]))
			return;
	/* A rate of something that has a unit would have another. */
	if (!series->is_unsupported && !*series->spec->unit && series->spec->scale == 1)
		rule_apply(choosing, position, &rate_rule);
}

static void ratios_choose(struct figures *figures, const struct map *metric_origins)
{
	struct choosing choosing = { figures };
	AUTO_BUFFER struct buffer name = { 0 };
	const struct tally *tally = figures->tally;

	for (size_t i = tally->series.count; i--;) {
		generic_name(&tally->series.items[i], &name);
		if (name.length)
			map_insert(&choosing.series_by_kind,
				   kind_of(&tally->series.items[i], buffer_string(&name)))
				->number = i + 1;
	}
	for (size_t i = 0; i < tally->series.count; i++)
		if (!map_find(metric_origins, tally->series.items[i].spec->origin))
			ratio_choose(&choosing, i);
	map_free(&choosing.series_by_kind);
}

/* A metric is shown beside its first event, but a tool's time is the last resort. */
static size_t metric_anchor(const struct tally *tally, const struct metric_use *use)
{
	size_t anchor = 0;

	vector_each(binding, &use->bindings) {
		for (size_t i = 0; i < tally->series.count; i++) {
			const struct event_spec *spec = tally->series.items[i].spec;

			if (spec->origin == binding->origin && !spec->tool)
				return i;
			anchor = spec->origin == binding->origin ? i : anchor;
		}
	}
	return anchor;
}

static void metric_add(struct figures *figures, const struct metric_use *use)
{
	const struct metric *metric = use->metric;
	const char *pmu = metric->scope.unit;
	bool names_pmu = pmu && text_starts(text_of(pmu), "cpu_");
	AUTO_FREE char *unit =
		string_format("%s%s%s%s%s%s", metric->unit, *metric->unit ? "  " : "", metric->name,
			      names_pmu ? " [" : "", names_pmu ? pmu : "", names_pmu ? "]" : "");
	const char *kept = arena_string(&figures->arena, text_of(unit));

	vector_push(&figures->all, (struct figure){ metric_anchor(figures->tally, use), kept, kept,
						    2, .use = use });
}

static int figure_compare(const void *left, const void *right)
{
	const struct figure *a = left, *b = right;

	return a->series != b->series ? COMPARE(a->series, b->series) :
					COMPARE((uintptr_t)a->use, (uintptr_t)b->use);
}

void figures_choose(struct figures *figures, const struct tally *tally, struct metric_plan *plan)
{
	struct map metric_origins = { 0 };

	*figures = (struct figures){ .tally = tally, .plan = plan };
	vector_each(use, &plan->uses) {
		metric_add(figures, use);
		vector_each(binding, &use->bindings)
			map_insert(&metric_origins, binding->origin);
	}
	ratios_choose(figures, &metric_origins);
	map_free(&metric_origins);
	vector_sort(&figures->all, figure_compare);
}

struct place {
	const struct tally *tally;
	const struct tally_row *row;
};

static struct value origin_read(void *context, uint32_t origin, unsigned *sources)
{
	const struct place *place = context;
	struct value sum = { 0 };
	bool has_count = false;

	for (size_t i = 0; i < place->tally->series.count; i++) {
		const struct series *series = &place->tally->series.items[i];
		const struct cell *cell = &place->row->cells[i];

		if (series->spec->origin != origin || (!cell->is_present && !series->spec->tool))
			continue;
		struct value part = tally_value(place->tally, place->row, i);

		sum.number += part.number;
		sum.state = MAX_OF(sum.state, part.state);
		*sources += series->sources;
		has_count = true;
	}
	return has_count ? sum : (struct value){ .state = VALUE_NOT_COUNTED };
}

struct metric_result figure_compute(const struct figures *figures, const struct figure *figure,
				    const struct tally_row *row)
{
	const struct tally *tally = figures->tally;

	if (figure->use)
		return metric_compute(figures->plan, figure->use, origin_read,
				      &(struct place){ tally, row });
	struct value count = tally_value(tally, row, figure->series);
	struct value base = figure->base == DURATION ?
				    (struct value){ tally->tools[TOOL_DURATION].mean } :
				    tally_value(tally, row, figure->base);
	struct metric_result result = { { .state = MAX_OF(count.state, base.state) },
					{ .state = VALUE_NOT_COUNTED } };

	if (!result.value.state && base.number == 0)
		result.value.state = VALUE_DIVISION_BY_ZERO;
	if (!result.value.state)
		result.value.number = figure->factor * count.number / base.number;
	return result;
}

void figures_free(struct figures *figures)
{
	vector_free(&figures->all);
	arena_free(&figures->arena);
}
