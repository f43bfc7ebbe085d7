#include "binary/cfi/cfi_entry.h"

#include <dwarf.h>

#include "base/memory.h"

/* Compilers nest DW_CFA_remember_state once. */
#define REMEMBERED_LIMIT 8
/* Real CIEs have some 20 bytes. Each is read again for every FDE that uses it. */
#define COMMON_SIZE_LIMIT 1024
/* The largest real functions have programs of some 100 KB. */
#define PROGRAM_SIZE_LIMIT (4 * MIB)
/* A long program has a mark for each so many of its bytes. */
#define CHECKPOINT_SPACING 256

static uint64_t number_read(struct cursor *in, uint8_t encoding)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return cursor_u64(in);
	case DW_EH_PE_udata4:
		return cursor_u32(in);
	case DW_EH_PE_sdata4:
		return (uint64_t)(int32_t)cursor_u32(in);
	case DW_EH_PE_udata2:
		return cursor_u16(in);
	case DW_EH_PE_sdata2:
		return (uint64_t)(int16_t)cursor_u16(in);
	case DW_EH_PE_uleb128:
		return cursor_uleb(in);
	case DW_EH_PE_sleb128:
		return (uint64_t)cursor_sleb(in);
	default:
		cursor_fail(in);
		return 0;
	}
}

uint64_t cfi_pointer_read(struct cursor *in, uint8_t encoding, const struct section *section)
{
	uint64_t place = section->address + ((uintptr_t)in->at - (uintptr_t)section->bytes);
	uint64_t number = number_read(in, encoding);

	if ((encoding & 0xf0) == DW_EH_PE_pcrel)
		return place + number;
	if (encoding & 0xf0)
		cursor_fail(in);
	return number;
}

/* What CIEs and FDEs both begin with. */
struct entry_head {
	struct cursor body;
	bool is_common;
	uint64_t common_offset;
};

static struct cursor body_read(const struct section *section, uint64_t offset, bool *is_wide)
{
	struct cursor in = cursor_after(cursor_of(section->bytes, section->size), offset);
	uint64_t length = cursor_u32(&in);

	*is_wide = length == UINT32_MAX;
	return cursor_part(&in, *is_wide ? cursor_u64(&in) : length);
}

uint64_t cfi_entry_next(const struct cfi_section *section, uint64_t offset)
{
	bool is_wide;
	struct cursor body = body_read(&section->data, offset, &is_wide);

	return body.overrun ? 0 : (uint64_t)(body.at - section->data.bytes) + body.left;
}

static struct entry_head head_read(const struct cfi_section *section, uint64_t offset)
{
	bool is_wide;
	struct entry_head head = { .body = body_read(&section->data, offset, &is_wide) };

	if (section->is_debug_frame) {
		head.common_offset = is_wide ? cursor_u64(&head.body) : cursor_u32(&head.body);
		head.is_common = head.common_offset == (is_wide ? UINT64_MAX : UINT32_MAX);
	} else {
		uint32_t distance = cursor_u32(&head.body);

		head.common_offset = offset + (is_wide ? 12 : 4) - distance;
		head.is_common = !distance;
	}
	return head;
}

/* Gives an address of the program's own size as a number of that size. */
static uint8_t encoding_read(struct cursor *in, bool is_narrow)
{
	uint8_t encoding = cursor_u8(in);

	return is_narrow && (encoding & 0x0f) == DW_EH_PE_absptr ? encoding | DW_EH_PE_udata4 :
								   encoding;
}

static bool augmentation_read(struct text letters, struct cursor data, bool is_narrow,
			      struct cfi_entry *entry)
{
	for (size_t i = 1; i < letters.length; i++) {
		switch (letters.data[i]) {
		case 'R':
			entry->pointer_encoding = encoding_read(&data, is_narrow);
			break;
		case 'S':
			entry->is_signal_frame = true;
			break;
		case 'P':
			number_read(&data, encoding_read(&data, is_narrow));
			break;
		case 'L':
			cursor_u8(&data);
			break;
		case 'B': /* aarch64: the key that signs return addresses */
		case 'G': /* aarch64: tagged stack memory */
			break;
		default:
			return false;
		}
	}
	return !data.overrun;
}

