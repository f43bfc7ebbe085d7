#include "analysis/profile/locations.h"

#include "base/os/pool.h"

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
				COMPARE(a->symbol->size, b->symbol->size);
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

uint64_t location_address(const struct location *location)
{
	return location->module ? module_address(location->module, location->offset) :
				  location->offset;
}

struct lookup {
	struct frame *frame;
	const struct symbol *symbol;
	struct source_chain chain;
};

struct job {
	struct lookup *lookups;
	size_t count, round;
	bool finds_sources; /* and not symbols */
};

struct survey {
	const struct namer *namer;
	size_t count;
	struct lookup *lookups; /* grouped by module */
	VECTOR(struct job) jobs;
};

struct visit {
	uint64_t offset;
	struct lookup *lookup;
};

static int visit_compare(const void *first, const void *second)
{
	const struct visit *a = first, *b = second;

	return COMPARE(a->offset, b->offset);
}

/* In the order of the code, so that each unit's debug data is used while it is in the cache. */
static void sources_find(const struct location_detail *detail, const struct job *job)
{
	AUTO_VECTOR VECTOR(struct visit) visits = { 0 };

	for (struct lookup *lookup = job->lookups; lookup < job->lookups + job->count; lookup++)
		vector_push(&visits, (struct visit){ lookup->frame->offset, lookup });
	vector_sort(&visits, visit_compare);
	for (size_t i = 0; i < visits.count; i++) {
		struct lookup *lookup = visits.items[i].lookup;

		lookup->chain = frame_source(lookup->frame, detail->inlines, detail->lines);
	}
}

static void job_run(void *context, unsigned worker, void *argument)
{
	const struct location_detail *detail = context;
	const struct job *job = argument;
	struct module *module = job->lookups->frame->module;

	(void)worker;
	if (detail->skips_bare_kernel && module && module->kind == MODULE_KERNEL &&
	    !module_has_binary(module))
		return;
	if (job->finds_sources) {
		sources_find(detail, job);
		return;
	}
	for (struct lookup *lookup = job->lookups; lookup < job->lookups + job->count; lookup++) {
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
	struct lookup *lookups = survey->lookups;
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
		lookups[next[bucket_of(frames[i])]++].frame = frames[i];
	vector_sort(&survey->jobs, job_compare);
}

/* With `position` NULL, it has no line. */
static uint32_t location_make(const struct namer *namer, const struct lookup *lookup,
			      const struct source_position *position, bool is_inlined)
{
	const struct frame *frame = lookup->frame;
	struct location location = { frame->module, is_inlined ? NULL : lookup->symbol,
				     .mode = frame->mode };

	if (is_inlined)
		location.inlined = strings_intern(
			namer->texts,
			text_of(position->function ? position->function : UNKNOWN_NAME));
	if (namer->detail.lines && position && position->file) {
		location.file = strings_intern(namer->texts, text_of(position->file));
		location.line = position->line;
	}
	if (namer->detail.addresses || (namer->detail.lines && !location.file) ||
	    (!location.symbol && !is_inlined))
		location.offset =
			MAX_OF(frame->offset, location.symbol ? location.symbol->start : 0);
	return locations_add(namer->locations, &location);
}

static struct resolved_frame *frame_resolve(const struct namer *namer, const struct lookup *lookup)
{
	const struct source_position *positions =
		lookup->chain.count ? lookup->chain.positions : NULL;
	uint32_t count = namer->detail.inlines && positions ? lookup->chain.count : 1;
	struct resolved_frame *resolved = arena_allocate(
		namer->resolved_frames, sizeof(*resolved) + count * sizeof(uint32_t));

	resolved->count = count;
	for (uint32_t i = 0; i < count; i++)
		resolved->locations[i] = location_make(
			namer, lookup, positions ? &positions[i] : NULL, i + 1 < count);
	resolved->own = count == 1 || namer->detail.credits_inlined ?
				resolved->locations[0] :
				location_make(namer, lookup, positions, false);
	if (positions && namer->detail.credits_inlined)
		map_insert(&namer->locations->with_source, (uintptr_t)lookup->frame->module);
	return resolved;
}

static void frames_resolve(void *argument)
{
	const struct survey *survey = argument;
	const struct lookup *lookups = survey->lookups;

	locations_reserve(survey->namer->locations, survey->count / 2);
	for (size_t i = 0; i < survey->count; i++) {
		prefetch(lookups[MIN_OF(i + LOOKAHEAD, survey->count - 1)].frame);
		lookups[i].frame->memo = frame_resolve(survey->namer, &lookups[i]);
	}
}

void frames_name(const struct namer *namer, struct frame *const *frames, size_t count)
{
	struct survey survey = { namer, count, memory_new(count, sizeof(struct lookup)) };

	survey_plan(&survey, frames);
	pool_run_each(namer->workers, job_run, (void *)&namer->detail, survey.jobs.items,
		      survey.jobs.count, sizeof(struct job));
	pool_run_beside(namer->workers, job_demangle, NULL, survey.jobs.items, survey.jobs.count,
			sizeof(struct job),
			(struct async_job){ .run = frames_resolve, .argument = &survey });
	vector_free(&survey.jobs);
	free(survey.lookups);
}
