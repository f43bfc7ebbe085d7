/* Decodes a names section. docs/names.md has the layout. */
#include <zstd.h>

#include "base/cursor.h"
#include "binary/demangle.h"
#include "binary/embedded.h"
#include "binary/names.h"

struct decoder {
	struct embedded *embedded;
	bool keep_mangled;
	struct cursor in;
	VECTOR(struct decoded_string { const char *raw, *shown; }) strings; /* the first is NULL */
	size_t symbol_count;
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

	symbols->later_wins = true;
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
	symbols_finish(symbols);
}

static const char *function_decode(struct decoder *decoder)
{
	struct decoded_string *string = string_decode(decoder);

	if (string->raw && !string->shown) {
		AUTO_BUFFER struct buffer name = { 0 };

		string->shown =
			!decoder->keep_mangled && demangle(string->raw, false, &name) ?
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

/* False if the module is damaged, which costs the others nothing. */
static bool module_decode(struct decoder *decoder)
{
	struct embedded *embedded = decoder->embedded;
	struct embedded_module module = { 0 };
	struct cursor *in = &decoder->in;

	key_decode(in, &module.key);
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
	if (in->overrun) {
		embedded_module_clear(&module);
		return false;
	}
	embedded_add(embedded, &module);
	return true;
}

static struct error *section_unpack(struct cursor in, struct arena *arena, struct cursor *out)
{
	uint32_t version = cursor_u32(&in);

	if (!in.overrun && version != NAMES_VERSION)
		return error_new("is of version %u, which needs a newer perch", version);
	struct cursor packed = cursor_part(&in, cursor_u32(&in));

	if (in.overrun)
		return error_new("is cut short");
	unsigned long long size = ZSTD_getFrameContentSize(packed.at, packed.left);

	if (size > names_size_limit(packed.left + in.left))
		return error_new("is damaged, or unpacks to more than its limit");
	void *bytes = arena_allocate(arena, size);

	if (ZSTD_decompress(bytes, size, packed.at, packed.left) != size)
		return error_new("is damaged");
	*out = cursor_of(bytes, size);
	return NULL;
}

static struct error *section_decode(struct modules *modules, struct cursor section)
{
	struct decoder decoder = { modules->embedded, modules->options.keep_mangled };
	struct cursor in = { 0 };
	bool is_whole = true;

	TRY(section_unpack(section, &modules->embedded->arena, &in));
	while (in.left) {
		decoder.in = cursor_part(&in, cursor_uleb(&in));
		is_whole &= module_decode(&decoder);
	}
	vector_free(&decoder.strings);
	return is_whole ? NULL : error_new("is partly damaged");
}

void modules_use_names(struct modules *modules, const void *bytes, size_t size)
{
	if (modules->embedded)
		return;
	modules->embedded = NEW(struct embedded);
	struct error *error = section_decode(modules, cursor_of(bytes, size));

	if (error)
		warnings_add(modules->options.warnings,
			     "the recording's names section %s: using the binaries on disk instead",
			     error->message);
	error_free(error);
	vector_each(state, &modules->all)
		embedded_attach(*state);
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
	if (!embedded || (key->kind == MODULE_KERNEL && (options->kallsyms || options->vmlinux)))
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

/* For items that start with their offset. */
static int offset_locate(const void *offset, const void *item)
{
	return COMPARE(load_u64(offset), load_u64(item));
}

const struct source_chain *embedded_source(const struct embedded_module *module, uint64_t offset)
{
	const struct embedded_line *line =
		module->lines.count ? bsearch(&offset, module->lines.items, module->lines.count,
					      sizeof(*line), offset_locate) :
				      NULL;

	return line ? &line->chain : NULL;
}

const struct embedded_rows *embedded_rows(const struct embedded_module *module, uint64_t offset)
{
	if (!module || !module->rows.count)
		return NULL;
	return bsearch(&offset, module->rows.items, module->rows.count, sizeof(*module->rows.items),
		       offset_locate);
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
	arena_free(&embedded->arena);
	free(embedded);
}