static bool common_read(struct cursor in, bool is_narrow, struct cfi_entry *entry)
{
	uint8_t version = cursor_u8(&in);
	struct text letters = cursor_text(&in);
	uint64_t column;

	if (version != 1 && version != 3 && version != 4)
		return false;
	/* The sizes of an address and of a segment selector. */
	if (version == 4 && cursor_u16(&in) != (is_narrow ? sizeof(uint32_t) : sizeof(uint64_t)))
		return false;
	entry->pointer_encoding = is_narrow ? DW_EH_PE_udata4 : DW_EH_PE_absptr;
	entry->code_factor = cursor_uleb(&in);
	entry->data_factor = cursor_sleb(&in);
	column = version == 1 ? cursor_u8(&in) : cursor_uleb(&in);
	entry->return_address = (uint8_t)column;
	entry->has_augmentation = text_starts(letters, "z");
	/* In .debug_frame, the assembler marks a signal frame with a bare "S". */
	entry->is_signal_frame = text_is(letters, "S");
	if (entry->has_augmentation) {
		if (!augmentation_read(letters, cursor_part(&in, cursor_uleb(&in)), is_narrow,
				       entry))
			return false;
	} else if (letters.length && !entry->is_signal_frame) {
		return false;
	}
	entry->common_program = in;
	return !in.overrun && column < ARCH_REGISTER_LIMIT;
}

bool cfi_entry_read(const struct cfi_section *section, uint64_t offset, struct cfi_entry *entry)
{
	struct entry_head head = head_read(section, offset), common;
	struct cursor *in = &head.body;

	if (head.is_common || in->overrun)
		return false;
	common = head_read(section, head.common_offset);
	*entry = (struct cfi_entry){ offset, .section = &section->data };
	if (!common.is_common || common.body.left > COMMON_SIZE_LIMIT ||
	    !common_read(common.body, section->is_narrow, entry))
		return false;
	entry->start = cfi_pointer_read(in, entry->pointer_encoding, entry->section);
	entry->size = number_read(in, entry->pointer_encoding);
	if (entry->has_augmentation)
		cursor_bytes(in, cursor_uleb(in));
	entry->program = *in;
	return !in->overrun && in->left <= PROGRAM_SIZE_LIMIT;
}

/* A program that is running. Any fault in it makes `in` fail. */
struct machine {
	const struct cfi_entry *entry;
	struct cursor in;
	uint64_t location;
	struct cfi_row *row;
	const struct cfi_row *initial; /* NULL while the CIE's program runs */
	struct cfi_row *remembered;
	size_t depth;
};

static int32_t offset_read(struct machine *machine, bool is_signed, int64_t factor)
{
	int32_t offset;

	if (__builtin_mul_overflow((int64_t)cursor_leb128(&machine->in, is_signed), factor,
				   &offset))
		cursor_fail(&machine->in);
	return offset;
}

/* A register that is not tracked becomes one that is never known. */
static uint8_t base_read(struct machine *machine)
{
	uint64_t number = cursor_uleb(&machine->in);

	return (uint8_t)MIN_OF(number, ARCH_REGISTER_LIMIT);
}

static void expression_read(struct machine *machine, enum cfi_how how, struct cfi_rule *rule)
{
	struct cursor code = cursor_part(&machine->in, cursor_uleb(&machine->in));

	if (code.left > UINT16_MAX)
		cursor_fail(&machine->in);
	rule->how = how;
	rule->expression = code.at;
	rule->expression_size = (uint16_t)code.left;
}

/* Runs an instruction whose first operand, `column`, has been read. */
static void column_set(struct machine *machine, uint8_t operation, uint64_t column)
{
	int64_t factor = machine->entry->data_factor;
	struct cfi_rule rule = { CFI_SAME };

	switch (operation) {
	case DW_CFA_offset_extended:
	case DW_CFA_val_offset:
		rule.how = operation == DW_CFA_val_offset ? CFI_IS_OFFSET : CFI_AT_OFFSET;
		rule.offset = offset_read(machine, false, factor);
		break;
	case DW_CFA_offset_extended_sf:
	case DW_CFA_val_offset_sf:
		rule.how = operation == DW_CFA_val_offset_sf ? CFI_IS_OFFSET : CFI_AT_OFFSET;
		rule.offset = offset_read(machine, true, factor);
		break;
	case DW_CFA_GNU_negative_offset_extended:
		rule.how = CFI_AT_OFFSET;
		rule.offset = offset_read(machine, false, (int64_t)(0 - (uint64_t)factor));
		break;
	case DW_CFA_register:
		rule.how = CFI_IN_REGISTER;
		rule.base = base_read(machine);
		break;
	case DW_CFA_expression:
		expression_read(machine, CFI_AT_EXPRESSION, &rule);
		break;
	case DW_CFA_val_expression:
		expression_read(machine, CFI_IS_EXPRESSION, &rule);
		break;
	case DW_CFA_restore_extended:
		if (machine->initial && column < ARCH_REGISTER_LIMIT)
			rule = machine->initial->registers[column];
		break;
	case DW_CFA_undefined:
		rule.how = CFI_UNDEFINED;
		break;
	case DW_CFA_same_value:
		break;
	default:
		cursor_fail(&machine->in);
	}
	if (column < ARCH_REGISTER_LIMIT)
		machine->row->registers[column] = rule;
}

