#include "view/script_frame.h"

#define ADDRESS_WIDTH 16

/* All the lines of a frame. The address in them changes when another process has the frame. */
struct frame_text {
	struct frame_text *next; /* in another style */
	uint64_t style, address;
	uint32_t length, address_count;
	char *text;
	uint32_t address_offsets[];
};

struct line {
	const struct frame *frame;
	const struct symbol *symbol;
	uint64_t offset; /* of the address that is shown */
	const struct source_position *position; /* or NULL */
	bool is_inlined;
};

static void symbol_add(const struct line *line, uint32_t fields, struct buffer *out)
{
	const char *name = line->frame->mode == MODE_TRUNCATED ? TRUNCATED_NAME : UNKNOWN_NAME;

	if (line->is_inlined && line->position->function)
		name = line->position->function;
	else if (line->symbol && !line->is_inlined)
		name = module_symbol_name(line->frame->module, line->symbol);
	buffer_add_char(out, ' ');
	buffer_add_printable(out, text_of(name));
	if (fields & FIELD(SYMOFF) && line->symbol) {
		buffer_add_string(out, "+0x");
		buffer_add_hex(out, line->offset - line->symbol->start, 0, 0);
	}
}

static void module_add(const struct line *line, uint32_t fields, struct buffer *out)
{
	const struct module *module = line->frame->module;

	buffer_add_string(out, " (");
	buffer_add_printable(out, text_of(module ? module->path : UNKNOWN_NAME));
	if (fields & FIELD(DSOFF) && module && module->kind != MODULE_KERNEL)
		buffer_format(out, "+%#lx", line->offset);
	buffer_add_char(out, ')');
}

static void position_add(const struct line *line, bool full_path, struct buffer *out)
{
	if (line->position && line->position->file) {
		struct text file = text_of(line->position->file);

		buffer_add_string(out, "\n  ");
		buffer_add_printable(out, full_path ? file : text_basename(file));
		buffer_format(out, ":%u", line->position->line);
	} else if (line->frame->module) {
		buffer_add_string(out, "\n  ");
		buffer_add_printable(out, text_of(line->frame->module->name));
		buffer_format(out, "[%lx]",
			      frame_address(line->frame) + line->offset - line->frame->offset);
	}
}

/* What follows the address. */
static void line_add(const struct line *line, struct frame_style style, struct buffer *out)
{
	if (style.fields & FIELD(SYM))
		symbol_add(line, style.fields, out);
	if (style.fields & FIELD(DSO) && !line->is_inlined)
		module_add(line, style.fields, out);
	if (style.fields & FIELD(SRCLINE))
		position_add(line, style.full_paths, out);
	if (line->is_inlined)
		buffer_add_string(out, " (inlined)");
	if (style.in_stack)
		buffer_add_char(out, '\n');
}

/* Uses the end of `scratch`, and leaves it as it was. */
static struct frame_text *frame_text_new(struct arena *arena, struct frame_style style,
					 const struct stack_entry *entry, struct buffer *scratch)
{
	struct frame *frame = entry->frame;
	bool inlines = style.inlines && style.in_stack;
	struct source_chain chain = frame_source(frame, inlines, style.fields & FIELD(SRCLINE));
	uint32_t count = inlines && chain.count ? chain.count : 1;
	struct frame_text *text = arena_allocate(arena, sizeof(*text) + count * sizeof(uint32_t));
	struct line line = { frame, style.fields & FIELD(SYM) ? frame_symbol(frame) : NULL,
			     frame->offset + entry->is_past_frame };
	size_t start = scratch->length;

	*text = (struct frame_text){ .address = entry->address, .address_count = count };
	for (uint32_t i = 0; i < count; i++) {
		line.position = chain.count ? &chain.positions[i] : NULL;
		line.is_inlined = i + 1 < count;
		if (style.in_stack)
			buffer_add_char(scratch, '\t');
		text->address_offsets[i] = (uint32_t)(scratch->length - start);
		buffer_add_hex(scratch, entry->address, ADDRESS_WIDTH, ' ');
		line_add(&line, style, scratch);
	}
	text->length = (uint32_t)(scratch->length - start);
	text->text = arena_copy(arena, scratch->data + start, text->length);
	scratch->length = start;
	return text;
}

static void frame_text_readdress(struct frame_text *text, uint64_t address, struct buffer *scratch)
{
	buffer_add_hex(scratch, address, ADDRESS_WIDTH, ' ');
	scratch->length -= ADDRESS_WIDTH;
	for (uint32_t i = 0; i < text->address_count; i++)
		memcpy(text->text + text->address_offsets[i], scratch->data + scratch->length,
		       ADDRESS_WIDTH);
	text->address = address;
}

void script_frame_add(struct arena *arena, struct frame_style style,
		      const struct stack_entry *entry, struct buffer *out)
{
	/* The rest of the style is the same for a whole run. */
	uint64_t key = (uint64_t)style.fields << 2 | style.in_stack << 1 | entry->is_past_frame;
	struct frame_text *text = entry->frame->memo;

	while (text && text->style != key)
		text = text->next;
	if (UNLIKELY(!text)) {
		text = frame_text_new(arena, style, entry, out);
		text->style = key;
		text->next = entry->frame->memo;
		entry->frame->memo = text;
	}
	if (UNLIKELY(text->address != entry->address))
		frame_text_readdress(text, entry->address, out);
	buffer_add(out, text->text, text->length);
}
