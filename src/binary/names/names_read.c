/* Decodes a names section. docs/internals/file-format.md has the layout. */
#include <zstd.h>
#include <zstd_errors.h>

#include "base/cursor.h"
#include "base/os/process.h"
#include "binary/elf/demangle.h"
#include "binary/names/embedded.h"
#include "binary/names/names.h"

/* Joining takes time with the square of this. Linkers make fewer than ten. */
#define JOINED_SEGMENT_LIMIT 16

struct decoder {
	struct embedded *embedded;
	bool keep_mangled, is_of_language;
	struct cursor in;
	VECTOR(struct decoded_string { const char *raw, *shown; }) strings; /* the first is NULL */
	size_t symbol_count;
	bool has_loads;
};

static struct decoded_string *string_decode(struct decoder *decoder)
{
	uint64_t number = cursor_uleb(&decoder->in);

	if (number >= decoder->strings.count)
		cursor_fail(&decoder->in);
	return &decoder->strings.items[decoder->in.overrun ? 0 : number];
}

/* Every item takes a byte at least, so a count is never more than what is left. */
static size_t count_decode(struct cursor *in)
{
	uint64_t count = cursor_uleb(in);

	if (count > in->left)
		cursor_fail(in);
	return in->overrun ? 0 : count;
}

static struct build_id build_id_decode(struct cursor *in)
{
	size_t size = count_decode(in);

	return build_id_of(cursor_bytes(in, size), size);
}

static void key_decode(struct cursor *in, struct module_key *key)
{
	key->kind = (enum module_kind)cursor_u8(in);
	key->start = cursor_u8(in); /* all that is kept of it: see module_key_is_compat_vdso() */
	key->path = cursor_text(in);
	key->device_major = (uint32_t)cursor_uleb(in);
	key->device_minor = (uint32_t)cursor_uleb(in);
	key->inode = cursor_uleb(in);
	key->inode_generation = cursor_uleb(in);
	key->build_id = build_id_decode(in);
}

static void segments_decode(struct cursor *in, struct segments *segments)
{
	for (size_t left = count_decode(in); left && !in->overrun; left--) {
		struct segment segment = { 0 };

		segment.address = cursor_uleb(in);
		segment.offset = cursor_uleb(in);
		segment.size = cursor_uleb(in);
		if (segments->count < SEGMENT_LIMIT)
			vector_push(segments, segment);
	}
}

static void symbols_decode(struct decoder *decoder, struct symbols *symbols)
{
	struct cursor *in = &decoder->in;
	uint64_t end = 0;

	for (size_t left = count_decode(in); left && !in->overrun; left--) {
		uint64_t start = end + (uint64_t)cursor_sleb(in), size = cursor_uleb(in);

		end = start + size;
		/* The names come in the same order, first among the strings. */
		if (++decoder->symbol_count >= decoder->strings.count)
			cursor_fail(in);
		else
			symbols_add(symbols, start, size,
				    decoder->strings.items[decoder->symbol_count].raw, RANK_GLOBAL);
	}
}

static const char *function_decode(struct decoder *decoder)
{
	struct decoded_string *string = string_decode(decoder);

	if (string->raw && !string->shown) {
		AUTO_BUFFER struct buffer name = { 0 };

		string->shown =
			!decoder->keep_mangled && !decoder->is_of_language &&
					demangle(string->raw, false, &name) ?
				arena_string(&decoder->embedded->arena, buffer_text(&name)) :
				string->raw;
	}
	return string->shown;
}

static struct source_chain chain_decode(struct decoder *decoder)
{
	size_t count = count_decode(&decoder->in);
	struct source_position *positions =
		arena_allocate(&decoder->embedded->arena, count * sizeof(*positions));

	for (size_t i = 0; i < count; i++) {
		positions[i].function = function_decode(decoder);
		positions[i].file = string_decode(decoder)->raw;
		positions[i].line = (uint32_t)cursor_uleb(&decoder->in);
	}
	return (struct source_chain){ positions, (uint32_t)count };
}

static void lines_decode(struct decoder *decoder, struct embedded_module *module)
{
	struct embedded_line line = { 0 };

	for (size_t left = count_decode(&decoder->in); left && !decoder->in.overrun; left--) {
		line.offset += cursor_uleb(&decoder->in);
		line.chain = chain_decode(decoder);
		vector_push(&module->lines, line);
	}
}

