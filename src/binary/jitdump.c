#include "binary/jitdump.h"

#include <errno.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/hash.h"

#define JITDUMP_MAGIC 0x4a695444
#define FILE_HEADER_SIZE 40
#define FLAG_ARCH_TIMESTAMP 1
#define JIT_HEADER_SIZE 16
#define JIT_RECORD_SIZE_LIMIT (256 * MIB)
/* A header that seems older than this at the first load is on another clock, as V8's is. */
#define FIRST_LOAD_DELAY_LIMIT (3600 * NS_PER_SECOND)
#define JIT_READ_SIZE (256 * KIB)
/* V8 and LLVM add the size of an ELF header to each line's address, to suit `perf inject`. */
#define LINE_ADDRESS_BIAS 0x40

enum {
	JIT_CODE_LOAD,
	JIT_CODE_MOVE,
	JIT_CODE_DEBUG_INFO
};

struct jit_line {
	uint64_t start; /* from the function's */
	struct source_position position;
};

struct jit_lines {
	size_t count;
	struct jit_line items[];
};

struct jit_function {
	struct symbol symbol;
	const struct jit_lines *lines; /* or NULL */
	uint64_t address; /* at which it was loaded */
	const uint8_t *bytes; /* NULL until they are asked for */
};

struct jitdump {
	uint64_t position; /* in the file, of the first byte of `pending` */
	struct buffer pending;
	bool is_damaged;
	bool is_undated; /* its stamps count ticks of the processor, at an unknown rate */
	uint32_t machine;
	uint64_t created_at;
	struct jit_loads loads;
	VECTOR(struct jit_function *) functions; /* in the order of the file */
	struct map functions_by_index, lines_by_address;
	struct strings files;
	struct arena arena;
};

struct jitdump *jitdump_new(void)
{
	return NEW(struct jitdump);
}

void jitdump_free(struct jitdump *dump)
{
	if (!dump)
		return;
	vector_each(function, &dump->functions)
		symbol_clear(&(*function)->symbol);
	buffer_free(&dump->pending);
	vector_free(&dump->loads);
	vector_free(&dump->functions);
	map_free(&dump->functions_by_index);
	map_free(&dump->lines_by_address);
	strings_free(&dump->files);
	arena_free(&dump->arena);
	free(dump);
}

static void load_decode(struct jitdump *dump, struct cursor *in, uint64_t time)
{
	cursor_bytes(in, 16); /* pid, tid and vma */
	uint64_t address = cursor_u64(in), size = cursor_u64(in), index = cursor_u64(in);
	struct text name = cursor_text(in);
	const char *code = (const char *)cursor_bytes(in, size);

	if (in->overrun || !size)
		return;
	struct jit_function *function = ARENA_NEW(&dump->arena, struct jit_function);

	function->symbol.start = dump->position + (uint64_t)(code - dump->pending.data);
	function->symbol.size = size;
	function->symbol.raw_name = arena_string(&dump->arena, name);
	function->symbol.priority = (uint32_t)dump->functions.count;
	function->address = address;
	function->lines = map_get(&dump->lines_by_address, address);
	if (function->lines)
		map_remove(&dump->lines_by_address, address);
	map_insert(&dump->functions_by_index, index)->pointer = function;
	vector_push(&dump->functions, function);
	if (!dump->loads.count && dump->created_at &&
	    time - dump->created_at < FIRST_LOAD_DELAY_LIMIT)
		vector_push(&dump->loads, (struct jit_load){ dump->created_at });
	vector_push(&dump->loads, (struct jit_load){ time, address, size, function->symbol.start });
}

static void move_decode(struct jitdump *dump, struct cursor *in, uint64_t time)
{
	cursor_bytes(in, 24); /* pid, tid, vma and the old address */
	uint64_t address = cursor_u64(in);

	cursor_u64(in); /* the size, which cannot change */
	const struct jit_function *function = map_get(&dump->functions_by_index, cursor_u64(in));

	if (function && !in->overrun)
		vector_push(&dump->loads, (struct jit_load){ time, address, function->symbol.size,
							     function->symbol.start });
}

/* Lines that make no sense are dropped quietly: some releases of V8 write such. */
static void lines_decode(struct jitdump *dump, struct cursor in)
{
	uint64_t address = cursor_u64(&in), count = cursor_u64(&in), base = address;
	const char *file = NULL;

	if (!count || count > in.left / 17)
		return;
	struct jit_lines *lines =
		arena_allocate(&dump->arena, sizeof(*lines) + count * sizeof(*lines->items));

	if (load_u64(in.at) - address >= LINE_ADDRESS_BIAS)
		base += LINE_ADDRESS_BIAS;
	for (lines->count = 0; lines->count < count; lines->count++) {
		uint64_t start = cursor_u64(&in) - base;
		uint32_t line = cursor_u32(&in);

		cursor_u32(&in); /* the column */
		struct text name = cursor_text(&in);

		if (in.overrun || start > JIT_RECORD_SIZE_LIMIT)
			return;
		if (!text_is(name, "\xff")) /* which means "the same file" */
			file = strings_intern(&dump->files, name);
		lines->items[lines->count] = (struct jit_line){ start, { NULL, file, line } };
	}
	map_insert(&dump->lines_by_address, address)->pointer = lines;
}

