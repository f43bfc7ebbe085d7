/* Names a frame of PHP, from the strings whose addresses it holds. */
#include "runtime/php/php_private.h"

/* In one process. Past it, they are forgotten. */
#define PLACE_LIMIT (32 * KIB)

/* PHP's is Bernstein's, with the highest bit set. */
static uint64_t text_hash(struct text text)
{
	uint64_t hash = 5381;

	for (size_t i = 0; i < text.length; i++)
		hash = hash * 33 + (uint64_t)text.data[i];
	return hash | UINT64_C(1) << 63;
}

/*
 * The string may have been freed, which does no harm while its text fits its hash. That of an
 * anonymous class goes on after a zero, with where it was declared.
 */
static bool string_add(struct remote *remote, uint64_t address, struct buffer *out)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct php_string string;

	if (!HEAP_FETCH(remote, string, address + PHP_STRING_HASH) || !string.length ||
	    string.length > RUNTIME_PATH_LIMIT ||
	    !remote_add(remote, address + PHP_STRING_TEXT, string.length, &text) ||
	    (string.hash && string.hash != text_hash(buffer_text(&text))))
		return false;
	buffer_add_string(out, buffer_string(&text));
	return true;
}

static bool name_add(struct remote *remote, const struct php_names *names, struct text file,
		     struct buffer *out)
{
	uint64_t line = PHP_CLOSURE_LINE(names->function);

	if (names->scope) {
		if (!string_add(remote, names->scope, out))
			return false;
		buffer_add_string(out, "::");
	}
	if (line)
		buffer_format(out, "{closure:%.*s:%lu}", TEXT_ARGS(text_basename(file)), line);
	else if (!names->function)
		buffer_add_text(out, text_basename(file));
	else if (!string_add(remote, names->function, out))
		return false;
	return out->length;
}

static bool frameless_add(struct runtime_process *process, uint64_t index, struct buffer *out)
{
	const struct php_layout *layout = (const void *)process->target.layout;
	struct remote *remote = &process->remote;
	uint64_t table = remote_word(remote, process->target.bias + layout->frameless_functions);
	struct php_function function;

	return HEAP_FETCH(remote, function, remote_word(remote, table + 8 * index)) &&
	       function.type == PHP_BUILT_IN && string_add(remote, function.name, out);
}

static uint64_t place_read(struct runtime_process *process, const struct heap_frame *frame,
			   uint64_t tag)
{
	struct remote *remote = &process->remote;
	struct php_names names = { php_unpack(frame->code), php_unpack(frame->check),
				   php_unpack(frame->position) };
	AUTO_BUFFER struct buffer name = { 0 };
	AUTO_BUFFER struct buffer file = { 0 };
	AUTO_BUFFER struct buffer callee = { 0 };
	bool has_callee = tag >= PHP_DIGEST_LIMIT;

	/* With room for all their pages, the digest and the texts come from one copy of each. */
	remote_forget(remote);
	if ((names.file && !string_add(remote, names.file, &file)) ||
	    !name_add(remote, &names, buffer_text(&file), &name) ||
	    (php_digest(remote, &names) ^ tag) %
		    (has_callee ? PHP_SHORT_DIGEST_LIMIT : PHP_DIGEST_LIMIT))
		return 0;
	has_callee =
		has_callee &&
		frameless_add(process, tag % PHP_DIGEST_LIMIT / PHP_SHORT_DIGEST_LIMIT, &callee);
	struct source_position chain[] = {
		{ buffer_string(&callee) },
		{ buffer_string(&name), names.file ? buffer_string(&file) : NULL,
		  frame->position % PHP_NUMBER_LIMIT },
	};

	return places_add(process->places,
			  (struct source_chain){ chain + !has_callee, 1 + has_callee });
}

/* If a later request has overwritten the strings, an earlier one may have had the same. */
uint64_t php_place(struct runtime_process *process, const struct heap_frame *frame)
{
	struct map *known = process->own;
	uint64_t tag =
		frame->check % PHP_NUMBER_LIMIT * PHP_NUMBER_LIMIT + frame->code % PHP_NUMBER_LIMIT;
	uint64_t key = tag * PHP_NUMBER_LIMIT + frame->position % PHP_NUMBER_LIMIT;
	uint64_t place = place_read(process, frame, tag);

	if (!place) {
		const struct map_entry *entry = map_find(known, key);

		return entry ? entry->number : 0;
	}
	if (known->entries.count >= PLACE_LIMIT)
		map_free(known);
	return map_insert(known, key)->number = place;
}
