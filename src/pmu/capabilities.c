#include "pmu/capabilities.h"

#include "base/file.h"
#include "pmu/pmu.h"

/* Adds an entry to a feature that starts with the number of its entries. */
static struct buffer *entry_begin(struct header *header, enum feature feature)
{
	struct buffer *out = &header->features[feature].contents;

	if (!header->features[feature].present)
		buffer_add_u32(header_set_feature(header, feature), 0);
	uint32_t count = load_u32(out->data) + 1;

	memcpy(out->data, &count, sizeof(count));
	return out;
}

static void capabilities_describe(struct header *header, const struct pmu *pmu)
{
	AUTO_VECTOR struct names files = { 0 };
	bool is_cpu = !strcmp(pmu->name, "cpu");

	folder_list(&files, pmu->arena, "%s/caps", pmu->path);
	if (!files.all.count)
		return;
	struct buffer *out = is_cpu ? header_set_feature(header, FEATURE_CPU_PMU_CAPS) :
				      entry_begin(header, FEATURE_PMU_CAPS);

	buffer_add_u32(out, (uint32_t)files.all.count);
	vector_each(name, &files.all) {
		AUTO_FREE char *value = file_read_value("%s/caps/%s", pmu->path, *name);

		feature_text_encode(out, text_of(*name));
		feature_text_encode(out, text_of(value ? value : ""));
	}
	if (!is_cpu)
		feature_text_encode(out, text_of(pmu->name));
}

static void core_describe(struct header *header, const struct pmu *pmu)
{
	AUTO_FREE char *cpus = file_read_value("%s/cpus", pmu->path);
	struct buffer *out = entry_begin(header, FEATURE_HYBRID_TOPOLOGY);

	feature_text_encode(out, text_of(pmu->name));
	feature_text_encode(out, text_of(cpus ? cpus : ""));
}

void pmus_describe(struct header *header)
{
	struct pmus pmus = { 0 };

	pmus_list(&pmus);
	vector_each(pmu, &pmus.all) {
		struct buffer *out = entry_begin(header, FEATURE_PMU_MAPPINGS);

		buffer_add_u32(out, (uint32_t)file_read_integer(UINT32_MAX, "%s/type", pmu->path));
		feature_text_encode(out, text_of(pmu->name));
		capabilities_describe(header, pmu);
		if (pmu->is_core && pmus.core_count > 1)
			core_describe(header, pmu);
	}
	pmus_free(&pmus);
}

/* Passes over one PMU's capabilities, and returns the value of one. NULL means any. */
static struct text values_search(struct cursor *in, const char *wanted)
{
	struct text found = text_of("");

	for (uint32_t left = cursor_u32(in); left && !in->overrun; left--) {
		struct text name = feature_text_decode(in), value = feature_text_decode(in);

		if (!wanted || text_is(name, wanted))
			found = wanted ? value : name;
	}
	return found;
}

struct text pmu_capability(const struct header *header, struct text pmu, const char *name)
{
	struct cursor in = header_feature(header, FEATURE_PMU_CAPS);

	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		struct text value = values_search(&in, name);

		if (text_equal(feature_text_decode(&in), pmu))
			return value;
	}
	in = header_feature(header, FEATURE_CPU_PMU_CAPS);
	return text_is(pmu, "cpu") ? values_search(&in, name) : text_of("");
}

static struct text pmu_name_of(const struct header *header, const struct event_attr *attr)
{
	bool is_generic = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
	uint32_t type = is_generic ? (uint32_t)(attr->config >> PERF_PMU_TYPE_SHIFT) : attr->type;
	struct cursor in = header_feature(header, FEATURE_PMU_MAPPINGS);
	struct text core = text_of("cpu");

	/* The kernel gives a generic event that names no PMU to the one with the raw type. */
	type = type ? type : PERF_TYPE_RAW;
	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		uint32_t other = cursor_u32(&in);
		struct text name = feature_text_decode(&in);

		if (other == type)
			return name;
		/* An Arm core's PMU has a type of its own, and takes those events too. */
		if (text_starts(name, "armv") && text_is(core, "cpu"))
			core = name;
	}
	return type == PERF_TYPE_RAW ? core : text_of("");
}

static uint64_t number_of(const struct header *header, struct text pmu, const char *name)
{
	uint64_t number;

	return text_number(text_trim(pmu_capability(header, pmu, name)), 0, &number) ? number : 0;
}

struct pmu_capabilities pmu_capabilities_of(const struct header *header,
					    const struct event_attr *attr)
{
	struct text pmu = pmu_name_of(header, attr);

	return (struct pmu_capabilities){
		.pmu = pmu,
		.model = pmu_capability(header, pmu, "pmu_name"),
		.is_known = pmu_capability(header, pmu, NULL).length,
		.branches = number_of(header, pmu, "branches"),
		.max_precise = number_of(header, pmu, "max_precise"),
		.branch_counter_count = number_of(header, pmu, "branch_counter_nr"),
		.branch_counter_width = number_of(header, pmu, "branch_counter_width"),
	};
}
