/* Without libbpf, which would spend on reading the kernel's types all that this saves. */
#include "binary/ksym.h"

#include <linux/bpf.h>
#include <linux/btf.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/hex.h"
#include "base/process.h"
#include "base/vector.h"

#define PROGRAM_STACK_SIZE 512
/* No less than the iterator's own buffer, so that a read ends with a whole entry. */
#define READ_SIZE (64 * KIB)
/* Nearly every name takes one copy of this size, which costs less than a call. */
#define COPY_SIZE 64
#define NAME_COLUMN (HEX_WIDTH + 3)
#define BYTE_ONES UINT64_C(0x0101010101010101)

/* What the program writes. Words of the name follow, up to the one that holds its end. */
struct entry {
	uint64_t address;
	uint32_t type, size; /* with those words */
};

#define NAME_ROOM (PROGRAM_STACK_SIZE - (int)sizeof(struct entry))

/* What a build of the kernel decides. */
struct layout {
	uint32_t iterator; /* the id of its function */
	int16_t value, type, name, show_value; /* in its struct kallsym_iter */
};

/* Where `name` is among the names, each of which is there once. */
static uint32_t name_find(struct cursor names, const char *name)
{
	AUTO_FREE char *wanted = string_format("%c%s", 0, name);
	const uint8_t *found = memmem(names.at, names.left, wanted, strlen(name) + 2);

	return found ? (uint32_t)(found + 1 - names.at) : UINT32_MAX;
}

static int16_t member_find(const struct btf_type *type, struct cursor names, const char *name)
{
	const struct btf_member *members = (const struct btf_member *)(type + 1);

	for (size_t i = 0; i < BTF_INFO_VLEN(type->info); i++)
		if (!strcmp((const char *)names.at + members[i].name_off, name))
			return (int16_t)(members[i].offset / 8);
	return 0;
}

static struct layout layout_find(const struct btf_header *header)
{
	/* What follows a type of each kind: once, and for each of its members. */
	static const uint8_t sizes[][2] = {
		[BTF_KIND_INT] = { 4 },        [BTF_KIND_ARRAY] = { 12 },
		[BTF_KIND_STRUCT] = { 0, 12 }, [BTF_KIND_UNION] = { 0, 12 },
		[BTF_KIND_ENUM] = { 0, 8 },    [BTF_KIND_FUNC_PROTO] = { 0, 8 },
		[BTF_KIND_VAR] = { 4 },        [BTF_KIND_DATASEC] = { 0, 12 },
		[BTF_KIND_DECL_TAG] = { 4 },   [BTF_KIND_ENUM64] = { 0, 12 },
	};
	const char *body = (const char *)header + header->hdr_len;
	struct cursor types = cursor_of(body + header->type_off, header->type_len);
	struct cursor names = cursor_of(body + header->str_off, header->str_len);
	uint32_t function = name_find(names, "bpf_iter_ksym");
	uint32_t state = name_find(names, "kallsym_iter");
	struct layout layout = { 0 };

	for (uint32_t id = 1; !layout.iterator || !layout.name; id++) {
		const struct btf_type *type = (const void *)cursor_bytes(&types, sizeof(*type));
		size_t kind = type ? BTF_INFO_KIND(type->info) : SIZE_MAX;

		if (kind >= COUNT_OF(sizes))
			break;
		cursor_bytes(&types, sizes[kind][0] + sizes[kind][1] * BTF_INFO_VLEN(type->info));
		if (type->name_off == function && kind == BTF_KIND_FUNC)
			layout.iterator = id;
		if (type->name_off == state && kind == BTF_KIND_STRUCT)
			layout =
				(struct layout){ layout.iterator, member_find(type, names, "value"),
						 member_find(type, names, "type"),
						 member_find(type, names, "name"),
						 member_find(type, names, "show_value") };
	}
	return layout;
}

static bool layout_read(struct layout *layout)
{
	AUTO_CLOSE int fd = -1;
	struct stat status;

	error_free(file_open_regular(KERNEL_BTF, &fd));
	if (fstat(fd, &status))
		return false;
	void *types = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

	if (types == MAP_FAILED)
		return false;
	*layout = layout_find(types);
	munmap(types, (size_t)status.st_size);
	return layout->iterator && layout->value && layout->type && layout->name &&
	       layout->show_value;
}

