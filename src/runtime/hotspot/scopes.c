/*
 * Which inlined methods an address of compiled code belongs to. An nmethod has a descriptor for
 * each call and safepoint, which leads to a chain of scopes. The code between those has none.
 */
#include "runtime/hotspot/jvm.h"

#define DESCRIPTOR_LIMIT (1 << 20)
#define NULL_CHECK_LIMIT 2048
#define SEARCH_LIMIT 512 /* instructions */
#define TRAP_LIMIT 16 /* instructions before the call that a failed check makes */
#define POLL_LIMIT 32 /* instructions from a loop's safepoint to its branch */

struct nmethod {
	struct jvm *jvm;
	const struct blob *blob;
	uint64_t descriptors, scopes, metadata, tables;
	uint32_t count;
};

static struct nmethod nmethod_read(struct jvm *jvm, const struct blob *blob)
{
	const struct vm_structs *at = &jvm->structs;
	struct remote *remote = jvm->remote;
	uint64_t start = blob->start;
	/* Newer versions keep these tables outside the code cache. */
	bool is_split = at->version >= 25;
	uint64_t tables = is_split ? remote_word(remote, start + at->immutable) : start;
	uint32_t first = (uint32_t)remote_int(remote, start + at->descriptors);
	uint32_t size = (uint32_t)remote_int(remote, start + at->descriptors_end) - first;
	uint64_t count = blob->kind == BLOB_COMPILED ? size / (at->descriptor_size ?: 1) : 0;

	return (struct nmethod){
		jvm,
		blob,
		tables + first,
		blob_address(jvm, blob, at->scopes, tables),
		is_split ? remote_word(remote, start + at->blob_mutable) +
				   (uint32_t)remote_int(remote, start + at->blob_relocations) :
			   start + (uint32_t)remote_int(remote, start + at->metadata),
		tables,
		count < DESCRIPTOR_LIMIT ? (uint32_t)count : 0,
	};
}

static int32_t descriptor_field(const struct nmethod *nmethod, uint32_t index, uint64_t field)
{
	uint64_t descriptor = nmethod->descriptors + index * nmethod->jvm->structs.descriptor_size;

	return index < nmethod->count ? remote_int(nmethod->jvm->remote, descriptor + field) : 0;
}

static uint64_t descriptor_address(const struct nmethod *nmethod, uint32_t index)
{
	return nmethod->blob->code +
	       (uint64_t)descriptor_field(nmethod, index, nmethod->jvm->structs.descriptor_pc);
}

/* Where its innermost scope lies. 0 for none, as in those that open and close the table. */
static uint32_t descriptor_scope(const struct nmethod *nmethod, uint32_t index)
{
	return (uint32_t)descriptor_field(nmethod, index, nmethod->jvm->structs.descriptor_scope);
}

