#include "view/events/schedstat.h"

#define RULE_WIDTH 100
#define LABEL_WIDTH 65

enum remark {
	REMARK_NONE,
	REMARK_SHARE, /* of the counter before it */
	REMARK_INTERVAL, /* the mean time between two */
};

struct counter {
	const char *name, *about;
	enum remark remark;
	unsigned first_version, last_version; /* 0 for no limit */
};

/* Each table is in the kernel's order, and ends with a zeroed row. */
static const struct counter cpu_counters[] = {
	{ "yld_count", "calls of sched_yield()" },
	{ "array_exp", "unused, and always 0" },
	{ "sched_count", "calls of schedule()" },
	{ "sched_goidle", "those that left the CPU idle", .remark = REMARK_SHARE },
	{ "ttwu_count", "wakeups" },
	{ "ttwu_local", "those of a task on this CPU", .remark = REMARK_SHARE },
	{ "rq_cpu_time", "nanoseconds that tasks ran" },
	{ "run_delay", "nanoseconds that tasks waited to run", .remark = REMARK_SHARE },
	{ "pcount", "turns on this CPU" },
	{ 0 },
};

static const struct counter balance_counters[] = {
	{ "lb_count", "attempts to balance", .remark = REMARK_INTERVAL },
	{ "lb_balanced", "those that found a balance", .remark = REMARK_INTERVAL },
	{ "lb_failed", "those that could move no task", .remark = REMARK_INTERVAL },
	{ "lb_imbalance", "sum of the imbalances", .last_version = 16 },
	{ "lb_imbalance_load", "sum of the imbalances in load", .first_version = 17 },
	{ "lb_imbalance_util", "sum of the imbalances in utilization", .first_version = 17 },
	{ "lb_imbalance_task", "sum of the imbalances in tasks", .first_version = 17 },
	{ "lb_imbalance_misfit", "sum of the imbalances in misfit tasks", .first_version = 17 },
	{ "lb_gained", "tasks pulled" },
	{ "lb_hot_gained", "tasks pulled although their cache was hot" },
	{ "lb_nobusyq", "attempts that found no busier queue", .remark = REMARK_INTERVAL },
	{ "lb_nobusyg", "attempts that found no busier group", .remark = REMARK_INTERVAL },
	{ 0 },
};

/* The places in that table of what the derived rows need. Tasks pulled are fourth from the end. */
enum {
	BALANCE_ATTEMPTS,
	BALANCE_NEEDLESS,
	BALANCE_FAILED,
	BALANCE_PULLED_FROM_END = 4
};

static const struct {
	const char *title;
	struct counter counters[4];
} other_categories[] = {
	{ "Category active_load_balance()",
	  { { "alb_count", "attempts to push a running task" },
	    { "alb_failed", "those that moved none" },
	    { "alb_pushed", "those that moved one" } } },
	{ "Category sched_balance_exec()",
	  { { "sbe_count", "unused" }, { "sbe_balanced", "unused" }, { "sbe_pushed", "unused" } } },
	{ "Category sched_balance_fork()",
	  { { "sbf_count", "unused" }, { "sbf_balanced", "unused" }, { "sbf_pushed", "unused" } } },
	{ "Wakeup Info",
	  { { "ttwu_wake_remote", "wakeups of a task from another CPU of the domain" },
	    { "ttwu_move_affine", "those that moved it to the waker, as its cache was cold" },
	    { "ttwu_move_balance", "those that moved it for balance" } } },
};

struct table {
	const struct schedstat_line *lines[2];
	size_t sides; /* 2 in a comparison */
	size_t next; /* the counter of the next row */
	bool explains;
	struct buffer *out;
};

static double ratio_of(double part, double whole)
{
	return whole ? part / whole : 0;
}

static void rule_add(const char *title, struct buffer *out)
{
	size_t dashes = RULE_WIDTH - (title ? strlen(title) + 4 : 0);

	buffer_fill(out, '-', dashes / 2);
	if (title)
		buffer_format(out, " <%s> ", title);
	buffer_fill(out, '-', dashes - dashes / 2);
	buffer_add_char(out, '\n');
}

