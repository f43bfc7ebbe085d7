/* The files in which JIT compilers name their code: perf maps and jitdumps. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "binary/jitdump.h"
#include "binary/state.h"

/* --symfs is tried first, but these files are more often left where they were written. */
static struct error *jit_open_any(const struct module_state *state, int *fd)
{
	AUTO_FREE char *copy = string_format("%s%s", state->set->options.symfs, state->module.path);
	struct rights rights = { state->root, state->user };

	if (state->held_fd >= 0) {
		*fd = fcntl(state->held_fd, F_DUPFD_CLOEXEC, 0);
		return *fd < 0 ? error_system(errno, "cannot read %s", state->module.path) : NULL;
	}
	if (state->live_path)
		return rights_open_mapped(&rights, state->live_path, fd);
	return rights_open_mapped(&rights, access(copy, F_OK) ? state->module.path : copy, fd);
}

int jit_open(struct module_state *state, const char *remedy)
{
	struct stat status = { 0 };
	int fd = -1;
	struct error *error = jit_open_any(state, &fd);

	if (error && error->code == EPERM) {
		module_fault(state, error);
		return -1;
	}
	if (error) {
		module_lack(state, error_advise(error, "%s", remedy));
		return -1;
	}
	fstat(fd, &status);
	state->author = status.st_uid;
	/* Anybody can put a file of a perf map's name in /tmp. */
	if (state->module.kind == MODULE_PERF_MAP && !state->set->options.force && status.st_uid &&
	    status.st_uid != geteuid() && (!state->user || status.st_uid != state->user->uid)) {
		module_fault(state,
			     error_new("%s belongs to another user: use -f to read it anyway",
				       state->module.path));
		file_close(&fd);
	}
	return fd;
}

struct jitdump *jit_dump(struct module_state *state, bool read_on)
{
	if (state->jitdump && !read_on)
		return state->jitdump;
	AUTO_CLOSE int fd = jit_open(state, "put it back, or record again");

	if (!state->jitdump)
		state->jitdump = jitdump_new();
	if (fd >= 0)
		module_fault(state, jitdump_read(state->jitdump, fd, state->module.path));
	return state->jitdump;
}
