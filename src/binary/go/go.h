/* What a module's Go code does with the stack. Offsets are the module's, as in binary/module.h. */
#pragma once

#include "binary/module.h"

/* module_unwind_row() serves those up to GO_SIGNAL_RETURN. The rest need replay/unwind_go.h. */
enum go_role {
	GO_NOT_GO,
	GO_PLAIN,
	GO_ROOT, /* of a goroutine, or of a thread's own stack */
	GO_SCHEDULES, /* plain, but morestack's goroutine is given up and may run elsewhere */
	GO_SIGNAL_RETURN, /* plain, as the kernel's signal frame */
	GO_HANDLER, /* the kernel calls it for a signal */
	GO_INJECTED, /* a signal handler made it look called by the instruction that it interrupted
		      */
	GO_SWITCHES, /* it goes to another stack, and comes back */
	GO_LEAVES, /* it goes to another stack for good */
	GO_MORESTACK,
	GO_CALLBACK, /* it goes from C's stack to a goroutine's */
	GO_SUSPENDED, /* it never runs, but stands on a goroutine's stack for one that has switched
		       */
	GO_NO_SIZE, /* the table does not give its frame's size */
};

struct go_frame {
	enum go_role role;
	uint64_t entry; /* of its function */
	int32_t size; /* see go_function_frame_size() */
	bool has_record; /* the frame pointer points to its own frame record */
	bool has_second_record; /* that one comes first in a chain, and has no return address */
	bool is_assembly;
};

/* `module` may be NULL. */
bool module_has_go(struct module *module);
struct go_frame module_go_frame(struct module *module, uint64_t offset);
/* The row by the frame's size, which only holds while the frame is on the stack of its caller. */
bool module_go_row(struct module *module, uint64_t offset, struct cfi_row *row);
/* The entry of the function that the instruction before `returned` calls by name, or else 0. */
uint64_t module_go_callee(struct module *module, uint64_t returned);
/*
 * A chain of frame pointers skips the caller of a function that has no frame record. Given that
 * function's `entry`, and the return address that comes next, this finds an offset in that caller:
 * in the call, or else its entry. It is 0 unless the code leaves no doubt. `inner` is in what the
 * function itself called, or 0.
 */
uint64_t module_go_skipped_caller(struct module *module, uint64_t inner, uint64_t entry,
				  uint64_t returned);
