#include "binary/jit/jitdump.h"

#include <errno.h>
#include <unistd.h>

#include "base/containers/hash.h"
#include "base/cursor.h"
#include "binary/cfi/cfi_entry.h"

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
/* An .eh_frame that is shorter has no room for both a CIE and an FDE. */
#define FRAMES_SIZE_LEAST 24
/* Its entries are searched one by one. A function has one, or one for each of its parts. */
#define FRAMES_ENTRY_LIMIT 256

enum {
	JIT_CODE_LOAD,
	JIT_CODE_MOVE,
	JIT_CODE_DEBUG_INFO,
	JIT_CODE_CLOSE,
	JIT_CODE_UNWINDING_INFO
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
	struct jit_frames frames;
	uint64_t address; /* at which it was loaded */
	const uint8_t *bytes; /* NULL until they are asked for */
};

struct jitdump {
	uint64_t position; /* in the file, of the first byte of `pending` */
	struct buffer pending;
	bool is_damaged;
	bool is_cut;
	uint32_t machine, pid;
	uint64_t created_at;
	struct jit_frames next_frames; /* an unwind record describes the load that follows it */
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

static void load_add(struct jitdump *dump, const struct jit_function *function, uint64_t time,
		     uint32_t pid, uint64_t address)
{
	vector_push(&dump->loads,
		    (struct jit_load){ time, address, function->symbol.size, function->symbol.start,
				       pid == dump->pid ? 0 : pid,
				       function->frames.entries.length });
}

static void load_decode(struct jitdump *dump, struct cursor *in, uint64_t time)
{
	struct jit_frames frames = dump->next_frames;
	uint32_t pid = cursor_u32(in);

	dump->next_frames = (struct jit_frames){ 0 };
	cursor_bytes(in, 12); /* tid and vma */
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
	function->frames = frames;
	function->lines = map_get(&dump->lines_by_address, address);
	if (function->lines)
		map_remove(&dump->lines_by_address, address);
	map_insert(&dump->functions_by_index, index)->pointer = function;
	vector_push(&dump->functions, function);
	if (!dump->loads.count && dump->created_at &&
	    time - dump->created_at < FIRST_LOAD_DELAY_LIMIT)
		vector_push(&dump->loads, (struct jit_load){ dump->created_at });
	load_add(dump, function, time, pid, address);
}

static void move_decode(struct jitdump *dump, struct cursor *in, uint64_t time)
{
	uint32_t pid = cursor_u32(in);

	cursor_bytes(in, 20); /* tid, vma and the old address */
	uint64_t address = cursor_u64(in);

	cursor_u64(in); /* the size, which cannot change */
	const struct jit_function *function = map_get(&dump->functions_by_index, cursor_u64(in));

	if (function && !in->overrun)
		load_add(dump, function, time, pid, address);
}

/* The specification puts .eh_frame_hdr first, but JITs put it last, as perf expects. */
static void frames_decode(struct jitdump *dump, struct cursor in)
{
	uint64_t size = cursor_u64(&in), header_size = cursor_u64(&in);
	bool are_mapped = cursor_u64(&in) >= size;
	const uint8_t *bytes = cursor_bytes(&in, size);

	dump->next_frames = (struct jit_frames){ 0 };
	if (in.overrun || header_size > size || size - header_size < FRAMES_SIZE_LEAST)
		return;
	size -= header_size;
	/* A CIE comes first, and its second word is 0. */
	bytes += load_u32(bytes + 4) ? header_size : 0;
	dump->next_frames =
		(struct jit_frames){ { arena_copy(&dump->arena, bytes, size), size }, are_mapped };
}

static void header_decode(struct jitdump *dump, const uint8_t *header)
{
	dump->machine = load_u32(header + 12);
	dump->pid = load_u32(header + 20);
	dump->created_at = load_u64(header + 24);
	if (load_u64(header + 32) & FLAG_ARCH_TIMESTAMP)
		vector_push(&dump->loads, (struct jit_load){ 0, JIT_LOADS_IN_TICKS });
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

		if (is_first) {
			header_decode(dump, in->at);
		} else if (type == JIT_CODE_LOAD) {
			load_decode(dump, &body, time);
		} else if (type == JIT_CODE_MOVE) {
			move_decode(dump, &body, time);
		} else if (type == JIT_CODE_DEBUG_INFO) {
			lines_decode(dump, body);
		} else if (type == JIT_CODE_UNWINDING_INFO) {
			frames_decode(dump, body);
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

	return COMPARE(a->time, b->time)             ?:
		       COMPARE(a->offset, b->offset) ?:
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
	dump->is_cut = pending->length || !dump->position;
	if (dump->loads.count > known)
		qsort(dump->loads.items + known, dump->loads.count - known,
		      sizeof(*dump->loads.items), load_compare);
	if (dump->is_damaged)
		return error_new("%s is damaged at byte %lu, so later code has no names: record "
				 "again",
				 path, dump->position);
	return NULL;
}

const char *jitdump_cut(struct jitdump *dump, const char *path)
{
	if (!dump->is_cut)
		return NULL;
	AUTO_FREE char *message = string_format(
		"%s " JITDUMP_SAYS_CUT
		" at byte %lu, so later code has no names; its JIT compiler was "
		"killed, ran out of disk, or had the rest in its buffer: let it end by itself",
		path, dump->position + dump->pending.length);

	return strings_intern(&dump->files, text_of(message));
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

/*
 * The entries' addresses are worked out as if they followed the code, at a multiple of 8. JITs get
 * that distance wrong, so an entry that is alone is taken to start where the function does.
 */
bool jitdump_row(const struct jitdump *dump, uint64_t offset, struct cfi_row *row)
{
	const struct jit_function *function = function_find(dump, offset);

	if (!function || !function->frames.entries.length)
		return false;
	struct cfi_section section = { { (const uint8_t *)function->frames.entries.data,
					 function->frames.entries.length,
					 function->address + align_up(function->symbol.size, 8) } };
	uint64_t distance = offset - function->symbol.start, position = 0;
	struct cfi_entry entry, last = { 0 }, found = { 0 };
	size_t count = 0;

	for (size_t i = 0;
	     i < FRAMES_ENTRY_LIMIT && (position = cfi_entry_next(&section, position)); i++) {
		if (!cfi_entry_read(&section, position, &entry))
			continue;
		count++;
		last = entry;
		if (function->address + distance - entry.start < entry.size)
			found = entry;
	}
	if (count == 1 && last.start - function->address >= function->symbol.size)
		return distance < last.size &&
		       cfi_entry_run(&last, NULL, last.start + distance, row);
	return found.size && cfi_entry_run(&found, NULL, function->address + distance, row);
}

struct jit_frames jitdump_frames(const struct jitdump *dump, uint64_t offset)
{
	const struct jit_function *function = function_find(dump, offset);

	return function ? function->frames : (struct jit_frames){ 0 };
}

unsigned jitdump_machine(const struct jitdump *dump)
{
	return dump->machine;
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
