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

/* dwarf_decl_file() aborts on split DWARF. */
const char *die_file(Dwarf_Die *die);
/* Whether `wanted` is the end of the path, from a slash on. */
bool source_path_matches(const char *wanted, const char *path);

struct search {
	struct probe_target *target;
	const struct probe_request *request;
	size_t limit;
	struct scopes path;
	struct error *(*visit)(struct search *search, Dwarf_Die *die);
	struct map starts; /* the names of the symbols that match, until DWARF has them too */
	/* For a line: where its statements start in the unit. */
	const char *file;
	uint64_t line;
	VECTOR(struct scopes) statements;
	Dwarf_Die unit; /* which has the lines: of split DWARF, the skeleton */
	struct probe_lines *lines;
} DESIGNATED;

/* Calls `step` for each unit, with `path` and `unit` set. */
MUST_USE struct error *search_units(struct search *search, struct error *(*step)(struct search *));
/* Calls `visit` for each function and block below the end of `path`. */
MUST_USE struct error *scopes_walk(struct search *search);
/* The name by which a function matches the request, or NULL. */
const char *die_match(const struct search *search, Dwarf_Die *die);
/* Fails, with the remedy, if the target has none. */
MUST_USE struct error *probe_need_debug(const struct probe_target *target, const char *what);
/* The address and the number of a line of the table that starts a statement, or false. */
bool statement_read(Dwarf_Line *line, uint64_t *address, uint64_t *number);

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

/* Walks the variables in view, innermost first. Start with a zeroed one. */
struct variables {
	size_t depth;
	bool has_started;
	Dwarf_Die die;
};

bool variables_next(struct variables *walk, struct scopes *scopes);
/* Whether the kernel can fetch the variable at the address of `scopes`. */
bool probe_can_fetch(struct probe_target *target, const struct probe_request *request,
		     struct scopes *scopes, Dwarf_Die *variable);

/* probe_variables.c: adds those in view to the target's. */
void probe_variables_list(struct probe_target *target, const struct probe_request *request,
			  struct scopes *scopes);

/* probe_markers.c */
MUST_USE struct error *probe_markers_find(struct probe_target *target,
					  const struct probe_request *request);
