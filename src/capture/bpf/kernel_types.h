/* The types of the running kernel, from its BTF. For one thread. */
#pragma once

#include "base/containers/hash.h"

/* Start zeroed. The BTF is read at the first question. */
struct kernel_types {
	struct btf *btf;
	bool has_tried;
	struct strings enum_names;
	VECTOR(const struct btf_type *) enums; /* for each of those names, or NULL */
};

/* NULL if the value has no name, or if the kernel or this build has no BTF. */
const char *kernel_enum_name(struct kernel_types *types, struct text enum_name, uint32_t value);
void kernel_types_free(struct kernel_types *types);