/*
 * A large function has many epilogues, each of which remembers the row, changes it and restores it.
 * Skips the rest of one, after its DW_CFA_remember_state, if it ends before `address`.
 */
static bool epilogue_skip(struct machine *machine, uint64_t address)
{
	struct cursor in = machine->in;
	uint64_t distance = 0;

	for (uint8_t operation; (operation = cursor_u8(&in)) != DW_CFA_restore_state;) {
		if ((operation & 0xc0) == DW_CFA_advance_loc)
			distance += operation & 0x3f;
		else if (operation == DW_CFA_def_cfa_offset)
			cursor_uleb(&in);
		else if (operation == DW_CFA_advance_loc1)
			distance += cursor_u8(&in);
		else if ((operation & 0xc0) != DW_CFA_restore)
			return false;
	}
	if (distance * machine->entry->code_factor > address - machine->location)
		return false;
	machine->location += distance * machine->entry->code_factor;
	machine->in = in;
	return true;
}

/*
 * Most of a long program is one step again and again: past a push or a pop, the CFA has another
 * offset. Runs those that end by `address`, with the state in registers.
 */
static void pushes_run(struct machine *machine, uint64_t address)
{
	const uint8_t *at = machine->in.at, *end = at + machine->in.left;
	const uint64_t factor = machine->entry->code_factor;
	uint64_t location = machine->location;
	int32_t offset = machine->row->cfa.offset;

	while (end - at >= 4 && (at[0] & 0xc0) == DW_CFA_advance_loc &&
	       at[1] == DW_CFA_def_cfa_offset && !(at[2] & at[3] & 0x80) &&
	       location + (at[0] & 0x3f) * factor <= address) {
		bool has_two_bytes = at[2] & 0x80;

		location += (at[0] & 0x3f) * factor;
		offset = has_two_bytes ? (at[2] & 0x7f) | at[3] << 7 : at[2];
		at += 3 + has_two_bytes;
	}
	machine->in = cursor_of(at, (size_t)(end - at));
	machine->location = location;
	machine->row->cfa.offset = offset;
}

static void extended_run(struct machine *machine, uint8_t operation)
{
	const struct cfi_entry *entry = machine->entry;
	struct cfi_rule *cfa = &machine->row->cfa;
	struct cursor *in = &machine->in;

	switch (operation) {
	case DW_CFA_nop:
	case DW_CFA_AARCH64_negate_ra_state: /* every return address is masked, signed or not */
		break;
	case DW_CFA_GNU_args_size:
		cursor_uleb(in);
		break;
	case DW_CFA_set_loc:
		machine->location = cfi_pointer_read(in, entry->pointer_encoding, entry->section);
		break;
	case DW_CFA_advance_loc1:
		machine->location += cursor_u8(in) * entry->code_factor;
		break;
	case DW_CFA_advance_loc2:
		machine->location += cursor_u16(in) * entry->code_factor;
		break;
	case DW_CFA_advance_loc4:
		machine->location += cursor_u32(in) * entry->code_factor;
		break;
	case DW_CFA_remember_state:
		if (machine->depth < REMEMBERED_LIMIT)
			machine->remembered[machine->depth++] = *machine->row;
		else
			cursor_fail(in);
		break;
	case DW_CFA_restore_state:
		if (machine->depth)
			*machine->row = machine->remembered[--machine->depth];
		else
			cursor_fail(in);
		break;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
		/* Hand-written code comes back from an expression so, and means the old offset. */
		cfa->how = CFI_IN_REGISTER;
		cfa->base = base_read(machine);
		if (operation == DW_CFA_def_cfa)
			cfa->offset = offset_read(machine, false, 1);
		else if (operation == DW_CFA_def_cfa_sf)
			cfa->offset = offset_read(machine, true, entry->data_factor);
		break;
	case DW_CFA_def_cfa_offset:
		cfa->offset = offset_read(machine, false, 1);
		/* So gcc 12 ends the expression of a frame with SVE's vectors, which starts at sp.
		 */
		if (cfa->how == CFI_IS_EXPRESSION && cfa->expression_size &&
		    cfa->expression[0] == DW_OP_breg31)
			*cfa = (struct cfi_rule){ CFI_IN_REGISTER, 31, .offset = cfa->offset };
		break;
	case DW_CFA_def_cfa_offset_sf:
		cfa->offset = offset_read(machine, true, entry->data_factor);
		break;
	case DW_CFA_def_cfa_expression:
		expression_read(machine, CFI_IS_EXPRESSION, cfa);
		break;
	default:
		column_set(machine, operation, cursor_uleb(in));
	}
}

