/* The files in which JIT compilers name their code: perf maps and jitdumps. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "binary/jitdump.h"
#include "binary/state.h"

#define PERF_MAP_SIZE_LIMIT (2048 * MIB)

/* --symfs is tried first, but these files are more often left where they were written. */
static struct error *jit_open_any(const struct module_state *state, int *fd)
{
	AUTO_FREE char *copy = string_format("%s%s", state->set->options.symfs, state->module.path);

	if (state->held_fd >= 0) {
		*fd = fcntl(state->held_fd, F_DUPFD_CLOEXEC, 0);
		return *fd < 0 ? error_system(errno, "cannot read %s", state->module.path) : NULL;
	}
	if (state->live_path)
		return file_open_regular(state->live_path, fd);
	return file_open_regular(access(copy, F_OK) ? state->module.path : copy, fd);
}

/* Returns a descriptor, or -1 after noting why. */
static int jit_open(struct module_state *state, const char *remedy)
{
	struct stat status;
	int fd = -1;
	struct error *error = jit_open_any(state, &fd);

	if (error) {
		module_lack(state, error_advise(error, "%s", remedy));
		return -1;
	}
	/* Anybody can put a file of a perf map's name in /tmp. */
	if (state->module.kind == MODULE_PERF_MAP && !state->set->options.force &&
	    !fstat(fd, &status) && status.st_uid && status.st_uid != geteuid() &&
	    status.st_uid != state->owner) {
		module_fault(state,
			     error_new("%s belongs to another user: use -f to read it anyway",
				       state->module.path));
		file_close(&fd);
	}
	return fd;
}

/* "START SIZE NAME", in hexadecimal. The byte after the line is overwritten. */
static bool perf_map_add(struct symbols *symbols, struct text line)
{
	struct text word;
	uint64_t start, size;

	if (!text_word(&line, &word) || !text_number(word, 16, &start) ||
	    !text_word(&line, &word) || !text_number(word, 16, &size))
		return false;
	line = text_trim(line);
	if (line.length) {
		((char *)line.data)[line.length] = '\0';
		symbols_add(symbols, start, size, line.data, RANK_GLOBAL);
	}
	return true;
}

void perf_map_load_symbols(struct module_state *state)
{
	AUTO_CLOSE int fd = jit_open(state, "have the JIT compiler write it, as with "
					    "node --perf-basic-prof or python -X perf");
	size_t bad_count = 0;

	if (fd < 0)
		return;
	module_fault(state,
		     file_read_open(fd, state->module.path, PERF_MAP_SIZE_LIMIT, &state->text));
	struct text rest = { buffer_string(&state->text), state->text.length };
	bool is_cut = !text_ends(rest, "\n");

	state->symbols.later_wins = true;
	for (struct text line; text_line(&rest, &line);) {
		/* A process that is running, or was killed, can leave half a line at the end. */
		if (!perf_map_add(&state->symbols, line) &&
		    (rest.length || !is_cut || !state->symbols.candidates.count))
			bad_count++;
	}
	if (bad_count)
		module_fault(state,
			     error_new("%s is damaged: skipped %zu line%s not of the form "
				       "\"START SIZE NAME\"",
				       state->module.path, bad_count, bad_count == 1 ? "" : "s"));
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
