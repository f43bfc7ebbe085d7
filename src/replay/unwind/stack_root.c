#include "replay/unwind/stack_root.h"

#include "binary/disasm/call_site.h"
#include "replay/unwind/rule.h"
#include "replay/unwind/unwind.h"

#define X86_SAMPLED_RCX 2

/* A chain of frame pointers may run on for a few frames past the start, or into rubbish. */
#define OUTER_FRAMES 3

/* Of glibc, musl and Android, where callers of these keep no frame records. */
#define START_NAMES                                                                                \
	"main _start start_thread __libc_start_main __libc_start_main_impl "                       \
	"__libc_start_call_main libc_start_main_stage2 __libc_init __pthread_start "               \
	"__start_thread _dl_start_user "                                                           \
	"_ZL15__pthread_startPv " FIBER_START_NAME " " GO_START_NAMES
/* Boost's and PHP's fibers start with a return address in this. */
#define FIBER_START_NAME "make_fcontext"
/* mcall gives its goroutine up, and starts the scheduler on an empty stack. */
#define GO_START_NAMES "runtime.goexit runtime.mstart runtime.mcall"
/* musl's, which a program may have too. */
#define COMMON_START_NAMES "start start_c11"

/* Quickly false for nearly all names that are none of those. */
static bool name_is_like_start(const char *name)
{
	return name[0] == '_' ?
		       name[1] != 'Z' || !strncmp(name, "_ZL15_", 6) :
		       !strncmp(name, "main", 4) || !strncmp(name, "start", 5) ||
			       !strncmp(name, "libc_", 5) || !strncmp(name, "runtime.", 8) ||
			       !strcmp(name, FIBER_START_NAME);
}

/*
 * Where it has no names, the C library's start of a thread is known by how it calls: through a
 * pointer, and for the last time. makecontext() plants the address of a function instead.
 */
static bool code_starts_thread(struct frame *frame)
{
	struct cfi_row row;

	if (!module_holds_c_library(frame->module) || frame_site(frame) == SITE_DIRECT)
		return false;
	return frame_site(frame) == SITE_INDIRECT ?
		       !module_returns_from(frame->module, frame->offset + 1) :
		       !module_unwind_row(frame->module, frame->offset, &row) &&
			       module_unwind_row(frame->module, frame->offset + 1, &row);
}

/*
 * A chain of frame pointers has many false frames, and it is slow to infer their rules. So that is
 * done only where the C library may have a true one.
 */
static bool frame_is_outermost(struct frame *frame, bool is_exact, const struct arch *arch)
{
	bool is_likely = module_holds_c_library(frame->module) ||
			 module_is_near_entry(frame->module, frame->offset);
	struct cfi_row row;

	if (is_exact && !is_likely)
		return false;
	if (module_unwind_row(frame->module, frame->offset, &row))
		return row.registers[row.return_address].how == CFI_UNDEFINED;
	return is_likely && (is_exact || frame_site(frame) != SITE_NONE) &&
	       frame_rule(frame, is_exact, arch)->kind == RULE_OUTERMOST;
}

static enum role role_find(struct frame *frame, bool is_exact, const struct arch *arch)
{
	if (!module_is(frame->module, TRAIT_FILE))
		return ROLE_INNER;
	const struct symbol *symbol = frame_symbol(frame);
	bool may_start = !symbol;

	if (symbol && name_is_like_start(symbol->raw_name)) {
		struct text name = { symbol->raw_name, strcspn(symbol->raw_name, "@") };

		if (text_has_word(START_NAMES, name))
			return ROLE_START;
		may_start = text_has_word(COMMON_START_NAMES, name);
	}
	if (!arch || !module_has_binary(frame->module))
		return may_start ? ROLE_UNKNOWN : ROLE_INNER;
	return frame_is_outermost(frame, is_exact, arch) ||
			       (may_start && !is_exact && code_starts_thread(frame)) ?
		       ROLE_START :
		       ROLE_INNER;
}

enum role frame_role(struct frame *frame, bool is_exact, const struct arch *arch)
{
	unsigned shift = 2 * is_exact;

	if (UNLIKELY(!(frame->roles >> shift & 3)))
		frame->roles |= role_find(frame, is_exact, arch) << shift;
	return frame->roles >> shift & 3;
}

enum role stack_role(const struct stack *stack, size_t first, const struct arch *arch)
{
	enum role role = ROLE_UNKNOWN;

	for (size_t i = stack->count, seen = 0; i-- > first && seen < OUTER_FRAMES;) {
		const struct stack_entry *entry = &stack->entries[i];

		if (!entry->frame->module)
			continue;
		enum role own = frame_role(entry->frame, entry->is_exact, arch);

		if (own == ROLE_START)
			return own;
		role = seen++ ? role : own;
	}
	return role;
}

/* On x86-64, a system call leaves the pc in rcx. A fault on a new page of the stack does not. */
static bool may_be_in_system_call(const struct stack_input *input, uint64_t pc)
{
	uint64_t rcx;

	return !input->arch || input->arch->has_link_register ||
	       input->sample->user_registers.abi != PERF_SAMPLE_REGS_ABI_64 ||
	       !sampled_register(input, X86_SAMPLED_RCX, &rcx) || rcx == pc;
}

static bool kernel_frames_have(const struct stack *stack, size_t first, const char *names)
{
	for (size_t i = first; i--;) {
		struct frame *frame = stack->entries[i].frame;
		const struct symbol *symbol =
			module_is(frame->module, TRAIT_KERNEL) ? frame_symbol(frame) : NULL;

		if (symbol && text_has_word(names, text_of(symbol->raw_name)))
			return true;
	}
	return false;
}

bool stack_may_be_new(const struct stack *stack, size_t first)
{
	const struct frame *leaf = stack->entries[first].frame;

	return module_is(leaf->module, TRAIT_FILE) && module_holds_c_library(leaf->module) &&
	       module_is_after_clone(leaf->module, leaf->offset) &&
	       (!first || kernel_frames_have(stack, first, "ret_from_fork ret_from_fork_asm"));
}

/* Where the sample's user part can tell, that spares the wait for the kernel's names. */
bool stack_is_discarded(const struct stack *stack, size_t first, const struct stack_input *input)
{
	const struct stack_entry *leaf = &stack->entries[first];
	bool has_no_stack = input->sample->stack && !input->sample->stack_size;
	bool is_in_exec = input->maps->former.top;

	if (input->mode != PERF_RECORD_MISC_KERNEL || (input->sample->stack_size && !is_in_exec))
		return false;
	const struct symbol *call = compiled_symbol(leaf->frame);
	bool may_exec = !leaf->frame->module || (call && strstr(call->raw_name, "execve"));

	if ((has_no_stack && may_exec) ||
	    (leaf->frame->module && is_in_exec && !space_find(input->maps->user, leaf->address)))
		return true;
	if (!is_in_exec && !may_exec &&
	    !(has_no_stack && may_be_in_system_call(input, leaf->address)))
		return false;
	return kernel_frames_have(stack, first, "load_elf_binary begin_new_exec exit_mm do_exit");
}
