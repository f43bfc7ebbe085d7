/* Makes the lines of an annotation. */
#include "analysis/report/annotation.h"

#include "binary/elf/demangle.h"
#include "binary/runtime/functions.h"

#define FUNCTION_SIZE_LIMIT (16 * MIB)
/* Longer names lose their template arguments. */
#define NAME_WIDTH 120
/* Of the source files that are missing, so many are named. */
#define MISSING_LIMIT 3
/* An arrow that passes more lines than this cannot be followed by eye. */
#define ARROW_LENGTH_LIMIT 200
/* A recording has only those lines of a language's function that it hit. So many more are shown. */
#define CONTEXT_LINES 3
#define GAP_LINE_LIMIT 40
#define INDENT_LIMIT 80

struct maker {
	struct annotation *annotation;
	struct annotator *annotator;
	struct code code;
	size_t size; /* of the function */
	VECTOR(struct decoded {
		struct instruction instruction;
		uint32_t text_length;
	}) decoded;
	struct buffer disassembly; /* their texts */
	struct source_chain chain; /* of the instruction before */
	struct map sources; /* those that were used */
	const char *file; /* of the latest */
	const struct source_text *listing;
	struct buffer text;
};

/* Takes the line's text from the maker. */
static void line_add(struct maker *maker, struct annotation_line line)
{
	line.text = arena_string(&maker->annotation->texts, buffer_text(&maker->text));
	line.target = LINE_NONE;
	maker->text.length = 0;
	vector_push(&maker->annotation->lines, line);
}

static void name_add(struct maker *maker, const char *name)
{
	AUTO_BUFFER struct buffer shorter = { 0 };

	demangle_shorten(text_of(name), NAME_WIDTH, &shorter);
	buffer_add_printable(&maker->text, buffer_text(&shorter));
}

static const struct source_text *source_text_of(struct maker *maker, const char *file)
{
	struct annotator *annotator = maker->annotator;
	struct rights rights = module_source_rights(maker->annotation->module);

	if (file != maker->file)
		maker->listing = source_cache_get(&annotator->sources, &rights, file,
						  annotator->prefix, annotator->prefix_strip);
	maker->file = file;
	return maker->listing;
}

static void source_line_add(struct maker *maker, struct source_position position, uint32_t depth)
{
	const struct source_text *source = source_text_of(maker, position.file);
	struct text name = text_of(position.file);

	map_insert(&maker->sources, (uintptr_t)source)->pointer = (void *)source;
	buffer_add_printable(&maker->text,
			     maker->annotator->full_paths ? name : text_basename(name));
	buffer_format(&maker->text, ":%u  ", position.line);
	source_text_add_line(source, position.line, &maker->text);
	maker->text.length = text_trim(buffer_text(&maker->text)).length;
	line_add(maker,
		 (struct annotation_line){ LINE_SOURCE, .depth = depth, .position = position });
}

/* Adds what tells the source of an instruction from that of the one before, outermost first. */
static void source_add(struct maker *maker, struct source_chain chain)
{
	struct source_chain before = maker->chain;
	bool is_new = false;

	if (maker->annotator->hides_inlines && chain.count)
		chain = (struct source_chain){ &chain.positions[chain.count - 1], 1 };
	maker->chain = chain;
	for (uint32_t depth = 0; depth < chain.count; depth++) {
		struct source_position position = chain.positions[chain.count - 1 - depth];
		const struct source_position *old =
			depth < before.count ? &before.positions[before.count - 1 - depth] : NULL;

		is_new = is_new || !old || string_compare(old->function, position.function);
		if (is_new && depth) {
			buffer_add_string(&maker->text, "inlined ");
			name_add(maker, position.function ?: UNKNOWN_NAME);
			line_add(maker, (struct annotation_line){ LINE_INLINE, .depth = depth });
		}
		is_new = is_new || old->line != position.line ||
			 string_compare(old->file, position.file) ||
			 (depth + 1 == chain.count && before.count > chain.count);
		if (is_new && position.file)
			source_line_add(maker, position, depth);
	}
}

