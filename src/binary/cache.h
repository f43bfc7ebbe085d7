/*
 * perf's build-id cache, in $PERF_BUILDID_DIR or ~/.debug. An entry is the folder PATH/BUILD-ID,
 * and .build-id/BU/ILD-ID links to it. Paths that these functions return belong to the caller.
 */
#pragma once

#include "base/build_id.h"
#include "base/error.h"

#define DEBUG_FOLDER "/usr/lib/debug"

struct image;

/* The path of "elf", "debug", "vdso" or "kallsyms" in an entry. NULL if there is no such file. */
char *cache_find(const struct build_id *id, const char *file);
/* "FOLDER/.build-id/ab/cdef...SUFFIX" */
char *build_id_path(const char *folder, const struct build_id *id, const char *suffix);

/*
 * Adds an ELF file, unless the cache has it. It is an error if the file is not the build `id`,
 * unless `id` is NULL. With `replace`, the file takes the place of one with the same build-id.
 */
MUST_USE struct error *cache_add_file(const char *path, const struct build_id *id, bool replace);
/* The same for one that is open, and was found at the absolute `path`. */
MUST_USE struct error *cache_add_image(const struct image *image, const char *path, bool replace);
/* These add this machine's. The first call for a kernel takes 50 ms. */
MUST_USE struct error *cache_add_vdso(void);
MUST_USE struct error *cache_add_kallsyms(void);

/* Calls `visit` for each entry, in the order of the build-ids. `path` is the original file's. */
typedef struct error *cache_visitor(void *context, const struct build_id *id, const char *path);
MUST_USE struct error *cache_each(cache_visitor *visit, void *context);
MUST_USE struct error *cache_remove(const struct build_id *id);
