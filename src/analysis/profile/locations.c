#include "analysis/profile/locations.h"

#include "base/os/pool.h"
#include "binary/runtime/functions.h"

/* So many frames of a large module make one job, so that its symbols are shared out too. */
#define JOB_FRAMES 2048
#define LOOKAHEAD 8

uint32_t locations_add(struct locations *locations, const struct location *location)
{
	_Static_assert(sizeof(*location) == 4 * sizeof(void *) + 16,
		       "locations are compared as bytes");
	struct hash_cursor cursor = hash_cursor_of(
		hash_pair((uintptr_t)location->module + location->mode, location->offset) +
		hash_pair((uintptr_t)location->symbol ^ (uintptr_t)location->inlined,
			  (uintptr_t)location->file + location->line));

	for (uint32_t entry; index_next(&locations->index, &cursor, &entry);)
		if (!memcmp(&locations->all.items[entry], location, sizeof(*location)))
			return entry;
	index_add(&locations->index, &cursor, locations->all.count);
	vector_push(&locations->all, *location);
	return (uint32_t)locations->all.count - 1;
}

void locations_reserve(struct locations *locations, size_t more)
{
	index_reserve(&locations->index, locations->all.count + more);
	vector_reserve(&locations->all, more);
}

void locations_free(struct locations *locations)
{
	vector_free(&locations->all);
	index_free(&locations->index);
	map_free(&locations->with_source);
}

struct map locations_find_functions(const struct locations *locations)
{
	struct map symbols = { 0 };

	vector_each(location, &locations->all)
		if (module_is(location->module, TRAIT_RUNTIME) && location->symbol &&
		    location->symbol->file)
			map_insert(&symbols, (uintptr_t)location->symbol)->pointer =
				(void *)location->symbol;
	return symbols;
}

static int text_compare(const char *a, const char *b)
{
	return a == b ? 0 : a && b ? strcmp(a, b) : COMPARE(!!a, !!b);
}

int location_compare(const struct location *a, const struct location *b)
{
	int order = 0;

	if (a->module != b->module)
		return COMPARE(a->module ? a->module->id : UINT32_MAX,
			       b->module ? b->module->id : UINT32_MAX);
	if (a->symbol && b->symbol && a->symbol != b->symbol)
		order = COMPARE(a->symbol->start, b->symbol->start)              ?:
				strcmp(a->symbol->raw_name, b->symbol->raw_name) ?:
				COMPARE(a->symbol->size, b->symbol->size)        ?:
				text_compare(a->symbol->file, b->symbol->file);
	return order                                        ?:
		       COMPARE(!a->symbol, !b->symbol)      ?:
		       text_compare(a->inlined, b->inlined) ?:
		       COMPARE(a->offset, b->offset)        ?:
		       text_compare(a->file, b->file)       ?:
		       COMPARE(a->line, b->line)            ?:
							      COMPARE(a->mode, b->mode);
}

const char *location_function(const struct location *location)
{
	if (location->symbol)
		return module_symbol_name(location->module, location->symbol);
	return location->mode == MODE_TRUNCATED ? marker_name(location->offset) : location->inlined;
}

const char *location_origin(const struct location *location)
{
	if (location->symbol && location->symbol->file)
		return location->symbol->file;
	return location->module ? location->module->name : NULL;
}

uint64_t location_address(const struct location *location)
{
	return location->module ? module_address(location->module, location->offset) :
				  location->offset;
}

struct resolved_frame frame_resolve(struct frame *frame, unsigned parts)
{
	struct source_chain chain = { 0 };

	if (frame->module && parts & (RESOLVE_INLINES | RESOLVE_LINES))
		chain = module_source(frame->module, frame->offset, parts & RESOLVE_LINES);
	/* The line of an inlined function may be in another file, and would be taken for its own.
	 */
	if (!(parts & RESOLVE_INLINES) && chain.count && module_is(frame->module, TRAIT_RUNTIME))
		chain = (struct source_chain){ chain.positions + chain.count - 1, 1 };
	return (struct resolved_frame){
		.frame = frame,
		.symbol = parts & RESOLVE_SYMBOL ? frame_symbol(frame) : NULL,
		.positions = chain.count ? chain.positions : NULL,
		.count = parts & RESOLVE_INLINES && chain.count ? chain.count : 1,
		.has_lines = parts & RESOLVE_LINES && chain.count,
	};
}

