#include "input/inject/mapper.h"

#include <sys/mman.h>

#include "binary/jit/jit_image.h"
#include "format/branch.h"
#include "replay/tasks/mappings.h"

#define KERNEL_PID UINT32_MAX

struct mapper {
	struct mapper_options options;
	bool hides_frames; /* a trace has some that no sample shows */
	struct map spaces; /* by pid, a struct space of what this has mapped in the output */
	struct map held; /* by module, the struct mapping_record of its first dropped mapping */
	struct map images; /* by symbol, a struct jit_image */
	struct map deferring; /* by thread, the snapshot of a sample whose call chain is to come */
	struct arena arena;
};

/* One record, and the work of mapping what it needs. */
struct need {
	struct mapper *mapper;
	const struct event *event;
	const struct sample *sample;
	const struct maps_snapshot *maps;
	struct buffer *out;
};

struct mapper *mapper_new(const struct mapper_options *options)
{
	struct mapper *mapper = NEW(struct mapper);

	mapper->options = *options;
	return mapper;
}

static void process_forget(struct mapper *mapper, uint32_t pid)
{
	struct space *space = map_get(&mapper->spaces, pid);

	if (!space)
		return;
	space_free(space);
	free(space);
	map_remove(&mapper->spaces, pid);
}

void mapper_free(struct mapper *mapper)
{
	if (!mapper)
		return;
	while (mapper->spaces.entries.count)
		process_forget(mapper, (uint32_t)mapper->spaces.entries.items->key);
	vector_each(entry, &mapper->images.entries)
		free(((struct jit_image *)entry->pointer)->path);
	vector_each(entry, &mapper->deferring.entries)
		maps_drop(entry->pointer);
	map_free(&mapper->spaces);
	map_free(&mapper->held);
	map_free(&mapper->images);
	map_free(&mapper->deferring);
	arena_free(&mapper->arena);
	free(mapper);
}

static struct space *space_of(struct mapper *mapper, uint32_t pid)
{
	return map_get_or_new(&mapper->spaces, pid, sizeof(struct space));
}

static bool space_has(struct space space, const struct mapping *mapping, uint64_t address)
{
	const struct mapping *found = space_find(space, address);

	return found && found->module == mapping->module &&
	       found->start - found->offset == mapping->start - mapping->offset;
}

/* The record has the time of what needs it. Readers keep the order of records of one time. */
static void record_add(const struct need *need, const struct mapping_record *fields, unsigned mode)
{
	const struct event *event = need->event;
	struct sample trailer = *need->sample;
	size_t start = mapping_record_begin(fields, PERF_RECORD_MMAP2, mode, need->out);

	if (!event || event->is_synthesized) {
		event = need->mapper->options.header->events.items[0];
		trailer.id = 0;
	}
	sample_encode_trailer(event, &trailer, need->out);
	record_end(need->out, start);
}

/* `fields` says what the part is a mapping of. */
static void part_add(const struct need *need, struct mapping part, struct mapping_record fields)
{
	bool in_kernel = module_is(part.module, TRAIT_RELOCATABLE);

	fields.pid = in_kernel ? KERNEL_PID : need->sample->pid;
	fields.tid = in_kernel ? 0 : need->sample->tid;
	fields.start = part.start;
	fields.length = part.end - part.start;
	fields.protection = part.is_code ? PROT_READ | PROT_EXEC : PROT_READ;
	record_add(need, &fields, in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER);
	space_map(space_of(need->mapper, fields.pid), part);
}

static void binary_map(const struct need *need, struct mapping part)
{
	const struct mapper_options *options = &need->mapper->options;
	struct mapping_record fields =
		*(struct mapping_record *)map_get(&need->mapper->held, part.module->id);

	fields.build_id = options->identify(options->context, part.module);
	fields.file_offset = part.offset;
	part_add(need, part, fields);
}

