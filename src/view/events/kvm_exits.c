#include "view/events/kvm_exits.h"

static const struct {
	const char *name, *heading;
} subjects[KVM_SUBJECT_COUNT] = {
	[KVM_EXITS] = { "vmexit", "VM-EXIT" },
	[KVM_MMIO] = { "mmio", "MMIO Access" },
	[KVM_PORTS] = { "ioport", "IO Port Access" },
	[KVM_MSRS] = { "msr", "MSR Access" },
};

static const char *const key_names[] = { "sample", "percent_sample", "time",  "percent_time",
					 "max_t",  "min_t",          "mean_t" };

struct error *kvm_subject_parse(const char *name, enum kvm_subject *subject)
{
	for (*subject = 0; *subject < KVM_SUBJECT_COUNT; ++*subject)
		if (!strcmp(name, subjects[*subject].name))
			return NULL;
	return error_new("'%s' is not one of vmexit, mmio, ioport and msr", name);
}

static size_t key_find(const char *name)
{
	size_t key = 0;

	while (key < COUNT_OF(key_names) && strcmp(name, key_names[key]) != 0)
		key++;
	return key;
}

struct error *kvm_sort_check(const char *key)
{
	if (key_find(key) < COUNT_OF(key_names))
		return NULL;
	return error_new("'%s' is not one of sample, percent_sample, time, percent_time, max_t, "
			 "min_t and mean_t",
			 key);
}

static uint64_t row_figure(const struct kvm_row *row, size_t key)
{
	return (uint64_t[]){ row->times.count,          row->times.count,   row->times.total,
			     row->times.total,          row->times.longest, row->times.shortest,
			     (uint64_t)row->spread.mean }[key];
}

static int row_compare(const void *a, const void *b, void *key)
{
	const struct kvm_row *left = a, *right = b;

	return COMPARE(row_figure(right, *(size_t *)key), row_figure(left, *(size_t *)key)) ?:
		       strcmp(left->name, right->name);
}

void kvm_exits_format(struct kvm_exits *exits, const char *key, const char *pids,
		      struct buffer *out)
{
	size_t sort = key_find(key);
	uint64_t count = 0, total = 0;

	vector_sort_with(&exits->rows, row_compare, &sort);
	vector_each(row, &exits->rows) {
		count += row->times.count;
		total += row->times.total;
	}
	buffer_format(out, "\n\nAnalyze events for %s%s, ", pids ? "pid(s) " : "all VMs",
		      pids ?: "");
	if (exits->vcpu == KVM_EVERY_VCPU)
		buffer_add_string(out, "all VCPUs");
	else
		buffer_format(out, "VCPU %lu", exits->vcpu);
	buffer_format(
		out,
		":\n\n%40s    Samples  Samples%%     Time%%    Min Time    Max Time         Avg "
		"time \n\n",
		subjects[exits->subject].heading);
	vector_each(row, &exits->rows)
		if (row->times.count)
			buffer_format(out,
				      "%40s %10lu %8.2f%% %8.2f%% %9.2fus %9.2fus %9.2fus ( "
				      "+-%7.2f%% )\n",
				      row->name, row->times.count,
				      100 * share_of(row->times.count, count),
				      100 * share_of(row->times.total, total),
				      (double)row->times.shortest / 1e3,
				      (double)row->times.longest / 1e3,
				      (double)row->times.total / (double)row->times.count / 1e3,
				      running_stats_percent(&row->spread));
	buffer_format(out, "\nTotal Samples:%lu, Total events handled time:%.2fus.\n\n", count,
		      (double)total / 1e3);
}