static void loads_decode(struct cursor *in, struct jit_loads *loads)
{
	struct jit_load load = { 0 };

	for (size_t left = count_decode(in); left && !in->overrun; left--) {
		load.time += (uint64_t)cursor_sleb(in);
		load.address += (uint64_t)cursor_sleb(in);
		load.offset += (uint64_t)cursor_sleb(in);
		load.size = cursor_uleb(in);
		load.pid = (uint32_t)(load.size >> 32);
		load.size &= UINT32_MAX;
		vector_push(loads, load);
	}
}

static void rows_decode(struct cursor *in, struct embedded_module *module)
{
	for (struct embedded_rows rows = { 0 }; in->left;) {
		rows.offset += cursor_uleb(in);
		rows.encoded = cursor_part(in, cursor_uleb(in));
		vector_push(&module->rows, rows);
	}
}

static void embedded_module_clear(struct embedded_module *module)
{
	vector_free(&module->segments);
	symbols_free(&module->symbols);
	vector_free(&module->lines);
	vector_free(&module->loads);
	vector_free(&module->rows);
	map_free(&module->line_numbers);
	map_free(&module->row_numbers);
}

/*
 * In the order in which they are tried. A reader may have taken a build-id from the header, which
 * has one for each path, although two binaries had the path in turn.
 */
enum identity {
	BY_INODE,
	BY_BUILD_ID,
	BY_PATH,
	IDENTITY_COUNT
};

static uint64_t identity_hash(const struct module_key *key, enum identity identity)
{
	uint64_t hash =
		hash_pair(module_key_hash(key), 2 * identity + module_key_is_compat_vdso(key));

	if (identity == BY_INODE)
		return hash_pair(hash_pair(hash, key->inode), key->inode_generation) ^
		       hash_pair(key->device_major, key->device_minor);
	return hash_bytes(key->build_id.bytes, identity == BY_BUILD_ID ? BUILD_ID_SIZE_LIMIT : 0,
			  hash);
}

void embedded_add(struct embedded *embedded, const struct embedded_module *decoded)
{
	struct embedded_module *module = arena_copy(&embedded->arena, decoded, sizeof(*module));

	vector_push(&embedded->modules, module);
	for (enum identity identity = 0; identity < IDENTITY_COUNT; identity++) {
		struct map_entry *entry =
			map_insert(&embedded->by_identity, identity_hash(&module->key, identity));

		/* One that has an inode can always be found by that. */
		if (!entry->pointer || !module->key.inode)
			entry->pointer = module;
	}
}

/* Lengthens one that lies as far from its addresses, unless it would then cover another. */
static void segment_join(struct segments *segments, struct segment added)
{
	vector_each(segment, segments) {
		uint64_t start = MIN_OF(segment->offset, added.offset);
		uint64_t end = MAX_OF(segment->offset + segment->size, added.offset + added.size);
		uint64_t distance = added.address - added.offset;
		bool is_free = segment->address - segment->offset == distance;

		for (size_t i = 0; is_free && i < segments->count; i++) {
			const struct segment *other = &segments->items[i];

			is_free = other->address - other->offset == distance ||
				  other->offset >= end || other->offset + other->size <= start;
		}
		if (is_free) {
			*segment = (struct segment){ start + distance, start, end - start };
			return;
		}
	}
	if (segments->count == JOINED_SEGMENT_LIMIT)
		return;
	/* It may lie inside a longer one, so it is searched first. */
	vector_push(segments, added);
	memmove(segments->items + 1, segments->items, (segments->count - 1) * sizeof(added));
	segments->items[0] = added;
}

/* Adds what one more entry says of a module. */
static void module_join(struct embedded_module *module, const struct embedded_module *added)
{
	bool is_first = !module->segments.count;

	module->problem = added->problem;
	vector_each(segment, &added->segments) {
		if (is_first)
			vector_push(&module->segments, *segment);
		else if (module->segments.count <= JOINED_SEGMENT_LIMIT)
			segment_join(&module->segments, *segment);
	}
	vector_each(symbol, &added->symbols.candidates)
		symbols_add(&module->symbols, symbol->start, symbol->size, symbol->name,
			    RANK_GLOBAL);
	module->has_new_symbols |= added->symbols.candidates.count > 0;
	module->has_new_loads |= added->loads.count && module->loads.count;
	vector_each(load, &added->loads)
		vector_push(&module->loads, *load);
	vector_each(line, &added->lines) {
		map_insert(&module->line_numbers, line->offset)->number = module->lines.count;
		vector_push(&module->lines, *line);
	}
	vector_each(rows, &added->rows) {
		map_insert(&module->row_numbers, rows->offset)->number = module->rows.count;
		vector_push(&module->rows, *rows);
	}
}

