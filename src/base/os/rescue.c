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

static bool draft_is_at(const struct draft *draft, const char *path)
{
	struct stat own, there;

	return !fstat(draft->fd, &own) && !lstat(path, &there) && own.st_dev == there.st_dev &&
	       own.st_ino == there.st_ino;
}

/* Brings `name` up to date. False if the file has none any more. */
static bool draft_locate(struct draft *draft)
{
	AUTO_FREE char *link =
		string_format(OWN_FILES "/%d", draft->has_follower ? draft->follower : draft->fd);
	char path[PATH_MAX] = "";

	if (draft_is_at(draft, draft->name))
		return true;
	if (readlink(link, path, sizeof(path) - 1) < 0 || !draft_is_at(draft, path))
		return false;
	free(draft->name);
	draft->name = string_copy(path);
	return true;
}

/* Fails with EEXIST if the name is taken. */
static struct error *draft_move(struct draft *draft, const char *from, const char *to)
{
	int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);

	if (result && errno == EINVAL) /* NFS lacks the flag */
		result = access(to, F_OK) ? rename(from, to) : (errno = EEXIST, -1);
	if (result)
		return error_system(errno, "cannot write %s", to);
	free(draft->name);
	draft->name = string_copy(to);
	return NULL;
}

void draft_set_aside(struct draft *draft)
{
	AUTO_FREE char *aside = string_format("%s.%d-part.tmp", draft->path, getpid());

	if (draft_is_at(draft, draft->path))
		error_free(draft_move(draft, draft->path, aside));
}

/* The kernel gives no new name to a file that has lost its last, so this makes a copy. */
static struct error *draft_copy(struct draft *draft, const char *to)
{
	CLEANUP(draft_close) struct draft copy = { 0 };
	struct stat status = { 0 };
	ssize_t count;

	if (!lstat(to, &status))
		return error_system(EEXIST, "cannot write %s", to);
	fstat(draft->fd, &status);
	copy.path = string_copy(to);
	copy.fd = draft_create(&copy, status.st_mode & ACCESSPERMS);
	if (copy.fd < 0)
		return error_system(errno, "cannot write %s", to);
	for (off_t offset = 0; (count = sendfile(copy.fd, draft->fd, &offset, 1024 * MIB));)
		if (count < 0 && errno != EINTR)
			return error_system(errno, "cannot write %s", to);
	TRY(draft_link(&copy));
	return draft_move(draft, copy.temporary, to);
}

static struct error *draft_place(struct draft *draft, const char *wanted)
{
	for (unsigned attempt = 0;; attempt++) {
		AUTO_FREE char *name =
			!attempt     ? string_copy(wanted) :
			attempt == 1 ? string_format("%s.%d", wanted, getpid()) :
				       string_format("%s.%d-%u", wanted, getpid(), attempt);
		bool is_moved = draft_locate(draft) &&
				!warnings_absorb(NULL, draft_move(draft, draft->name, name));

		/* Another recorder may have taken the old name in between. */
		if (is_moved && draft_is_at(draft, name))
			return NULL;
		struct error *error = draft_copy(draft, name);

		if (!error || error->code != EEXIST || attempt == NAME_ATTEMPTS)
			return error;
		error_free(error);
	}
}

struct error *draft_rescue(struct draft *draft, const char *wanted)
{
	if (!draft->name)
		return NULL;
	AUTO_FREE char *old = string_format("%s.old", draft->path);
	bool is_in_place = draft_is_at(draft, draft->name);

	/* As PATH.old, it would last only until the next recording. */
	if (is_in_place ? !wanted : !draft_is_at(draft, old) && draft_locate(draft))
		return NULL;
	wanted = wanted ?: draft->path;
	const char *base = text_basename(text_of(wanted)).data;
	AUTO_FREE char *spare = string_format("%s/%s", scratch_folder(), base);
	struct error *error = draft_place(draft, wanted);

	if (error && warnings_absorb(NULL, draft_place(draft, base)) &&
	    warnings_absorb(NULL, draft_place(draft, spare)))
		return error_prefix(error, "%s was replaced or deleted meanwhile, and %s",
				    draft->path,
				    draft_locate(draft) ? "has no lasting name" : "is lost");
	error_free(error);
	return NULL;
}