/* Starts a row. `state` is the CPU's while it balanced, or NULL. */
static void label_add(struct table *table, const char *mark, const char *state,
		      const struct counter *counter)
{
	size_t start = table->out->length;

	buffer_add_string(table->out, mark);
	if (state)
		buffer_format(table->out, "%s%s", state, table->explains ? ": " : "_");
	buffer_add_string(table->out, table->explains ? counter->about : counter->name);
	buffer_pad(table->out, start, -LABEL_WIDTH);
	buffer_add_char(table->out, ':');
}

static void change_add(struct table *table, const double *values)
{
	if (table->sides == 2)
		buffer_format(table->out, "  | %8.2f%% |",
			      ratio_of(values[1] - values[0], values[0]) * 100);
}

static void counts_add(struct table *table, const uint64_t *counts)
{
	for (size_t side = 0; side < table->sides; side++)
		buffer_format(table->out, "%c%11lu", side ? ',' : ' ', counts[side]);
	change_add(table, (double[]){ (double)counts[0], (double)counts[1] });
}

static void remark_add(struct table *table, enum remark remark)
{
	buffer_add_string(table->out, remark == REMARK_SHARE ? "  (" : "  $");
	for (size_t side = 0; side < table->sides; side++) {
		const struct schedstat_line *line = table->lines[side];
		const uint64_t *count = &line->counters[table->next];

		buffer_add_string(table->out, side ? ", " : " ");
		if (remark == REMARK_SHARE)
			buffer_format(table->out, "%*.2f%%", side ? 9 : 8,
				      ratio_of((double)count[0], (double)count[-1]) * 100);
		else
			buffer_format(table->out, "%11.2f",
				      ratio_of((double)line->jiffies, (double)*count));
	}
	buffer_add_string(table->out, remark == REMARK_SHARE ? " )" : " $");
}

static void rows_add(struct table *table, const char *state, const struct counter *counter)
{
	unsigned version = table->lines[0]->version;

	for (; counter->name; counter++) {
		uint64_t counts[2] = { 0 };

		if (version < counter->first_version ||
		    version > (counter->last_version ?: version))
			continue;
		for (size_t side = 0; side < table->sides; side++)
			counts[side] = table->lines[side]->counters[table->next];
		label_add(table, "", state, counter);
		counts_add(table, counts);
		if (counter->remark)
			remark_add(table, counter->remark);
		buffer_add_char(table->out, '\n');
		table->next++;
	}
}

static void balance_add(struct table *table, const char *state)
{
	AUTO_FREE char *title = string_format("Category %s", state);
	uint64_t successes[2] = { 0 };
	double pulled[2] = { 0 };
	size_t first = table->next;

	rule_add(title, table->out);
	rows_add(table, state, balance_counters);
	for (size_t side = 0; side < table->sides; side++) {
		const uint64_t *all = table->lines[side]->counters, *counts = all + first;
		uint64_t others = counts[BALANCE_NEEDLESS] + counts[BALANCE_FAILED];

		/* An attempt that is under way at the first snapshot has an outcome but no start.
		 */
		successes[side] =
			counts[BALANCE_ATTEMPTS] - MIN_OF(others, counts[BALANCE_ATTEMPTS]);
		pulled[side] = ratio_of((double)all[table->next - BALANCE_PULLED_FROM_END],
					(double)successes[side]);
	}
	label_add(table, "*", state,
		  &(struct counter){ .name = "lb_success_count",
				     .about = "attempts that moved tasks" });
	counts_add(table, successes);
	buffer_add_char(table->out, '\n');
	label_add(table, "*", state,
		  &(struct counter){ .name = "lb_avg_pulled",
				     .about = "tasks that each of those moved" });
	for (size_t side = 0; side < table->sides; side++)
		buffer_format(table->out, "%c%11.2f", side ? ',' : ' ', pulled[side]);
	change_add(table, pulled);
	buffer_add_char(table->out, '\n');
}