typedef VECTOR(struct bpf_insn) program;

#define EMIT(...) vector_push(code, (struct bpf_insn){ __VA_ARGS__ })
#define LOAD(size, to, base, offset) EMIT(BPF_LDX | BPF_MEM | (size), to, base, (int16_t)(offset))
#define STORE(size, offset, from)                                                                  \
	EMIT(BPF_STX | BPF_MEM | (size), STACK_END, from, (int16_t)((offset)-PROGRAM_STACK_SIZE))
#define COMPUTE(operation, to, from) EMIT(BPF_ALU64 | BPF_X | (operation), to, from)
#define COMPUTE_WITH(operation, to, number) EMIT(BPF_ALU64 | (operation), to, .imm = (number))
#define RETURN_UNLESS(value)                                                                       \
	EMIT(BPF_JMP | BPF_JNE, value, .off = 1);                                                  \
	EMIT(BPF_JMP | BPF_EXIT)

/* The first six are those of calls. */
enum {
	RESULT,
	FIRST,
	WORD,
	SIZE,
	ONES,
	HIGH_BITS,
	SYMBOL,
	OUTPUT,
	STACK_END = BPF_REG_10
};

/* Leaves the entry's SIZE. Each jump goes to the end of this part. */
static void name_copy_make(program *code, const struct layout *layout)
{
	const int start = sizeof(struct entry);
	size_t first = code->count;

	EMIT(BPF_LD | BPF_IMM | BPF_DW, ONES, .imm = (int32_t)BYTE_ONES);
	EMIT(.imm = (int32_t)BYTE_ONES);
	COMPUTE(BPF_MOV, HIGH_BITS, ONES);
	COMPUTE_WITH(BPF_LSH, HIGH_BITS, 7);
	/* A program can read the kernel's structures only at constant offsets. */
	for (int at = 0; at < COPY_SIZE; at += 8) {
		LOAD(BPF_DW, WORD, SYMBOL, layout->name + at);
		STORE(BPF_DW, start + at, WORD);
		COMPUTE_WITH(BPF_MOV, SIZE, start + at + 8);
		COMPUTE(BPF_SUB, WORD, ONES);
		EMIT(BPF_JMP | BPF_JSET | BPF_X, WORD, HIGH_BITS);
	}
	/* The helper is slower. A name that it cannot read whole is left out. */
	COMPUTE(BPF_MOV, FIRST, STACK_END);
	COMPUTE_WITH(BPF_ADD, FIRST, -NAME_ROOM);
	COMPUTE_WITH(BPF_MOV, WORD, NAME_ROOM);
	COMPUTE(BPF_MOV, SIZE, SYMBOL);
	COMPUTE_WITH(BPF_ADD, SIZE, layout->name);
	EMIT(BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel_str);
	COMPUTE_WITH(BPF_MOV, SIZE, start);
	EMIT(BPF_JMP | BPF_JGE, RESULT, .imm = NAME_ROOM);
	COMPUTE_WITH(BPF_ADD, RESULT, 7);
	COMPUTE_WITH(BPF_RSH, RESULT, 3);
	COMPUTE_WITH(BPF_LSH, RESULT, 3);
	COMPUTE(BPF_ADD, SIZE, RESULT);
	for (struct bpf_insn *step = &code->items[first]; step <= vector_last(code); step++)
		if (BPF_CLASS(step->code) == BPF_JMP && BPF_OP(step->code) != BPF_CALL)
			step->off = (int16_t)(vector_last(code) - step);
}

