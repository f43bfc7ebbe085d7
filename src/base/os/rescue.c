#include "base/os/rescue.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/warnings.h"

#define NAME_ATTEMPTS 100

static bool atomic_file_is_at(const struct atomic_file *file, const char *path)
{
	struct stat own, there;

	return !fstat(file->fd, &own) && !lstat(path, &there) && own.st_dev == there.st_dev &&
	       own.st_ino == there.st_ino;
}

/* Brings `name` up to date. False if the file has none any more. */
static bool atomic_file_locate(struct atomic_file *file)
{
	AUTO_FREE char *link =
		string_format(OWN_FILES "/%d", file->has_follower ? file->follower : file->fd);
	char path[PATH_MAX] = "";

	if (atomic_file_is_at(file, file->name))
		return true;
	if (readlink(link, path, sizeof(path) - 1) < 0 || !atomic_file_is_at(file, path))
		return false;
	free(file->name);
	file->name = string_copy(path);
	return true;
}

/* Fails with EEXIST if the name is taken. */
static struct error *atomic_file_move(struct atomic_file *file, const char *from, const char *to)
{
	int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);

	if (result && errno == EINVAL) /* NFS lacks the flag */
		result = access(to, F_OK) ? rename(from, to) : (errno = EEXIST, -1);
	if (result)
		return error_system(errno, "cannot write %s", to);
	free(file->name);
	file->name = string_copy(to);
	return NULL;
}

void atomic_file_set_aside(struct atomic_file *file)
{
	AUTO_FREE char *aside = string_format("%s-%d-part.tmp", file->path, getpid());

	if (atomic_file_is_at(file, file->path))
		error_free(atomic_file_move(file, file->path, aside));
}

/* The kernel gives no new name to a file that has lost its last, so this makes a copy. */
static struct error *atomic_file_copy(struct atomic_file *file, const char *to)
{
	CLEANUP(atomic_file_close) struct atomic_file copy = { 0 };
	struct stat status = { 0 };
	ssize_t count;

	if (!lstat(to, &status))
		return error_system(EEXIST, "cannot write %s", to);
	fstat(file->fd, &status);
	copy.path = string_copy(to);
	copy.fd = atomic_file_create(&copy, status.st_mode & ACCESSPERMS);
	if (copy.fd < 0)
		return error_system(errno, "cannot write %s", to);
	for (off_t offset = 0; (count = sendfile(copy.fd, file->fd, &offset, 1024 * MIB));)
		if (count < 0 && errno != EINTR)
			return error_system(errno, "cannot write %s", to);
	TRY(atomic_file_link(&copy));
	return atomic_file_move(file, copy.temporary, to);
}

static struct error *atomic_file_place(struct atomic_file *file, const char *wanted)
{
	for (unsigned attempt = 0;; attempt++) {
		AUTO_FREE char *name =
			!attempt     ? string_copy(wanted) :
			attempt == 1 ? string_format("%s.%d", wanted, getpid()) :
				       string_format("%s.%d-%u", wanted, getpid(), attempt);
		bool is_moved = atomic_file_locate(file) &&
				!warnings_absorb(NULL, atomic_file_move(file, file->name, name));

		/* Another recorder may have taken the old name in between. */
		if (is_moved && atomic_file_is_at(file, name))
			return NULL;
		struct error *error = atomic_file_copy(file, name);

		if (!error || error->code != EEXIST || attempt == NAME_ATTEMPTS)
			return error;
		error_free(error);
	}
}

struct error *atomic_file_rescue(struct atomic_file *file, const char *wanted)
{
	if (!file->name)
		return NULL;
	AUTO_FREE char *old = string_format("%s.old", file->path);
	bool is_in_place = atomic_file_is_at(file, file->name);

	/* As PATH.old, it would last only until the next recording. */
	if (is_in_place ? !wanted : !atomic_file_is_at(file, old) && atomic_file_locate(file))
		return NULL;
	wanted = wanted ?: file->path;
	const char *base = text_basename(text_of(wanted)).data;
	AUTO_FREE char *spare = string_format("%s/%s", scratch_folder(), base);
	struct error *error = atomic_file_place(file, wanted);

	if (error && warnings_absorb(NULL, atomic_file_place(file, base)) &&
	    warnings_absorb(NULL, atomic_file_place(file, spare)))
		return error_prefix(error, "%s was replaced or deleted meanwhile, and %s",
				    file->path,
				    atomic_file_locate(file) ? "has no lasting name" : "is lost");
	error_free(error);
	return NULL;
}
