/* The kernel that runs now: its symbols, and its parts. For one thread. */
#pragma once

#include "binary/files/identify.h"
#include "binary/module.h"

/* The kernel's own image, or a module. */
struct kernel_part {
	const char *name; /* "[kernel]", "[ext4]" */
	const char *path; /* KERNEL_NAME, or a module's file, or else its name */
	struct build_id build_id;
	uint64_t start, end;
};

struct kernel_symbol {
	struct text name, module; /* the latter is "[ext4]" or the like, or empty */
	uint64_t start, end;
};

struct running_kernel {
	VECTOR(struct kernel_part) parts; /* the image first */
	VECTOR(struct kernel_symbol) symbols; /* by address */
	struct buffer text;
	struct arena arena;
};

/* Start zeroed, and free it even if this fails, as it does if the kernel hides its addresses. */
MUST_USE struct error *running_kernel_read(struct running_kernel *kernel);
void running_kernel_free(struct running_kernel *kernel);

/* "snd_pcm" for "/lib/modules/snd-pcm.ko.xz". The caller frees it. */
char *kernel_module_name(const char *path);
/* The module in the file at `path`, or with NULL the loaded one. The set needs its `os_release`. */
struct module *running_module_get(struct modules *modules, const char *name, const char *path);