/* Builds an entry on its stack, and writes it. Its context holds the output and then the symbol. */
static void program_make(program *code, const struct layout *layout)
{
	COMPUTE_WITH(BPF_MOV, RESULT, 0);
	LOAD(BPF_DW, SYMBOL, FIRST, 8);
	RETURN_UNLESS(SYMBOL);
	/* It is the kernel's word on whether this user may see addresses. */
	LOAD(BPF_W, WORD, SYMBOL, layout->show_value);
	RETURN_UNLESS(WORD);
	LOAD(BPF_DW, OUTPUT, FIRST, 0);
	LOAD(BPF_DW, WORD, SYMBOL, layout->value);
	STORE(BPF_DW, (int)offsetof(struct entry, address), WORD);
	LOAD(BPF_B, WORD, SYMBOL, layout->type);
	STORE(BPF_W, (int)offsetof(struct entry, type), WORD);
	name_copy_make(code, layout);
	STORE(BPF_W, (int)offsetof(struct entry, size), SIZE);
	LOAD(BPF_DW, FIRST, OUTPUT, 0);
	COMPUTE(BPF_MOV, WORD, STACK_END);
	COMPUTE_WITH(BPF_ADD, WORD, -PROGRAM_STACK_SIZE);
	EMIT(BPF_JMP | BPF_CALL, .imm = BPF_FUNC_seq_write);
	COMPUTE_WITH(BPF_MOV, RESULT, 0);
	EMIT(BPF_JMP | BPF_EXIT);
}

static int bpf_call(enum bpf_cmd command, const union bpf_attr *attr)
{
	return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

/* A descriptor that gives entries, or -1. The program goes when that is closed. */
static int iterator_open(const struct layout *layout)
{
	AUTO_VECTOR program code = { 0 };
	union bpf_attr attr;

	program_make(&code, layout);
	memset(&attr, 0, sizeof(attr));
	attr.prog_type = BPF_PROG_TYPE_TRACING;
	attr.expected_attach_type = BPF_TRACE_ITER;
	attr.attach_btf_id = layout->iterator;
	attr.insns = (uintptr_t)code.items;
	attr.insn_cnt = (uint32_t)code.count;
	attr.license = (uintptr_t) "Dual MIT/GPL";
	strcpy(attr.prog_name, "perch_ksym");
	AUTO_CLOSE int loaded = bpf_call(BPF_PROG_LOAD, &attr);

	memset(&attr, 0, sizeof(attr));
	attr.link_create.prog_fd = (uint32_t)loaded;
	attr.link_create.attach_type = BPF_TRACE_ITER;
	AUTO_CLOSE int link = bpf_call(BPF_LINK_CREATE, &attr);

	memset(&attr, 0, sizeof(attr));
	attr.iter_create.link_fd = (uint32_t)link;
	return bpf_call(BPF_ITER_CREATE, &attr);
}

/* Takes an entry, and returns its name. That has no data if it is too long, or is not ASCII. */
static inline struct text line_add(struct cursor *in, struct buffer *out)
{
	uint64_t address = cursor_u64(in);
	uint32_t type = cursor_u32(in), size = cursor_u32(in) - (uint32_t)sizeof(struct entry);
	const uint8_t *name = cursor_bytes(in, size);
	uint64_t last = name && size ? load_u64(name + size - 8) : UINT64_MAX;
	uint64_t zeros = (last - BYTE_ONES) & ~last & BYTE_ONES << 7;

	if (!zeros)
		return (struct text){ 0 };
	size_t length = size - 8 + (size_t)__builtin_ctzll(zeros) / 8;
	char *at = buffer_room(out, NAME_COLUMN + PROGRAM_STACK_SIZE);

	hex_store(at, address, '0');
	memcpy(at + HEX_WIDTH, "   ", 4);
	at[HEX_WIDTH + 1] = (char)type;
	for (size_t done = 0; done < size; done += COPY_SIZE)
		memcpy(at + NAME_COLUMN + done, name + done, COPY_SIZE);
	at[NAME_COLUMN + length] = '\n';
	out->length += length ? NAME_COLUMN + length + 1 : 0;
	return (struct text){ (const char *)name, length };
}

bool ksym_list_code(struct buffer *out)
{
	size_t start = out->length;
	struct layout layout;

	/* A filter of system calls may kill whoever asks. */
	if (!process_is_ours || geteuid() || prctl(PR_GET_SECCOMP) || !layout_read(&layout))
		return false;
	AUTO_CLOSE int iterator = iterator_open(&layout);
	AUTO_FREE char *entries = memory_new(READ_SIZE + COPY_SIZE, 1);
	struct text name = text_of("");

	for (ssize_t count; name.data && (count = read(iterator, entries, READ_SIZE)) > 0;) {
		struct cursor in = cursor_of(entries, (size_t)count);

		while (in.left && (name = line_add(&in, out)).data)
			if (text_is(name, END_OF_CODE))
				return true;
	}
	out->length = start;
	return false;
}
