/*
 * A perf map has no times. A recorder dates its lines by watching it grow, and each line that
 * shares addresses with another then becomes a load, as in a jitdump, at offsets of its own.
 */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "binary/names/embedded.h"

#define PERF_MAP_SIZE_LIMIT (2048 * MIB)
/* No user code has such an address. */
#define FIRST_DATED_OFFSET (UINT64_C(1) << 63)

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

void perf_map_load_symbols(struct module_state *state)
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
		state->jit.is_missing = true;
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
	struct perf_map *map = &state->perf_map;
	uint64_t offset = FIRST_DATED_OFFSET, time = 0;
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
	map_free(&offsets);
	symbols_finish(&map->dated);
}

void perf_map_load_overlaps(struct module_state *state)
{
	const struct symbols *latest = &state->symbols;
	struct symbols *earliest = &state->perf_map.earliest;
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
	pthread_mutex_lock(&state->lock);
	loads_make(state);
	pthread_mutex_unlock(&state->lock);
}

const struct symbol *perf_map_symbol(struct module_state *state, uint64_t offset)
{
	module_need(state, PART_OVERLAPS);
	if (offset >= FIRST_DATED_OFFSET)
		return symbols_find(&state->perf_map.dated, offset);
	const struct symbol *latest = symbols_find(&state->symbols, offset);
	const struct symbol *earliest = symbols_find(&state->perf_map.earliest, offset);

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

void perf_map_clear(struct perf_map *map)
{
	symbols_free(&map->earliest);
	symbols_free(&map->dated);
	vector_free(&map->loads);
	vector_free(&map->growth);
}

bool jit_file_find(const struct module_state *state, struct stat *status)
{
	bool is_held = state->held_fd >= 0 && !fstat(state->held_fd, status);

	/* One that has been deleted may have a successor. */
	return (is_held && status->st_nlink) || !stat(state->live_path, status) || is_held;
}

void modules_reread_perf_maps(struct modules *modules)
{
	struct stat status;

	vector_each(entry, &modules->watched) {
		struct module_state *state = *entry;

		if (!state->parts[PART_SYMBOLS].done || !jit_file_find(state, &status) ||
		    (size_t)status.st_size == state->text.length)
			continue;
		perf_map_clear(&state->perf_map);
		symbols_free(&state->symbols);
		state->text.length = 0;
		if (state->held_fd >= 0)
			lseek(state->held_fd, 0, SEEK_SET);
		state->parts[PART_SYMBOLS].done = state->parts[PART_OVERLAPS].done = false;
	}
}

/* False if there is no such file. */
static bool growth_note(struct module_state *state, clockid_t clock)
{
	struct perf_map *map = &state->perf_map;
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

	pthread_mutex_lock(&modules->lock);
	vector_each(state, &modules->watched) {
		if (!kill((pid_t)(*state)->key.pid, 0) || errno != ESRCH)
			modules->watched.items[kept++] = *state;
		pthread_mutex_lock(&(*state)->lock);
		has_any |= growth_note(*state, clock);
		pthread_mutex_unlock(&(*state)->lock);
	}
	modules->watched.count = kept;
	pthread_mutex_unlock(&modules->lock);
	return has_any;
}
