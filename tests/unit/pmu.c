#include <criterion/criterion.h>
#include <unistd.h>

#include "analysis/stat/derived_metrics.h"
#include "base/os/file.h"
#include "pmu/capabilities.h"
#include "pmu/cpu_id.h"

Test(cpu_set, lists_survive_a_round_trip)
{
	static const char *const lists[] = { "", "0", "0-1", "1,3,5-7,63-65,8191" };
	static const char *const broken[] = { "1-", "-1", "3-2", "8192", "a", "1,,2", "1-2-3" };
	struct cpu_set set;

	for (size_t i = 0; i < COUNT_OF(lists); i++) {
		AUTO_BUFFER struct buffer out = { 0 };

		cr_assert_null(cpu_set_parse(text_of(lists[i]), &set));
		cpu_set_format(&set, &out);
		cr_assert_str_eq(buffer_string(&out), lists[i]);
	}
	for (size_t i = 0; i < COUNT_OF(broken); i++) {
		struct error *error = cpu_set_parse(text_of(broken[i]), &set);

		cr_assert_not_null(error, "%s", broken[i]);
		error_free(error);
	}
}

Test(pmu, a_name_matches_numbered_instances)
{
	static const struct {
		const char *pmu, *name;
		bool matches;
	} cases[] = {
		{ "uncore_cha_12", "CHA", true },
		{ "imx8_ddr0", "imx8_ddr", true },
		{ "ali_drw_21080", "ali_drw", true },
		{ "mrvl_ddr_pmu_87e1b0000000", "mrvl_ddr_pmu", true },
		{ "hisi_sccl3_ddrc1", "hisi_sccl,ddrc", true },
		{ "hisi_sccl3_l3c1", "hisi_sccl,ddrc", false },
		{ "imx8_ddr10", "imx8_ddr1", false },
		{ "cpu_core", "cpu", false },
		{ "uncore_chacms_0", "cha", false },
		{ "uncore_imc_free_running_0", "imc", false },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		cr_expect_eq(pmu_matches(&(struct pmu){ cases[i].pmu }, text_of(cases[i].name)),
			     cases[i].matches, "%s %s", cases[i].pmu, cases[i].name);
}

Test(cpu_id, patterns_match_whole_ids)
{
	cr_expect(cpu_id_matches("GenuineIntel-6-(4E|5E)", "GenuineIntel-6-5E-3"));
	cr_expect(!cpu_id_matches("GenuineIntel-6-55-[01234]", "GenuineIntel-6-55-7"));
	cr_expect(
		!cpu_id_matches("AuthenticAMD-23-([12][0-9A-F]|[0-9A-F])", "AuthenticAMD-23-31-0"));
	cr_expect(cpu_id_matches("0x00000000410fd080", "0x00000000411fd083"));
	cr_expect(!cpu_id_matches("0x410fd493", "0x00000000410fd492"));
	cr_expect(!regex_matches("((a{999}){999}){999}", "a"));
}

static struct value name_answer(void *context, enum question question, const char *name)
{
	(void)context;
	(void)question;
	return (struct value){ (double)strlen(name),
			       strcmp(name, "lost") ? VALUE_KNOWN : VALUE_NOT_COUNTED };
}

/* A name stands for its length. */
Test(expression, has_the_usual_arithmetic)
{
	static const struct {
		const char *text;
		struct value value;
	} cases[] = {
		{ "1 + 2 * 3 - 8 / 4 / 2", { 6 } },
		{ "-2 * -(3 - 1) - 1 - 1", { 2 } },
		{ "1e3 + .5 + 1e-1 * 10 + 7 % 4", { 1004.5 } },
		{ "1 + 1 > 1 & 0 | 2 < 3 ^ 0", { 1 } },
		{ "1 <= 1 && 2 != 2 || !3", { 0 } },
		{ "1 + 1 if 0 else 3 if 0 else 4 + 1", { 5 } },
		{ "max(1, min(5, 3)) + d_ratio(1, 0) + d_ratio(1, 4)", { 3.25 } },
		{ "a\\-b - cpu@x\\,y\\=1@k", { 3 - 11 } },
		{ "4k_hits + iffy + maximum + info + #ab", { 7 + 4 + 7 + 4 + 2 } },
		{ "1 / 0 if 0 else 2", { 2 } },
		{ "min(1 / 0, 1)", { 0, VALUE_DIVISION_BY_ZERO } },
		{ "1 % 0.5", { 0, VALUE_DIVISION_BY_ZERO } },
		{ "1 if lost else 1", { 4, VALUE_NOT_COUNTED } },
		{ "1e308 * 10", { 0, VALUE_OVERFLOW } },
	};
	struct arena arena = { 0 };

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		const struct expression *expression;

		cr_assert_null(expression_parse(cases[i].text, &arena, &expression), "%s",
			       cases[i].text);
		struct value value = expression_evaluate(expression, name_answer, NULL);

		cr_expect(value.state == cases[i].value.state &&
				  (value.state || value.number == cases[i].value.number),
			  "%s gave %g", cases[i].text, value.number);
	}
	arena_free(&arena);
}

