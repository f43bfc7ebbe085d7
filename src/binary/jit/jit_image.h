/* One function of a JIT compiler's as an ELF file, which is the form in which perf can name it. */
#pragma once

#include "binary/module.h"

/* Both the place of the code in the file, and its address there. */
#define JIT_IMAGE_CODE_START 0x80

struct jit_image {
	char *path; /* the caller frees it */
	struct build_id build_id;
	/* How much to map: the code, and its unwind tables if the JIT left room for them. */
	uint64_t mapped_size;
};

/*
 * Writes the function's name, and its code, lines and unwind tables as far as they are known. The
 * file goes beside the jitdump, or into `folder` if the dump is gone or that cannot be written.
 */
MUST_USE struct error *jit_image_write(struct module *dump, const struct symbol *function,
				       const struct arch *arch, const char *folder,
				       struct jit_image *image);
