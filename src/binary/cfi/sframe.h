/*
 * SFrame, versions 1 to 3: a compact form of call frame information, which knows only the CFA, the
 * return address and the frame pointer. Private to cfi.c. Any thread may use a `struct sframe`.
 */
#pragma once

#include "binary/cfi/cfi.h"

/* NULL if the file has none for `arch`. Borrows its bytes, but not the handle. */
struct sframe *sframe_new(struct Elf *elf, const struct arch *arch);
void sframe_free(struct sframe *sframe);
/* As cfi_find(). `sframe` may be NULL. */
bool sframe_find(struct sframe *sframe, uint64_t address, struct cfi_row *row);
