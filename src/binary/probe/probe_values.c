/* Turns C expressions, such as `list->items[2].size`, into what the kernel's probes can fetch. */
#include <ctype.h>
#include <dwarf.h>

#include "binary/probe/probe_private.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* How many of a call's floating-point arguments go in registers, on either machine. */
#define FLOAT_REGISTER_COUNT 8

/* The registers by their DWARF numbers, and those that take a call's first integers. */
static const struct machine {
	const char *registers, *arguments;
	uint64_t argument_count, first_slot; /* further integers lie on the stack, from there on */
} x86_64 = { "ax dx cx bx si di bp sp r8 r9 r10 r11 r12 r13 r14 r15", "di si dx cx r8 r9", 6, 8 },
  aarch64 = { "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 "
	      "x23 x24 x25 x26 x27 x28 x29 lr sp",
	      "x0 x1 x2 x3 x4 x5 x6 x7", 8, 0 };

struct value {
	enum {
		VALUE_DIRECT, /* `base` fetches it */
		VALUE_IN_MEMORY, /* `base` fetches an address, from which it lies at `offset` */
		VALUE_GLOBAL, /* `base` starts an address, which `offset` ends */
	} kind;
	struct buffer base;
	uint64_t offset; /* signed, but wraps around as an address does */
	Dwarf_Die type;
	uint64_t bit_size, bit_offset;
	unsigned dimension; /* how many of an array's indexes have been given */
};

struct fetcher {
	struct probe_target *target;
	const struct probe_request *request;
	struct scopes *scopes;
	const struct machine *machine;
	struct buffer *out;
};

static void value_free(struct value *value)
{
	buffer_free(&value->base);
}

static void value_format(const struct value *value, struct buffer *out)
{
	struct text base = buffer_text(&value->base);

	if (value->kind == VALUE_IN_MEMORY)
		buffer_format(out, "%+ld(%.*s)", (int64_t)value->offset, TEXT_ARGS(base));
	else if (value->kind == VALUE_GLOBAL)
		buffer_format(out, "%.*s+%lu", TEXT_ARGS(base), value->offset);
	else
		buffer_add_text(out, base);
}

/* Without typedefs and qualifiers. Zeroed for void. */
static Dwarf_Die die_type(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	Dwarf_Die type;

	if (!dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), &type) ||
	    dwarf_peel_type(&type, &type))
		return (Dwarf_Die){ 0 };
	return type;
}

static int type_tag(Dwarf_Die *type)
{
	return type->addr ? dwarf_tag(type) : 0;
}

static bool type_points(Dwarf_Die *type)
{
	int tag = type_tag(type);

	return tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type ||
	       tag == DW_TAG_rvalue_reference_type;
}

/* The kernel's letter for a type that a general register can hold, or 0. */
static char type_letter(Dwarf_Die *type)
{
	if (type_points(type))
		return 'x';
	if ((type_tag(type) != DW_TAG_base_type && type_tag(type) != DW_TAG_enumeration_type) ||
	    dwarf_bytesize(type) > 8)
		return 0;
	uint64_t encoding = die_number(type, DW_AT_encoding);

	if (encoding == DW_ATE_float || encoding == DW_ATE_complex_float)
		return 0;
	return !encoding || encoding == DW_ATE_signed || encoding == DW_ATE_signed_char ? 's' : 'u';
}

static bool register_take(struct value *value, const char *names, uint64_t number)
{
	struct text rest = text_of(names), name;

	for (uint64_t i = 0; text_word(&rest, &name); i++)
		if (i == number) {
			buffer_format(&value->base, "%%%.*s", TEXT_ARGS(name));
			return true;
		}
	return false;
}

static Dwarf_Die *compiled_function(const struct fetcher *fetcher)
{
	Dwarf_Die *die = fetcher->scopes->dies + fetcher->scopes->count - 1;

	while (die > fetcher->scopes->dies && dwarf_tag(die) != DW_TAG_subprogram)
		die--;
	return die;
}

