/* Event tables and formulas: loading them, planning their metrics and computing those. */
#include "pmu/metrics/metrics.h"
#include "fuzz.h"
#include "pmu/events/catalog.h"

static struct value count_read(void *context, uint32_t origin, unsigned *sources)
{
	(void)context;
	*sources = 1;
	return (struct value){ origin };
}

static struct value question_answer(void *context, enum question question, const char *name)
{
	(void)context;
	return (struct value){ (double)strlen(name) - question };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct text input = { (const char *)data, size };
	AUTO_FREE char *formula = text_copy(input);
	struct event_list list = { 0 };
	struct metric_plan plan = { &list };
	const struct expression *expression;

	fuzz_machine();
	error_free(expression_parse(formula, &list.arena, &expression));
	if (expression)
		expression_evaluate(expression, question_answer, NULL);
	tables_parse(catalog_tables(event_list_catalog(&list)),
		     &(struct table_file){ "input.json", .is_universal = true }, input);
	struct error *error = metric_plan_choose(&plan, "all");

	error = error ? error : metric_plan_finish(&plan);
	for (size_t i = 0; !error && i < plan.uses.count; i++)
		metric_compute(&plan, &plan.uses.items[i], count_read, NULL);
	error_free(error);
	metric_plan_free(&plan);
	event_list_free(&list);
	return 0;
}