static struct embedded_module *module_find_or_add(struct embedded *embedded,
						  const struct module_key *key)
{
	uint64_t hash = hash_pair(identity_hash(key, BY_INODE), identity_hash(key, BY_BUILD_ID));
	struct map_entry *entry = map_insert(&embedded->by_key, hash);
	bool is_generated = module_kind_traits(key->kind) & TRAIT_GENERATED;

	/* In a binary, the inner of two symbols wins, whichever section has it. */
	if (!entry->pointer) {
		embedded_add(embedded,
			     &(struct embedded_module){ *key, .symbols.later_wins = is_generated });
		entry->pointer = *vector_last(&embedded->modules);
	}
	return entry->pointer;
}

/* False if the module is damaged, which costs the others nothing. */
static bool module_decode(struct decoder *decoder)
{
	CLEANUP(embedded_module_clear) struct embedded_module module = { 0 };
	struct cursor *in = &decoder->in;

	key_decode(in, &module.key);
	decoder->is_of_language = module.key.kind == MODULE_RUNTIME;
	decoder->strings.count = decoder->symbol_count = 0;
	vector_extend(&decoder->strings, 1);
	for (size_t left = count_decode(in); left && !in->overrun; left--)
		vector_push(&decoder->strings, (struct decoded_string){ cursor_text(in).data });
	module.problem = string_decode(decoder)->raw;
	segments_decode(in, &module.segments);
	symbols_decode(decoder, &module.symbols);
	lines_decode(decoder, &module);
	loads_decode(in, &module.loads);
	rows_decode(in, &module);
	if (in->overrun)
		return false;
	module_join(module_find_or_add(decoder->embedded, &module.key), &module);
	decoder->has_loads |= module.loads.count > 0;
	return true;
}

/* Takes one section from `in`, which is what is left of `total` bytes. */
static struct error *section_unpack(struct embedded *embedded, struct cursor *in, size_t total,
				    struct cursor *out)
{
	uint32_t version = cursor_u32(in);

	if (!in->overrun && version != NAMES_VERSION && version != NAMES_VERSION_PARTIAL) {
		cursor_fail(in);
		return error_new("is of version %u, which needs a newer perch", version);
	}
	struct cursor packed = cursor_part(in, cursor_u32(in));

	if (in->overrun)
		return error_new("is cut short");
	while (in->left && !*in->at)
		cursor_u8(in);
	embedded->is_partial = version == NAMES_VERSION_PARTIAL;
	unsigned long long size = ZSTD_getFrameContentSize(packed.at, packed.left);

	if (size > names_size_limit(total) - embedded->used.unpacked)
		return error_new("is damaged, or unpacks to more than its limit");
	embedded->used.unpacked += size;
	void *bytes = arena_allocate(&embedded->arena, size);
	size_t result = ZSTD_decompress(bytes, size, packed.at, packed.left);

	if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
		process_out_of_memory();
	if (result != size)
		return error_new("is damaged");
	*out = cursor_of(bytes, size);
	return NULL;
}

static struct error *section_decode(struct decoder *decoder, struct cursor *sections, size_t total)
{
	struct cursor in = { 0 };
	bool is_whole = true;

	TRY(section_unpack(decoder->embedded, sections, total, &in));
	while (in.left) {
		decoder->in = cursor_part(&in, cursor_uleb(&in));
		is_whole &= module_decode(decoder);
	}
	return is_whole ? NULL : error_new("is partly damaged");
}

static void embedded_settle(struct embedded *embedded)
{
	vector_each(entry, &embedded->modules) {
		struct embedded_module *module = *entry;

		if (module->has_new_symbols)
			symbols_finish(&module->symbols);
		if (module->has_new_loads)
			vector_sort_by(&module->loads, time);
		module->has_new_symbols = module->has_new_loads = false;
	}
}

bool modules_use_names(struct modules *modules, const void *bytes, size_t size)
{
	struct embedded *embedded = modules->embedded = modules->embedded ?: NEW(struct embedded);
	struct decoder decoder = { embedded, modules->options.keep_mangled };
	struct cursor in = cursor_of(bytes, size);
	size_t known = embedded->modules.count;
	struct error *error = NULL;

	if (size && size <= embedded->used.packed)
		return false;
	cursor_bytes(&in, embedded->used.packed);
	embedded->used.packed = size;
	do
		error = error_first(error, section_decode(&decoder, &in, size));
	while (in.left);
	vector_free(&decoder.strings);
	embedded_settle(embedded);
	if (error)
		warnings_add(modules->options.warnings,
			     "the recording's names section %s: using the binaries on disk instead",
			     error->message);
	error_free(error);
	for (size_t i = 0; embedded->modules.count > known && i < modules->all.count; i++)
		if (!modules->all.items[i]->embedded)
			embedded_attach(modules->all.items[i]);
	return decoder.has_loads;
}

