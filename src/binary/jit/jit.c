/*
 * The files in which JIT compilers name their code: perf maps and jitdumps. A perf map is found by
 * a pid alone, and pids are used again, so its time of change must fit its process.
 */
#include "binary/jit/jit.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "binary/names/embedded.h"

/* Files are stamped by a clock that ticks every few milliseconds, or on some systems seconds. */
#define STAMP_LAG (20 * NS_PER_MS)
#define COARSE_STAMP_LAG (2 * NS_PER_SECOND)
#define STAT_START_TIME 22 /* numbered as in proc(5) */

/* Stored problems are told apart by these, which earlier releases have written too. */
#define SAYS_MISSING "have the JIT compiler write it"
#define SAYS_FOREIGN "belongs to another user"
#define SAYS_FORBIDDEN "is not used, because"

/* The time of day, or 0 if there is no such process. */
static uint64_t process_start(uint32_t pid)
{
	AUTO_FREE char *line = file_read_value("/proc/%u/stat", pid);
	struct text rest = text_of(line ? strrchr(line, ')') ?: "" : ""), word = { 0 };
	uint64_t ticks;

	for (unsigned field = 2; field <= STAT_START_TIME; field++)
		text_word(&rest, &word);
	if (!text_number(word, 10, &ticks))
		return 0;
	uint64_t now = clock_now(CLOCK_REALTIME);

	return now - clock_now(CLOCK_BOOTTIME) +
	       ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

/* A perf map is named after the pid that the process has in its own namespace. */
void jit_attach(struct module_state *state, const char *status)
{
	uint32_t pid = state->key.pid;
	AUTO_FREE char *own_map = string_format("/tmp/perf-%u.map", pid);
	AUTO_BUFFER struct buffer path = { 0 };

	buffer_add_string(&path, state->root ?: "");
	if (strcmp(own_map, state->module.path) != 0)
		buffer_add_string(&path, state->module.path);
	else
		buffer_format(&path, "/tmp/perf-%lu.map", status_number(status, "\nNSpid:", pid));
	jit_of(state)->live_path = arena_string(&state->arena, buffer_text(&path));
	jit_of(state)->born_at = process_start(pid) ?: jit_of(state)->born_at;
}

void module_describe_process(struct module *map, const struct jit_process *process)
{
	struct module_state *state = state_of(map);
	struct jit_file *file = jit_of(state);
	const struct module_state *parent = state_of(process->parent_map);

	if (process->dump)
		file->dump = state_of(process->dump);
	/* A recorder has two replays. */
	AUTO_LOCK(&state->lock);
	/* A child that was not seen in time is taken to have had its parent's user. */
	if (state->has_ended && !state->user && parent && parent->user)
		state->user = parent->user;
	if (!file->is_described) {
		file->born_at = file->born_at ?: process->born_at;
		file->recorded_from = process->recorded_from;
		file->recorded_until = process->recorded_until;
	}
	file->is_described = true;
}

bool modules_were_recorded_at(const struct modules *modules, uint64_t time, uint64_t margin)
{
	uint64_t written = (uint64_t)modules->options.recorded_before * NS_PER_SECOND;

	return modules->options.live ||
	       (modules->is_same_host && written && time - written + margin < 2 * margin);
}

/*
 * After the recording, its process may still run, and then shows its container and its user.
 * Returns when a later process with that pid began, or 0.
 */
static uint64_t process_revisit(struct module_state *state)
{
	const struct module_options *options = &state->set->options;
	uint64_t start = state->set->is_same_host ? process_start(state->key.pid) : 0;
	uint64_t written = ((uint64_t)options->recorded_before + 1) * NS_PER_SECOND;

	if (!start ||
	    (options->recorded_before && start > (jit_of(state)->recorded_until ?: written)))
		return start;
	AUTO_FREE char *status = file_read_value("/proc/%u/status", state->key.pid);
	AUTO_FREE char *root = string_format("/proc/%u/root", state->key.pid);
	AUTO_FREE char *folder = string_format("%s/tmp", root);
	struct stat theirs, ours;

	if (!stat(folder, &theirs) && !stat("/tmp", &ours) && !file_is_same(&theirs, &ours))
		state->root = arena_string(&state->arena, text_of(root));
	state->user = user_of_process(status, &state->arena);
	jit_attach(state, status);
	return 0;
}

/* --symfs is tried first, but these files are more often left where they were written. */
static char *jit_find_copy(const struct module_state *state)
{
	char *copy = string_format("%s%s", state->set->options.symfs, state->module.path);

	if (*state->set->options.symfs && !access(copy, F_OK))
		return copy;
	free(copy);
	return NULL;
}

static struct error *jit_open_any(const struct module_state *state, const char *copy, int *fd)
{
	struct rights rights = { state->root, state->user };
	bool is_held = state->held_fd >= 0;

	/* A perf map may have been deleted and written anew, or renamed into place. */
	if (is_held && module_is(&state->module, TRAIT_ANONYMOUS))
		error_free(rights_open_mapped(&rights, jit_of(state)->live_path, fd));
	if (is_held && *fd < 0)
		*fd = fcntl(state->held_fd, F_DUPFD_CLOEXEC, 0);
	if (is_held)
		return *fd < 0 ? error_system(errno, "cannot read %s", state->module.path) : NULL;
	/* A map from a container may have been copied out under the pid that we know. */
	if (jit_of(state)->live_path &&
	    (state->set->options.live || !access(jit_of(state)->live_path, F_OK)))
		return rights_open_mapped(&rights, jit_of(state)->live_path, fd);
	return rights_open_mapped(&rights, copy ?: state->module.path, fd);
}

static int jit_open(struct module_state *state, const char *copy, const char *remedy,
		    struct stat *status)
{
	int fd = -1;
	struct error *error = jit_open_any(state, copy, &fd);

	jit_of(state)->is_missing = error && error->code == ENOENT;
	if (error && error->code == EPERM)
		module_fault(state, error);
	else if (error)
		module_lack(state, error_advise(error, "%s", remedy));
	else if (!fstat(fd, status))
		state->author = status->st_uid;
	return fd;
}

static int jitdump_open(struct module_state *state)
{
	AUTO_FREE char *copy = jit_find_copy(state);

	return jit_open(state, copy, "put it back, or record again", &(struct stat){ 0 });
}

/* Whether the recorder has read all there is in the file, or was not allowed to. */
static bool recorder_has_judged(const struct module_state *state, uint64_t changed_at)
{
	const char *problem = state->embedded->problem ?: "";
	uint64_t written = (uint64_t)state->set->options.recorded_before * NS_PER_SECOND;

	return strstr(problem, SAYS_FORBIDDEN) ||
	       (!embedded_is_partial(state) &&
		changed_at < (jit_of(state)->recorded_until ?: written) &&
		!strstr(problem, SAYS_MISSING) && !strstr(problem, SAYS_FOREIGN));
}

/* A map that the recorder did not find cannot have been there before it. */
static uint64_t earliest_change(const struct module_state *state, bool is_copy)
{
	bool was_missing =
		state->embedded && !is_copy && strstr(state->embedded->problem ?: "", SAYS_MISSING);

	return jit_of(state)->born_at ?: was_missing ? jit_of(state)->recorded_from : 0;
}

int perf_map_open(struct module_state *state)
{
	const struct module_options *options = &state->set->options;
	const char *path = state->module.path;
	AUTO_FREE char *copy = jit_find_copy(state);
	uint64_t reused_at = options->live || copy ? 0 : process_revisit(state);
	struct stat status = { 0 };
	int fd = jit_open(state, copy,
			  SAYS_MISSING ", as with node --perf-basic-prof, python -X perf, or "
				       "jcmd PID Compiler.perfmap while Java still runs",
			  &status);
	uint64_t changed_at =
		(uint64_t)status.st_mtime * NS_PER_SECOND + (uint64_t)status.st_mtim.tv_nsec;
	uint64_t lag = status.st_mtim.tv_nsec ? STAMP_LAG : COARSE_STAMP_LAG;

	if (fd < 0)
		return -1;
	if (state->embedded && !copy && recorder_has_judged(state, changed_at))
		jit_of(state)->is_missing = true;
	else if (changed_at + lag < earliest_change(state, copy))
		module_lack(state, error_new("%s is older than its process, so an earlier one with "
					     "that pid left it; have this one write a new map",
					     path));
	else if (reused_at && changed_at >= reused_at)
		module_lack(state, error_new("%s was written while a later process had that pid; "
					     "point --symfs at a copy of the recorded one's",
					     path));
	/* Anybody can put a file of a perf map's name in /tmp. */
	else if (!options->force && status.st_uid && status.st_uid != geteuid() &&
		 (!state->user || status.st_uid != state->user->uid))
		module_fault(state,
			     error_new("%s " SAYS_FOREIGN ": use -f to read it anyway", path));
	else
		return fd;
	file_close(&fd);
	return -1;
}

/* Reads the jitdump at first, and with `read_on` what it has gained. The caller holds `lock`. */
struct jitdump *jit_dump(struct module_state *state, bool read_on)
{
	struct jit_file *file = jit_of(state);

	if (file->jitdump && !read_on)
		return file->jitdump;
	AUTO_CLOSE int fd = jitdump_open(state);

	file->jitdump = file->jitdump ?: jitdump_new();
	if (fd >= 0)
		module_fault(state, jitdump_read(file->jitdump, fd, state->module.path));
	return file->jitdump;
}

/*
 * Whether to take a dump's loads from its file, although the recording has some. The file knows
 * more if the recorder did not see its end, but must be the same dump.
 */
static bool dump_goes_on(struct module_state *state)
{
	const struct jit_loads *stored = &state->embedded->loads;
	bool is_partial = embedded_is_partial(state);

	if (!is_partial && !strstr(state->embedded->problem ?: "", JITDUMP_SAYS_CUT))
		return false;
	const struct jit_loads *loads = jitdump_loads(jit_dump(state, is_partial));

	if (!loads->count || !stored->count)
		return loads->count;
	return loads->items->time == stored->items->time;
}

size_t jit_loads_copy(const struct jit_loads *all, size_t first, struct jit_load *loads,
		      size_t room)
{
	size_t count = first < all->count ? MIN_OF(room, all->count - first) : 0;

	if (count)
		memcpy(loads, all->items + first, count * sizeof(*loads));
	return count;
}

static size_t dump_loads(struct module_state *state, size_t first, struct jit_load *loads,
			 size_t room)
{
	AUTO_LOCK(&state->lock);

	if (state->embedded && !first)
		state->is_confirmed = dump_goes_on(state);
	if (state->embedded && !state->is_confirmed)
		return jit_loads_copy(&state->embedded->loads, first, loads, room);
	return jit_loads_copy(jitdump_loads(jit_dump(state, state->set->options.live)), first,
			      loads, room);
}

void module_warn_of_ticks(struct module *dump)
{
	if (!state_of(dump)->embedded)
		warnings_add(state_of(dump)->set->options.warnings,
			     "%s is stamped in the processor's ticks, which the recording cannot "
			     "convert, so reused addresses have their last names: use 'perch "
			     "record', or unset JITDUMP_USE_ARCH_TIMESTAMP",
			     dump->path);
}

static const char *dump_problem(struct module_state *state)
{
	if (state->embedded && !state->is_confirmed)
		return state->embedded->problem;
	AUTO_LOCK(&state->lock);
	const char *cut = jitdump_cut(jit_dump(state, false), state->module.path);

	return state->fault ?: state->lack ?: cut;
}

bool module_has_perf_map(struct module *map)
{
	struct module_state *state = state_of(map);
	AUTO_FREE char *copy = jit_find_copy(state);
	const char *path = state->set->options.live ? jit_of(state)->live_path : map->path;

	return state->embedded || copy || state->held_fd >= 0 || !access(path, F_OK);
}

bool module_is_only_memory(struct module *file)
{
	return !state_of(file)->embedded && !state_of(file)->expected.size &&
	       !module_has_binary(file);
}

static const struct symbol *dump_symbol(struct module_state *state, uint64_t offset)
{
	AUTO_LOCK(&state->lock);

	return jitdump_symbol(jit_dump(state, false), offset);
}

static struct source_chain dump_source(struct module_state *state, uint64_t offset, bool with_lines)
{
	AUTO_LOCK(&state->lock);

	(void)with_lines;
	return jitdump_source(jit_dump(state, false), offset);
}

static bool dump_unwind_row(struct module_state *state, uint64_t offset, struct cfi_row *row)
{
	AUTO_LOCK(&state->lock);

	return module_may_read_files(state) && jitdump_row(jit_dump(state, false), offset, row);
}

static struct code dump_code(struct module_state *state, uint64_t offset)
{
	AUTO_LOCK(&state->lock);
	struct code code = jitdump_code(jit_dump(state, false), offset, -1);
	AUTO_CLOSE int fd = code.size ? -1 : jitdump_open(state);

	return fd < 0 ? code : jitdump_code(jit_of(state)->jitdump, offset, fd);
}

static void dump_clear(struct module_state *state)
{
	jitdump_free(jit_of(state)->jitdump);
}

const struct module_ops jitdump_ops = {
	.traits = TRAIT_GENERATED | TRAIT_ANNOUNCED,
	.own_size = sizeof(struct jit_file),
	.attach = live_attach_jit,
	.symbol = dump_symbol,
	.source = dump_source,
	.unwind_row = dump_unwind_row,
	.code = dump_code,
	.loads = dump_loads,
	.problem = dump_problem,
	.clear = dump_clear,
};
