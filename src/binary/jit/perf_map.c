/*
 * A perf map has no times. A recorder dates its lines by watching it grow, and each line that
 * shares addresses with another then becomes a load, as in a jitdump, at offsets of its own.
 */
#include <errno.h>
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "binary/cfi/cfi_infer.h"
#include "binary/jit/jit.h"
#include "binary/names/embedded.h"

#define PERF_MAP_SIZE_LIMIT (2048 * MIB)
/* No user code has such an address. */
#define FIRST_DATED_OFFSET (UINT64_C(1) << 63)
/* A trampoline returns within this many bytes. */
#define TRAMPOLINE_SIZE 16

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

/* Whether the file still has one of the recording's functions, and so is the same process's. */
static bool perf_map_continues(const struct module_state *state)
{
	const struct symbols *stored = &state->embedded->symbols;
	bool has_any = false;

	vector_each(line, &stored->candidates)
		if (line->start < FIRST_DATED_OFFSET)
			has_any = true;
	vector_each(line, &state->symbols.candidates) {
		const struct symbol *symbol = symbols_find(stored, line->start);

		if (symbol && symbol->start == line->start && !strcmp(symbol->raw_name, line->name))
			return true;
	}
	return !has_any;
}

static void perf_map_load_symbols(struct module_state *state)
{
	AUTO_CLOSE int fd = perf_map_open(state);
	size_t bad_count = 0;

	if (fd < 0)
		return;
	module_fault(state,
		     file_read_open(fd, state->module.path, PERF_MAP_SIZE_LIMIT, &state->text));
	struct text rest = { buffer_string(&state->text), state->text.length };
	const char *last = memrchr(rest.data, '\n', rest.length);
	size_t whole = last ? (size_t)(last + 1 - rest.data) : 0;

	/* A process that is running, or was killed, can leave half a line at the end. */
	if (text_trim(text_after(rest, whole)).length)
		module_lack(state, error_new("%s ends in an unfinished line, which names nothing; "
					     "have the JIT compiler write each line at once",
					     state->module.path));
	rest.length = whole;
	state->symbols.later_wins = true;
	for (struct text line; text_line(&rest, &line);)
		bad_count += !perf_map_add(&state->symbols, line);
	if (state->embedded && !perf_map_continues(state)) {
		state->symbols.candidates.count = 0;
		jit_of(state)->is_missing = true;
	}
	if (bad_count)
		module_fault(state,
			     error_new("%s is damaged: skipped %zu line%s not of the form "
				       "\"START SIZE NAME\"",
				       state->module.path, bad_count, bad_count == 1 ? "" : "s"));
}

/* Whether the line is the first to name its address. */
static bool line_is_first(const struct perf_map *map, const struct symbol_candidate *line)
{
	return symbols_find(&map->earliest, line->start)->raw_name == line->name;
}

static void loads_make(struct module_state *state)
{
	struct perf_map *map = &jit_of(state)->map;
	uint64_t offset = FIRST_DATED_OFFSET, time = 0;
	CLEANUP(map_free)
	struct map offsets = { 0 }; /* so that a line that comes again is the same function */
	size_t step = 0;

	vector_each(line, &state->symbols.candidates) {
		/* A line keeps its offset as the file grows, whatever becomes of the others. */
		offset += line->size;
		while (step < map->growth.count &&
		       map->growth.items[step].size <= (uint64_t)(line->name - state->text.data))
			step++;
		if (step == map->growth.count)
			break;
		if (symbols_give_whole(&state->symbols, line) &&
		    symbols_give_whole(&map->earliest, line))
			continue;
		const struct growth *growth = &map->growth.items[step];
		uint64_t hash = hash_bytes(line->name, strlen(line->name), line->size);
		uint64_t *known = &map_insert(&offsets, hash)->number;

		/* A date that is too early does no harm to a line that replaces none. */
		time = MAX_OF(time, line_is_first(map, line) ? growth->after : growth->until);
		if (!*known) {
			*known = offset - line->size;
			symbols_add(&map->dated, *known, line->size, line->name, RANK_GLOBAL);
		}
		vector_push(&map->loads,
			    (struct jit_load){ time, line->start, line->size, *known });
	}
	symbols_finish(&map->dated);
}