/* Code that is not optimised tells only where the prologue is going to store a parameter. */
static bool parameter_locate(const struct fetcher *fetcher, Dwarf_Die *wanted, struct value *value)
{
	Dwarf_Die *function = compiled_function(fetcher), result = die_type(function), each;
	const struct machine *machine = fetcher->machine;
	uint64_t number = 0, floats = 0;

	if ((result.addr && type_tag(&result) != DW_TAG_base_type && !type_letter(&result)) ||
	    dwarf_child(function, &each))
		return false;
	while (each.addr != wanted->addr) {
		Dwarf_Die type = die_type(&each);

		/* One without a place may have been taken out of the call. */
		if (dwarf_tag(&each) == DW_TAG_formal_parameter) {
			if (!dwarf_hasattr(&each, DW_AT_location) ||
			    (!type_letter(&type) &&
			     (type_tag(&type) != DW_TAG_base_type ||
			      die_number(&type, DW_AT_encoding) != DW_ATE_float)))
				return false;
			if (type_letter(&type))
				number++;
			else
				floats += dwarf_bytesize(&type) > 8 ? FLOAT_REGISTER_COUNT + 1 : 1;
		}
		if (dwarf_siblingof(&each, &each))
			return false;
	}
	if (dwarf_tag(wanted) != DW_TAG_formal_parameter || !type_letter(&value->type))
		return false;
	if (number < machine->argument_count)
		return register_take(value, machine->arguments, number);
	if (floats > FLOAT_REGISTER_COUNT)
		return false;
	value->kind = VALUE_IN_MEMORY;
	value->offset = machine->first_slot + 8 * (number - machine->argument_count);
	buffer_add_string(&value->base, "%sp");
	return true;
}

/* The one operation that gives the place, or NULL. */
static const Dwarf_Op *location_find(Dwarf_Die *die, unsigned name, uint64_t address,
				     Dwarf_Attribute *attribute)
{
	Dwarf_Op *operations;
	size_t count;

	if (dwarf_getlocation_addr(dwarf_attr_integrate(die, name, attribute), address, &operations,
				   &count, 1) <= 0)
		return NULL;
	return count == 1 || (count == 2 && operations[1].atom == DW_OP_stack_value) ? operations :
										       NULL;
}

/* A place that is `distance` from the frame base. */
static bool slot_take(const struct fetcher *fetcher, uint64_t distance, struct value *value)
{
	const struct probe_target *target = fetcher->target;
	uint64_t address = fetcher->scopes->address, offset;
	Dwarf_Attribute attribute;
	const Dwarf_Op *base =
		location_find(compiled_function(fetcher), DW_AT_frame_base, address, &attribute);
	struct cfi_row row;

	value->kind = VALUE_IN_MEMORY;
	value->offset = distance;
	if (base && base->atom >= DW_OP_reg0 && base->atom <= DW_OP_reg31)
		return !fetcher->scopes->is_entry &&
		       register_take(value, fetcher->machine->registers, base->atom - DW_OP_reg0);
	if (!base || base->atom != DW_OP_call_frame_cfa ||
	    !segments_offset(&target->binary->segments, address, &offset) ||
	    !module_unwind_row(target->module, offset, &row) || row.cfa.how != CFI_IN_REGISTER)
		return false;
	value->offset += (uint64_t)row.cfa.offset;
	return register_take(value, fetcher->machine->registers, row.cfa.base);
}

/* A program's probe gives addresses as offsets, as if all the file lay where its code does. */
static bool global_take(const struct fetcher *fetcher, uint64_t address, struct value *value)
{
	const struct probe_target *target = fetcher->target;
	uint64_t offset = fetcher->scopes->address - target->text_start;

	/* Only the kernel knows where it put a module's data. */
	if (target->kernel_module)
		return false;
	buffer_add_string(&value->base, target->is_kernel ? "@_text" : "@");
	value->kind = VALUE_GLOBAL;
	if (!target->is_kernel)
		segments_offset(&target->binary->segments, fetcher->scopes->address, &offset);
	value->offset = address - fetcher->scopes->address + offset;
	return true;
}