/* Takes the whole records out of `in`. False if one is damaged. */
static bool records_decode(struct jitdump *dump, struct cursor *in)
{
	while (in->left >= JIT_HEADER_SIZE) {
		bool is_first = !dump->position && in->left == dump->pending.length;
		uint32_t type = load_u32(in->at), size = load_u32(in->at + (is_first ? 8 : 4));

		if (size < (is_first ? FILE_HEADER_SIZE : JIT_HEADER_SIZE) ||
		    size > JIT_RECORD_SIZE_LIMIT || (is_first && type != JITDUMP_MAGIC))
			return false;
		if (size > in->left)
			break;
		struct cursor body = cursor_of(in->at + 8, size - 8);
		uint64_t time = cursor_u64(&body);

		/* Then all happens at the start, in the order of the file. */
		if (dump->is_undated)
			time = dump->loads.count;
		if (is_first) {
			dump->machine = load_u32(in->at + 12);
			dump->is_undated = load_u64(in->at + 32) & FLAG_ARCH_TIMESTAMP;
			dump->created_at = dump->is_undated ? 0 : load_u64(in->at + 24);
		} else if (type == JIT_CODE_LOAD) {
			load_decode(dump, &body, time);
		} else if (type == JIT_CODE_MOVE) {
			move_decode(dump, &body, time);
		} else if (type == JIT_CODE_DEBUG_INFO) {
			lines_decode(dump, body);
		}
		if (body.overrun)
			return false;
		cursor_bytes(in, size);
	}
	return true;
}

static int load_compare(const void *left, const void *right)
{
	const struct jit_load *a = left, *b = right;

	if (a->time != b->time)
		return COMPARE(a->time, b->time);
	return a->offset != b->offset ? COMPARE(a->offset, b->offset) :
					COMPARE(a->address, b->address);
}

struct error *jitdump_read(struct jitdump *dump, int fd, const char *path)
{
	struct buffer *pending = &dump->pending;
	size_t known = dump->loads.count;
	ssize_t count = 0;

	if (dump->is_damaged)
		return NULL;
	while (!dump->is_damaged &&
	       (count = pread(fd, buffer_room(pending, JIT_READ_SIZE), JIT_READ_SIZE,
			      (off_t)(dump->position + pending->length))) > 0) {
		pending->length += (size_t)count;
		struct cursor in = cursor_of(pending->data, pending->length);

		dump->is_damaged = !records_decode(dump, &in);
		dump->position += pending->length - in.left;
		if (in.left < pending->length)
			memmove(pending->data, in.at, in.left);
		pending->length = in.left;
	}
	if (count < 0)
		return error_system(errno, "cannot read %s", path);
	if (dump->loads.count > known)
		qsort(dump->loads.items + known, dump->loads.count - known,
		      sizeof(*dump->loads.items), load_compare);
	if (dump->is_damaged)
		return error_new("%s is damaged at byte %lu, so later code has no names: record "
				 "again",
				 path, dump->position);
	if (dump->is_undated)
		return error_new("%s is stamped by the processor's own clock, so reused addresses "
				 "have their last names: unset JITDUMP_USE_ARCH_TIMESTAMP",
				 path);
	return NULL;
}

const struct jit_loads *jitdump_loads(const struct jitdump *dump)
{
	return &dump->loads;
}

static int function_locate(const void *offset, const void *element)
{
	const struct symbol *symbol = &(*(struct jit_function *const *)element)->symbol;
	uint64_t wanted = *(const uint64_t *)offset;

	return wanted < symbol->start ? -1 : wanted - symbol->start >= symbol->size;
}

static struct jit_function *function_find(const struct jitdump *dump, uint64_t offset)
{
	struct jit_function *const *found =
		dump->functions.count ?
			bsearch(&offset, dump->functions.items, dump->functions.count,
				sizeof(void *), function_locate) :
			NULL;

	return found ? *found : NULL;
}

const struct symbol *jitdump_symbol(const struct jitdump *dump, uint64_t offset)
{
	const struct jit_function *function = function_find(dump, offset);

	return function ? &function->symbol : NULL;
}

struct source_chain jitdump_source(const struct jitdump *dump, uint64_t offset)
{
	const struct jit_function *function = function_find(dump, offset);

	if (!function || !function->lines)
		return (struct source_chain){ 0 };
	const struct jit_line *line = function->lines->items;

	for (size_t count = function->lines->count; count > 1; count -= count / 2)
		line += line[count / 2].start <= offset - function->symbol.start ? count / 2 : 0;
	return (struct source_chain){ &line->position, 1 };
}

struct code jitdump_code(struct jitdump *dump, uint64_t offset, int fd)
{
	struct jit_function *function = function_find(dump, offset);

	if (function && !function->bytes && fd >= 0) {
		size_t size = function->symbol.size;
		uint8_t *bytes = arena_allocate(&dump->arena, size);

		if (pread(fd, bytes, size, (off_t)function->symbol.start) == (ssize_t)size)
			function->bytes = bytes;
	}
	if (!function || !function->bytes)
		return (struct code){ 0 };
	return code_after((struct code){ function->bytes, function->symbol.size,
					 instruction_set_of(dump->machine), function->address },
			  offset - function->symbol.start);
}
