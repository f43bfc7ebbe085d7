#include "analysis/events/schedstat.h"

#define KIND_LIMIT 256 /* of domains; machines have under ten */

/* The first words are perf's, which scripts look for. */
static struct error *snapshots_refuse(const char *cause)
{
	return error_new("Incompatible or incomplete schedstat snapshots: %s; record again, and "
			 "change no CPU's state meanwhile",
			 cause);
}

static bool line_follows(const struct schedstat_line *earlier, const struct schedstat_line *line)
{
	if (line->jiffies != earlier->jiffies || line->version != earlier->version)
		return false;
	return line->domain == SCHEDSTAT_NO_DOMAIN ?
		       line->cpu > earlier->cpu :
		       line->cpu == earlier->cpu && line->domain > earlier->domain;
}

static struct error *snapshots_check(const schedstat_lines *lines)
{
	size_t half = lines->count / 2;

	if (!lines->count)
		return error_new("there are no counters of the scheduler for these CPUs; "
				 "'perch sched stats record' records them");
	if (lines->count % 2 || lines->items[0].domain != SCHEDSTAT_NO_DOMAIN)
		return snapshots_refuse("there are not two whole ones");
	for (size_t i = 0; i < half; i++) {
		const struct schedstat_line *before = &lines->items[i], *after = before + half;

		if (before->cpu != after->cpu || before->domain != after->domain ||
		    before->version != after->version)
			return snapshots_refuse("their CPUs, domains or versions differ");
		if (after->jiffies < before->jiffies ||
		    (i && !(line_follows(before - 1, before) && line_follows(after - 1, after))))
			return snapshots_refuse("their records are out of order");
	}
	return NULL;
}

struct schedstat_line *schedstat_find(const schedstat_lines *means,
				      const struct schedstat_line *line)
{
	vector_each(mean, means)
		if (text_equal(mean->name, line->name) &&
		    (line->name.length || mean->domain == line->domain))
			return mean;
	return NULL;
}

static struct error *means_take(struct schedstat_gains *gains)
{
	uint64_t counts[KIND_LIMIT] = { 0 };

	vector_each(line, &gains->lines) {
		struct schedstat_line *sum = schedstat_find(&gains->means, line);

		if (sum) {
			for (size_t i = 0; i < schedstat_counter_count(line); i++)
				sum->counters[i] += line->counters[i];
		} else if (gains->means.count == KIND_LIMIT) {
			return error_new("there are over %d kinds of domain", KIND_LIMIT - 1);
		} else {
			vector_push(&gains->means, *line);
			sum = vector_last(&gains->means);
		}
		counts[sum - gains->means.items]++;
	}
	vector_each(mean, &gains->means)
		for (size_t i = 0; i < schedstat_counter_count(mean); i++)
			mean->counters[i] /= MAX_OF(counts[mean - gains->means.items], UINT64_C(1));
	return NULL;
}

struct error *schedstat_subtract(const schedstat_lines *snapshots, const struct header *header,
				 const struct cpu_set *cpus, struct schedstat_gains *gains)
{
	schedstat_lines *lines = &gains->lines;

	vector_each(line, snapshots)
		if (!cpus || cpu_set_has(cpus, (int)line->cpu))
			vector_push(lines, *line);
	TRY(snapshots_check(lines));
	lines->count /= 2;
	vector_each(line, lines) {
		const struct schedstat_line *after = line + lines->count;

		line->jiffies = after->jiffies - line->jiffies;
		for (size_t i = 0; i < schedstat_counter_count(line); i++)
			line->counters[i] = (after->counters[i] - line->counters[i]) &
					    schedstat_counter_mask(line, i);
	}
	schedstat_describe(header, lines);
	return means_take(gains);
}

void schedstat_gains_free(struct schedstat_gains *gains)
{
	vector_free(&gains->lines);
	vector_free(&gains->means);
}