/* For a variable that another unit defines. */
static bool symbol_take(const struct fetcher *fetcher, struct text name, struct value *value)
{
	const struct map_entry *entry =
		map_find(&fetcher->target->globals,
			 (uintptr_t)strings_intern(&fetcher->target->texts, name));

	return entry && global_take(fetcher, entry->number, value);
}

/*
 * If a function's first instruction changes a parameter, gcc gives its place before that in a range
 * without a length.
 */
static bool entry_register_take(const struct fetcher *fetcher, Dwarf_Die *variable,
				struct value *value)
{
	Dwarf_Attribute attribute;
	Dwarf_Addr base, start, end;
	Dwarf_Op *operations;
	size_t count;

	return fetcher->scopes->is_entry && !fetcher->request->is_return &&
	       dwarf_tag(variable) == DW_TAG_formal_parameter &&
	       dwarf_getlocations(dwarf_attr(variable, DW_AT_location, &attribute), 0, &base,
				  &start, &end, &operations, &count) > 0 &&
	       start == fetcher->scopes->address && count == 1 && operations->atom >= DW_OP_reg0 &&
	       operations->atom <= DW_OP_reg31 &&
	       register_take(value, fetcher->machine->registers, operations->atom - DW_OP_reg0);
}

static bool variable_locate(const struct fetcher *fetcher, Dwarf_Die *variable, struct value *value)
{
	const char *registers = fetcher->machine->registers;
	Dwarf_Attribute attribute, indexed;
	Dwarf_Word constant;
	Dwarf_Op *all;
	size_t count = 0;
	uint64_t address;

	value->type = die_type(variable);
	/* dwarf_formsdata() would give a sign to short forms, which compilers use without. */
	if (!dwarf_formudata(dwarf_attr_integrate(variable, DW_AT_const_value, &attribute),
			     &constant)) {
		buffer_format(&value->base, "\\%ld", (int64_t)constant);
		return true;
	}
	if (entry_register_take(fetcher, variable, value))
		return true;
	const Dwarf_Op *first =
		location_find(variable, DW_AT_location, fetcher->scopes->address, &attribute);

	if (!first) {
		const char *name = dwarf_formstring(
			dwarf_attr_integrate(variable, DW_AT_linkage_name, &attribute));

		return dwarf_hasattr_integrate(variable, DW_AT_external) &&
		       symbol_take(fetcher, text_of(name ?: dwarf_diename(variable)), value);
	}
	dwarf_getlocation_addr(&attribute, fetcher->scopes->address, &all, &count, 1);
	unsigned atom = first->atom;
	bool is_computed = count == 2, is_relative = atom >= DW_OP_breg0 && atom <= DW_OP_breg31;

	if (is_computed && atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
		buffer_format(&value->base, "\\%u", atom - DW_OP_lit0);
	if (is_computed && atom >= DW_OP_const1u && atom <= DW_OP_consts)
		buffer_format(&value->base, "\\%ld", (int64_t)first->number);
	if (is_computed)
		return value->base.length || (is_relative && !first->number &&
					      register_take(value, registers, atom - DW_OP_breg0));
	if (atom == DW_OP_addr)
		return global_take(fetcher, first->number, value);
	if (atom == DW_OP_addrx || atom == DW_OP_GNU_addr_index)
		return !dwarf_getlocation_attr(&attribute, first, &indexed) &&
		       !dwarf_formaddr(&indexed, &address) && global_take(fetcher, address, value);
	if (fetcher->request->is_return)
		return false;
	if (atom >= DW_OP_reg0 && atom <= DW_OP_reg31)
		return register_take(value, registers, atom - DW_OP_reg0);
	bool is_everywhere = !dwarf_getlocation(&attribute, &all, &count);

	/* At the entry, the function's own frame does not exist yet. */
	if (fetcher->scopes->is_entry && is_everywhere)
		return parameter_locate(fetcher, variable, value) ||
		       (atom == DW_OP_fbreg && (int64_t)first->number >= 0 &&
			slot_take(fetcher, first->number, value));
	if (atom == DW_OP_fbreg)
		return slot_take(fetcher, first->number, value);
	value->kind = VALUE_IN_MEMORY;
	value->offset = first->number;
	return is_relative && register_take(value, registers, atom - DW_OP_breg0);
}

static void value_follow(struct value *value)
{
	struct buffer pointer = { 0 };

	value_format(value, &pointer);
	value_free(value);
	*value = (struct value){ VALUE_IN_MEMORY, pointer, 0, die_type(&value->type) };
}

/* DWARF 2 gives it as an expression. A virtual base's is known only while the program runs. */
static bool member_offset(Dwarf_Die *member, uint64_t *offset)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	size_t count;

	*offset = 0;
	if (!dwarf_attr(member, DW_AT_data_member_location, &attribute) ||
	    !dwarf_formudata(&attribute, offset))
		return true;
	if (dwarf_getlocation(&attribute, &operations, &count) || count != 1)
		return false;
	*offset = operations->number;
	return operations->atom == DW_OP_plus_uconst;
}

