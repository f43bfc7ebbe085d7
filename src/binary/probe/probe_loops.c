/*
 * A probe on a function's first instruction fires at each turn of a loop that leads back there.
 * This finds other places, of which each call passes exactly one, once.
 */
#include <ctype.h>
#include <elf.h>

#include "binary/disasm/instruction_x86.h"
#include "binary/probe/probe_private.h"

#define NO_NODE UINT32_MAX
#define ARM_SP 31

/* An instruction that the function's first leads to. */
struct node {
	uint64_t address;
	struct instruction instruction;
	uint32_t next[2]; /* or NO_NODE */
	bool leaves; /* it may return, or jump to another function */
	bool is_indirect; /* a jump through a register: a switch, or a tail call */
	bool is_before; /* it comes before the places that are sought */
	bool is_place;
};

struct graph {
	const struct probe_target *target;
	const struct probe_function *function;
	VECTOR(struct node) nodes; /* the entry first */
	struct map numbers; /* by address */
	bool has_switch;
	bool is_unclear; /* some ways through it are not known */
};

static void graph_free(struct graph *graph)
{
	vector_free(&graph->nodes);
	map_free(&graph->numbers);
}

struct code probe_code_at(const struct probe_target *target, uint64_t address)
{
	uint64_t offset;

	return segments_offset(&target->binary->segments, address, &offset) ?
		       module_code(target->module, offset) :
		       (struct code){ 0 };
}

/* gcc moves a function's unlikely paths to NAME.cold. */
static bool graph_holds(const struct graph *graph, uint64_t address)
{
	if (address - graph->function->address < graph->function->size)
		return true;
	const struct probe_function *other = probe_function_at(graph->target, address);

	return other && strstr(other->name, ".cold");
}

static uint32_t node_get(struct graph *graph, uint64_t address)
{
	struct map_entry *entry = map_insert(&graph->numbers, address);

	if (!entry->number) {
		vector_push(&graph->nodes, (struct node){ address });
		entry->number = graph->nodes.count;
	}
	return (uint32_t)entry->number - 1;
}

static void node_decode(struct graph *graph, size_t number)
{
	struct node node = { graph->nodes.items[number].address, .next = { NO_NODE, NO_NODE } };
	const struct instruction *instruction = &node.instruction;
	uint64_t end = graph->function->address + graph->function->size;

	graph->is_unclear |= !instruction_decode(probe_code_at(graph->target, node.address),
						 node.address, &node.instruction);
	bool jumps = instruction->flow == FLOW_JUMP || instruction->flow == FLOW_CONDITIONAL;
	uint64_t after = node.address + instruction->length;

	/* A call that ends the function does not return. */
	if (instruction->flow != FLOW_JUMP && instruction->flow != FLOW_RETURN && after != end &&
	    graph_holds(graph, after))
		node.next[0] = node_get(graph, after);
	if (jumps && instruction->is_direct && graph_holds(graph, instruction->target))
		node.next[1] = node_get(graph, instruction->target);
	else
		node.leaves = jumps || instruction->flow == FLOW_RETURN;
	node.is_indirect = jumps && !instruction->is_direct && !instruction->names_data;
	graph->nodes.items[number] = node;
}

/* Adds all that a new address leads to. Returns how many of those nodes are indirect jumps. */
static size_t graph_explore(struct graph *graph, uint64_t address)
{
	size_t indirect_count = 0;

	for (size_t i = node_get(graph, address); i < graph->nodes.count; i++) {
		node_decode(graph, i);
		indirect_count += graph->nodes.items[i].is_indirect;
	}
	return indirect_count;
}

/* A switch shows in code that no direct jump leads to, other than padding. */
static void graph_build(struct graph *graph)
{
	const struct probe_function *function = graph->function;
	size_t indirect_count = graph_explore(graph, function->address);
	struct instruction instruction;

	for (uint64_t at = function->address;
	     indirect_count && at - function->address < function->size &&
	     instruction_decode(probe_code_at(graph->target, at), at, &instruction);
	     at += instruction.length) {
		if (instruction.flow == FLOW_NEXT || map_find(&graph->numbers, at))
			continue;
		graph->has_switch = true;
		indirect_count += graph_explore(graph, at);
	}
	/* Of several, some may be tail calls. */
	graph->is_unclear |= graph->has_switch && indirect_count > 1;
	vector_each(node, &graph->nodes)
		node->leaves &= !(graph->has_switch && node->is_indirect);
}

