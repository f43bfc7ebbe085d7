#include "pmu/capabilities.h"

#include "base/os/file.h"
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
		feature_text_encode(out, text_of(value ?: ""));
	}
	if (!is_cpu)
		feature_text_encode(out, text_of(pmu->name));
}

static void core_describe(struct header *header, const struct pmu *pmu)
{
	AUTO_FREE char *cpus = file_read_value("%s/cpus", pmu->path);
	struct buffer *out = entry_begin(header, FEATURE_HYBRID_TOPOLOGY);

	feature_text_encode(out, text_of(pmu->name));
	feature_text_encode(out, text_of(cpus ?: ""));
}

void pmus_describe(struct header *header)
{
	CLEANUP(pmus_free) struct pmus pmus = { 0 };

	pmus_list(&pmus);
	vector_each(pmu, &pmus.all) {
		struct buffer *out = entry_begin(header, FEATURE_PMU_MAPPINGS);

		buffer_add_u32(out, (uint32_t)file_read_integer(UINT32_MAX, "%s/type", pmu->path));
		feature_text_encode(out, text_of(pmu->name));
		capabilities_describe(header, pmu);
		if (pmu->is_core && pmus.core_count > 1)
			core_describe(header, pmu);
	}
}