/* The first that is not below an address. */
static uint32_t descriptor_from(const struct nmethod *nmethod, uint64_t address)
{
	uint32_t low = 0;

	for (uint32_t high = nmethod->count; low < high;) {
		uint32_t middle = low + (high - low) / 2;

		if (descriptor_address(nmethod, middle) < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static uint32_t scope_at(const struct nmethod *nmethod, uint64_t address)
{
	uint32_t index = descriptor_from(nmethod, address);

	return descriptor_address(nmethod, index) == address ? descriptor_scope(nmethod, index) : 0;
}

bool address_is_described(struct jvm *jvm, const struct blob *blob, uint64_t address)
{
	struct nmethod nmethod = nmethod_read(jvm, blob);

	return scope_at(&nmethod, address);
}

/* Without a scope, the chain has only the method that was compiled. False if it is damaged. */
static bool chain_read(const struct nmethod *nmethod, uint32_t scope, struct scope_chain *chain)
{
	struct jvm *jvm = nmethod->jvm;
	uint64_t root = remote_word(jvm->remote, nmethod->blob->start + jvm->structs.method);

	chain->scopes[0] = (struct scope){ root, NO_BYTECODE };
	for (chain->count = !scope; scope && chain->count < INLINE_LIMIT; chain->count++) {
		uint64_t address = nmethod->scopes + scope;
		struct scope *added = &chain->scopes[chain->count];

		scope = packed_read(jvm, &address);
		added->method = remote_word(
			jvm->remote, nmethod->metadata + 8UL * packed_read(jvm, &address) - 8);
		added->index = (int32_t)(packed_read(jvm, &address) - 1);
	}
	return !scope && chain->scopes[chain->count - 1].method == root;
}

/* Keeps the calls that both chains have. */
static void chain_intersect(struct scope_chain *chain, const struct scope_chain *other)
{
	size_t kept = 0;

	while (kept < MIN_OF(chain->count, other->count)) {
		struct scope *scope = &chain->scopes[chain->count - 1 - kept];
		const struct scope *twin = &other->scopes[other->count - 1 - kept];

		if (scope->method != twin->method)
			break;
		kept++;
		if (scope->index != twin->index) {
			scope->index = NO_BYTECODE;
			break;
		}
	}
	memmove(chain->scopes, chain->scopes + chain->count - kept, kept * sizeof(*chain->scopes));
	chain->count = kept;
}

/* The scope of the check whose failure leads to `address`, or 0 if that is ordinary code. */
static uint32_t trap_scope(const struct nmethod *nmethod, uint64_t address)
{
	AUTO_BUFFER struct buffer name = { 0 };
	struct instruction next = { 0 };
	struct blob callee;

	for (unsigned count = 0; count < TRAP_LIMIT && next.flow == FLOW_NEXT; count++) {
		if (!instruction_read(nmethod->jvm, address, &next))
			return 0;
		address += next.length;
	}
	if (next.flow != FLOW_CALL || !next.is_direct ||
	    !blob_find(nmethod->jvm, next.target, &callee, &name))
		return 0;
	const char *called = buffer_string(&name);

	return strstr(called, "UncommonTrap") || strstr(called, "throw_") ||
			       strstr(called, "counter_overflow") ?
		       scope_at(nmethod, address) :
		       0;
}

/* From each instruction that checks a pointer by using it, to where its fault leads. */
static void null_checks_read(const struct nmethod *nmethod, struct map *checks)
{
	const struct vm_structs *at = &nmethod->jvm->structs;
	struct remote *remote = nmethod->jvm->remote;
	size_t size = at->version >= 25 ? sizeof(uint16_t) : sizeof(uint32_t);
	uint64_t start = remote_number(remote, nmethod->blob->start + at->null_checks, size);
	uint64_t end = remote_number(remote, nmethod->blob->start + at->null_checks_end, size);
	uint64_t count = start < end ? (uint32_t)remote_int(remote, nmethod->tables + start) : 0;
	uint64_t code = nmethod->blob->code;
	uint32_t pair[2];

	for (uint64_t i = 0; i < MIN_OF(count, NULL_CHECK_LIMIT) &&
			     HEAP_FETCH(remote, pair, nmethod->tables + start + 4 + 8 * i);
	     i++)
		map_insert(checks, code + pair[0])->number = code + pair[1];
}

static bool instruction_branches(const struct instruction *instruction)
{
	return instruction->is_direct &&
	       (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_CONDITIONAL);
}

/* C2 puts the safepoint of a counted loop in a second loop around it. Whether this is that one. */
static bool poll_closes_loop(struct jvm *jvm, uint64_t address, uint64_t pc)
{
	struct instruction next;

	for (unsigned count = 0; count < POLL_LIMIT && instruction_read(jvm, address, &next) &&
				 (next.flow == FLOW_NEXT || instruction_branches(&next));
	     count++, address += next.length)
		if (instruction_branches(&next) && next.target <= pc)
			return true;
	return false;
}

/*
 * The scope of the first call, safepoint or check that the code comes to from `pc`, or 0. If `pc`
 * lies in a loop that has none, what follows the loop may be another method, and it `is_unsure`.
 */
static uint32_t scope_ahead(const struct nmethod *nmethod, uint64_t pc, bool *is_unsure)
{
	const struct blob *blob = nmethod->blob;
	uint64_t address = pc, loop_exit = 0;
	struct instruction next = { 0 };
	bool has_gone_back = false;
	CLEANUP(map_free) struct map checks = { 0 };
	uint32_t scope = 0;

	null_checks_read(nmethod, &checks);
	for (unsigned count = 0; count < SEARCH_LIMIT && !scope; count++) {
		if (count && address == pc) {
			if (*is_unsure || !loop_exit)
				break;
			*is_unsure = true;
			address = loop_exit;
		}
		if ((scope = scope_at(nmethod, address))) {
			*is_unsure &= next.flow == FLOW_CALL ||
				      !poll_closes_loop(nmethod->jvm, address, pc);
			break;
		}
		const struct map_entry *check = map_find(&checks, address);

		scope = check ? trap_scope(nmethod, check->number) : 0;
		if (scope || address < blob->code || address >= blob->end ||
		    !instruction_read(nmethod->jvm, address, &next) || next.flow == FLOW_RETURN ||
		    (next.flow == FLOW_JUMP && !next.is_direct))
			break;
		address += next.length;
		if (next.flow == FLOW_JUMP) {
			address = next.target;
		} else if (instruction_branches(&next) && next.target <= pc && !has_gone_back) {
			has_gone_back = true;
			loop_exit = address;
			address = next.target;
		} else if (instruction_branches(&next)) {
			scope = trap_scope(nmethod, next.target);
			loop_exit = has_gone_back ? loop_exit : next.target;
		}
	}
	return scope;
}

uint64_t nmethod_place(struct jvm *jvm, const struct blob *blob, uint64_t pc, bool is_exact,
		       bool has_frame)
{
	struct nmethod nmethod = nmethod_read(jvm, blob);
	uint32_t scope = is_exact ? 0 : scope_at(&nmethod, pc);
	struct scope_chain chain, before;
	bool is_unsure = false;

	if (!scope && has_frame && jvm->structs.describes_all_code) {
		/* Each descriptor then stands for the code before it. */
		scope = descriptor_scope(&nmethod, descriptor_from(&nmethod, pc + is_exact));
	} else if (!scope && has_frame && nmethod.count) {
		scope = scope_ahead(&nmethod, pc, &is_unsure);
		/* A callee must not come to lie under a method that has not called it. */
		is_unsure |= !is_exact;
	}
	if (!chain_read(&nmethod, scope, &chain))
		return 0;
	if (is_unsure) {
		if (!chain_read(&nmethod,
				descriptor_scope(&nmethod, descriptor_from(&nmethod, pc) - 1),
				&before))
			return 0;
		chain_intersect(&chain, &before);
	}
	return chain.count ? scopes_place(jvm, &chain) : 0;
}