static bool graph_loops_to_entry(const struct graph *graph)
{
	vector_each(node, &graph->nodes)
		if (!node->next[0] || !node->next[1])
			return true;
	return false;
}

static bool node_leads_on(const struct graph *graph, const struct node *node)
{
	for (size_t i = 0; i < COUNT_OF(node->next); i++) {
		const struct node *next =
			node->next[i] == NO_NODE ? NULL : &graph->nodes.items[node->next[i]];

		if (next && (next->is_before || next->is_place))
			return true;
	}
	return false;
}

/*
 * Marks the earliest places after the loop: each follows a node that is before them, and none leads
 * to another, or to itself. A switch may lead anywhere, so only the ways out come after one.
 */
static void places_mark(struct graph *graph)
{
	for (bool has_grown = true; has_grown;) {
		has_grown = false;
		for (struct node *node = vector_last(&graph->nodes) + 1;
		     node-- > graph->nodes.items;) {
			bool goes_on = node->next[0] != NO_NODE || node->next[1] != NO_NODE;

			node->is_place |= graph->has_switch;
			if (node->is_before ||
			    !(node == graph->nodes.items || node_leads_on(graph, node) ||
			      (graph->has_switch && (goes_on || node->is_indirect))))
				continue;
			node->is_before = has_grown = true;
		}
		/* Only once the loop is known whole, or its own nodes would count as its exits. */
		vector_each(node, &graph->nodes) {
			for (size_t i = 0; !has_grown && node->is_before && i < 2; i++)
				if (node->next[i] != NO_NODE)
					graph->nodes.items[node->next[i]].is_place = true;
		}
		vector_each(node, &graph->nodes)
			has_grown |= !node->is_before && node_leads_on(graph, node);
	}
}

/* False if some call would pass none of them. */
static bool exits_find(const struct graph *graph, bool at_returns, probe_addresses *out)
{
	vector_each(node, &graph->nodes) {
		if (node->leaves &&
		    (at_returns ? node->instruction.flow == FLOW_CONDITIONAL : node->is_before))
			return false;
		if (at_returns ? node->leaves : node->is_place && !node->is_before)
			vector_push(out, node->address);
	}
	return out->count && !graph->is_unclear;
}

/* What instructions change, or what a probe's arguments read. */
struct effects {
	uint64_t registers; /* by their numbers in the instruction set */
	bool memory;
};

static void x86_effects_add(struct code code, struct effects *effects)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction head;

	if (!x86_decode(code, &head, operands))
		return;
	for (const ZydisDecodedOperand *each = operands; each < operands + head.operand_count;
	     each++) {
		if (!(each->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		effects->memory |= each->type == ZYDIS_OPERAND_TYPE_MEMORY;
		if (each->type != ZYDIS_OPERAND_TYPE_REGISTER)
			continue;
		ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64,
								       each->reg.value);

		if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64)
			effects->registers |= UINT64_C(1) << (whole - ZYDIS_REGISTER_RAX);
	}
}

/* By the groups of encodings in the Arm Architecture Reference Manual. It errs towards more. */
static void aarch64_effects_add(uint32_t word, struct effects *effects)
{
	uint64_t first = UINT64_C(1) << (word & 31), base = UINT64_C(1) << (word >> 5 & 31);

	if ((word & 0x0a000000) != 0x08000000) { /* no load or store */
		effects->registers |= word == 0xd503201f ? 0 : first; /* nop */
		return;
	}
	bool has_plain_offset = (word & 0x3b000000) == 0x39000000 ||
				(word & 0x3b200c00) == 0x38200800 ||
				(word & 0x3b200c00) == 0x38000000;
	bool is_indexed = (word & 0x3b200400) == 0x38000400;
	bool is_simple = has_plain_offset || is_indexed;
	bool loads = word & (word >> 26 & 1 ? 1U << 22 : 3U << 22);

	effects->memory |= !is_simple || !loads;
	effects->registers |= (!is_simple || loads ? first : 0) | (has_plain_offset ? 0 : base);
	if (!is_simple)
		effects->registers |= UINT64_C(1) << (word >> 10 & 31) |
				      UINT64_C(3) << (word >> 16 & 31) | first << 1;
}

