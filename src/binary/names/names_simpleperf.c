/* Decodes the symbols that simpleperf stores, in either of its two layouts. */
#include "binary/names/embedded.h"
#include "binary/names/names.h"

enum file_type {
	FILE_KERNEL,
	FILE_KERNEL_MODULE,
	FILE_ELF,
	FILE_DEX,
};

struct file {
	struct text path;
	uint64_t type;
	struct segment code; /* where an ELF file's code starts */
	bool has_offset; /* old recorders give only the address */
	VECTOR(struct file_symbol {
		uint64_t address, size;
		struct text name;
	}) symbols;
};

static void plain_decode(struct cursor *in, struct file *file)
{
	file->path = cursor_text(in);
	file->type = cursor_u32(in);
	file->code.address = cursor_u64(in);
	for (uint32_t left = cursor_u32(in); left && !in->overrun; left--) {
		struct file_symbol symbol;

		symbol.address = cursor_u64(in);
		symbol.size = cursor_u32(in);
		symbol.name = cursor_text(in);
		vector_push(&file->symbols, symbol);
	}
	file->has_offset = file->type == FILE_ELF && in->left;
	if (file->has_offset)
		file->code.offset = cursor_u64(in);
}

/* A field of a protocol buffer. simpleperf uses only numbers and runs of bytes. */
struct field {
	uint64_t tag, number;
	struct cursor bytes;
};

static bool field_next(struct cursor *in, struct field *field)
{
	if (!in->left)
		return false;
	uint64_t key = cursor_uleb(in);

	*field = (struct field){ key >> 3, cursor_uleb(in) };
	if (key % 8 == 2)
		field->bytes = cursor_part(in, field->number);
	else if (key % 8)
		cursor_fail(in);
	return !in->overrun;
}

/* Zeros if the message has none with the tag. */
static struct field field_find(struct cursor message, uint64_t tag)
{
	for (struct field field; field_next(&message, &field);)
		if (field.tag == tag)
			return field;
	return (struct field){ 0 };
}

static struct text field_text(struct field field)
{
	return cursor_padded_text(&field.bytes, field.bytes.left);
}

static void protobuf_decode(struct cursor *in, struct file *file)
{
	file->path = field_text(field_find(*in, 1));
	file->type = field_find(*in, 2).number;
	file->code.address = field_find(*in, 3).number;
	file->code.offset = field_find(field_find(*in, 6).bytes, 1).number;
	file->has_offset = true;
	for (struct field field; field_next(in, &field);)
		if (field.tag == 4)
			vector_push(&file->symbols,
				    (struct file_symbol){ field_find(field.bytes, 1).number,
							  field_find(field.bytes, 2).number,
							  field_text(field_find(field.bytes, 3)) });
}

static void file_add(struct embedded *embedded, struct file *file)
{
	struct embedded_module module = { .fits_any_file = true };
	bool is_placed = file->type == FILE_ELF ?
				 file->has_offset || !file->code.address :
				 file->type == FILE_KERNEL || file->type == FILE_DEX;

	if (!is_placed || !file->symbols.count)
		return;
	AUTO_FREE char *problem = string_format("simpleperf stored only some symbols of %.*s: "
						"point --symfs at a copy of the recorded one",
						TEXT_ARGS(file->path));
	struct segment code = file->type == FILE_ELF ? file->code : (struct segment){ 0 };

	module.problem = arena_string(&embedded->arena, text_of(problem));
	module.key.kind = file->type == FILE_KERNEL      ? MODULE_KERNEL :
			  text_is(file->path, VDSO_NAME) ? MODULE_VDSO :
							   MODULE_FILE;
	module.key.path = text_of(arena_string(&embedded->arena, file->path));
	code.size = ~MAX_OF(code.address, code.offset);
	vector_push(&module.segments, code);
	vector_each(symbol, &file->symbols)
		symbols_add(&module.symbols, symbol->address - code.address + code.offset,
			    symbol->size, arena_string(&embedded->arena, symbol->name),
			    RANK_GLOBAL);
	symbols_finish(&module.symbols);
	embedded_add(embedded, &module);
}

void modules_use_simpleperf_names(struct modules *modules, struct cursor in, bool is_protobuf)
{
	bool is_whole = true;

	if (modules->embedded)
		return;
	modules->embedded = NEW(struct embedded);
	while (in.left) {
		struct cursor entry = cursor_part(&in, cursor_u32(&in));
		struct file file = { 0 };

		(is_protobuf ? protobuf_decode : plain_decode)(&entry, &file);
		if (!entry.overrun)
			file_add(modules->embedded, &file);
		is_whole &= !entry.overrun;
		vector_free(&file.symbols);
	}
	if (!is_whole)
		warnings_add(modules->options.warnings,
			     "the symbols that simpleperf stored are damaged; some may be missing");
}
