/* Strings, scripts and functions in V8's heap. */
#include "base/clock.h"
#include "runtime/v8/v8_private.h"

#define HEAP_PAGE_SIZE (256 * KIB)
#define PAGE_IS_YOUNG 0x18

/* The bits of a string's type. */
#define STRING_TYPE_LIMIT 128
#define STRING_FORM 7
#define STRING_IS_NARROW 8
#define STRING_HIDES_DATA 16

enum string_form {
	FORM_SEQUENCE = 0,
	FORM_PAIR = 1,
	FORM_EXTERNAL = 2,
	FORM_SLICE = 3,
	FORM_ALIAS = 5,
};

enum {
	STRING_LENGTH = 12,
	STRING_FIRST = 16, /* the characters, or the string that it refers to */
	STRING_SECOND = 24, /* the second of a pair, the start of a slice, or external data */
	SCRIPT_SOURCE = 8,
	SCRIPT_NAME = 16,
	SCRIPT_LINE_OFFSET = 24,
	SCRIPT_FUNCTIONS = 88,
	DEBUG_INFO_SCRIPT = 24,
	SCOPE_LOCAL_COUNT = 24,
};

/* The bits of a scope's flags. */
#define SCOPE_TYPE 0xf
#define SCOPE_HAS_NAME 0x3000
#define SCOPE_HAS_INFERRED_NAME 0x4000
/* From so many locals on, their names are in one hash table. */
#define SCOPE_NAME_LIMIT 75

#define STRING_PART_LIMIT 256
#define SOURCE_LIMIT (64 * MIB)
/* So many characters count as one byte of the cache, which then limits the time for a frame too. */
#define SOURCE_COST 8
#define LINE_LIMIT MIB
#define SEARCH_LIMIT 65536
/* After a search, so many times its length pass before the next. */
#define SEARCH_REST 10
#define FILE_URL "file://"

uint32_t object_type(struct v8 *v8, uint64_t object)
{
	uint64_t map = object_word(v8, object, 0);

	if ((uint16_t)object_u32(v8, object_word(v8, map, 0), MAP_TYPE) != v8->layout->type_map)
		return TYPE_NONE;
	return (uint16_t)object_u32(v8, map, MAP_TYPE);
}

bool object_is(struct v8 *v8, uint64_t object, uint16_t type)
{
	return type && object_type(v8, object) == type;
}

bool object_is_young(struct v8 *v8, uint64_t object)
{
	uint64_t flags;

	return !remote_read(v8->remote, object - object % HEAP_PAGE_SIZE + v8->layout->page_flags,
			    &flags, sizeof(flags)) ||
	       flags & PAGE_IS_YOUNG;
}

uint64_t closure_settled_shared(struct v8 *v8, uint64_t closure)
{
	const struct v8_layout *layout = v8->layout;
	uint32_t type = object_type(v8, closure);
	uint64_t shared = object_word(v8, closure, layout->closure_shared);

	return type >= layout->type_first_function && type <= layout->type_last_function &&
			       !object_is_young(v8, closure) &&
			       object_is(v8, shared, layout->type_shared) ?
		       shared :
		       0;
}

uint64_t shared_script(struct v8 *v8, uint64_t shared)
{
	uint64_t script = object_word(v8, shared, v8->layout->shared_script);

	if (object_is(v8, script, v8->layout->type_debug_info))
		script = object_word(v8, script, DEBUG_INFO_SCRIPT);
	return object_is(v8, script, v8->layout->type_script) ? script : 0;
}

uint64_t shared_bytecode(struct v8 *v8, uint64_t shared)
{
	const struct v8_layout *layout = v8->layout;

	if (!object_is(v8, shared, layout->type_shared))
		return 0;
	uint64_t data = object_word(v8, shared, SHARED_DATA);

	if (object_is(v8, data, layout->type_code))
		data = object_word(v8, data, layout->code_data);
	if (object_is(v8, data, layout->type_interpreter_data))
		data = object_word(v8, data, INTERPRETER_DATA_BYTECODE);
	return object_is(v8, data, layout->type_bytecode) ? data : 0;
}

uint64_t bytecode_search_owner(struct v8 *v8, uint64_t bytecode)
{
	struct v8_cache *cache = &v8->cache;
	const struct map_entry *known = map_find(&cache->owners, bytecode);
	size_t budget = SEARCH_LIMIT;

	if (known && shared_bytecode(v8, known->number) == bytecode)
		return known->number;
	if (v8->now < cache->next_search)
		return 0;
	uint64_t start = clock_now(CLOCK_THREAD_CPUTIME_ID);

	map_free(&cache->owners);
	vector_each(entry, &cache->scripts.entries) {
		uint64_t script = ((const struct v8_script *)entry->pointer)->object;
		uint64_t list = object_is(v8, script, v8->layout->type_script) ?
					object_word(v8, script, SCRIPT_FUNCTIONS) :
					0;
		size_t count = MIN_OF(object_integer(v8, list, ARRAY_LENGTH), budget);

		budget -= count;
		for (size_t i = 0; i < count; i++) {
			/* The references are weak, which sets a second bit. */
			uint64_t shared = object_word(v8, list, array_slot(i)) & ~UINT64_C(2);
			uint64_t owned = shared_bytecode(v8, shared);

			if (owned)
				map_insert(&cache->owners, owned)->number = shared;
		}
	}
	cache->next_search = v8->now + SEARCH_REST * (clock_now(CLOCK_THREAD_CPUTIME_ID) - start);
	known = map_find(&cache->owners, bytecode);
	return known ? known->number : 0;
}

