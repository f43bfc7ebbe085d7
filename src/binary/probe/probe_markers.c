/* SDT markers: places that a program names for probes, in notes that <sys/sdt.h> writes. */
#include <fnmatch.h>

#include "base/cursor.h"
#include "binary/probe/probe_private.h"

#define NOTE_TYPE_MARKER 3

/* Assemblers name the parts of a register, and the kernel only the whole. */
static bool x86_register_add(struct text name, struct buffer *out)
{
	static const char *const wholes[][2] = {
		{ "ax", "%rax %eax %ax %al" },  { "bx", "%rbx %ebx %bx %bl" },
		{ "cx", "%rcx %ecx %cx %cl" },  { "dx", "%rdx %edx %dx %dl" },
		{ "si", "%rsi %esi %si %sil" }, { "di", "%rdi %edi %di %dil" },
		{ "bp", "%rbp %ebp %bp %bpl" }, { "sp", "%rsp %esp %sp %spl" },
	};
	uint64_t number;

	for (size_t i = 0; i < COUNT_OF(wholes); i++)
		if (text_has_word(wholes[i][1], name)) {
			buffer_format(out, "%%%s", wholes[i][0]);
			return true;
		}
	name.length -= text_ends(name, "d") || text_ends(name, "w") || text_ends(name, "b");
	buffer_add_text(out, name);
	return text_starts(name, "%r") && text_number(text_after(name, 2), 10, &number);
}

static bool arm_register_add(struct text name, struct buffer *out)
{
	uint64_t number;
	bool is_numbered = (text_starts(name, "x") || text_starts(name, "w")) &&
			   text_number(text_after(name, 1), 10, &number);

	if (is_numbered)
		buffer_format(out, number == 30 ? "%%lr" : "%%x%lu", number);
	else
		buffer_add_string(out, "%sp");
	return is_numbered || text_is(name, "sp");
}

static bool is_integer(struct text text)
{
	uint64_t number;

	return text_number(text_after(text, text_starts(text, "-")), 0, &number);
}

/* A constant, a register, or memory: "-8(%rbp)" on x86, and "[sp, 16]" on Arm. */
static bool operand_add(struct text operand, bool is_arm, struct buffer *out)
{
	bool (*register_add)(struct text, struct buffer *) =
		is_arm ? arm_register_add : x86_register_add;
	struct text constant = text_after(operand, text_starts(operand, "$")), base, offset;

	if (is_integer(constant)) {
		buffer_format(out, "\\%.*s", TEXT_ARGS(constant));
		return true;
	}
	if (!text_ends(operand, is_arm ? "]" : ")"))
		return register_add(operand, out);
	operand.length--;
	if (is_arm) {
		offset = text_after(operand, 1);
		text_split(&offset, ',', &base);
	} else {
		base = operand;
		text_split(&base, '(', &offset);
	}
	offset = text_trim(offset).length ? text_trim(offset) : text_of("0");
	buffer_format(out, "%s%.*s(", text_starts(offset, "-") ? "" : "+", TEXT_ARGS(offset));
	bool is_known = is_integer(offset) && register_add(base, out);

	buffer_add_char(out, ')');
	return is_known;
}

/* Each is SIZE@OPERAND, with a negative size for a signed value. */
static void arguments_add(const struct probe_target *target, const char *marker, struct text rest,
			  struct buffer *out)
{
	struct text word, more, size;
	uint64_t bytes;

	for (unsigned number = 1; text_word(&rest, &word); number++) {
		size_t start = out->length;

		if (text_ends(word, ",") && text_word(&rest, &more))
			word.length = (size_t)(more.data + more.length - word.data);
		text_split(&word, '@', &size);
		bool is_signed = text_starts(size, "-");

		buffer_format(out, " arg%u=", number);
		if (text_number(text_after(size, is_signed), 10, &bytes) && bytes <= 8 &&
		    operand_add(word, target->binary->machine == EM_AARCH64, out)) {
			buffer_format(out, ":%c%lu", is_signed ? 's' : 'u', 8 * bytes);
			continue;
		}
		out->length = start;
		warnings_add(target->warnings, "the kernel cannot fetch argument %u of %s, %.*s",
			     number, marker, TEXT_ARGS(word));
	}
}

struct error *probe_markers_find(struct probe_target *target, const struct probe_request *request)
{
	struct suggestion suggestion = { .word = text_of(request->marker) };
	struct text notes = { 0 };
	uint64_t base = 0;

	if (target->is_kernel)
		return error_new("a marker is in a program or a library; name that with -x");
	for (struct image_section section = { 0 }; image_next_section(target->binary, &section);) {
		if (!strcmp(section.name, ".note.stapsdt"))
			notes = image_section_bytes(target->binary, &section.header);
		if (!strcmp(section.name, ".stapsdt.base"))
			base = section.header.sh_addr;
	}
	for (struct cursor in = cursor_of(notes.data, notes.length); in.left;) {
		AUTO_BUFFER struct buffer arguments = { 0 };
		uint32_t name_size = cursor_u32(&in), size = cursor_u32(&in),
			 type = cursor_u32(&in);

		cursor_bytes(&in, align_up(name_size, 4));
		struct cursor note = cursor_part(&in, align_up(size, 4));
		uint64_t address = cursor_u64(&note), linked_base = cursor_u64(&note);
		uint64_t semaphore = cursor_u64(&note), shift = base ? base - linked_base : 0;
		const char *provider = cursor_text(&note).data, *name = cursor_text(&note).data;
		struct text operands = cursor_text(&note);

		if (note.overrun || type != NOTE_TYPE_MARKER)
			continue;
		suggestion_offer(&suggestion, name);
		if (fnmatch(request->provider ?: "*", provider, 0) ||
		    fnmatch(request->marker, name, 0))
			continue;
		arguments_add(target, name, operands, &arguments);
		TRY(probe_site_add(
			target,
			(struct probe_site){ name, provider, NULL, buffer_string(&arguments) },
			address + shift, semaphore ? semaphore + shift : 0));
	}
	if (target->sites.count)
		return NULL;
	struct error *error = error_new("%s has no such marker", target->binary->path);

	return suggestion.best ? error_advise(error, "did you mean %s?", suggestion.best) :
				 error_advise(error, "-D '%%*' lists those that it has");
}
