/* From what a record says is mapped, to a module and a range of addresses. */
#pragma once

#include "format/header.h"
#include "replay/tasks/space.h"

/* `header` supplies the build-ids that records lack. */
struct module_key mapping_key(const struct header *header, const struct mapping_record *record);
struct mapping mapping_of_user(struct modules *modules, const struct header *header,
			       const struct mapping_record *record);

/* Files that are no ELF binaries, and whose code a JIT compiler may name. */
enum code_holder {
	HOLDER_NONE,
	HOLDER_MEMFD, /* one that is mapped privately */
	HOLDER_ASSEMBLY, /* of .NET, with precompiled code */
};

enum code_holder mapping_holder(const struct mapping *mapping);
/* The same addresses as code that the process has generated. */
struct mapping mapping_of_generated(struct modules *modules, const struct mapping_record *record);
struct module *perf_map_of_process(struct modules *modules, uint32_t pid);
/* True if mapping_of_user() would give neither code nor a jitdump. */
bool mapping_is_only_data(const struct header *header, const struct mapping_record *record);
struct mapping mapping_of_kernel(struct modules *modules, const struct header *header,
				 const struct mapping_record *record);
struct mapping mapping_of_ksymbol(struct modules *modules, const struct ksymbol_record *record);
