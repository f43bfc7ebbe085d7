/* What the files behind binary/probe/probe_sites.h share. */
#pragma once

#include <elfutils/libdw.h>

#include "binary/disasm/instruction.h"
#include "binary/elf/image.h"
#include "binary/probe/probe_sites.h"

#define SCOPE_DEPTH_LIMIT 64

/* An address, and the DIEs around it from its unit inwards. Without DWARF there are none. */
struct scopes {
	uint64_t address;
	bool is_entry; /* of a compiled function, before its first instruction */
	size_t count;
	Dwarf_Die dies[SCOPE_DEPTH_LIMIT];
};

bool die_is_function(Dwarf_Die *die);
/* Follows the DIE's origin and specification. 0 if none has the attribute. */
uint64_t die_number(Dwarf_Die *die, unsigned attribute);

/* probe_sites.c: `semaphore` is an address, or 0. */
MUST_USE struct error *probe_site_add(struct probe_target *target, struct probe_site site,
				      uint64_t address, uint64_t semaphore);

/* The function whose symbol covers an address, or NULL. */
const struct probe_function *probe_function_at(const struct probe_target *target, uint64_t address);

typedef VECTOR(uint64_t) probe_addresses;

/* probe_loops.c: the code from an address on, which is empty if there is none. */
struct code probe_code_at(const struct probe_target *target, uint64_t address);
/*
 * `addresses` holds one, the entry of a function. If a loop leads back to that, this replaces it by
 * places of which each call passes one, and where `arguments` fetch what they would at the entry.
 */
MUST_USE struct error *probe_loop_avoid(const struct probe_target *target, const char *name,
					bool is_return, const char *arguments,
					probe_addresses *addresses);
/* The same for an inlined copy. It warns if there are no such places. */
void probe_inlined_loop_avoid(const struct probe_target *target, const char *name, Dwarf_Die *copy,
			      const char *arguments, probe_addresses *addresses);

/* probe_values.c: adds " NAME=FETCH:TYPE" for each of the request's arguments. */
MUST_USE struct error *probe_values_format(struct probe_target *target,
					   const struct probe_request *request,
					   struct scopes *scopes, struct buffer *out);

/* probe_markers.c */
MUST_USE struct error *probe_markers_find(struct probe_target *target,
					  const struct probe_request *request);