static struct effects effects_before(const struct graph *graph)
{
	struct effects effects = { 0 };

	vector_each(node, &graph->nodes) {
		struct code code = probe_code_at(graph->target, node->address);
		uint8_t flow = node->instruction.flow;

		if (!node->is_before)
			continue;
		if (flow != FLOW_NEXT && flow != FLOW_JUMP && flow != FLOW_CONDITIONAL)
			return (struct effects){ UINT64_MAX, true };
		if (code.set != INSTRUCTIONS_AARCH64)
			x86_effects_add(code, &effects);
		else if (flow == FLOW_NEXT && code.size >= 4)
			aarch64_effects_add(load_u32(code.bytes), &effects);
	}
	return effects;
}

/* The bit of a register as the kernel names it. All of them for one that is not known. */
static uint64_t register_bit(struct text name, bool is_arm)
{
	struct text names = text_of("ax cx dx bx sp bp si di"), each;
	uint64_t number = 0;

	if (is_arm && (text_is(name, "sp") || text_is(name, "lr")))
		return UINT64_C(1) << (*name.data == 's' ? ARM_SP : ARM_SP - 1);
	if (text_starts(name, is_arm ? "x" : "r") && text_number(text_after(name, 1), 10, &number))
		return UINT64_C(1) << (number & 31);
	for (; text_word(&names, &each); number++)
		if (text_equal(name, each))
			return UINT64_C(1) << number;
	return UINT64_MAX;
}

static struct effects effects_of_arguments(const char *arguments, bool is_arm)
{
	struct effects effects = { 0, strpbrk(arguments, "(@") };

	if (strstr(arguments, "$stack") || strstr(arguments, "$arg"))
		return (struct effects){ UINT64_MAX, true };
	for (const char *at = arguments; (at = strchr(at, '%'));) {
		struct text name = { ++at, 0 };

		while (isalnum((uint8_t)at[name.length]))
			name.length++;
		effects.registers |= register_bit(name, is_arm);
	}
	return effects;
}

static bool effects_meet(struct effects a, struct effects b)
{
	return a.registers & b.registers || (a.memory && b.memory);
}

/* An export, a relocation and a table of pointers all hold the address as it is. */
static bool address_is_in_data(const struct image *binary, uint64_t address)
{
	size_t size = binary->type == ET_EXEC && address <= UINT32_MAX ? 4 : 8;

	vector_each(segment, &binary->segments) {
		struct text bytes = text_after(binary->bytes, segment->offset);

		if (memmem(bytes.data, MIN_OF(bytes.length, segment->size), &address, size))
			return true;
	}
	return false;
}

/* adr, or an add that may complete an adrp. `has_page` says that there has been one. */
static bool aarch64_takes_address(uint32_t word, uint64_t at, uint64_t address, bool *has_page)
{
	uint64_t field = (word >> 3 & 0x1ffffc) | (word >> 29 & 3);
	uint64_t distance = (field ^ 0x100000) - 0x100000;

	if ((word & 0x9f000000) == 0x90000000 && (at >> 12) + distance == address >> 12)
		*has_page = true;
	if ((word & 0xffc00000) == 0x91000000)
		return *has_page && (word >> 10 & 0xfff) == (address & 0xfff);
	return (word & 0x9f000000) == 0x10000000 && at + distance == address;
}

/* False if there may be a call that is not among them. */
static bool callers_find(const struct graph *graph, probe_addresses *out)
{
	const struct probe_target *target = graph->target;
	uint64_t entry = graph->function->address, end = 0;
	struct instruction instruction;

	if (!(target->binary->has_symbols || target->debug->has_symbols) ||
	    address_is_in_data(target->binary, entry))
		return false;
	vector_each(function, &target->functions) {
		uint64_t at = MAX_OF(function->address, end);
		bool has_page = false;

		end = MAX_OF(end, function->address + function->size);
		for (struct code code = probe_code_at(target, at); at < end && code.size;
		     at += instruction.length, code = code_after(code, instruction.length)) {
			if (!instruction_decode(code, at, &instruction))
				continue;
			if (code.set == INSTRUCTIONS_AARCH64 &&
			    aarch64_takes_address(load_u32(code.bytes), at, entry, &has_page))
				return false;
			if (instruction.target != entry ||
			    (instruction.flow != FLOW_CALL && map_find(&graph->numbers, at)))
				continue;
			if (!instruction.is_direct || instruction.flow == FLOW_CONDITIONAL)
				return false;
			vector_push(out, at);
		}
	}
	return out->count;
}

