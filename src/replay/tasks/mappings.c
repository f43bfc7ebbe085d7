#include "replay/tasks/mappings.h"

#include <stdio.h>
#include <sys/mman.h>

#include "binary/runtime/places.h"

#define JITDUMP_SUFFIX ".dump"
#define MEMFD_PREFIX "/memfd:"

static uint64_t range_end(uint64_t start, uint64_t length)
{
	return start + length < start ? UINT64_MAX : start + length;
}

static struct module_key key_of(const struct mapping_record *record)
{
	return (struct module_key){
		.path = record->path,
		.build_id = record->build_id,
		.device_major = record->device_major,
		.device_minor = record->device_minor,
		.inode = record->inode,
		.inode_generation = record->inode_generation,
		.pid = record->pid,
		.start = record->start,
		.length = record->length,
	};
}

static struct mapping mapping_of(struct modules *modules, const struct header *header,
				 struct module_key *key, uint64_t offset, bool is_code)
{
	/* The header lists only a path's first build. */
	const struct build_id *listed = key->build_id.size || module_key_build(key) ?
						NULL :
						header_build_id(header, key->path);

	if (listed)
		key->build_id = *listed;
	return (struct mapping){ key->start, range_end(key->start, key->length), offset,
				 modules_get(modules, key), is_code };
}

/* Memory that no file backs, so that any code in it was generated. */
static bool path_is_anonymous(struct text path)
{
	static const char *const prefixes[] = {
		"//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[anon", "[heap]", "[stack",
	};

	for (size_t i = 0; i < COUNT_OF(prefixes); i++)
		if (path.length > 1 && path.data[1] == prefixes[i][1] &&
		    text_starts(path, prefixes[i]))
			return true;
	return false;
}

/* A memfd or another file that only stands for memory, so that it can be mapped twice. */
static bool path_is_scratch(struct text path)
{
	return text_starts(path, MEMFD_PREFIX) || text_starts(path, "/dev/shm/") ||
	       text_ends(path, " (deleted)");
}

static enum module_kind user_kind(const struct mapping_record *record, bool is_code,
				  bool is_android)
{
	struct text path = record->path, name = text_basename(path);

	if (path_is_anonymous(path))
		return is_code && !(is_android && text_starts(path, "[anon:")) ? MODULE_PERF_MAP :
										 MODULE_OTHER;
	if (address_is_place(record->start) && text_starts(path, "["))
		return MODULE_RUNTIME;
	if (text_is(path, VDSO_NAME))
		return MODULE_VDSO;
	if (text_starts(path, "[") || !path.length)
		return MODULE_OTHER;
	if (text_starts(name, "jit-") && text_ends(name, JITDUMP_SUFFIX))
		return MODULE_JITDUMP;
	/* Binaries are run from such files too, but no loader shares their pages. */
	return is_code && record->flags & MAP_SHARED && path_is_scratch(path) && !is_android &&
			       !record->build_id.size ?
		       MODULE_PERF_MAP :
		       MODULE_FILE;
}

/* Android names its generated code itself, and its stacks also run through bytecode. */
static bool header_is_android(const struct header *header)
{
	return header->features[FEATURE_SIMPLEPERF_META_INFO].present;
}

bool mapping_is_only_data(const struct header *header, const struct mapping_record *record)
{
	return !(record->protection & PROT_EXEC) && !header_is_android(header) &&
	       !text_ends(record->path, JITDUMP_SUFFIX);
}

struct module *perf_map_of_process(struct modules *modules, uint32_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", (int)pid);
	return modules_get(modules,
			   &(struct module_key){ MODULE_PERF_MAP, text_of(path), .pid = pid });
}

static uint32_t sharing_of(const struct mapping_record *record)
{
	return record->inode || record->flags & MAP_SHARED ? (uint32_t)record->inode << 1 | 1 : 0;
}

struct mapping mapping_of_generated(struct modules *modules, const struct mapping_record *record)
{
	return (struct mapping){ record->start, range_end(record->start, record->length),
				 record->start, perf_map_of_process(modules, record->pid),
				 true,          sharing_of(record) };
}

enum code_holder mapping_holder(const struct mapping *mapping)
{
	struct module *module = mapping->module;

	if (!mapping->is_code || module->kind != MODULE_FILE)
		return HOLDER_NONE;
	struct text path = text_of(module->path);
	enum code_holder holder = text_starts(path, MEMFD_PREFIX) ? HOLDER_MEMFD :
				  text_ends(path, ".dll")         ? HOLDER_ASSEMBLY :
								    HOLDER_NONE;

	return holder && module_is_only_memory(module) ? holder : HOLDER_NONE;
}

struct module_key mapping_key(const struct header *header, const struct mapping_record *record)
{
	struct module_key key = key_of(record);

	key.kind = user_kind(record, record->protection & PROT_EXEC, header_is_android(header));
	return key;
}

struct mapping mapping_of_user(struct modules *modules, const struct header *header,
			       const struct mapping_record *record)
{
	bool is_code = record->protection & PROT_EXEC, is_android = header_is_android(header);
	struct module_key key = mapping_key(header, record);
	uint64_t offset = record->file_offset;

	if (key.kind == MODULE_PERF_MAP)
		return mapping_of_generated(modules, record);
	if (key.kind == MODULE_OTHER) {
		key = (struct module_key){ key.kind, key.path, .pid = key.pid, .start = key.start,
					   .length = key.length };
		offset = record->start;
	}
	struct mapping mapping = mapping_of(
		modules, header, &key, key.kind == MODULE_VDSO ? 0 : offset, is_code || is_android);

	mapping.sharing = sharing_of(record);
	return mapping;
}

struct mapping mapping_of_kernel(struct modules *modules, const struct header *header,
				 const struct mapping_record *record)
{
	struct module_key key = key_of(record);

	/* The oldest recorders put the anchor's name inside the brackets. */
	if (!text_starts(record->path, "[kernel.kallsyms")) {
		key.kind = MODULE_KERNEL_MODULE;
		key.listed_path = header_listed_path(header, key.path);
		return mapping_of(modules, header, &key, 0, true);
	}
	key.kind = MODULE_KERNEL;
	key.path = text_of(KERNEL_NAME);
	/* A recorder that found the kernel's image lists the build-id under its path. */
	if (header->kernel_image && !header_build_id(header, key.path)) {
		key.listed_path = header->kernel_image->path.data;
		key.build_id = header->kernel_image->build_id;
	}
	key.anchor = text_after(record->path, key.path.length);
	key.anchor.length -= text_ends(key.anchor, "]");
	key.anchor_address = record->file_offset;
	/* A recorder that may not see the kernel's addresses writes zeros. */
	if (!key.start && !key.length)
		key.length = UINT64_MAX;
	return mapping_of(modules, header, &key, key.start, true);
}

struct mapping mapping_of_ksymbol(struct modules *modules, const struct ksymbol_record *record)
{
	struct module_key key = { MODULE_FUNCTION, record->name, .start = record->start,
				  .length = record->length };
	bool is_gone = record->flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;

	return (struct mapping){ key.start, range_end(key.start, key.length), 0,
				 is_gone ? NULL : modules_get(modules, &key), true };
}