/* Adds " <name+0x10>". Returns the symbol, if the target lies in one. */
static const struct symbol *target_add(struct maker *maker, const struct instruction *instruction)
{
	struct module *module = maker->annotation->module;
	const struct symbol *own = maker->annotation->symbol, *symbol = own;
	uint64_t offset = own->start + instruction->target - maker->code.address;
	AUTO_BUFFER struct buffer full = { 0 };
	const char *name =
		instruction->names_data ? module_slot_name(module, instruction->target) : NULL;

	if (name || offset - own->start >= own->size)
		symbol = name ? NULL : module_symbol_at(module, instruction->target, &offset);
	if (symbol)
		name = module_symbol_name(module, symbol);
	if (!name)
		return NULL;
	/* Only their parameters and suffixes tell overloads and cold parts from this function. */
	if (!symbol ? demangle(name, false, &full) :
		      symbol != own && !strcmp(name, module_symbol_name(module, own)) &&
			      demangle(symbol->raw_name, true, &full))
		name = buffer_string(&full);
	buffer_add_string(&maker->text, " <");
	name_add(maker, name);
	if (symbol && offset != symbol->start)
		buffer_format(&maker->text, "+%#lx", offset - symbol->start);
	buffer_add_string(&maker->text, symbol ? ">" : "@got>");
	return symbol;
}

/* A kernel module's file has zeros where the kernel puts distances. */
static bool is_unrelocated(const struct maker *maker, const struct annotation_line *line)
{
	return module_is(maker->annotation->module, TRAIT_RELOCATABLE) &&
	       (line->instruction.names_data ||
		line->instruction.target - line->address <= line->instruction.length);
}

static void code_decode(void *argument)
{
	struct maker *maker = argument;

	for (size_t done = 0; done < maker->size;) {
		struct code code = code_after(maker->code, done);
		size_t start = maker->disassembly.length;
		struct decoded decoded;

		instruction_decode(code, code.address, &decoded.instruction);
		disassembler_format(maker->annotator->disassembler, code, code.address,
				    &maker->disassembly);
		decoded.text_length = (uint32_t)(maker->disassembly.length - start);
		vector_push(&maker->decoded, decoded);
		done += decoded.instruction.length;
	}
}

static void instruction_add(struct maker *maker, struct code code, struct instruction decoded,
			    struct text text)
{
	struct annotation *annotation = maker->annotation;
	struct annotation_line line = { LINE_INSTRUCTION, .address = code.address,
					.bytes = code.bytes, .instruction = decoded,
					.offset = annotation->symbol->start + code.address -
						  maker->code.address };
	struct instruction *instruction = &line.instruction;

	if (!maker->annotator->hides_source)
		source_add(maker, module_source(annotation->module, line.offset, true));
	if (maker->chain.count) {
		line.depth = maker->chain.count - 1;
		line.position = maker->chain.positions[0];
	}
	if (line.position.file)
		line.position.file = source_text_of(maker, line.position.file)->name;
	buffer_add_text(&maker->text, text);
	if (is_unrelocated(maker, &line))
		instruction->is_direct = instruction->names_data = false;
	if (instruction->names_data)
		buffer_format(&maker->text, "  # %#lx", instruction->target);
	if (instruction->is_direct || instruction->names_data) {
		const struct symbol *symbol = target_add(maker, instruction);

		line.callee =
			instruction->is_direct && symbol != annotation->symbol ? symbol : NULL;
	}
	line_add(maker, line);
}

static void instructions_add(struct maker *maker)
{
	struct code code = maker->code;

	/* Inflating a large debug file takes longer than this, and one thread. */
	if (maker->annotator->hides_source)
		code_decode(maker);
	else
		module_preload_source(maker->annotation->module,
				      (struct async_job){ .run = code_decode, .argument = maker });
	const char *text = maker->disassembly.data;

	vector_each(decoded, &maker->decoded) {
		instruction_add(maker, code, decoded->instruction,
				(struct text){ text, decoded->text_length });
		code = code_after(code, decoded->instruction.length);
		text += decoded->text_length;
	}
	vector_free(&maker->decoded);
	buffer_free(&maker->disassembly);
}

typedef VECTOR(uint32_t) line_numbers;

