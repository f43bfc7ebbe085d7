/* Rows worked out from the instructions, one function an architecture. Private to this folder. */
#pragma once

#include "binary/cfi/cfi.h"
#include "binary/elf/section.h"

/* The dynamic linker's entry point has no call frame information, and is shorter than this. */
#define ENTRY_CODE_SIZE 128

/* `code` is the segment that holds `pc`. The rest is as for cfi_infer(). */
bool cfi_infer_x86(const struct section *code, const struct arch *arch, uint64_t pc,
		   bool after_call, struct cfi_row *row);
/* The same where no path leads to a return. It goes by what the function has done so far. */
bool cfi_infer_from_entry_x86(const struct section *code, const struct arch *arch, uint64_t pc,
			      struct cfi_row *row);
/* The same for the trampoline that a signal's handler returns to. */
bool cfi_signal_frame_x86(const struct section *code, const struct arch *arch, uint64_t pc,
			  struct cfi_row *row);
/* Whether `pc` lies in the part of a wrapper of clone() that only the new thread runs. */
bool cfi_is_in_new_thread_x86(const struct section *code, uint64_t pc);
/* Whether it lies between the system call and that part, where both threads run. */
bool cfi_is_after_clone_x86(const struct section *code, uint64_t pc);
/* Whether a call ends at `pc` whose target is seen to return, as is all that it calls. */
bool cfi_call_returns_x86(const struct section *code, uint64_t pc, bool is_64bit);
/* `code` is the whole function. The rest is as for cfi_frame_size(). */
bool cfi_frame_size_x86(const struct section *code, const struct arch *arch, uint64_t pc,
			uint64_t *size);
bool cfi_infer_aarch64(const struct section *code, uint64_t pc, struct cfi_row *row);