/* Looks into members without names, and into base classes. */
static bool member_take(struct value *value, Dwarf_Die type, struct text name, unsigned depth)
{
	Dwarf_Die member;

	if (!type.addr || depth == SCOPE_DEPTH_LIMIT || dwarf_child(&type, &member))
		return false;
	do {
		const char *own = dwarf_diename(&member);
		uint64_t offset;

		if ((dwarf_tag(&member) != DW_TAG_member &&
		     dwarf_tag(&member) != DW_TAG_inheritance) ||
		    !member_offset(&member, &offset) ||
		    (own ? !text_is(name, own) :
			   !member_take(value, die_type(&member), name, depth + 1)))
			continue;
		value->offset += offset;
		if (!own)
			return true;
		value->type = die_type(&member);
		value->bit_size = die_number(&member, DW_AT_bit_size);
		value->bit_offset = die_number(&member, DW_AT_data_bit_offset);
		if (dwarf_hasattr(&member, DW_AT_bit_offset))
			value->bit_offset = 8 * die_number(&member, DW_AT_byte_size) -
					    value->bit_size - die_number(&member, DW_AT_bit_offset);
		return true;
	} while (!dwarf_siblingof(&member, &member));
	return false;
}

static struct text name_take(struct text *rest)
{
	size_t length = 0;

	while (length < rest->length && strchr(NAME_LETTERS, rest->data[length]))
		length++;
	return text_take(rest, length);
}

/* The size of an array's elements, whose type it then has. 0 if that is not known. */
static uint64_t element_take(struct value *value, bool is_array)
{
	Dwarf_Die range, element = is_array ? die_type(&value->type) : value->type;
	uint64_t size;
	unsigned dimensions = 0;

	if (!element.addr || dwarf_aggregate_size(&element, &size))
		return 0;
	/* An array of arrays is one type, with a child for each dimension. */
	for (bool more = is_array && !dwarf_child(&value->type, &range); more;
	     more = !dwarf_siblingof(&range, &range)) {
		Dwarf_Attribute bound;
		Dwarf_Word last;

		if (dimensions++ > value->dimension)
			size *= dwarf_formudata(dwarf_attr(&range, DW_AT_upper_bound, &bound),
						&last) ?
					die_number(&range, DW_AT_count) :
					last + 1;
	}
	if (++value->dimension >= dimensions) {
		value->type = element;
		value->dimension = 0;
	}
	return size;
}

