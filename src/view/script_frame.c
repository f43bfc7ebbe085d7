#include "view/script_frame.h"

#define ADDRESS_WIDTH 16

/* All the lines of a frame. The address in them changes when another process has the frame. */
struct frame_text {
	struct frame_text *next; /* in another style */
	uint64_t address;
	uint32_t style, length;
	char text[];
};

struct line {
	const struct frame *frame;
	const struct symbol *symbol;
	uint64_t offset; /* of the address that is shown */
	const struct source_position *position; /* or NULL */
	bool is_inlined;
};

static void symbol_add(const struct line *line, uint64_t fields, struct buffer *out)
{
	const char *name = line->frame->mode == MODE_TRUNCATED ? marker_name(line->frame->offset) :
								 UNKNOWN_NAME;

	if (line->is_inlined && line->position->function)
		name = line->position->function;
	else if (line->symbol && !line->is_inlined)
		name = module_symbol_name(line->frame->module, line->symbol);
	buffer_add_printable(out, text_of(name));
	if (fields & FIELD(SYMOFF) && line->symbol) {
		buffer_add_string(out, "+0x");
		buffer_add_hex(out, line->offset - line->symbol->start, 0, 0);
	}
}

static void module_add(const struct line *line, uint64_t fields, struct buffer *out)
{
	const struct module *module = line->frame->module;
	const char *name = module ? module->path : UNKNOWN_NAME;

	/* perf knows the paths of the kernel and its modules only from the header. */
	if (module && module->listed_path)
		name = module->listed_path;
	else if (module && module->kind == MODULE_KERNEL_MODULE)
		name = module->name;
	buffer_add_string(out, " (");
	buffer_add_printable(out, text_of(name));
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
	if (style.fields & FIELD(SYM)) {
		buffer_fill(out, ' ', !style.is_bare);
		symbol_add(line, style.fields, out);
	}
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

	struct line line = { frame, style.fields & FIELD(SYM) ? frame_symbol(frame) : NULL,
			     frame->offset + entry->is_past_frame };
	size_t start = scratch->length;

	for (uint32_t i = 0; i < count; i++) {
		line.position = chain.count ? &chain.positions[i] : NULL;
		line.is_inlined = i + 1 < count;
		if (style.in_stack)
			buffer_add_char(scratch, '\t');
		if (!style.is_bare)
			buffer_add_hex(scratch, entry->address, ADDRESS_WIDTH, ' ');
		line_add(&line, style, scratch);
	}
	size_t length = scratch->length - start;
	struct frame_text *text = arena_allocate(arena, sizeof(*text) + length);

	*text = (struct frame_text){ .address = entry->address, .length = (uint32_t)length };
	memcpy(text->text, scratch->data + start, length);
	scratch->length = start;
	return text;
}

/* In a stack, each address follows a tab, and names hold none. */
static void frame_text_readdress(struct frame_text *text, uint64_t address, struct buffer *scratch)
{
	char *end = text->text + text->length, *at = text->text + (text->text[0] == '\t');

	buffer_add_hex(scratch, address, ADDRESS_WIDTH, ' ');
	scratch->length -= ADDRESS_WIDTH;
	do
		memcpy(at, scratch->data + scratch->length, ADDRESS_WIDTH);
	while ((at = memchr(at, '\t', (size_t)(end - at))) && at++);
	text->address = address;
}

/* A frame whose text is left for later. It follows a zero byte, which no text holds. */
struct gap {
	struct module *module;
	uint64_t offset, address;
	struct frame_style style;
	bool is_past_frame;
};

static void gap_add(struct frame_style style, const struct stack_entry *entry, struct buffer *out)
{
	struct gap gap = { entry->frame->module, entry->frame->offset, entry->address, style,
			   entry->is_past_frame };

	buffer_add_char(out, '\0');
	buffer_add(out, &gap, sizeof(gap));
}

void script_frame_add(struct frame_texts *texts, struct frame_style style,
		      const struct stack_entry *entry, struct buffer *out)
{
	/* The rest of the style is the same for a whole run. */
	uint32_t key = (style.fields & (2 * FIELD(SRCLINE) - 1)) << 3 | style.is_bare << 2 |
		       style.in_stack << 1 | entry->is_past_frame;
	struct frame_text *text = entry->frame->memo;

	_Static_assert(FIELD_SRCLINE < 29, "the key has room for the fields of a frame");
	while (text && text->style != key)
		text = text->next;
	if (UNLIKELY(!text)) {
		if (texts->gaps && entry->frame->module &&
		    module_is_loading(entry->frame->module)) {
			gap_add(style, entry, out);
			++*texts->gaps;
			return;
		}
		text = frame_text_new(&texts->arena, style, entry, out);
		text->style = key;
		text->next = entry->frame->memo;
		entry->frame->memo = text;
	}
	if (UNLIKELY(text->address != entry->address) && !style.is_bare)
		frame_text_readdress(text, entry->address, out);
	buffer_add(out, text->text, text->length);
}

void script_stack_add(struct frame_texts *texts, struct frame_style style,
		      const struct stack_entry *entries, size_t count, struct buffer *out)
{
	for (size_t i = 0; i < count; i++) {
		const char *text = entries[i].frame->memo;

		__builtin_prefetch(text);
		__builtin_prefetch(text ? text + CACHE_LINE : text);
	}
	for (size_t i = 0; i < count; i++)
		script_frame_add(texts, style, &entries[i], out);
}

struct module *script_first_gap(struct text text)
{
	const char *mark = memchr(text.data, '\0', text.length);
	struct gap gap = { 0 };

	if (mark)
		memcpy(&gap, mark + 1, sizeof(gap));
	return gap.module;
}

size_t script_gaps_fill(struct frame_texts *texts, struct frames *frames, struct text text,
			struct buffer *out)
{
	size_t count = 0;

	for (struct text before; text_split(&text, '\0', &before); count++) {
		struct gap gap;

		buffer_add_text(out, before);
		if (!text.length)
			break;
		memcpy(&gap, text.data, sizeof(gap));
		text = text_after(text, sizeof(gap));
		script_frame_add(texts, gap.style,
				 &(struct stack_entry){ frames_get(frames, gap.module, gap.offset,
								   PERF_RECORD_MISC_KERNEL),
							gap.address, gap.is_past_frame },
				 out);
	}
	return count;
}