struct location resolved_location(const struct resolved_frame *resolved, uint32_t number)
{
	const struct frame *frame = resolved->frame;
	struct location location = { frame->module, .offset = frame->offset, .mode = frame->mode };

	if (number + 1 < resolved->count)
		location.inlined = resolved->positions[number].function ?: UNKNOWN_NAME;
	else
		location.symbol = resolved->symbol;
	if (resolved->has_lines) {
		location.file = resolved->positions[number].file;
		location.line = resolved->positions[number].line;
	}
	return location;
}

struct job {
	struct resolved_frame *lookups;
	size_t count, round;
	bool finds_sources; /* and not symbols */
};

struct survey {
	const struct namer *namer;
	size_t count;
	struct resolved_frame *lookups; /* grouped by module */
	VECTOR(struct job) jobs;
};

struct visit {
	uint64_t offset;
	struct resolved_frame *lookup;
};

/* In the order of the code, so that each unit's debug data is used while it is in the cache. */
static void sources_find(const struct location_detail *detail, const struct job *job)
{
	AUTO_VECTOR VECTOR(struct visit) visits = { 0 };

	for (struct resolved_frame *lookup = job->lookups; lookup < job->lookups + job->count;
	     lookup++)
		vector_push(&visits, (struct visit){ lookup->frame->offset, lookup });
	vector_sort_by(&visits, offset);
	for (size_t i = 0; i < visits.count; i++) {
		struct resolved_frame *lookup = visits.items[i].lookup;

		struct resolved_frame found =
			frame_resolve(lookup->frame, resolve_parts(detail->inlines, detail->lines));

		/* Another job sets its symbol meanwhile. */
		lookup->positions = found.positions;
		lookup->count = found.count;
		lookup->has_lines = found.has_lines;
	}
}

static void job_run(void *context, unsigned worker, void *argument)
{
	const struct location_detail *detail = context;
	const struct job *job = argument;
	struct module *module = job->lookups->frame->module;

	(void)worker;
	if (detail->skips_bare_kernel && module_is(module, TRAIT_KERNEL) &&
	    !module_has_binary(module))
		return;
	if (job->finds_sources) {
		sources_find(detail, job);
		return;
	}
	for (struct resolved_frame *lookup = job->lookups; lookup < job->lookups + job->count;
	     lookup++) {
		if (job->lookups + job->count - lookup > LOOKAHEAD)
			prefetch(lookup[LOOKAHEAD].frame);
		lookup->symbol = frame_symbol(lookup->frame);
	}
}

static void job_demangle(void *context, unsigned worker, void *argument)
{
	const struct job *job = argument;
	struct module *module = job->lookups->frame->module;

	(void)context;
	(void)worker;
	for (size_t i = 0; !job->finds_sources && i < job->count; i++)
		if (job->lookups[i].symbol)
			module_symbol_name(module, job->lookups[i].symbol);
}

static size_t bucket_of(const struct frame *frame)
{
	return frame->module ? frame->module->id + 1 : 0;
}

/* Each module's first job goes before any second one, or workers would wait for one module. */
static int job_compare(const void *first, const void *second)
{
	const struct job *a = first, *b = second;

	return COMPARE(a->round, b->round) ?: COMPARE(b->count, a->count);
}

static void survey_plan(struct survey *survey, struct frame *const *frames)
{
	const struct location_detail *detail = &survey->namer->detail;
	struct resolved_frame *lookups = survey->lookups;
	size_t count = survey->count, buckets = 0, start = 0;

	for (size_t i = 0; i < count; i++)
		buckets = MAX_OF(buckets, bucket_of(frames[i]) + 1);
	AUTO_FREE size_t *next = memory_new(buckets, sizeof(*next));

	for (size_t i = 0; i < count; i++)
		next[bucket_of(frames[i])]++;
	for (size_t bucket = 0; bucket < buckets; bucket++) {
		size_t size = next[bucket];

		/* A module's debug data serves one thread at a time. */
		if (size && (detail->inlines || detail->lines))
			vector_push(&survey->jobs, (struct job){ lookups + start, size, 0, true });
		for (size_t done = 0; done < size; done += JOB_FRAMES)
			vector_push(&survey->jobs,
				    (struct job){ lookups + start + done,
						  MIN_OF(JOB_FRAMES, size - done), done + 1 });
		next[bucket] = start;
		start += size;
	}
	for (size_t i = 0; i < count; i++)
		lookups[next[bucket_of(frames[i])]++] =
			(struct resolved_frame){ frames[i], .count = 1 };
	vector_sort(&survey->jobs, job_compare);
}

