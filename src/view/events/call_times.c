#include "view/events/call_times.h"

#define USUAL_BUCKETS 22
#define BUCKET_LIMIT 1000
#define BAR_WIDTH 46

static const char *const units[] = { "ns", "us", "ms", "s " };

static uint64_t unit_size(const struct histogram_style *style)
{
	return style->in_nanoseconds ? 1 : 1000;
}

struct error *call_histogram_plan(struct call_times *times, const struct histogram_style *style)
{
	uint64_t least = style->least ?: style->range, count = USUAL_BUCKETS;

	if (!style->range && (style->least || style->greatest))
		return error_new("--min-latency and --max-latency need --bucket-range");
	if ((least | style->range | style->greatest) > UINT32_MAX)
		return error_new("the bounds of buckets must be below 2^32");
	if (style->greatest && style->greatest < least)
		return error_new("--max-latency is below the end of the first bucket, %lu", least);
	if (style->greatest)
		count = (style->greatest - least) / style->range + 2;
	if (count > BUCKET_LIMIT)
		return error_new("that makes %lu buckets, and the limit is %d; give a larger "
				 "--bucket-range",
				 count, BUCKET_LIMIT);
	vector_extend(&times->buckets, count);
	for (size_t i = 1; i < count; i++)
		times->buckets.items[i].start =
			unit_size(style) *
			(style->range ? least + (i - 1) * style->range : UINT64_C(1) << (i - 1));
	return NULL;
}

/* `end` is 0 for the last bucket. As in perf, doubling buckets take 1,024 for the next unit. */
static void bounds_format(const struct histogram_style *style, uint64_t start, uint64_t end,
			  struct buffer *out)
{
	const char *const *unit = &units[!style->in_nanoseconds];

	if (style->range && start >= 1000) {
		buffer_format(out, "  %4.2f - ", (double)start / 1000);
		if (end)
			buffer_format(out, "%4.2f %s", (double)end / 1000, unit[1]);
		else
			buffer_format(out, "...  %s", unit[1]);
		return;
	}
	for (; !style->range && start >= 1024 && unit < &units[COUNT_OF(units) - 1];
	     start >>= 10, end >>= 10)
		unit++;
	if (end)
		buffer_format(out, "  %4lu - %4lu %s", start, end, *unit);
	else
		buffer_format(out, "  %4lu - %s %s", start, style->range ? " ..." : "... ", *unit);
}

void call_histogram_format(const struct call_times *times, const struct histogram_style *style,
			   struct buffer *out)
{
	const struct time_sum *all = &times->all;
	uint64_t unit = unit_size(style);

	if (!all->count) {
		buffer_add_string(out, "No data found\n");
		return;
	}
	buffer_format(out, "#   DURATION     |      COUNT | %-*s |\n", BAR_WIDTH, "GRAPH");
	vector_each(bucket, &times->buckets) {
		size_t bar = bucket->count * BAR_WIDTH / all->count;

		if (!bucket->count && style->hides_empty)
			continue;
		bounds_format(style, bucket->start / unit,
			      bucket < vector_last(&times->buckets) ? bucket[1].start / unit : 0,
			      out);
		buffer_format(out, " | %10lu | ", bucket->count);
		buffer_fill(out, '#', bar);
		buffer_fill(out, ' ', BAR_WIDTH - bar);
		buffer_add_string(out, " |\n");
	}
	buffer_format(out,
		      "\n# statistics  (in %csec)\n  total time: %20lu\n    avg time: %20lu\n"
		      "    max time: %20lu\n    min time: %20lu\n       count: %20lu\n",
		      style->in_nanoseconds ? 'n' : 'u', all->total / unit,
		      all->total / all->count / unit, all->longest / unit, all->shortest / unit,
		      all->count);
}

struct error *call_sort_check(const char *key)
{
	if (text_has_word("total avg max count name", text_of(key)))
		return NULL;
	return error_new("'%s' is not one of total, avg, max, count and name", key);
}

static double sum_figure(const struct call_sum *sum, const char *key)
{
	return !strcmp(key, "total") ? (double)sum->calls.total :
	       !strcmp(key, "avg")   ? (double)sum->calls.total / (double)sum->calls.count :
	       !strcmp(key, "max")   ? (double)sum->calls.longest :
	       !strcmp(key, "count") ? (double)sum->calls.count :
				       0;
}

static int sum_compare(const void *a, const void *b, void *key)
{
	const struct call_sum *left = a, *right = b;

	return COMPARE(sum_figure(right, key), sum_figure(left, key)) ?:
		       strcmp(left->name, right->name);
}

void call_table_format(struct call_times *times, const char *key, struct buffer *out)
{
	vector_sort_with(&times->functions, sum_compare, (char *)key);
	buffer_add_string(out, "# Total (us)   Avg (us)   Max (us)      Count   Function\n");
	vector_each(sum, &times->functions) {
		buffer_format(out, "%12.3f %10.3f %10.3f %10lu   ", (double)sum->calls.total / 1e3,
			      (double)sum->calls.total / (double)sum->calls.count / 1e3,
			      (double)sum->calls.longest / 1e3, sum->calls.count);
		buffer_add_printable(out, text_of(sum->name));
		buffer_add_char(out, '\n');
	}
}