Test(expression, refuses_what_is_broken_or_too_deep)
{
	static const char *const pieces[] = { "(",      "-",   "1+", "1 if 1 else ",
					      "min(1,", "1 2", ")",  "1 if " };
	struct arena arena = { 0 };

	for (size_t i = 0; i < COUNT_OF(pieces); i++) {
		AUTO_BUFFER struct buffer text = { 0 };
		const struct expression *expression;

		for (int repeat = 0; repeat < 100000; repeat++)
			buffer_add_string(&text, pieces[i]);
		buffer_add_char(&text, '1');
		struct error *error = expression_parse(buffer_string(&text), &arena, &expression);

		cr_expect_not_null(error, "%s", pieces[i]);
		error_free(error);
	}
	arena_free(&arena);
}

/* A pipe plays a counter that has these three numbers. */
static struct counter counter_fake(int cpu, uint64_t count, uint64_t enabled, uint64_t running)
{
	int ends[2];

	cr_assert(!pipe(ends));
	cr_assert_null(file_write(ends[1], "pipe", (uint64_t[]){ count, enabled, running }, 24));
	close(ends[1]);
	return (struct counter){ ends[0], cpu, -1 };
}

Test(table, scales_each_counter_and_derives_ratios)
{
	struct event_list list = { 0 };
	struct counters counters = { 0 };
	struct counter_table table = { BY_NOTHING };
	struct derived_metrics derived;

	setenv("SYSFS_PATH", "/nonexistent", 1);
	cr_assert_null(event_list_parse(&list, "cycles,instructions,instructions:u"));
	for (size_t i = 0; i < 3; i++)
		vector_push(&counters.events, (struct opened_event){ &list.events.items[i] });
	vector_push(&counters.events.items[0].counters, counter_fake(0, 100, 1000, 250));
	vector_push(&counters.events.items[0].counters, counter_fake(1, 600, 1000, 1000));
	vector_push(&counters.events.items[1].counters, counter_fake(0, 1500, 1000, 500));
	vector_push(&counters.events.items[2].counters, counter_fake(0, 0, 1000, 0));
	counter_table_attach(&table, &counters, &(struct target){ 0 });
	counter_table_measure(&table, (double[]){ 0, 1000, -1, -1 });
	derived_metrics_choose(&derived, &table, &(struct metric_plan){ &list });
	const struct counter_row *row = table.rows.items[0];

	cr_expect_eq(counter_table_value(&table, row, 0).number, 1000);
	cr_expect_eq(counter_table_value(&table, row, 2).state, VALUE_NOT_COUNTED);
	/* Instructions of user code have no cycles of user code to be divided by. */
	cr_assert_eq(derived.all.count, 1);
	cr_expect_str_eq(derived.all.items->unit, "insn per cycle");
	cr_expect_eq(derived_metric_compute(&derived, derived.all.items, row).value.number, 3);
	derived_metrics_free(&derived);
	counter_table_free(&table);
	counters_close(&counters);
	event_list_free(&list);
}

static void texts_add(struct buffer *out, uint32_t number, const char *const *texts)
{
	buffer_add_u32(out, number);
	for (; *texts; texts++)
		feature_text_encode(out, text_of(*texts));
}

#define TEXTS_ADD(out, number, ...)                                                                \
	texts_add(out, number, (const char *const[]){ __VA_ARGS__, NULL })

Test(capabilities, come_from_the_events_own_pmu)
{
	struct header header = { 0 };
	const struct event_attr cycles = { 0 }, atom_cycles = { .config = UINT64_C(10) << 32 };

	cr_expect(!pmu_capabilities_of(&header, &cycles).is_known);
	TEXTS_ADD(header_set_feature(&header, FEATURE_CPU_PMU_CAPS), 2, "branches", "32",
		  "pmu_name", "skylake");
	cr_expect_eq(pmu_capabilities_of(&header, &cycles).branches, 32);
	cr_expect(text_is(pmu_capabilities_of(&header, &cycles).model, "skylake"));

	struct buffer *out = header_set_feature(&header, FEATURE_PMU_MAPPINGS);

	buffer_add_u32(out, 2);
	TEXTS_ADD(out, PERF_TYPE_RAW, "cpu_core");
	TEXTS_ADD(out, 10, "cpu_atom");
	out = header_set_feature(&header, FEATURE_PMU_CAPS);
	buffer_add_u32(out, 2);
	TEXTS_ADD(out, 1, "branch_counter_width", "2", "cpu_core");
	TEXTS_ADD(out, 1, "branch_counter_width", "3", "cpu_atom");
	cr_expect_eq(pmu_capabilities_of(&header, &cycles).branch_counter_width, 2);
	cr_expect_eq(pmu_capabilities_of(&header, &atom_cycles).branch_counter_width, 3);
	cr_expect_eq(pmu_capabilities_of(&header, &(struct event_attr){ 10 }).branch_counter_width,
		     3);
	cr_expect(
		!pmu_capabilities_of(&header, &(struct event_attr){ PERF_TYPE_SOFTWARE }).is_known);
	out->length -= 8;
	cr_expect(!pmu_capabilities_of(&header, &atom_cycles).is_known);
	header_free(&header);
}