/* Leaves out what does not tell locations apart, and returns its number. */
static uint32_t location_keep(const struct namer *namer, const struct resolved_frame *resolved,
			      uint32_t number)
{
	struct location location = resolved_location(resolved, number);

	if (location.inlined)
		location.inlined = strings_intern(namer->texts, text_of(location.inlined));
	if (location.file)
		location.file = strings_intern(namer->texts, text_of(location.file));
	else
		location.line = 0;
	if (location.symbol)
		location.offset = MAX_OF(location.offset, location.symbol->start);
	if (!namer->detail.addresses && (!namer->detail.lines || location.file) &&
	    (location.symbol || location.inlined))
		location.offset = 0;
	return locations_add(namer->locations, &location);
}

static uint32_t position_keep(const struct namer *namer, const struct frame *frame,
			      const struct source_position *position)
{
	struct location location = { frame->module, module_function(frame->module, position),
				     .offset = namer->detail.addresses ? frame->offset : 0,
				     .mode = frame->mode };

	if (namer->detail.lines && location.symbol->file) {
		location.file = strings_intern(namer->texts, text_of(position->file));
		location.line = position->line;
	}
	return locations_add(namer->locations, &location);
}

/* A language's function is the same whether it was inlined or not, and owns its time either way. */
static struct named_frame *place_name(const struct namer *namer, const struct frame *frame,
				      struct source_chain chain)
{
	uint32_t first = namer->detail.inlines ? 0 : chain.count - 1;
	struct named_frame *named = arena_allocate(
		namer->named_frames, sizeof(*named) + (chain.count - first) * sizeof(uint32_t));

	named->count = chain.count - first;
	for (uint32_t i = 0; i < named->count; i++)
		named->locations[i] = position_keep(namer, frame, &chain.positions[first + i]);
	named->own = namer->detail.addresses || namer->detail.lines ?
			     position_keep(namer, frame, chain.positions) :
			     named->locations[0];
	return named;
}

static struct named_frame *frame_name(const struct namer *namer, struct resolved_frame resolved)
{
	struct source_chain chain = frame_place(resolved.frame);

	if (UNLIKELY(chain.count))
		return place_name(namer, resolved.frame, chain);
	struct named_frame *named = arena_allocate(
		namer->named_frames, sizeof(*named) + resolved.count * sizeof(uint32_t));

	named->count = resolved.count;
	for (uint32_t i = 0; i < resolved.count; i++)
		named->locations[i] = location_keep(namer, &resolved, i);
	resolved.count = 1; /* the function that was compiled, at the innermost line */
	named->own = named->count == 1 || namer->detail.credits_inlined ?
			     named->locations[0] :
			     location_keep(namer, &resolved, 0);
	if (resolved.positions && namer->detail.credits_inlined)
		map_insert(&namer->locations->with_source, (uintptr_t)resolved.frame->module);
	return named;
}

static void survey_name(void *argument)
{
	const struct survey *survey = argument;
	const struct resolved_frame *lookups = survey->lookups;

	locations_reserve(survey->namer->locations, survey->count / 2);
	for (size_t i = 0; i < survey->count; i++) {
		prefetch(lookups[MIN_OF(i + LOOKAHEAD, survey->count - 1)].frame);
		lookups[i].frame->memo = frame_name(survey->namer, lookups[i]);
	}
}

void frames_name(const struct namer *namer, struct frame *const *frames, size_t count)
{
	struct survey survey = { namer, count, memory_new(count, sizeof(struct resolved_frame)) };

	survey_plan(&survey, frames);
	pool_run_each(namer->workers, job_run, (void *)&namer->detail, survey.jobs.items,
		      survey.jobs.count, sizeof(struct job));
	pool_run_beside(namer->workers, job_demangle, NULL, survey.jobs.items, survey.jobs.count,
			sizeof(struct job),
			(struct async_job){ .run = survey_name, .argument = &survey });
	vector_free(&survey.jobs);
	free(survey.lookups);
}