struct characters {
	uint64_t address;
	size_t count, width;
};

/* False unless they lie in one piece. */
static bool characters_find(struct v8 *v8, uint64_t string, struct characters *out)
{
	uint64_t skipped = 0;

	out->count = object_u32(v8, string, STRING_LENGTH);
	for (unsigned hops = 0; hops < 4; hops++) {
		uint32_t type = object_type(v8, string), form = type & STRING_FORM;

		if (type >= STRING_TYPE_LIMIT ||
		    skipped + out->count > object_u32(v8, string, STRING_LENGTH))
			return false;
		out->width = type & STRING_IS_NARROW ? 1 : 2;
		if (form == FORM_SEQUENCE || form == FORM_EXTERNAL) {
			out->address =
				(form == FORM_SEQUENCE ? string - 1 + STRING_FIRST :
							 object_word(v8, string, STRING_SECOND)) +
				skipped * out->width;
			return form == FORM_SEQUENCE || !(type & STRING_HIDES_DATA);
		}
		if (form == FORM_SLICE)
			skipped += object_integer(v8, string, STRING_SECOND);
		string = object_word(v8, string, STRING_FIRST);
	}
	return false;
}

static bool characters_add(struct v8 *v8, struct characters characters, struct buffer *out)
{
	AUTO_BUFFER struct buffer raw = { 0 };
	bool is_ascii = characters.width == 1;

	if (!remote_add(v8->remote, characters.address, characters.count * characters.width, &raw))
		return false;
	for (size_t i = 0; i < raw.length; i++)
		is_ascii &= !(raw.data[i] & 0x80);
	if (!is_ascii)
		return buffer_add_decoded(out, buffer_text(&raw),
					  characters.width == 1 ? "ISO-8859-1" : "UTF-16LE");
	buffer_add_text(out, buffer_text(&raw));
	return true;
}

/* Adds a string's first `limit` characters, as UTF-8. */
static bool string_add(struct v8 *v8, uint64_t string, size_t limit, struct buffer *out)
{
	uint64_t pending[STRING_PART_LIMIT + 1] = { string };
	size_t count = 1;

	for (unsigned parts = 0; count && limit && parts < STRING_PART_LIMIT; parts++) {
		uint64_t part = pending[--count];
		uint32_t type = object_type(v8, part);
		struct characters characters;

		if (type < STRING_TYPE_LIMIT && (type & STRING_FORM) == FORM_PAIR) {
			pending[count++] = object_word(v8, part, STRING_SECOND);
			pending[count++] = object_word(v8, part, STRING_FIRST);
			continue;
		}
		if (!characters_find(v8, part, &characters))
			return false;
		characters.count = MIN_OF(characters.count, limit);
		limit -= characters.count;
		if (!characters_add(v8, characters, out))
			return false;
	}
	return !count || !limit;
}

/* In place of a name, V8 may have 0 or `undefined`. */
static bool string_add_any(struct v8 *v8, uint64_t object, size_t limit, struct buffer *out)
{
	uint32_t type = object_type(v8, object);

	return type < STRING_TYPE_LIMIT ? string_add(v8, object, limit, out) :
					  type != TYPE_NONE || !is_object(object);
}

static const char *name_keep(struct v8 *v8, struct buffer *name)
{
	v8->cache.size += name->length;
	return strings_intern(&v8->cache.names, text_of(buffer_string(name)));
}

/* JavaScript also ends a line at a lone CR, and at Unicode's two separators. */
static void lines_read(struct v8 *v8, struct characters source, struct v8_script *script)
{
	uint8_t block[2 * REMOTE_PAGE_SIZE];
	unsigned last = 0;

	vector_push(&script->lines, 0);
	for (size_t at = 0; at < source.count;) {
		size_t count = MIN_OF(source.count - at, sizeof(block) / source.width);

		if (script->lines.count > LINE_LIMIT ||
		    !remote_read(v8->remote, source.address + at * source.width, block,
				 count * source.width)) {
			vector_free(&script->lines);
			return;
		}
		for (size_t i = 0; i < count; i++) {
			unsigned next = source.width == 1 ? block[i] : load_u16(block + 2 * i);

			at++;
			if (next == '\n' && last == '\r')
				*vector_last(&script->lines) = at;
			else if (next == '\n' || next == '\r' || next == 0x2028 || next == 0x2029)
				vector_push(&script->lines, at);
			last = next;
		}
	}
}

