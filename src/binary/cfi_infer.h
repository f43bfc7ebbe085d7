/* Rows worked out from the instructions, one function an architecture. Private to cfi*.c. */
#pragma once

#include "binary/cfi.h"
#include "binary/section.h"

/* `code` is the segment that holds `pc`. The rest is as for cfi_infer(). */
bool cfi_infer_x86(const struct section *code, uint64_t pc, bool after_call, struct cfi_row *row);
/* `code` is the whole function. The rest is as for cfi_frame_size(). */
bool cfi_frame_size_x86(const struct section *code, uint64_t pc, uint64_t *size);
bool cfi_infer_aarch64(const struct section *code, uint64_t pc, struct cfi_row *row);