/* It can go on later, to a higher address. */
static bool program_run(struct machine *machine, uint64_t address)
{
	while (machine->in.left && machine->location <= address) {
		uint8_t operation = cursor_u8(&machine->in), operand = operation & 0x3f;

		switch (operation - operand) {
		case DW_CFA_advance_loc:
			machine->location += operand * machine->entry->code_factor;
			break;
		case DW_CFA_offset:
			column_set(machine, DW_CFA_offset_extended, operand);
			break;
		case DW_CFA_restore:
			column_set(machine, DW_CFA_restore_extended, operand);
			break;
		default:
			if (operation != DW_CFA_remember_state || !epilogue_skip(machine, address))
				extended_run(machine, operation);
			if (operation == DW_CFA_def_cfa_offset && !machine->in.overrun)
				pushes_run(machine, address);
		}
	}
	return !machine->in.overrun;
}

/* Runs the CIE's program, and gets ready for the FDE's. `initial` must outlast the machine. */
static bool machine_start(struct machine *machine, uint64_t address, struct cfi_row *initial)
{
	const struct cfi_entry *entry = machine->entry;

	*machine->row = (struct cfi_row){ .return_address = entry->return_address,
					  .is_signal_frame = entry->is_signal_frame };
	machine->location = entry->start;
	machine->in = entry->common_program;
	if (!program_run(machine, address))
		return false;
	*initial = *machine->row;
	machine->initial = initial;
	machine->in = entry->program;
	return true;
}

struct cfi_checkpoints {
	uint64_t step, count;
	/* Each is a state that every run to its number of steps, or further, comes through. */
	struct checkpoint {
		struct cursor in;
		uint64_t location;
		struct cfi_row row;
	} checkpoints[];
};

struct cfi_checkpoints *cfi_entry_checkpoint(const struct cfi_entry *entry)
{
	struct cfi_row row, initial, remembered[REMEMBERED_LIMIT];
	struct machine machine = { .entry = entry, .row = &row, .remembered = remembered };
	size_t count = entry->program.left / CHECKPOINT_SPACING + 1;

	/* No compiler lets a CIE advance or remember. */
	if (count == 1 || entry->start + entry->size < entry->start ||
	    !machine_start(&machine, entry->start, &initial) || machine.depth ||
	    machine.location != entry->start)
		return NULL;
	struct cfi_checkpoints *checkpoints =
		memory_resize(NULL, 1, sizeof(*checkpoints) + count * sizeof(struct checkpoint));
	struct checkpoint last = { machine.in, machine.location, row };

	checkpoints->count = count;
	checkpoints->step = entry->size / count + 1;
	for (size_t i = 0; i < count; i++) {
		program_run(&machine, entry->start + MIN_OF(i * checkpoints->step, entry->size));
		if (!machine.depth)
			last = (struct checkpoint){ machine.in, machine.location, row };
		checkpoints->checkpoints[i] = last;
	}
	return checkpoints;
}

bool cfi_entry_run(const struct cfi_entry *entry, const struct cfi_checkpoints *checkpoints,
		   uint64_t address, struct cfi_row *row)
{
	struct cfi_row initial, remembered[REMEMBERED_LIMIT];
	struct machine machine = { .entry = entry, .row = row, .remembered = remembered };

	if (!machine_start(&machine, address, &initial))
		return false;
	/* The entry has another size only if its file was overwritten. */
	if (checkpoints && (address - entry->start) / checkpoints->step < checkpoints->count) {
		const struct checkpoint *checkpoint =
			&checkpoints->checkpoints[(address - entry->start) / checkpoints->step];

		machine.in = checkpoint->in;
		machine.location = checkpoint->location;
		*row = checkpoint->row;
	}
	return program_run(&machine, address) && row->cfa.how != CFI_SAME;
}
