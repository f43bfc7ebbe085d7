/* From what a record says is mapped, to a module and a range of addresses. */
#pragma once

#include "format/header.h"
#include "replay/space.h"

/* `header` supplies the build-ids that records lack. */
struct mapping mapping_of_user(struct modules *modules, const struct header *header,
			       const struct mapping_record *record);
/* True if mapping_of_user() would give neither code nor a jitdump. */
bool mapping_is_only_data(const struct header *header, const struct mapping_record *record);
struct mapping mapping_of_kernel(struct modules *modules, const struct header *header,
				 const struct mapping_record *record);
struct mapping mapping_of_ksymbol(struct modules *modules, const struct ksymbol_record *record);
