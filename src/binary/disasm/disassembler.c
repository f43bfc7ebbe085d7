/* Instructions as text, close to objdump's: x86 by Zydis, and aarch64 by Capstone. */
#include "base/os/library.h"
#include "binary/disasm/instruction_x86.h"
#include "config.h"

#if HAVE_CAPSTONE
#include <capstone/capstone.h>

#define EACH_FUNCTION(X) X(cs_open) X(cs_close) X(cs_disasm_iter)
#endif

#define MNEMONIC_WIDTH 6
#define TOKENS_SIZE 1024

/* Pairs of Zydis's name and the one that compilers and objdump use. */
#define CONDITION_NAMES "z e nz ne nb ae nbe a nl ge nle g"
#define ATT_NAMES "cbw cbtw cwde cwtl cdqe cltq cwd cwtd cdq cltd cqo cqto"
/* Where the result does not go to %st, AT&T's assembler has these the wrong way round. */
#define ATT_REVERSED_NAMES                                                                         \
	"fsub fsubr fsubr fsub fsubp fsubrp fsubrp fsubp fdiv fdivr fdivr fdiv fdivp fdivrp "      \
	"fdivrp fdivp"

struct disassembler {
	ZydisFormatter formatter;
#if HAVE_CAPSTONE
	struct {
		EACH_FUNCTION(LIBRARY_MEMBER)
	} capstone;
	csh aarch64; /* 0 until it is prepared */
#endif
};

struct disassembler *disassembler_new(bool intel_syntax)
{
	static const struct {
		ZydisFormatterProperty property;
		ZyanUPointer value;
	} properties[] = {
		{ ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, false },
		{ ZYDIS_FORMATTER_PROP_FORCE_RELATIVE_RIPREL, true },
		{ ZYDIS_FORMATTER_PROP_IMM_SIGNEDNESS, ZYDIS_SIGNEDNESS_UNSIGNED },
		{ ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_PADDING_DISABLED },
		{ ZYDIS_FORMATTER_PROP_ADDR_PADDING_RELATIVE, ZYDIS_PADDING_DISABLED },
		{ ZYDIS_FORMATTER_PROP_DISP_PADDING, ZYDIS_PADDING_DISABLED },
		{ ZYDIS_FORMATTER_PROP_IMM_PADDING, ZYDIS_PADDING_DISABLED },
	};
	struct disassembler *disassembler = NEW(struct disassembler);
	ZydisFormatter *formatter = &disassembler->formatter;

	ZydisFormatterInit(formatter,
			   intel_syntax ? ZYDIS_FORMATTER_STYLE_INTEL : ZYDIS_FORMATTER_STYLE_ATT);
	for (size_t i = 0; i < COUNT_OF(properties); i++)
		ZydisFormatterSetProperty(formatter, properties[i].property, properties[i].value);
	ZydisFormatterSetProperty(formatter, ZYDIS_FORMATTER_PROP_FORCE_SIZE, intel_syntax);
	return disassembler;
}

static void mnemonic_end(size_t start, struct buffer *out)
{
	buffer_pad(out, start, -MNEMONIC_WIDTH);
	buffer_add_char(out, ' ');
}

/* What follows `word` among the pairs of words in `pairs`, or else `word`. */
static struct text word_replace(struct text word, const char *pairs)
{
	for (struct text rest = text_of(pairs), from, to;
	     text_word(&rest, &from) && text_word(&rest, &to);)
		if (text_equal(word, from))
			return to;
	return word;
}

static const char *size_suffix(const ZydisDecodedOperand *operand)
{
	static const char *const suffixes[] = { [1] = "b", [2] = "w", [4] = "l", [8] = "q" };

	return (operand->size <= 64 ? suffixes[operand->size / 8] : NULL) ?: "";
}