static void overlaps_load(struct module_state *state)
{
	const struct symbols *latest = &state->symbols;
	struct symbols *earliest = &jit_of(state)->map.earliest;
	uint64_t repeated = 0;

	module_need(state, PART_SYMBOLS);
	vector_each(line, &latest->candidates)
		repeated += line->size;
	vector_each(range, &latest->ranges)
		repeated -= range->size;
	if (!repeated)
		return;
	earliest->later_wins = true;
	for (size_t i = latest->candidates.count; i--;)
		vector_push(&earliest->candidates, latest->candidates.items[i]);
	symbols_finish(earliest);
	AUTO_LOCK(&state->lock);
	loads_make(state);
}

static const struct perf_map *perf_map_with_overlaps(struct module_state *state)
{
	struct perf_map *map = &jit_of(state)->map;

	if (once_begin(&map->overlaps)) {
		overlaps_load(state);
		once_end(&map->overlaps);
	}
	return map;
}

static const struct symbol *perf_map_symbol(struct module_state *state, uint64_t offset)
{
	const struct perf_map *map = perf_map_with_overlaps(state);

	if (offset >= FIRST_DATED_OFFSET)
		return symbols_find(&map->dated, offset);
	const struct symbol *latest = symbols_find(&state->symbols, offset);
	const struct symbol *earliest = symbols_find(&map->earliest, offset);

	if (earliest && strcmp(earliest->raw_name, latest->raw_name) != 0)
		warnings_add(state->set->options.warnings,
			     "%s names some sampled addresses more than once, without times, so "
			     "their last names are shown; for the names of the moment, use 'perch "
			     "record' on a JIT that writes each line at once, or a jitdump",
			     state->module.path);
	return latest;
}

static void lines_list(const struct symbols *symbols, struct jit_loads *out)
{
	vector_each(range, &symbols->ranges)
		if (range->start < FIRST_DATED_OFFSET)
			vector_push(out, (struct jit_load){ 0, range->start, range->size,
							    range->start });
}

void module_perf_map_lines(struct module *map, struct jit_loads *out)
{
	struct module_state *state = state_of(map);

	module_need(state, PART_SYMBOLS);
	lines_list(&state->symbols, out);
	if (state->embedded)
		lines_list(&state->embedded->symbols, out);
}

static void perf_map_clear(struct module_state *state)
{
	struct perf_map *map = &jit_of(state)->map;

	symbols_free(&map->earliest);
	symbols_free(&map->dated);
	vector_free(&map->loads);
	vector_free(&map->growth);
}

bool jit_file_find(const struct module_state *state, struct stat *status)
{
	bool is_held = state->held_fd >= 0 && !fstat(state->held_fd, status);

	/* One that has been deleted may have a successor. */
	return (is_held && status->st_nlink) || !stat(jit_of(state)->live_path, status) || is_held;
}

void modules_reread_perf_maps(struct modules *modules)
{
	struct stat status;

	vector_each(entry, &modules->watched) {
		struct module_state *state = *entry;

		if (!state->parts[PART_SYMBOLS].done || !jit_file_find(state, &status) ||
		    (size_t)status.st_size == state->text.length)
			continue;
		perf_map_clear(state);
		symbols_free(&state->symbols);
		state->text.length = 0;
		if (state->held_fd >= 0)
			lseek(state->held_fd, 0, SEEK_SET);
		state->parts[PART_SYMBOLS].done = jit_of(state)->map.overlaps.done = false;
	}
}

/* False if there is no such file. */
static bool growth_note(struct module_state *state, clockid_t clock)
{
	struct perf_map *map = &jit_of(state)->map;
	uint64_t after = map->watched_at;
	struct stat status;

	map->watched_at = clock_now_unshifted(clock);
	if (!jit_file_find(state, &status))
		return false;
	uint64_t size = (uint64_t)status.st_size;
	uint64_t known = map->growth.count ? vector_last(&map->growth)->size : 0;
	uint64_t age = clock_now(CLOCK_REALTIME) - (uint64_t)status.st_mtim.tv_nsec -
		       (uint64_t)status.st_mtime * NS_PER_SECOND;
	uint64_t now = clock_now_unshifted(clock);

	/* A file that shrinks has been started again. */
	if (size < known)
		map->growth.count = 0;
	if (size != known)
		vector_push(&map->growth,
			    (struct growth){ size, after, now - MIN_OF(age, now - after) });
	return true;
}

