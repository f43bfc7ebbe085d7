#include "capture/bpf/kernel_types.h"

#include "base/abi.h"
#include "config.h"

#if HAVE_BPF
#include <bpf/btf.h>

static const struct btf_type *enum_find(struct kernel_types *types, struct text name)
{
	uint32_t number = strings_add(&types->enum_names, name);

	if (!types->has_tried)
		types->btf = btf__parse_raw(KERNEL_BTF);
	types->has_tried = true;
	if (number == types->enums.count) {
		AUTO_FREE char *copy = text_copy(name);
		int id = types->btf ? btf__find_by_name_kind(types->btf, copy, BTF_KIND_ENUM) : 0;

		vector_push(&types->enums,
			    id > 0 ? btf__type_by_id(types->btf, (uint32_t)id) : NULL);
	}
	return types->enums.items[number];
}

const char *kernel_enum_name(struct kernel_types *types, struct text enum_name, uint32_t value)
{
	const struct btf_type *type = enum_find(types, enum_name);

	for (size_t i = 0; type && i < btf_vlen(type); i++)
		if ((uint32_t)btf_enum(type)[i].val == value)
			return btf__name_by_offset(types->btf, btf_enum(type)[i].name_off);
	return NULL;
}

void kernel_types_free(struct kernel_types *types)
{
	btf__free(types->btf);
	strings_free(&types->enum_names);
	vector_free(&types->enums);
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* clang-format off */
const char *kernel_enum_name(struct kernel_types *types, struct text enum_name, uint32_t value) { return NULL; }
void kernel_types_free(struct kernel_types *types) {}
/* clang-format on */
#endif
