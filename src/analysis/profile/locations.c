#include "analysis/profile/locations.h"

#include "base/os/pool.h"

/* So many frames of a large module make one job, so that its symbols are shared out too. */
#define JOB_FRAMES 2048
#define LOOKAHEAD 8

uint32_t places_add(struct places *places, const struct place *place)
{
	_Static_assert(sizeof(*place) == 4 * sizeof(void *) + 16, "places are compared as bytes");
	struct probe probe =
		probe_of(hash_pair((uintptr_t)place->module + place->mode, place->offset) +
			 hash_pair((uintptr_t)place->symbol ^ (uintptr_t)place->inlined,
				   (uintptr_t)place->file + place->line));

	for (uint32_t entry; index_next(&places->index, &probe, &entry);)
		if (!memcmp(&places->all.items[entry], place, sizeof(*place)))
			return entry;
	index_add(&places->index, &probe, places->all.count);
	vector_push(&places->all, *place);
	return (uint32_t)places->all.count - 1;
}

void places_reserve(struct places *places, size_t more)
{
	index_reserve(&places->index, places->all.count + more);
	vector_reserve(&places->all, more);
}

void places_free(struct places *places)
{
	vector_free(&places->all);
	index_free(&places->index);
	map_free(&places->with_source);
}

static int text_compare(const char *a, const char *b)
{
	return a == b ? 0 : a && b ? strcmp(a, b) : COMPARE(!!a, !!b);
}

int place_compare(const struct place *a, const struct place *b)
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

const char *place_function(const struct place *place)
{
	if (place->symbol)
		return module_symbol_name(place->module, place->symbol);
	return place->mode == MODE_TRUNCATED ? marker_name(place->offset) : place->inlined;
}

uint64_t place_address(const struct place *place)
{
	return place->module ? module_address(place->module, place->offset) : place->offset;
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
static void sources_find(const struct place_detail *detail, const struct job *job)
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
	const struct place_detail *detail = context;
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
	const struct place_detail *detail = &survey->namer->detail;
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
static uint32_t place_make(const struct namer *namer, const struct lookup *lookup,
			   const struct source_position *position, bool is_inlined)
{
	const struct frame *frame = lookup->frame;
	struct place place = { frame->module, is_inlined ? NULL : lookup->symbol,
			       .mode = frame->mode };

	if (is_inlined)
		place.inlined = strings_intern(
			namer->texts,
			text_of(position->function ? position->function : UNKNOWN_NAME));
	if (namer->detail.lines && position && position->file) {
		place.file = strings_intern(namer->texts, text_of(position->file));
		place.line = position->line;
	}
	if (namer->detail.addresses || (namer->detail.lines && !place.file) ||
	    (!place.symbol && !is_inlined))
		place.offset = MAX_OF(frame->offset, place.symbol ? place.symbol->start : 0);
	return places_add(namer->places, &place);
}

static struct naming *naming_make(const struct namer *namer, const struct lookup *lookup)
{
	const struct source_position *positions =
		lookup->chain.count ? lookup->chain.positions : NULL;
	uint32_t count = namer->detail.inlines && positions ? lookup->chain.count : 1;
	struct naming *naming =
		arena_allocate(namer->namings, sizeof(*naming) + count * sizeof(uint32_t));

	naming->count = count;
	for (uint32_t i = 0; i < count; i++)
		naming->places[i] =
			place_make(namer, lookup, positions ? &positions[i] : NULL, i + 1 < count);
	naming->own = count == 1 || namer->detail.credits_inlined ?
			      naming->places[0] :
			      place_make(namer, lookup, positions, false);
	if (positions && namer->detail.credits_inlined)
		map_insert(&namer->places->with_source, (uintptr_t)lookup->frame->module);
	return naming;
}

static void namings_make(void *argument)
{
	const struct survey *survey = argument;
	const struct lookup *lookups = survey->lookups;

	places_reserve(survey->namer->places, survey->count / 2);
	for (size_t i = 0; i < survey->count; i++) {
		prefetch(lookups[MIN_OF(i + LOOKAHEAD, survey->count - 1)].frame);
		lookups[i].frame->memo = naming_make(survey->namer, &lookups[i]);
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
			(struct errand){ .run = namings_make, .argument = &survey });
	vector_free(&survey.jobs);
	free(survey.lookups);
}