/* AT&T's syntax gives the size of a memory operand where no register implies it. */
static const char *att_suffix(const ZydisDecodedInstruction *head,
			      const ZydisDecodedOperand *operands, struct text name)
{
	const ZydisDecodedOperand *last = &operands[MAX_OF(head->operand_count_visible, 1) - 1];
	bool has_register =
		head->operand_count_visible > 1 && last->type == ZYDIS_OPERAND_TYPE_REGISTER;

	if (last->type == ZYDIS_OPERAND_TYPE_MEMORY && strstr(name.data, "si2s"))
		return size_suffix(last);
	if (!head->operand_count_visible || operands->type != ZYDIS_OPERAND_TYPE_MEMORY)
		return "";
	switch (head->meta.category) {
	case ZYDIS_CATEGORY_X87_ALU:
		if (operands->size > 80 || text_ends(name, "w") || text_starts(name, "fb"))
			return "";
		if (text_starts(name, "fi"))
			return operands->size == 16 ? "s" : operands->size == 32 ? "l" : "ll";
		return operands->size == 32 ? "s" : operands->size == 64 ? "l" : "t";
	case ZYDIS_CATEGORY_BINARY:
	case ZYDIS_CATEGORY_BITBYTE:
	case ZYDIS_CATEGORY_DATAXFER:
	case ZYDIS_CATEGORY_LOGICAL:
		return has_register ? "" : size_suffix(operands);
	case ZYDIS_CATEGORY_ROTATE:
	case ZYDIS_CATEGORY_SHIFT:
	case ZYDIS_CATEGORY_WIDENOP:
		return head->operand_count_visible > 2 ? "" : size_suffix(operands);
	default:
		return "";
	}
}

/* Zydis's own AT&T names are not the assembler's: it has "movsdq", and "div" for any size. */
static void mnemonic_add(const ZydisDecodedInstruction *head, const ZydisDecodedOperand *operands,
			 bool is_att, struct buffer *out)
{
	struct text name = text_of(ZydisMnemonicGetString(head->mnemonic));
	size_t stem = text_starts(name, "j")    ? 1 :
		      text_starts(name, "set")  ? 3 :
		      text_starts(name, "cmov") ? 4 :
						  0;

	if (stem) {
		buffer_add(out, name.data, stem);
		buffer_add_text(out, word_replace(text_after(name, stem), CONDITION_NAMES));
	} else if (!is_att) {
		buffer_add_text(out, name);
	} else if (text_starts(name, "movzx") || text_starts(name, "movsx")) {
		buffer_format(out, "%.4s%s%s", name.data, size_suffix(&operands[1]),
			      size_suffix(operands));
	} else if (head->meta.category == ZYDIS_CATEGORY_STRINGOP && text_ends(name, "d")) {
		buffer_format(out, "%.4sl", name.data);
	} else if (head->meta.category == ZYDIS_CATEGORY_X87_ALU && head->raw.modrm.mod == 3 &&
		   head->opcode != 0xd8) {
		buffer_add_text(out, word_replace(name, ATT_REVERSED_NAMES));
	} else {
		buffer_add_text(out,
				head->operand_count_visible ? name : word_replace(name, ATT_NAMES));
		buffer_add_string(out, att_suffix(head, operands, name));
	}
}

static bool x86_format(const ZydisFormatter *formatter, struct code code, uint64_t address,
		       struct buffer *out)
{
	ZydisDecodedInstruction head;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	_Alignas(8) char tokens[TOKENS_SIZE];
	ZydisFormatterTokenConst *token;
	size_t start = out->length;
	bool is_att = formatter->style == ZYDIS_FORMATTER_STYLE_ATT;
	enum {
		IN_PREFIXES,
		AT_OPERANDS,
		IN_OPERANDS
	} stage = IN_PREFIXES;

	if (!x86_decode(code, &head, operands))
		return false;
	/* A long nop has room for a register, which means nothing. */
	if (head.mnemonic == ZYDIS_MNEMONIC_NOP && head.operand_count_visible)
		head.operand_count_visible = 1;
	if (!ZYAN_SUCCESS(ZydisFormatterTokenizeInstruction(formatter, &head, operands,
							    head.operand_count_visible, tokens,
							    sizeof(tokens), address, &token, NULL)))
		return false;
	enum flow flow = x86_flow(&head);
	bool has_star = is_att && (flow == FLOW_JUMP || flow == FLOW_CALL) && !head.raw.imm[0].size;

	do {
		ZydisTokenType type;
		const char *text;

		ZydisFormatterTokenGetValue(token, &type, &text);
		if (type == ZYDIS_TOKEN_MNEMONIC) {
			if (stage == IN_PREFIXES)
				mnemonic_add(&head, operands, is_att, out);
			stage = AT_OPERANDS;
		} else if (type == ZYDIS_TOKEN_WHITESPACE && stage == AT_OPERANDS) {
			mnemonic_end(start, out);
			buffer_fill(out, '*', has_star);
			stage = IN_OPERANDS;
		} else if (type != ZYDIS_TOKEN_WHITESPACE || stage == IN_PREFIXES ||
			   (!is_att && out->data[out->length - 1] != ',')) {
			buffer_add_string(out, text);
		}
	} while (ZYAN_SUCCESS(ZydisFormatterTokenNext(&token)));
	return true;
}