static void title_add(const struct schedstat_line *line, bool is_mean, struct buffer *out)
{
	if (line->domain == SCHEDSTAT_NO_DOMAIN)
		rule_add(NULL, out);
	if (is_mean)
		buffer_add_string(out, "CPU: <ALL CPUS SUMMARY>");
	else
		buffer_format(out, "CPU: %u", line->cpu);
	if (line->domain != SCHEDSTAT_NO_DOMAIN) {
		buffer_add_string(out, " | DOMAIN: ");
		if (line->name.length)
			buffer_add_printable(out, line->name);
		else
			buffer_add_signed(out, line->domain);
		if (!is_mean) {
			buffer_add_string(out, " | DOMAIN_CPUS: ");
			buffer_add_printable(out, line->cpus);
		}
	}
	buffer_add_char(out, '\n');
	rule_add(NULL, out);
}

/* `other` is the line that it is compared with, or NULL. */
static void table_add(const struct schedstat_line *line, const struct schedstat_line *other,
		      bool is_mean, bool explains, struct buffer *out)
{
	struct table table = {
		.lines = { line, other }, .sides = other ? 2 : 1, .explains = explains, .out = out
	};

	title_add(line, is_mean, out);
	buffer_format(out, "%-*s%s", LABEL_WIDTH, "DESC",
		      other ? "       COUNT1      COUNT2   PCT_CHANGE" : "        COUNT");
	if (line->domain == SCHEDSTAT_NO_DOMAIN) {
		buffer_add_string(out, other ? "    PCT_CHANGE1 PCT_CHANGE2\n" : "   PCT_CHANGE\n");
		rule_add(NULL, out);
		rows_add(&table, NULL, cpu_counters);
	} else {
		bool idle_is_first = line->version == SCHEDSTAT_FIRST_VERSION;

		buffer_add_string(out,
				  other ? "     AVG_JIFFIES1 AVG_JIFFIES2\n" : "    AVG_JIFFIES\n");
		balance_add(&table, idle_is_first ? "idle" : "busy");
		balance_add(&table, idle_is_first ? "busy" : "idle");
		balance_add(&table, "newidle");
		for (size_t i = 0; i < COUNT_OF(other_categories); i++) {
			rule_add(other_categories[i].title, out);
			rows_add(&table, NULL, other_categories[i].counters);
		}
	}
	rule_add(NULL, out);
}

static void legend_add(const struct schedstat_gains *gains, struct buffer *out)
{
	buffer_add_string(out, "Description\n");
	rule_add(NULL, out);
	buffer_format(out, "%-30s-> %s\n%-30s-> %s\n%-30s-> %s\n%-30s-> %s\n", "DESC",
		      "The counter; * marks one that is derived from others", "COUNT",
		      "What it gained; in a summary, the mean of the CPUs", "PCT_CHANGE",
		      "Its share of the row above, or between bars its change", "AVG_JIFFIES",
		      "The mean time from one to the next, in jiffies");
	rule_add(NULL, out);
	buffer_format(out, "\n%-*s: %11lu", LABEL_WIDTH, "Time elapsed (in jiffies)",
		      gains->means.items[0].jiffies);
}

void schedstat_report_format(const struct schedstat_gains *gains, bool explains, struct buffer *out)
{
	legend_add(gains, out);
	buffer_add_char(out, '\n');
	vector_each(mean, &gains->means)
		table_add(mean, NULL, true, explains, out);
	vector_each(line, &gains->lines)
		table_add(line, NULL, false, explains, out);
}

void schedstat_diff_format(const struct schedstat_gains *first,
			   const struct schedstat_gains *second, bool explains, struct buffer *out)
{
	legend_add(first, out);
	buffer_format(out, ",%11lu\n", second->means.items[0].jiffies);
	/* A domain that only one of them has gained nothing in the other. */
	vector_each(mean, &first->means) {
		const struct schedstat_line none = { 0 };

		table_add(mean, schedstat_find(&second->means, mean) ?: &none, true, explains, out);
	}
	vector_each(mean, &second->means) {
		struct schedstat_line none = { .domain = mean->domain,
					       .version = mean->version,
					       .name = mean->name };

		if (!schedstat_find(&first->means, mean))
			table_add(&none, mean, true, explains, out);
	}
}