struct error *probe_loop_avoid(const struct probe_target *target, const char *name, bool is_return,
			       const char *arguments, probe_addresses *addresses)
{
	CLEANUP(graph_free)
	struct graph graph = { target, probe_function_at(target, addresses->items[0]) };
	bool is_arm = target->binary->machine == EM_AARCH64;

	if (!graph.function || graph.function->address != addresses->items[0])
		return NULL;
	graph_build(&graph);
	if (!graph_loops_to_entry(&graph))
		return NULL;
	places_mark(&graph);
	struct effects read = effects_of_arguments(arguments, is_arm);
	bool is_changed = !is_return && effects_meet(effects_before(&graph), read);

	addresses->count = 0;
	/* Where a function returns, the return address lies as it did at the entry. */
	if (!is_changed && exits_find(&graph, is_return, addresses)) {
		if (!is_return)
			warnings_add(
				target->warnings,
				"%s starts with a loop, so the probe fires as each call leaves "
				"that loop",
				name);
		return NULL;
	}
	addresses->count = 0;
	/* A call changes the stack pointer, or on aarch64 the link register. */
	if (!is_return && !(read.registers & register_bit(text_of(is_arm ? "lr" : "sp"), is_arm)) &&
	    callers_find(&graph, addresses)) {
		warnings_add(
			target->warnings,
			"%s starts with a loop, so the probe is on the instructions that call it",
			name);
		return NULL;
	}
	if (is_changed)
		return error_new(
			"%s starts with a loop that changes these arguments, and not all "
			"its callers are known; leave them out to count the calls, or probe "
			"%s+0 for each turn",
			name, name);
	return error_new(
		"%s starts with a loop, and has no place that each call passes once; probe "
		"its callers, or %s+0 for each turn",
		name, name);
}

/* Whether a copy's own code leads from `head` back to it. Marks what it passes as places. */
static bool copy_loops(struct graph *graph, Dwarf_Die *copy, uint32_t head)
{
	AUTO_VECTOR VECTOR(uint32_t) waiting = { 0 };
	bool loops = false;

	vector_push(&waiting, head);
	while (waiting.count) {
		struct node *node = &graph->nodes.items[waiting.items[--waiting.count]];
		bool is_own = dwarf_haspc(copy, node->address) > 0;

		/* The caller's instructions may lie among the copy's, but its branches end it. */
		if (node->is_place || (!is_own && node->instruction.flow != FLOW_NEXT))
			continue;
		node->is_place = true;
		loops |= node->next[1] == head;
		for (size_t i = 0; i < COUNT_OF(node->next); i++)
			if (node->next[i] != NO_NODE)
				vector_push(&waiting, node->next[i]);
	}
	return loops;
}

void probe_inlined_loop_avoid(const struct probe_target *target, const char *name, Dwarf_Die *copy,
			      const char *arguments, probe_addresses *addresses)
{
	uint64_t address = addresses->items[0];
	CLEANUP(graph_free) struct graph graph = { target, probe_function_at(target, address) };

	if (!graph.function)
		return;
	graph_build(&graph);
	const struct map_entry *entry = map_find(&graph.numbers, address);
	uint32_t head = entry ? (uint32_t)entry->number - 1 : NO_NODE;
	bool is_sure = head && !graph.is_unclear;

	if (!entry || !copy_loops(&graph, copy, head))
		return;
	/* The instructions that lead into the loop serve, if they lead nowhere else. */
	addresses->count = 0;
	vector_each(node, &graph.nodes) {
		if (node->is_place || (node->next[0] != head && node->next[1] != head))
			continue;
		node->is_before = true;
		is_sure &= node->instruction.flow != FLOW_CONDITIONAL;
		vector_push(addresses, node->address);
	}
	if (is_sure && addresses->count &&
	    !effects_meet(effects_before(&graph),
			  effects_of_arguments(arguments, target->binary->machine == EM_AARCH64)))
		return;
	addresses->items[0] = address;
	addresses->count = 1;
	warnings_add(
		target->warnings,
		"an inlined copy of %s starts with a loop, so each turn there counts as a call; "
		"probe it without arguments, or leave it out with --no-inlines",
		name);
}
