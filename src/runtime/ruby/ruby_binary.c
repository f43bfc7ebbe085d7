#include "runtime/ruby/ruby_binary.h"

#include "binary/disasm/instruction.h"

/* What is sought comes within half as many. */
#define INSTRUCTION_LIMIT 128
/* vm_exec() has under 4 KB even with its handling of exceptions inlined. */
#define EVALUATOR_SIZE_LIMIT (16 * KIB)
/* ruby_global_symbols starts with the number of predefined IDs, and is otherwise empty. */
#define SYMBOLS_SIZE 32
#define LEAST_IDS 170
#define MOST_IDS 512

/* Tells whether an instruction of the function at `start` refers to what is sought. */
typedef bool target_test(const struct image *image, uint64_t start, uint64_t target);

static struct code code_at(const struct image *image, uint64_t address)
{
	struct text bytes = image_bytes_at(image, address);

	return (struct code){ (const uint8_t *)bytes.data, bytes.length,
			      instruction_set_of(image->machine), address };
}

/*
 * The first address that passes the test, of those that a function refers to before it returns.
 * With `depth`, the functions that it calls or jumps to are searched in its stead.
 */
static uint64_t target_find(const struct image *image, uint64_t start, unsigned depth,
			    target_test *test)
{
	struct code code = code_at(image, start);
	struct instruction each = { 0 };
	uint64_t found = 0;

	for (unsigned i = 0; i < INSTRUCTION_LIMIT && !found && each.flow != FLOW_RETURN &&
			     instruction_decode(code, code.address, &each);
	     i++, code = code_after(code, each.length))
		if (!depth && each.names_data && test(image, start, each.target))
			found = each.target;
		else if (depth && each.is_direct && each.flow != FLOW_CONDITIONAL)
			found = target_find(image, each.target, depth - 1, test);
	return found;
}

static bool target_is_any(const struct image *image, uint64_t start, uint64_t target)
{
	(void)image, (void)start;
	return target;
}

static bool target_is_label(const struct image *image, uint64_t start, uint64_t target)
{
	(void)image;
	return target > start && target - start < EVALUATOR_SIZE_LIMIT;
}

static bool target_is_symbols(const struct image *image, uint64_t start, uint64_t target)
{
	static const char zeros[SYMBOLS_SIZE];
	struct text bytes = image_bytes_at(image, target);

	(void)start;
	return bytes.length >= SYMBOLS_SIZE && load_u64(bytes.data) >= LEAST_IDS &&
	       load_u64(bytes.data) <= MOST_IDS && !memcmp(bytes.data + 8, zeros, SYMBOLS_SIZE - 8);
}

/* rb_during_gc() loads the collector from the VM, then a byte of its flags, and shifts that. */
static void collector_find(struct text code, struct ruby_layout *layout)
{
	static const char load_word[] = "\x48\x8b\x80", load_byte[] = "\x0f\xb6\x40";
	static const char shift[] = "\xc0\xe8\x05";

	for (size_t i = 0; i < 32 && i + 14 <= code.length; i++) {
		const char *at = code.data + i;

		if (!memcmp(at, load_word, 3) && !memcmp(at + 7, load_byte, 3) &&
		    !memcmp(at + 11, shift, 3)) {
			layout->vm_collector = load_u32(at + 3);
			layout->collector_flags = (uint8_t)at[10];
		}
	}
}

static void x86_read(const struct image *image, struct ruby_layout *layout)
{
	uint64_t during_gc = image_symbol_address(image, "rb_during_gc");
	uint64_t evaluator = image_symbol_address(image, "rb_vm_exec");
	uint64_t id_to_string = image_symbol_address(image, "rb_id2str");

	if (!layout->vm) {
		layout->vm = target_find(image, during_gc, 0, target_is_any);
		/* The variable itself starts as zero, so it has no bytes in the file. */
		layout->vm_is_in_slot = image_bytes_at(image, layout->vm).length;
	}
	for (unsigned depth = 0; depth < 2 && !layout->symbols; depth++)
		layout->symbols = target_find(image, id_to_string, depth, target_is_symbols);
	layout->resume =
		target_find(image, evaluator ?: image_symbol_address(image, "rb_iseq_eval"),
			    !evaluator, target_is_label);
	collector_find(image_bytes_at(image, during_gc), layout);
	layout->has_yjit = memmem(image->bytes.data, image->bytes.length, " +YJIT", 6);
}

void ruby_binary_read(const struct image *image, struct ruby_layout *layout)
{
	layout->vm = image_symbol_address(image, "ruby_current_vm_ptr");
	layout->symbols = image_symbol_address(image, "ruby_global_symbols");
	layout->is_stripped = !image->has_symbols;
	vector_each(segment, &image->segments)
		if (segment->is_executable && segment->size > layout->code_size) {
			layout->code_start = segment->address;
			layout->code_size = segment->size;
		}
	if (image->machine == EM_X86_64)
		x86_read(image, layout);
}
