/* From what a record says is mapped, to a module and a range of addresses. */
#pragma once

#include "format/header.h"
#include "replay/space.h"

/* `header` supplies the build-ids that records lack. */
struct module_key mapping_key(const struct header *header, const struct mapping_record *record);
struct mapping mapping_of_user(struct modules *modules, const struct header *header,
			       const struct mapping_record *record);
/*
 * Whether such a mapping is of a file that holds no binary, but may hold generated code. That is so
 * if its process names any, and mapping_of_generated() then stands in for it.
 */
bool mapping_may_be_generated(const struct mapping *mapping);
struct mapping mapping_of_generated(struct modules *modules, const struct mapping_record *record);
struct module *perf_map_of_process(struct modules *modules, uint32_t pid);
/* True if mapping_of_user() would give neither code nor a jitdump. */
bool mapping_is_only_data(const struct header *header, const struct mapping_record *record);
struct mapping mapping_of_kernel(struct modules *modules, const struct header *header,
				 const struct mapping_record *record);
struct mapping mapping_of_ksymbol(struct modules *modules, const struct ksymbol_record *record);