/* To unwind a copied stack, perf reads a binary's tables through its mappings of data. */
static void binary_map_whole(const struct need *need, const struct module *module)
{
	const struct space *mapped = space_of(need->mapper, need->sample->pid);

	for (struct mapping part = { 0 };
	     space_next_part(need->maps->user, part.end, UINT64_MAX, &part);)
		if (part.module == module && !space_has(*mapped, &part, part.start))
			binary_map(need, part);
}

static struct error *image_get(struct mapper *mapper, struct module *dump,
			       const struct symbol *function, const struct jit_image **found)
{
	const struct mapper_options *options = &mapper->options;
	struct map_entry *entry = map_insert(&mapper->images, (uintptr_t)function);
	struct jit_image *image = entry->pointer ?: ARENA_NEW(&mapper->arena, struct jit_image);
	struct text machine = header_feature_text(options->header, FEATURE_ARCH);
	const struct arch *arch = machine.length ? arch_by_name(machine) : arch_host();

	*found = image;
	if (entry->pointer)
		return NULL;
	entry->pointer = image;
	if (!arch)
		return error_new("--jit cannot make files for the architecture %.*s; perch reads "
				 "the recording's JIT code without it",
				 TEXT_ARGS(machine));
	TRY(jit_image_write(dump, function, arch, options->folder, image));
	options->take_file(options->context, image->path, &image->build_id);
	return NULL;
}

static struct error *function_map(const struct need *need, struct mapping part)
{
	const struct symbol *function = module_symbol(part.module, part.offset);
	const struct jit_image *image;

	if (!function)
		return NULL;
	TRY(image_get(need->mapper, part.module, function, &image));
	uint64_t distance = part.offset - function->start;
	struct mapping_record fields = { .file_offset = JIT_IMAGE_CODE_START + distance,
					 .flags = MAP_PRIVATE,
					 .path = text_of(image->path) };

	if (need->mapper->options.adds_build_ids)
		fields.build_id = image->build_id;
	if (need->event->attr.sample_type & PERF_SAMPLE_STACK_USER &&
	    distance + (part.end - part.start) == function->size)
		part.end += image->mapped_size - function->size;
	part_add(need, part, fields);
	return NULL;
}

static bool module_is_wanted(const struct mapper *mapper, const struct module *module)
{
	return module &&
	       (module_is(module, TRAIT_ANNOUNCED) ? mapper->options.maps_jit :
						     !!map_find(&mapper->held, module->id));
}

static struct error *address_map(const struct need *need, unsigned mode, uint64_t address)
{
	const struct maps_snapshot *maps = need->maps;
	const struct space spaces[] = { maps->generated, maps->user, maps->former, maps->kernel };
	bool in_kernel = mode == PERF_RECORD_MISC_KERNEL;
	const struct mapping *mapping = maps_find(maps, in_kernel, address);
	uint32_t pid = in_kernel ? KERNEL_PID : need->sample->pid;
	struct mapping part;

	if (!mapping || !module_is_wanted(need->mapper, mapping->module) ||
	    space_has(*space_of(need->mapper, pid), mapping, address))
		return NULL;
	for (size_t i = 0; i < COUNT_OF(spaces); i++) {
		if (!space_find_part(spaces[i], address, &part) || part.module != mapping->module)
			continue;
		if (module_is(part.module, TRAIT_ANNOUNCED))
			return function_map(need, part);
		binary_map(need, part);
		if (!in_kernel && need->event->attr.sample_type & PERF_SAMPLE_STACK_USER)
			binary_map_whole(need, part.module);
		break;
	}
	return NULL;
}

static struct error *any_address_map(const struct need *need, uint64_t address)
{
	return address_map(need, address_mode(address), address);
}

struct error *mapper_take_sample(struct mapper *mapper, struct worker *worker,
				 const struct sample_context *context, const struct sample *sample,
				 struct buffer *out)
{
	struct need need = { mapper, context->event, sample, context->task.maps, out };

