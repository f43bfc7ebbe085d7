#include "view/script/script_frame.h"

#include "analysis/profile/locations.h"
#include "base/hex.h"

/* All the lines of a frame, with the first address that it had. */
struct frame_text {
	struct frame_text *next; /* in another style */
	uint64_t address;
	uint32_t style, length;
	bool has_inlined;
	char text[];
};

struct line {
	struct location location;
	const struct symbol *symbol; /* of the function that was compiled */
	uint64_t offset; /* of the address that is shown */
};

static void symbol_add(const struct line *line, uint64_t fields, struct buffer *out)
{
	buffer_add_printable(out, text_of(location_function(&line->location) ?: UNKNOWN_NAME));
	if (fields & FIELD(SYMOFF) && line->symbol &&
	    !module_is(line->location.module, TRAIT_RUNTIME)) {
		buffer_add_string(out, "+0x");
		buffer_add_hex(out, line->offset - line->symbol->start, 0, 0);
	}
}

static void module_add(const struct line *line, struct frame_style style, struct buffer *out)
{
	struct module *module = line->location.module;
	const char *name = module ? module->path : UNKNOWN_NAME;

	/* perf knows the paths of the kernel and its modules only from the header. */
	if (module && module->listed_path)
		name = module->listed_path;
	else if (module && module->traits & TRAIT_RELOCATABLE)
		name = module->name;
	if (style.shows_kernel_path && module_is(module, TRAIT_KERNEL | TRAIT_RELOCATABLE))
		name = module_binary_path(module) ?: name;
	buffer_add_string(out, " (");
	buffer_add_printable(out, text_of(name));
	if (style.fields & FIELD(DSOFF) && module &&
	    !module_is(module, TRAIT_KERNEL | TRAIT_RUNTIME))
		buffer_format(out, "+%#lx", line->offset);
	buffer_add_char(out, ')');
}

static void position_add(const struct line *line, bool full_path, struct buffer *out)
{
	if (line->location.file) {
		struct text file = text_of(line->location.file);

		buffer_add_string(out, "\n  ");
		buffer_add_printable(out, full_path ? file : text_basename(file));
		buffer_format(out, ":%u", line->location.line);
	} else if (line->location.module && !module_is(line->location.module, TRAIT_RUNTIME)) {
		buffer_add_string(out, "\n  ");
		buffer_add_printable(out, text_of(line->location.module->name));
		buffer_format(out, "[%lx]",
			      location_address(&line->location) + line->offset -
				      line->location.offset);
	}
}

/* What follows the address. */
static void line_add(const struct line *line, struct frame_style style, struct buffer *out)
{
	if (style.fields & FIELD(SYM)) {
		buffer_fill(out, ' ', !style.is_bare);
		symbol_add(line, style.fields, out);
	}
	if (style.fields & FIELD(DSO) && !line->location.inlined)
		module_add(line, style, out);
	if (style.fields & FIELD(SRCLINE))
		position_add(line, style.full_paths, out);
	if (line->location.inlined)
		buffer_add_string(out, " (inlined)");
	if (style.in_stack)
		buffer_add_char(out, '\n');
}

/* Uses the end of `scratch`, and leaves it as it was. */
static struct frame_text *frame_text_new(struct arena *arena, struct frame_style style,
					 const struct stack_entry *entry, struct buffer *scratch)
{
	unsigned parts =
		(style.fields & FIELD(SYM) ? RESOLVE_SYMBOL : 0) |
		resolve_parts(style.inlines && style.in_stack, style.fields & FIELD(SRCLINE));
	struct resolved_frame resolved = frame_resolve(entry->frame, parts);
	size_t start = scratch->length;

	for (uint32_t i = 0; i < resolved.count; i++) {
		struct line line = { resolved_location(&resolved, i), resolved.symbol,
				     entry->frame->offset + entry->is_past_frame };

		if (style.in_stack)
			buffer_add_char(scratch, '\t');
		if (!style.is_bare)
			buffer_add_hex(scratch, entry->address, HEX_WIDTH, ' ');
		line_add(&line, style, scratch);
	}
	size_t length = scratch->length - start;
	struct frame_text *text = arena_allocate(arena, sizeof(*text) + length);

	*text = (struct frame_text){ .address = entry->address,
				     .length = (uint32_t)length,
				     .has_inlined = resolved.count > 1 };
	memcpy(text->text, scratch->data + start, length);
	scratch->length = start;
	return text;
}

/* In a stack, each address follows a tab, and names hold none. */
static inline void frame_text_add(const struct frame_text *text, uint64_t address,
				  struct buffer *out)
{
	char *at = buffer_room(out, text->length), *end = at + text->length;

	memcpy(at, text->text, text->length);
	out->length += text->length;
	if (LIKELY(text->address == address))
		return;
	at += text->text[0] == '\t';
	do
		hex_store(at, address, ' ');
	while (UNLIKELY(text->has_inlined) && (at = memchr(at, '\t', (size_t)(end - at))) && at++);
}

/* The rest of the style is the same for a whole run. The lowest bit is left for `is_past_frame`. */
static inline uint32_t style_key(struct frame_style style)
{
	return (style.fields & (FIELDS_OF_NAMES | FIELD(SRCLINE))) >> FIELD_SYM << 3 |
	       style.is_bare << 2 | style.in_stack << 1;
}

static inline const struct frame_text *frame_text_get(struct arena *texts, struct frame_style style,
						      uint32_t key, const struct stack_entry *entry,
						      struct buffer *scratch)
{
	struct frame *frame = entry->frame;
	struct frame_text *text = frame->memo;

	key |= entry->is_past_frame;
	while (text && UNLIKELY(text->style != key))
		text = text->next;
	if (LIKELY(text))
		return text;
	text = frame_text_new(texts, style, entry, scratch);
	text->style = key;
	text->next = frame->memo;
	frame->memo = text;
	return text;
}

void script_frame_add(struct arena *texts, struct frame_style style,
		      const struct stack_entry *entry, struct buffer *out)
{
	const struct frame_text *text = frame_text_get(texts, style, style_key(style), entry, out);

	frame_text_add(text, style.is_bare ? text->address : entry->address, out);
}

void script_stack_add(struct arena *texts, struct frame_style style,
		      const struct stack_entry *entries, size_t count, struct buffer *out)
{
	uint32_t key = style_key(style);

	for (size_t i = 0; i < count; i++) {
		const char *text = entries[i].frame->memo;

		prefetch(text);
		prefetch(text ? text + CACHE_LINE : text);
	}
	for (const struct stack_entry *entry = entries; entry < entries + count; entry++)
		frame_text_add(frame_text_get(texts, style, key, entry, out), entry->address, out);
}
