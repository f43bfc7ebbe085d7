/*
 * Bounds what recorders add to the build-id cache. A stamp holds "FILE INODE AUTHOR", and its time
 * is that of the entry's last use. perf adds a file, "probes", to each binary's entry that it
 * wants, even one that is there already, so an entry is only perch's while it has just that FILE.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/folder.h"
#include "binary/files/cache.h"

#define STAMPS "/.perch"
#define AGE_LIMIT ((time_t)30 * 24 * 3600)
#define SIZE_LIMIT (UINT64_C(2048) * MIB)
/* What has just been recorded is about to be read, however large it is. */
#define AGE_SPARED 600

struct stamp {
	struct build_id id;
	time_t used_at;
	uid_t author;
	uint64_t size; /* that removing the entry would free */
	bool is_intact; /* the entry still has the file that was written */
};

/* NULL if there is no cache. */
static char *stamp_path(const struct build_id *id)
{
	AUTO_FREE char *folder = cache_folder();
	struct buffer path = { 0 };

	if (!folder)
		return NULL;
	buffer_format(&path, "%s" STAMPS "/", folder);
	build_id_format(id, &path);
	return buffer_take(&path);
}

static bool entry_status(const struct build_id *id, struct text file, struct stat *status)
{
	AUTO_FREE char *folder = cache_folder();
	AUTO_FREE char *suffix = string_format("/%.*s", TEXT_ARGS(file));
	AUTO_FREE char *path = build_id_path(folder, id, suffix);

	return !lstat(path, status);
}

static struct stamp stamp_read(const struct build_id *id)
{
	AUTO_FREE char *path = stamp_path(id);
	AUTO_FREE char *line = path ? file_read_value("%s", path) : NULL;
	struct text rest = text_of(line ?: ""), file, inode, author;
	struct stamp stamp = { *id };
	struct stat status;
	uint64_t number;

	if (!path || !text_word(&rest, &file) || !text_word(&rest, &inode) ||
	    !text_word(&rest, &author) || !text_number(author, 10, &number) || stat(path, &status))
		return stamp;
	stamp.author = (uid_t)number;
	stamp.used_at = status.st_mtime;
	stamp.is_intact = text_number(inode, 10, &number) && entry_status(id, file, &status) &&
			  status.st_ino == number;
	if (stamp.is_intact && status.st_nlink == 1)
		stamp.size = (uint64_t)status.st_size;
	return stamp;
}

static int lock_take(const char *folder, int lock_flags)
{
	AUTO_FREE char *path = string_format("%s" STAMPS, folder);
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX | lock_flags)))
		file_close(&fd);
	return fd;
}

int cache_lock(const char *folder)
{
	AUTO_FREE char *stamps = string_format("%s" STAMPS, folder);

	mkdir(stamps, 0755);
	return lock_take(folder, 0);
}

void cache_stamp(const struct build_id *id, const char *file, uid_t author)
{
	CLEANUP(atomic_file_close) struct atomic_file atomic_file = { 0 };
	AUTO_FREE char *path = stamp_path(id);
	struct stat status;

	if (!path || !entry_status(id, text_of(file), &status))
		return;
	AUTO_FREE char *line = string_format("%s %lu %u\n", file, status.st_ino, author);

	unlink(path);
	error_free(atomic_file_open(&atomic_file, path, 0644)                   ?:
			   file_write(atomic_file.fd, path, line, strlen(line)) ?:
			   atomic_file_publish(&atomic_file, false));
}

void cache_unstamp(const struct build_id *id)
{
	AUTO_FREE char *path = stamp_path(id);

	if (path)
		unlink(path);
}

void cache_touch(const struct build_id *id)
{
	AUTO_FREE char *path = stamp_path(id);

	if (path)
		utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
}

uid_t cache_author(const struct build_id *id)
{
	return stamp_read(id).author;
}

static bool stamp_is_alone(const struct stamp *stamp)
{
	CLEANUP(arena_free) struct arena arena = { 0 };
	AUTO_FREE char *folder = cache_folder();
	struct names files = { 0 };

	if (!stamp->is_intact)
		return false;
	AUTO_FREE char *entry = build_id_path(folder, &stamp->id, "");
	bool is_alone = folder_list(&files, &arena, "%s", entry) && files.all.count == 1;

	vector_free(&files.all);
	return is_alone;
}

bool cache_is_recorders(const struct build_id *id)
{
	struct stamp stamp = stamp_read(id);

	return stamp_is_alone(&stamp);
}

/* Removes the folders above `path` that are empty, as long as they are inside `top`. */
static void folders_remove(char *path, const char *top)
{
	size_t length = strlen(top);

	if (strncmp(path, top, length) != 0 || path[length] != '/')
		return;
	for (char *slash; (slash = strrchr(path, '/')) > path + length;) {
		*slash = '\0';
		if (rmdir(path))
			return;
	}
}

static void entry_remove(const char *folder, const struct build_id *id)
{
	AUTO_FREE char *top = realpath(folder, NULL);
	AUTO_FREE char *link = build_id_path(folder, id, "");
	AUTO_FREE char *entry = realpath(link, NULL);

	error_free(cache_remove(id));
	folders_remove(link, folder);
	if (top && entry)
		folders_remove(entry, top);
}

static int stamp_compare(const void *a, const void *b)
{
	return COMPARE(((const struct stamp *)b)->used_at, ((const struct stamp *)a)->used_at);
}

void cache_trim(void)
{
	AUTO_VECTOR VECTOR(struct stamp) stamps = { 0 };
	CLEANUP(arena_free) struct arena arena = { 0 };
	AUTO_FREE char *folder = cache_folder();
	/* Whoever holds the lock is going to trim. */
	AUTO_CLOSE int lock = folder ? lock_take(folder, LOCK_NB) : -1;
	struct names names = { 0 };
	time_t now = time(NULL);
	struct build_id id;
	uint64_t size = 0;

	if (lock < 0)
		return;
	folder_list(&names, &arena, "%s" STAMPS, folder);
	vector_each(name, &names.all)
		if (build_id_parse(text_of(*name), &id))
			vector_push(&stamps, stamp_read(&id));
	vector_free(&names.all);
	vector_sort(&stamps, stamp_compare);
	vector_each(stamp, &stamps) {
		time_t age = now - stamp->used_at;

		size += stamp->size;
		if (age < AGE_SPARED || (age < AGE_LIMIT && size <= SIZE_LIMIT))
			continue;
		if (stamp_is_alone(stamp))
			entry_remove(folder, &stamp->id);
		cache_unstamp(&stamp->id);
	}
}