	TRY(address_map(&need, record_mode(&context->record), sample->ip));
	for (size_t i = 0; i < worker->stack.count; i++) {
		const struct stack_entry *entry = &worker->stack.entries[i];

		if (module_is_wanted(mapper, entry->frame->module))
			TRY(address_map(&need, entry->frame->mode,
					entry->address - entry->is_past_frame));
	}
	for (size_t i = 0; i < branch_count(sample); i++) {
		TRY(any_address_map(&need, branch_at(sample, i).from));
		TRY(any_address_map(&need, branch_at(sample, i).to));
	}
	if (context->event->attr.defer_callchain) {
		struct map_entry *entry = map_insert(&mapper->deferring, sample->tid);

		maps_drop(entry->pointer);
		entry->pointer = maps_hold(context->task.maps);
	}
	return sample->address ? any_address_map(&need, sample->address) : NULL;
}

static struct error *deferred_chain_take(struct need need, const struct record *record)
{
	struct cursor in = record_body(record);

	need.maps = map_get(&need.mapper->deferring, need.sample->tid);
	cursor_u64(&in); /* the cookie */
	for (uint64_t left = cursor_u64(&in); need.maps && left && !in.overrun; left--)
		TRY(address_map(&need, PERF_RECORD_MISC_USER, cursor_u64(&in)));
	return NULL;
}

/* Whether the mapping can wait for a sample. A JIT's files must come first, to have their names. */
static bool mapping_can_wait(const struct mapper *mapper, const struct need *need,
			     const struct mapping *mapping)
{
	return mapper->options.drops_unused && !mapper->hides_frames &&
	       !(need->event && need->event->attr.defer_callchain) && !mapping_holder(mapping) &&
	       module_is(mapping->module, TRAIT_ELF | TRAIT_RELOCATABLE);
}

/* True if the record is to be left out. */
static bool mapping_take(const struct need *need, const struct record *record)
{
	struct mapper *mapper = need->mapper;
	const struct mapper_options *options = &mapper->options;
	unsigned mode = record_mode(record);
	bool in_kernel = mode == PERF_RECORD_MISC_KERNEL;
	struct mapping_record fields;

	if (!mapping_record_decode(record, &fields) ||
	    (!in_kernel && mode != PERF_RECORD_MISC_USER))
		return false;
	struct mapping mapping = (in_kernel ? mapping_of_kernel : mapping_of_user)(
		options->modules, options->header, &fields);
	struct space *mapped = map_get(&mapper->spaces, in_kernel ? KERNEL_PID : fields.pid);

	if (mapped)
		space_map(mapped, (struct mapping){ mapping.start, mapping.end });
	if (mapping_can_wait(mapper, need, &mapping)) {
		struct map_entry *entry = map_insert(&mapper->held, mapping.module->id);

		if (!entry->pointer) {
			fields.path = text_of(arena_string(&mapper->arena, fields.path));
			entry->pointer = arena_copy(&mapper->arena, &fields, sizeof(fields));
		}
		return true;
	}
	if (!options->adds_build_ids || module_is(mapping.module, TRAIT_GENERATED))
		return false;
	fields.build_id = options->identify(options->context, mapping.module);
	if (fields.build_id.size)
		record_add(need, &fields, mode);
	return fields.build_id.size;
}

struct error *mapper_take_record(struct mapper *mapper, const struct sample_context *context,
				 const struct sample *trailer, bool *is_replaced,
				 struct buffer *out)
{
	struct need need = { mapper, context->event, trailer, .out = out };
	const struct record *record = &context->record;
	struct comm_record comm;
	struct task_record task;

	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		*is_replaced = mapping_take(&need, record);
		break;
	case PERF_RECORD_COMM:
		if (comm_record_decode(record, &comm) && comm.is_exec)
			process_forget(mapper, comm.pid);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		if (task_record_decode(record, &task) && task.pid == task.tid)
			process_forget(mapper, task.pid);
		break;
	case RECORD_CALLCHAIN_DEFERRED:
		return context->event ? deferred_chain_take(need, record) : NULL;
	case RECORD_AUXTRACE_INFO:
		mapper->hides_frames = true;
		break;
	default:
		break;
	}
	return NULL;
}
