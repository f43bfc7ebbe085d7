/* The build-ids of things on this machine. One that cannot be found has the size 0. */
#pragma once

#include "base/build_id.h"
#include "base/containers/vector.h"
#include "base/error.h"
#include "base/text.h"

struct build_id identify_file(const char *path);
/* Of the file that a running process has mapped from `path`. */
struct build_id identify_mapped(uint32_t pid, struct text path);
/* That file itself, which the caller frees, or NULL. */
struct image *image_of_process(uint32_t pid, struct text path);
/* Opens a file that a running process has mapped, or only names, with its user's rights. */
MUST_USE struct error *process_file_open(uint32_t pid, struct text path, bool is_mapped, int *fd);
struct build_id identify_kernel(void);
/* From a file of ELF notes, such as a copy of /sys/kernel/notes. */
struct build_id identify_notes(const char *path);
/* `name` is as /proc/modules has it. */
struct build_id identify_kernel_module(const char *name);
struct build_id identify_vdso(void);

/*
 * realpath() as a running process would see it. Its root, "/proc/PID/root", and that path lead to
 * the file from here. The caller frees the path.
 */
MUST_USE struct error *path_resolve_in(const char *root, const char *path, char **resolved);

/* The vDSO that is mapped in this process. Empty if there is none. */
struct text vdso_bytes(void);

typedef VECTOR(struct loaded_module {
	struct text name;
	uint64_t start, size;
}) loaded_modules;

/* From the text of /proc/modules, which it borrows: those with addresses, in order and apart. */
void loaded_modules_parse(struct text list, loaded_modules *out);