/* The name of an ES module is a URL. */
static void url_make_path(struct buffer *name)
{
	struct text rest = buffer_text(name);
	uint64_t byte;

	if (!text_starts(rest, FILE_URL))
		return;
	name->length = 0;
	for (rest = text_after(rest, strlen(FILE_URL)); rest.length;) {
		bool is_escape = rest.data[0] == '%' && rest.length >= 3 &&
				 text_number((struct text){ rest.data + 1, 2 }, 16, &byte);

		name->data[name->length++] = is_escape ? (char)byte : rest.data[0];
		rest = text_after(rest, is_escape ? 3 : 1);
	}
}

static const struct v8_script *script_get(struct v8 *v8, uint64_t object)
{
	uint64_t source = object_word(v8, object, SCRIPT_SOURCE);
	uint64_t name = object_word(v8, object, SCRIPT_NAME);
	AUTO_BUFFER struct buffer path = { 0 };
	struct characters characters;

	if (!string_add_any(v8, name, RUNTIME_PATH_LIMIT, &path) ||
	    object_type(v8, source) == TYPE_NONE)
		return NULL;
	bool has_source = characters_find(v8, source, &characters);
	/* Each worker thread counts its own scripts. */
	uint64_t key = hash_bytes(
		buffer_string(&path), path.length,
		hash_pair(object_word(v8, object, SCRIPT_ID), has_source ? characters.count : 0));
	struct v8_script *script = map_get(&v8->cache.scripts, key);

	if (script) {
		script->object = object;
		return script;
	}
	struct v8_script fresh = {
		object, .first_line = (int32_t)(object_integer(v8, object, SCRIPT_LINE_OFFSET) + 1)
	};

	if (v8->cache.size > CACHE_LIMIT)
		return NULL;
	if (has_source && characters.count <= SOURCE_LIMIT) {
		v8->cache.size += characters.count / SOURCE_COST;
		lines_read(v8, characters, &fresh);
	}
	/* A young string may have moved meanwhile, and another have taken its place. */
	remote_forget(v8->remote);
	if (source != object_word(v8, object, SCRIPT_SOURCE) ||
	    name != object_word(v8, object, SCRIPT_NAME)) {
		vector_free(&fresh.lines);
		return NULL;
	}
	url_make_path(&path);
	fresh.path = path.length ? name_keep(v8, &path) : NULL;
	v8->cache.size += sizeof(fresh) + fresh.lines.count * sizeof(*fresh.lines.items);
	script = map_get_or_new(&v8->cache.scripts, key, sizeof(*script));
	*script = fresh;
	return script;
}

struct source_position function_position(const struct v8_function *function, uint32_t in_script)
{
	const struct v8_script *script = function->script;
	size_t count = keys_count_to(script->lines.items, script->lines.count,
				     sizeof(*script->lines.items),
				     in_script ? in_script - 1 : function->start);
	int64_t line = count ? (int64_t)count - 1 + script->first_line : 0;

	return (struct source_position){ function->name, script->path, (uint32_t)MAX_OF(line, 0) };
}

/* Adds the function's name, or else the one that V8 has inferred from an assignment. */
static bool scope_read(struct v8 *v8, uint64_t scope, struct buffer *name, uint32_t *start)
{
	const struct v8_layout *layout = v8->layout;
	uint32_t flags = object_u32(v8, scope, layout->scope_flags);
	uint64_t locals = object_integer(v8, scope, SCOPE_LOCAL_COUNT);
	uint64_t at =
		layout->scope_locals + 8 * (locals + (locals < SCOPE_NAME_LIMIT ? locals : 1));

	/* The others are the top levels of scripts and modules. */
	if ((flags & SCOPE_TYPE) != layout->scope_type_function)
		return true;
	for (unsigned is_inferred = 0; is_inferred <= 1; is_inferred++) {
		uint64_t string = object_word(v8, scope, at);

		if (!(flags & (is_inferred ? SCOPE_HAS_INFERRED_NAME : SCOPE_HAS_NAME)))
			continue;
		if (!name->length && !string_add_any(v8, string, RUNTIME_NAME_LIMIT, name))
			return false;
		at += is_inferred ? 8 : 16;
	}
	*start = object_integer(v8, scope, layout->scope_start ?: at);
	return true;
}

struct v8_function function_read(struct v8 *v8, uint64_t shared)
{
	const struct v8_layout *layout = v8->layout;
	uint64_t scope = object_word(v8, shared, layout->shared_name);
	uint64_t script = shared_script(v8, shared);
	AUTO_BUFFER struct buffer name = { 0 };
	struct v8_function function = { 0 };

	if (!script || !object_is(v8, shared, layout->type_shared) ||
	    !object_is(v8, scope, layout->type_scope) ||
	    !scope_read(v8, scope, &name, &function.start) ||
	    !(function.script = script_get(v8, script)))
		return function;
	if (!*buffer_string(&name)) {
		name.length = 0;
		buffer_format(&name, "<anonymous:%u>", function_position(&function, 0).line);
	}
	function.name = name_keep(v8, &name);
	return function;
}