/* Takes one of `.member`, `->member` and `[index]`. */
static struct error *step_take(struct value *value, struct text *rest, struct text *name)
{
	bool is_index = text_starts(*rest, "["), is_arrow = text_starts(*rest, "->");
	uint64_t index;

	if (!is_index && !is_arrow && !text_starts(*rest, "."))
		return error_new("expected ., -> or [ at '%.*s'", TEXT_ARGS(*rest));
	*rest = text_after(*rest, 1 + is_arrow);
	bool is_array = type_tag(&value->type) == DW_TAG_array_type;

	if (type_points(&value->type))
		value_follow(value);
	else if (is_arrow || (is_index && !is_array))
		return error_new("%.*s is no pointer", TEXT_ARGS(*name));
	if (value->kind == VALUE_DIRECT)
		return error_new("%.*s is kept in registers", TEXT_ARGS(*name));
	struct text word = name_take(rest);

	if (!is_index) {
		if (!member_take(value, value->type, word, 0))
			return error_new("%.*s has no member '%.*s'", TEXT_ARGS(*name),
					 TEXT_ARGS(word));
		*name = word;
		return NULL;
	}
	uint64_t size = element_take(value, is_array);

	if (!text_number(word, 0, &index) || !text_starts(*rest, "]") || !size)
		return error_new("an index needs a number, and elements of a known size");
	*rest = text_after(*rest, 1);
	value->offset += index * size;
	return NULL;
}

/* `type` may be empty, or only a letter. */
static struct error *value_add(const struct fetcher *fetcher, struct value *value, struct text name,
			       struct text type)
{
	struct buffer *out = fetcher->out;
	bool is_string = text_ends(type, "string");
	char letter = type.length == 1 ? *type.data : type_letter(&value->type);
	int size = type_points(&value->type) ? 8 :
		   value->type.addr          ? dwarf_bytesize(&value->type) :
					       0;

	if (is_string && type_points(&value->type))
		value_follow(value);
	if (type.length <= 1 && !value->type.addr)
		return error_new("the type of %.*s is not known there; add one, such as :s32",
				 TEXT_ARGS(name));
	if (type.length <= 1 && (!letter || size <= 0 || size > 8))
		return error_new(
			"%.*s is no integer or pointer; name a member, or a type such as :x64",
			TEXT_ARGS(name));
	if (value->bit_size) {
		value->offset += value->bit_offset / 8;
		value->bit_offset %= 8;
	}
	if (value->bit_size && letter == 's' && type_tag(&value->type) == DW_TAG_base_type)
		warnings_add(fetcher->target->warnings,
			     "the kernel reads the bit field %.*s without its sign",
			     TEXT_ARGS(name));
	buffer_format(out, " %.*s=", TEXT_ARGS(name));
	value_format(value, out);
	if (type.length > 1)
		buffer_format(out, ":%.*s", TEXT_ARGS(type));
	else if (value->bit_size)
		buffer_format(out, ":b%lu@%lu/64", value->bit_size, value->bit_offset);
	else
		buffer_format(out, ":%c%d", letter, 8 * size);
	return NULL;
}

bool variables_next(struct variables *walk, struct scopes *scopes)
{
	while (walk->depth < scopes->count) {
		Dwarf_Die *scope = &scopes->dies[scopes->count - 1 - walk->depth];

		walk->has_started = !(walk->has_started ? dwarf_siblingof(&walk->die, &walk->die) :
							  dwarf_child(scope, &walk->die));
		if (!walk->has_started) /* An inlined function does not see its caller's. */
			walk->depth = die_is_function(scope) ? scopes->count - 1 : walk->depth + 1;
		else if ((dwarf_tag(&walk->die) == DW_TAG_variable ||
			  dwarf_tag(&walk->die) == DW_TAG_formal_parameter) &&
			 dwarf_diename(&walk->die))
			return true;
	}
	return false;
}