bool modules_watch_perf_maps(struct modules *modules, clockid_t clock)
{
	bool has_any = false;
	size_t kept = 0;

	AUTO_LOCK(&modules->lock);
	vector_each(state, &modules->watched) {
		if (!kill((pid_t)(*state)->key.pid, 0) || errno != ESRCH)
			modules->watched.items[kept++] = *state;
		pthread_mutex_lock(&(*state)->lock);
		has_any |= growth_note(*state, clock);
		pthread_mutex_unlock(&(*state)->lock);
	}
	modules->watched.count = kept;
	return has_any;
}

static size_t perf_map_loads(struct module_state *state, size_t first, struct jit_load *loads,
			     size_t room)
{
	if (jit_of(state)->map.growth.count)
		perf_map_with_overlaps(state);
	else if (!state->embedded)
		return 0;
	AUTO_LOCK(&state->lock);

	return jit_loads_copy(state->embedded ? &state->embedded->loads : &jit_of(state)->map.loads,
			      first, loads, room);
}

static const char *perf_map_problem(struct module_state *state)
{
	struct module_state *dump = jit_of(state)->dump;

	module_need(state, PART_SYMBOLS);
	if (jit_of(state)->is_missing && state->embedded)
		return state->embedded->problem;
	/* Code that a jitdump does not describe is sought in the perf map, but needs none. */
	if (jit_of(state)->is_missing && dump)
		return module_problem(&dump->module);
	return state->fault ?: state->lack;
}

/*
 * CPython's trampolines keep no frame pointer, and their unwind records stay in its buffer until it
 * ends. So a recorder reads them in the process. Only code that returns at once, and restores no
 * register, is taken: a JIT may put other code at the address later, but such stubs stay.
 */
static bool trampoline_infer_row(struct module_state *state, uint64_t offset, bool after_call,
				 struct cfi_row *row)
{
	const struct arch *arch = arch_host();
	uint8_t bytes[TRAMPOLINE_SIZE];
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is another process's. */
	struct iovec ours = { bytes, sizeof(bytes) }, theirs = { (void *)offset, sizeof(bytes) };

	/* At a low address, it may be 32-bit code. */
	if (!state->set->options.live || !arch || arch->elf_machine != EM_X86_64 ||
	    offset <= UINT32_MAX)
		return false;
	ssize_t size = process_vm_readv((pid_t)state->key.pid, &ours, 1, &theirs, 1, 0);

	if (size <= 0 || !cfi_infer_x86(&(struct section){ bytes, (size_t)size, offset }, arch,
					offset, after_call, row))
		return false;
	for (unsigned column = 0; column < ARCH_REGISTER_LIMIT; column++)
		if (column != row->return_address && row->registers[column].how != CFI_SAME)
			return false;
	return row->cfa.base == arch->stack_pointer;
}

static void perf_map_name(struct buffer *out, struct text path)
{
	struct text file = text_basename(path);

	if (text_starts(file, "perf-") && text_ends(file, ".map"))
		buffer_format(out, "[JIT] tid %.*s", (int)(file.length - strlen("perf-.map")),
			      file.data + strlen("perf-"));
	else
		buffer_add_text(out, file);
}

const struct module_ops perf_map_ops = {
	.traits = TRAIT_GENERATED | TRAIT_ANONYMOUS,
	.own_size = sizeof(struct jit_file),
	.name = perf_map_name,
	.attach = live_attach_jit,
	.load_symbols = perf_map_load_symbols,
	.symbol = perf_map_symbol,
	.infer_row = trampoline_infer_row,
	.loads = perf_map_loads,
	.problem = perf_map_problem,
	.clear = perf_map_clear,
};