static int number_compare(const void *a, const void *b)
{
	return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static line_numbers lines_find(const struct annotation *annotation,
			       const struct locations *locations)
{
	line_numbers numbers = { 0 };

	vector_each(location, &locations->all) {
		if (location->module != annotation->module)
			continue;
		struct source_chain chain = module_source(location->module, location->offset, true);

		for (uint32_t i = 0; i < chain.count; i++)
			if (module_function(location->module, &chain.positions[i]) ==
			    annotation->symbol)
				vector_push(&numbers, chain.positions[i].line);
	}
	vector_sort(&numbers, number_compare);
	return numbers;
}

/* Indentation is kept, since a language may have no braces. */
static void statement_add(struct maker *maker, const struct source_text *source, uint32_t number)
{
	struct text raw = source ? source_text_line(source, number) : text_of("");
	size_t indent = 0;

	for (size_t i = 0; i < raw.length && (raw.data[i] == ' ' || raw.data[i] == '\t'); i++)
		indent += raw.data[i] == ' ' ? 1 : 8 - indent % 8;
	if (text_trim(raw).length) {
		buffer_fill(&maker->text, ' ', MIN_OF(indent, INDENT_LIMIT));
		source_text_add_line(source, number, &maker->text);
	}
	line_add(maker,
		 (struct annotation_line){
			 LINE_INSTRUCTION,
			 .position = { .file = source ? source->name : NULL, .line = number },
			 .offset = number, .address = number, .instruction.length = 1 });
}

static void statements_add(struct maker *maker, const struct locations *locations)
{
	const char *file = maker->annotation->symbol->file;
	const struct source_text *source = file ? source_text_of(maker, file) : NULL;
	AUTO_VECTOR line_numbers numbers = lines_find(maker->annotation, locations);
	uint64_t next = 0, known = source ? source->line_ends.count : 0;

	if (source)
		map_insert(&maker->sources, (uintptr_t)source)->pointer = (void *)source;
	vector_each(number, &numbers) {
		uint64_t first = *number, last = *number;

		if (*number && *number <= known) {
			first = next > 1 && *number < next + GAP_LINE_LIMIT ?
					next :
					MAX_OF(first, CONTEXT_LINES + 1) - CONTEXT_LINES;
			last = MIN_OF(last + CONTEXT_LINES, known);
		}
		for (next = MAX_OF(next, first); next <= last; next++)
			statement_add(maker, source, (uint32_t)next);
	}
}

PRINTF(3)
static void note_add(struct maker *maker, struct warnings *warnings, const char *format, ...)
{
	AUTO_BUFFER struct buffer note = { 0 };

	BUFFER_ADD_ARGUMENTS(&note, format);
	warnings_add(warnings, "%s", buffer_string(&note));
	buffer_add_printable(&maker->text, buffer_text(&note));
	line_add(maker, (struct annotation_line){ LINE_NOTE });
}

static void notes_add(struct maker *maker)
{
	struct module *module = maker->annotation->module;
	struct timespec built = module_time(module);
	bool is_of_language = annotation_is_of_language(maker->annotation);
	size_t missing = 0;

	if (!maker->sources.entries.count && is_of_language)
		note_add(maker, NULL,
			 "no source: the recording has no file for this function; --native shows "
			 "the runtime's own code");
	else if (!maker->sources.entries.count && !maker->annotator->hides_source)
		note_add(maker, NULL,
			 "no source: %s has no lines for this function; compile it with -g, or "
			 "install its debug package",
			 module->name);
	vector_each(entry, &maker->sources.entries) {
		const struct source_text *source = entry->pointer;

		if (source->problem && missing++ < MISSING_LIMIT)
			note_add(maker, NULL, "no source: %s", source->problem);
		if (built.tv_sec &&
		    (COMPARE(source->changed_at.tv_sec, built.tv_sec) ?:
			     COMPARE(source->changed_at.tv_nsec, built.tv_nsec)) > 0)
			note_add(maker, maker->annotator->warnings,
				 "%s is newer than %s, so the lines shown may not be those that %s",
				 source->path, is_of_language ? "the recording" : module->name,
				 is_of_language ? "ran" : "were compiled");
	}
	if (missing > MISSING_LIMIT)
		note_add(maker, NULL, "no source: %zu more files", missing - MISSING_LIMIT);
	if (missing)
		note_add(maker, NULL,
			 "if the source is elsewhere, give --prefix and --prefix-strip");
}

/* What the notes say is known only at the end, but they go first. */
static void notes_put_first(struct maker *maker)
{
	struct annotation *annotation = maker->annotation;
	size_t body = annotation->lines.count, size = sizeof(struct annotation_line);

	notes_add(maker);
	size_t count = annotation->lines.count - body;

	vector_reserve(&annotation->lines, count);
	struct annotation_line *lines = annotation->lines.items;

	memmove(lines + count, lines, (body + count) * size);
	memcpy(lines, lines + count + body, count * size);
	for (uint32_t i = 0; i < annotation->lines.count; i++)
		if (lines[i].kind == LINE_INSTRUCTION)
			vector_push(&annotation->instructions, i);
}

struct arrow {
	uint32_t first, last;
};

static int arrow_compare(const void *left, const void *right)
{
	const struct arrow *a = left, *b = right;

	return COMPARE(a->last - a->first, b->last - b->first) ?: COMPARE(a->first, b->first);
}

/* Takes the innermost lane that is free all the way, if there is one. */
static void arrow_place(struct annotation *annotation, struct arrow arrow)
{
	struct annotation_line *lines = annotation->lines.items;
	unsigned taken = 0;

	for (uint32_t i = arrow.first; i <= arrow.last; i++)
		taken |= lines[i].lanes_up | lines[i].lanes_down;
	unsigned lane = (unsigned)__builtin_ctz(~taken);

	if (lane >= LANE_LIMIT)
		return;
	annotation->lane_count = MAX_OF(annotation->lane_count, lane + 1);
	for (uint32_t i = arrow.first; i < arrow.last; i++) {
		lines[i].lanes_down |= 1 << lane;
		lines[i + 1].lanes_up |= 1 << lane;
	}
}

static void jumps_link(struct maker *maker)
{
	struct annotation *annotation = maker->annotation;
	AUTO_VECTOR VECTOR(struct arrow) arrows = { 0 };

	vector_each(number, &annotation->instructions) {
		struct annotation_line *line = &annotation->lines.items[*number];

		if (line->instruction.is_direct && line->instruction.flow != FLOW_CALL)
			line->target = annotation_find(annotation,
						       line->offset + line->instruction.target -
							       line->address);
		if (line->target == LINE_NONE)
			continue;
		struct arrow arrow = { MIN_OF(*number, line->target),
				       MAX_OF(*number, line->target) };

		annotation->lines.items[line->target].is_target = true;
		if (arrow.last - arrow.first <= ARROW_LENGTH_LIMIT)
			vector_push(&arrows, arrow);
	}
	vector_sort(&arrows, arrow_compare);
	vector_each(arrow, &arrows)
		arrow_place(annotation, *arrow);
}

static struct error *code_add(struct maker *maker)
{
	struct annotator *annotator = maker->annotator;
	struct module *module = maker->annotation->module;
	const struct symbol *symbol = maker->annotation->symbol;

	maker->code = module_code(module, symbol->start);
	if (!annotator->disassembler)
		annotator->disassembler = disassembler_new(annotator->intel_syntax);
	if (!maker->code.size)
		return module_code_error(module);
	TRY(module_confirm(module, symbol));
	TRY(error_prefix(disassembler_prepare(annotator->disassembler, maker->code.set), "%s",
			 module->name));
	maker->size = MIN_OF(maker->code.size, symbol->size);
	if (maker->size > FUNCTION_SIZE_LIMIT)
		return error_new("%s has more code than the limit of %zu MiB", symbol->raw_name,
				 FUNCTION_SIZE_LIMIT / MIB);
	/* About what optimised code comes to. */
	vector_reserve(&maker->annotation->lines, maker->size / 2);
	instructions_add(maker);
	return NULL;
}

struct error *annotation_make(struct annotation *annotation, struct annotator *annotator,
			      struct module *module, const struct symbol *symbol,
			      const struct locations *locations, size_t event_count)
{
	struct maker maker = { annotation, annotator };

	*annotation = (struct annotation){ module, symbol };
	if (annotation_is_of_language(annotation)) {
		statements_add(&maker, locations);
		if (!annotation->lines.count)
			return error_new("the recording has no lines of %s", symbol->raw_name);
	} else {
		TRY(code_add(&maker));
	}
	notes_put_first(&maker);
	jumps_link(&maker);
	map_free(&maker.sources);
	buffer_free(&maker.text);
	annotation->event_count = event_count;
	annotation->weights = memory_new(event_count, sizeof(void *));
	annotation->totals = memory_new(event_count, sizeof(struct weight));
	annotation->wholes = memory_new(event_count, sizeof(struct weight));
	return NULL;
}

uint32_t annotation_find(const struct annotation *annotation, uint64_t offset)
{
	const uint32_t *number = annotation->instructions.items;
	const struct annotation_line *lines = annotation->lines.items;

	for (size_t count = annotation->instructions.count; count > 1; count -= count / 2)
		number += lines[number[count / 2]].offset <= offset ? count / 2 : 0;
	return number && offset - lines[*number].offset < lines[*number].instruction.length ?
		       *number :
		       LINE_NONE;
}

void annotation_free(struct annotation *annotation)
{
	annotation_clear(annotation);
	vector_free(&annotation->lines);
	vector_free(&annotation->instructions);
	free(annotation->weights);
	free(annotation->totals);
	free(annotation->wholes);
	arena_free(&annotation->texts);
	*annotation = (struct annotation){ 0 };
}

void annotator_free(struct annotator *annotator)
{
	disassembler_free(annotator->disassembler);
	annotator->disassembler = NULL;
	source_cache_free(&annotator->sources);
}