/* $params and $vars: those that can be fetched. */
static void variables_add(const struct fetcher *fetcher, bool only_parameters)
{
	CLEANUP(strings_free) struct strings seen = { 0 };

	for (struct variables walk = { 0 };
	     variables_next(&walk, fetcher->scopes) && walk.depth < fetcher->scopes->count - 1;) {
		CLEANUP(value_free) struct value value = { 0 };
		struct text name = text_of(dwarf_diename(&walk.die)), rest = name;
		size_t count = seen.texts.count;

		if ((!only_parameters || dwarf_tag(&walk.die) == DW_TAG_formal_parameter) &&
		    name_take(&rest).length == name.length && strings_add(&seen, name) == count &&
		    variable_locate(fetcher, &walk.die, &value))
			error_free(value_add(fetcher, &value, name, text_of("")));
	}
}

static struct error *argument_add(const struct fetcher *fetcher, struct text word)
{
	CLEANUP(value_free) struct value value = { 0 };
	struct text type = word, label = { 0 }, rest = { 0 };
	struct variables walk = { 0 };

	if (memchr(word.data, '=', word.length))
		text_split(&type, '=', &label);
	text_split(&type, ':', &rest);
	bool is_all = text_is(rest, "$params") || text_is(rest, "$vars");

	/* The kernel knows its own registers and names, and with BTF its functions' parameters. */
	if ((!is_all && (!rest.length || !(isalpha((uint8_t)*rest.data) || *rest.data == '_'))) ||
	    !fetcher->target->binary ||
	    (fetcher->target->kernel_module && !fetcher->target->source)) {
		buffer_format(fetcher->out, " %.*s", TEXT_ARGS(is_all ? text_of("$arg*") : word));
		return NULL;
	}
	if (!fetcher->scopes->count)
		return error_new("%.*s needs debug information; build with -g, install the debug "
				 "package, or name a register",
				 TEXT_ARGS(word));
	if (is_all) {
		variables_add(fetcher, text_is(rest, "$params"));
		return NULL;
	}
	struct text name = name_take(&rest);
	struct suggestion suggestion = { .word = name };
	bool is_found;

	while ((is_found = variables_next(&walk, fetcher->scopes)) &&
	       !text_is(name, dwarf_diename(&walk.die)))
		suggestion_offer(&suggestion, dwarf_diename(&walk.die));
	/* clang does not even declare those, so their type has to be given. */
	if (!is_found && !symbol_take(fetcher, name, &value))
		return error_new("there is no variable '%.*s'%s%s%s", TEXT_ARGS(name),
				 suggestion.best ? "; did you mean " : "", suggestion.best ?: "",
				 suggestion.best ? "?" : "");
	if (is_found && !variable_locate(fetcher, &walk.die, &value))
		return error_new("%.*s is in no general register or memory there; %s",
				 TEXT_ARGS(name),
				 fetcher->request->is_return ?
					 "at a return, use $retval" :
					 "try a line of the function, or less optimisation");
	while (rest.length)
		TRY(step_take(&value, &rest, &name));
	return value_add(fetcher, &value, label.length ? label : name, type);
}

static const struct machine *machine_of(const struct probe_target *target)
{
	return target->binary && target->binary->machine == EM_AARCH64 ? &aarch64 : &x86_64;
}

bool probe_can_fetch(struct probe_target *target, const struct probe_request *request,
		     struct scopes *scopes, Dwarf_Die *variable)
{
	CLEANUP(value_free) struct value value = { 0 };

	return variable_locate(&(struct fetcher){ target, request, scopes, machine_of(target) },
			       variable, &value);
}

struct error *probe_values_format(struct probe_target *target, const struct probe_request *request,
				  struct scopes *scopes, struct buffer *out)
{
	struct fetcher fetcher = { target, request, scopes, machine_of(target), out };

	for (struct text rest = request->arguments, word; text_word(&rest, &word);)
		TRY(argument_add(&fetcher, word));
	return NULL;
}
