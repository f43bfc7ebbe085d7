/* Unwinding through the frames that a runtime keeps on the native stack. */
#include "binary/disasm/call_site.h"
#include "replay/unwind/walk.h"
#include "runtime/processes.h"

static bool frame_may_be_of_runtime(struct frame *frame)
{
	return module_is_generated(frame->module) ||
	       (module_is(frame->module, TRAIT_FILE) && native_role(frame->module->name, NULL));
}

/* Those of the sample's leaf, or of a frame that a signal has interrupted. */
static bool registers_find(const struct walk *walk, uint64_t *registers)
{
	const struct arch *arch = walk->arch;
	bool is_leaf = walk->stack->count == walk->first + 1, has_all = walk->is_exact;

	for (unsigned number = 0; has_all && number < arch->register_count; number++) {
		registers[number] = walk->state.registers[number];
		has_all = is_leaf ?
				  sampled_register(walk->input, arch->sampled[number],
						   &registers[number]) :
				  register_is_known(walk, number) || number == arch->return_address;
	}
	return has_all;
}

static bool follows_indirect_call(const void *walk, uint64_t address)
{
	struct frame *frame = walk_find(walk, address - 1);

	return module_is(frame->module, TRAIT_FILE) && frame_site(frame) == SITE_INDIRECT;
}

static struct stack_cursor cursor_make(const struct walk *walk, uint64_t *registers)
{
	const struct arch *arch = walk->arch;
	const struct stack_entry *entry = stack_last(walk->stack);
	const struct mapping *generated =
		module_is_generated(entry->frame->module) ?
			maps_find(walk->input->maps, false, entry->address) :
			NULL;

	return (struct stack_cursor){
		arch,
		&walk->copy,
		walk->state.pc,
		walk->state.registers[arch->stack_pointer],
		register_is_known(walk, arch->frame_pointer) ?
			walk->state.registers[arch->frame_pointer] :
			0,
		walk->is_exact,
		registers_find(walk, registers) ? registers : NULL,
		generated,
		generated && generated->sharing,
		follows_indirect_call,
		walk,
	};
}

bool runtime_frame_step(struct walk *walk, enum step *step)
{
	struct runtime_process *process = &walk->runtime->process;
	struct stack_entry *entry = stack_last(walk->stack);
	const struct arch *arch = walk->arch;
	uint64_t registers[ARCH_REGISTER_LIMIT] = { 0 }, place = 0;

	if (!frame_may_be_of_runtime(entry->frame))
		return false;
	struct stack_cursor cursor = cursor_make(walk, registers);
	uint64_t least_sp = cursor.sp + !cursor.is_exact;
	enum runtime_step result = process->ops->step(process, &cursor, &place);

	if (result == RUNTIME_PASSES)
		*step = walk_step(walk, entry->frame);
	if (place) {
		entry->address = runtime_base(process->ops) + place;
		entry->frame = walk_find(walk, entry->address);
	}
	if (result == RUNTIME_PASSES)
		return true;
	if (result == RUNTIME_BORROWS) {
		walk->state.pc = cursor.pc;
		walk->is_exact = true;
		*step = STEP_TAKEN;
		return true;
	}
	/* The walk would take a return address of 0 for the end of a whole stack. */
	if (result != RUNTIME_STEPPED || cursor.sp < least_sp || !cursor.pc) {
		*step = result == RUNTIME_BEYOND_COPY ? STEP_BEYOND_COPY : STEP_RUNTIME_STUCK;
		return true;
	}
	walk->state.pc = cursor.pc & arch->address_mask;
	walk->state.registers[arch->stack_pointer] = cursor.sp;
	walk->state.registers[arch->frame_pointer] = cursor.fp;
	walk->state.known = 1U << arch->stack_pointer | !!cursor.fp << arch->frame_pointer;
	walk->is_exact = walk->stack_pointer_is_unsure = false;
	*step = STEP_TAKEN;
	return true;
}