size_t modules_names_size(const struct modules *modules)
{
	return modules->embedded ? modules->embedded->used.packed : 0;
}

static bool embedded_matches(const struct module_key *stored, const struct module_key *key)
{
	if (stored->kind != key->kind || !text_equal(stored->path, key->path))
		return false;
	if (stored->inode && key->inode)
		return module_key_same_inode(stored, key);
	if (stored->build_id.size && key->build_id.size)
		return build_id_equal(&stored->build_id, &key->build_id);
	return !stored->inode && !key->inode;
}

void embedded_attach(struct module_state *state)
{
	const struct embedded *embedded = state->set->embedded;
	const struct module_options *options = &state->set->options;
	const struct module_key *key = &state->key;

	/* What the user names comes first. */
	if (!embedded || (key->kind == MODULE_KERNEL && (options->kallsyms || options->vmlinux)) ||
	    (module_is(&state->module, TRAIT_GUEST) &&
	     (options->guests.mount || options->guests.kallsyms || options->guests.vmlinux)))
		return;
	for (enum identity identity = key->inode ? BY_INODE : BY_BUILD_ID;
	     identity < IDENTITY_COUNT; identity++) {
		struct embedded_module *module =
			map_get(&embedded->by_identity, identity_hash(key, identity));

		if (module && module->fits_any_file && text_equal(module->key.path, key->path)) {
			state->embedded = module;
			return;
		}
		if (module && embedded_matches(&module->key, key)) {
			state->embedded = module;
			if (module->key.build_id.size || key->inode)
				state->expected = module->key.build_id;
			return;
		}
	}
}

void embedded_confirm(struct module_state *state)
{
	const struct symbols *stored = &state->embedded->symbols;

	vector_each(symbol, &stored->candidates) {
		const struct symbol *found = module_file_symbol(state, symbol->start);

		if (!found || found->start != symbol->start || found->size != symbol->size ||
		    strcmp(found->raw_name, symbol->name) != 0)
			return;
	}
	state->is_confirmed = state->is_confirmed || stored->candidates.count;
}

const struct source_chain *embedded_source(const struct embedded_module *module, uint64_t offset)
{
	const struct map_entry *entry = map_find(&module->line_numbers, offset);

	return entry ? &module->lines.items[entry->number].chain : NULL;
}

const struct embedded_rows *embedded_rows(const struct embedded_module *module, uint64_t offset)
{
	const struct map_entry *entry = module ? map_find(&module->row_numbers, offset) : NULL;

	return entry ? &module->rows.items[entry->number] : NULL;
}

static bool row_decode(struct cursor *in, struct cfi_row *row)
{
	*row = (struct cfi_row){ .return_address = cursor_u8(in) };
	row->is_signal_frame = cursor_u8(in);
	for (uint8_t column = 0; column != ROW_CFA_COLUMN;) {
		struct cfi_rule rule = { 0 };

		column = cursor_u8(in);
		rule.how = cursor_u8(in);
		rule.base = cursor_u8(in);
		rule.offset = (int32_t)cursor_sleb(in);
		rule.expression_size = (uint16_t)cursor_uleb(in);
		rule.expression = cursor_bytes(in, rule.expression_size);
		if (in->overrun || column > ROW_CFA_COLUMN || rule.how > CFI_IS_EXPRESSION)
			return false;
		*(column == ROW_CFA_COLUMN ? &row->cfa : &row->registers[column]) = rule;
	}
	return row->return_address < ARCH_REGISTER_LIMIT;
}

bool embedded_row_decode(const struct embedded_rows *rows, enum row_kind kind, struct cfi_row *row)
{
	struct cursor in = rows->encoded;

	for (unsigned i = 0; i < ROW_KIND_COUNT; i++) {
		bool is_wanted = cursor_u8(&in) == kind;

		if (!row_decode(&in, row))
			return false;
		if (is_wanted)
			return true;
	}
	return false;
}

void embedded_free(struct embedded *embedded)
{
	if (!embedded)
		return;
	vector_each(module, &embedded->modules)
		embedded_module_clear(*module);
	vector_free(&embedded->modules);
	map_free(&embedded->by_identity);
	map_free(&embedded->by_key);
	arena_free(&embedded->arena);
	free(embedded);
}
