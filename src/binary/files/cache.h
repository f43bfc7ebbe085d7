/*
 * perf's build-id cache, in $PERF_BUILDID_DIR or ~/.debug. An entry is the folder PATH/BUILD-ID,
 * and .build-id/BU/ILD-ID links to it. Paths that these functions return belong to the caller.
 */
#pragma once

#include <sys/types.h>

#include "base/build_id.h"
#include "base/error.h"

#define DEBUG_FOLDER "/usr/lib/debug"

struct image;
struct modules;

/* Who wants a file in the cache. What a recorder adds may be removed again, by cache_trim(). */
enum cache_purpose {
	CACHE_FOR_RECORDING,
	CACHE_FOR_USER,
	CACHE_REPLACING, /* for the user, in place of a file with the same build-id */
};

/* Whether the user has asked for no cache, by naming /dev/null as its folder. */
bool cache_is_off(void);
/* NULL if there is no cache. */
char *cache_folder(void);
/* Makes the folders in it that lead to `path`. */
MUST_USE struct error *cache_make_folders(char *path);

/* The path of "elf", "debug", "vdso" or "kallsyms" in an entry. NULL if there is no such file. */
char *cache_find(const struct build_id *id, const char *file);
/* Whether there is such a file, and it has not been overwritten through a hard link. */
bool cache_holds(const struct build_id *id, const char *file);
/* From the hexadecimal digits of a name in the cache. */
bool build_id_parse(struct text digits, struct build_id *id);
/* "FOLDER/.build-id/ab/cdef...SUFFIX" */
char *build_id_path(const char *folder, const struct build_id *id, const char *suffix);

/* Adds an ELF file, unless the cache has it. */
MUST_USE struct error *cache_add_file(const char *path, enum cache_purpose purpose);
/* The same for one that is open, and was found at the absolute `path`. */
MUST_USE struct error *cache_add_image(const struct image *image, const char *path,
				       enum cache_purpose purpose);
/* For a recording: puts it beside the binary from `path`, even if it has code too. */
MUST_USE struct error *cache_add_debug_file(const struct image *image, const char *path);
/*
 * debuginfod.c: adds the build that a recording had at `path`. With `may_download`, one that is no
 * longer there is asked of DEBUGINFOD_URLS.
 */
MUST_USE struct error *cache_add_build(struct modules *modules, const struct build_id *id,
				       const char *path, bool may_download);
/* These add this machine's. The first call for a kernel takes 50 ms. */
MUST_USE struct error *cache_add_vdso(void);
MUST_USE struct error *cache_add_kallsyms(void);

/* Calls `visit` for each entry, in the order of the build-ids. `path` is the original file's. */
typedef struct error *cache_visitor(void *context, const struct build_id *id, const char *path);
MUST_USE struct error *cache_each(cache_visitor *visit, void *context);
MUST_USE struct error *cache_remove(const struct build_id *id);

/*
 * cache_trim.c: a stamp, .perch/BUILD-ID, says that a recorder made an entry, and when it was last
 * used. None of this fails: an entry without a stamp just stays.
 */
/* Waits for other writers. Closing the descriptor, which may be -1, lets them go on. */
int cache_lock(const char *folder);
/* `file` has just been written to the entry, from one that `author` owned. */
void cache_stamp(const struct build_id *id, const char *file, uid_t author);
void cache_unstamp(const struct build_id *id);
void cache_touch(const struct build_id *id);
/* Whether the entry holds nothing but what a recorder put there. */
bool cache_is_recorders(const struct build_id *id);
/* Who owned the file that a recorder copied. 0 if that is not known. */
uid_t cache_author(const struct build_id *id);
/* Removes the recorders' entries that were used longest ago. */
void cache_trim(void);