/* Capstone 4 lacks Armv8.1's atomic instructions, in which contended code spends its time. */
static bool atomic_format(uint32_t word, struct buffer *out)
{
	static const char *const names[] = { "ldadd",  "ldclr",  "ldeor",  "ldset", "ldsmax",
					     "ldsmin", "ldumax", "ldumin", "swp" };
	bool is_cas = (word & 0x3fa07c00) == 0x08a07c00;
	unsigned operation = word >> 12 & 15, size = word >> 30, base = word >> 5 & 31;
	size_t start = out->length;

	if (!is_cas && ((word & 0x3f200c00) != 0x38200000 || operation >= COUNT_OF(names)))
		return false;
	buffer_add_string(out, is_cas ? "cas" : names[operation]);
	buffer_fill(out, 'a', word >> (is_cas ? 22 : 23) & 1);
	buffer_fill(out, 'l', word >> (is_cas ? 15 : 22) & 1);
	buffer_fill(out, size ? 'h' : 'b', size < 2);
	mnemonic_end(start, out);
	for (int shift = 16; shift >= 0; shift -= 16) {
		unsigned number = word >> shift & 31;

		buffer_format(out, number == 31 ? "%czr, " : "%c%u, ", size == 3 ? 'x' : 'w',
			      number);
	}
	buffer_format(out, base == 31 ? "[sp]" : "[x%u]", base);
	return true;
}

#if HAVE_CAPSTONE
static struct error *aarch64_prepare(struct disassembler *disassembler)
{
	if (disassembler->aarch64)
		return NULL;
	/* Each major version lays out its structures anew. */
	AUTO_FREE char *file = string_format("libcapstone.so.%d", CS_API_MAJOR);

	TRY(error_prefix(library_load(file, EACH_FUNCTION(LIBRARY_NAME), &disassembler->capstone),
			 "aarch64 code needs Capstone"));
	if (disassembler->capstone.cs_open(CS_ARCH_ARM64, CS_MODE_ARM, &disassembler->aarch64))
		return error_new("%s was built without aarch64; install one that has it", file);
	return NULL;
}

static bool aarch64_format(struct disassembler *disassembler, struct code code, uint64_t address,
			   struct buffer *out)
{
	cs_insn decoded = { 0 };
	size_t start = out->length;

	if (!disassembler->aarch64 ||
	    !disassembler->capstone.cs_disasm_iter(disassembler->aarch64, &code.bytes, &code.size,
						   &address, &decoded))
		return false;
	buffer_add_string(out, decoded.mnemonic);
	if (*decoded.op_str)
		mnemonic_end(start, out);
	buffer_add_string(out, decoded.op_str);
	return true;
}
#else
static struct error *aarch64_prepare(struct disassembler *disassembler)
{
	(void)disassembler;
	return error_new("this perch was built without the feature 'capstone', which aarch64 code "
			 "needs; install libcapstone-dev and build it again");
}

#define aarch64_format(...) false
#endif

void disassembler_free(struct disassembler *disassembler)
{
#if HAVE_CAPSTONE
	if (disassembler && disassembler->aarch64)
		disassembler->capstone.cs_close(&disassembler->aarch64);
#endif
	free(disassembler);
}

struct error *disassembler_prepare(struct disassembler *disassembler, enum instruction_set set)
{
	if (set == INSTRUCTIONS_UNKNOWN)
		return error_new("perch disassembles only x86 and aarch64 code");
	return set == INSTRUCTIONS_AARCH64 ? aarch64_prepare(disassembler) : NULL;
}

void disassembler_format(struct disassembler *disassembler, struct code code, uint64_t address,
			 struct buffer *out)
{
	if (code.set == INSTRUCTIONS_AARCH64 && code.size >= sizeof(uint32_t)) {
		if (!aarch64_format(disassembler, code, address, out) &&
		    !atomic_format(load_u32(code.bytes), out))
			buffer_format(out, ".inst  0x%08x", load_u32(code.bytes));
	} else if (code.set == INSTRUCTIONS_AARCH64 || code.set == INSTRUCTIONS_UNKNOWN ||
		   !x86_format(&disassembler->formatter, code, address, out)) {
		buffer_add_string(out, "(bad)");
	}
}
