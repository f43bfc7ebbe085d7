/* Where the names of virtual machines' kernels come from. A guest is known by its host's pid. */
#pragma once

#include "base/memory.h"

#define GUEST_KERNEL_PREFIX "[guest.kernel.kallsyms"
/* Stands for every guest that has no files of its own. */
#define USUAL_GUEST 0

/* The strings are borrowed, and may be NULL. */
struct guest_files {
	const char *mount; /* a folder that holds each guest's root, under its pid */
	const char *kallsyms, *modules, *vmlinux; /* of the usual guest */
	/* A guest runs code that its host process has mapped at the same address. */
	bool code_is_in_host;
} DESIGNATED;

/* The guest's /proc/kallsyms or /proc/modules, for the caller to free. NULL if none was given. */
static inline char *guest_proc_path(const struct guest_files *files, uint32_t pid, const char *name)
{
	const char *given = strcmp(name, "kallsyms") ? files->modules : files->kallsyms;

	if (files->mount && pid != USUAL_GUEST)
		return string_format("%s/%u/proc/%s", files->mount, pid, name);
	return given ? string_copy(given) : NULL;
}

/* As perf calls it. The caller frees it. */
static inline char *guest_kernel_name(uint32_t pid)
{
	return pid == USUAL_GUEST ? string_copy(GUEST_KERNEL_PREFIX "]") :
				    string_format(GUEST_KERNEL_PREFIX ".%u]", pid);
}
