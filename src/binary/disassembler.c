/* Instructions as text, close to objdump's: x86 by Zydis, and aarch64 by Capstone. */
#include "base/library.h"
#include "binary/instruction_x86.h"
#include "config.h"

#if HAVE_CAPSTONE
#include <capstone/capstone.h>

#define EACH_FUNCTION(X) X(cs_open) X(cs_close) X(cs_disasm_iter)
#endif

#define MNEMONIC_WIDTH 6
#define TOKENS_SIZE 1024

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

static bool x86_format(const ZydisFormatter *formatter, struct code code, uint64_t address,
		       struct buffer *out)
{
	ZydisDecodedInstruction head;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	char tokens[TOKENS_SIZE];
	ZydisFormatterTokenConst *token;
	size_t start = out->length;
	enum {
		IN_PREFIXES,
		AT_OPERANDS,
		IN_OPERANDS
	} stage = IN_PREFIXES;

	if (!x86_decode(code, &head, operands) ||
	    !ZYAN_SUCCESS(ZydisFormatterTokenizeInstruction(formatter, &head, operands,
							    head.operand_count_visible, tokens,
							    sizeof(tokens), address, &token, NULL)))
		return false;
	enum flow flow = x86_flow(&head);
	bool has_star = formatter->style == ZYDIS_FORMATTER_STYLE_ATT &&
			(flow == FLOW_JUMP || flow == FLOW_CALL) && !head.raw.imm[0].size;

	do {
		ZydisTokenType type;
		const char *text;

		ZydisFormatterTokenGetValue(token, &type, &text);
		if (stage == AT_OPERANDS && type == ZYDIS_TOKEN_WHITESPACE) {
			mnemonic_end(start, out);
			buffer_fill(out, '*', has_star);
			stage = IN_OPERANDS;
			continue;
		}
		if (type == ZYDIS_TOKEN_MNEMONIC)
			stage = AT_OPERANDS;
		if (type != ZYDIS_TOKEN_WHITESPACE || out->data[out->length - 1] != ',')
			buffer_add_string(out, text);
	} while (ZYAN_SUCCESS(ZydisFormatterTokenNext(&token)));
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
		if (!aarch64_format(disassembler, code, address, out))
			buffer_format(out, ".inst  0x%08x", load_u32(code.bytes));
	} else if (code.set == INSTRUCTIONS_AARCH64 || code.set == INSTRUCTIONS_UNKNOWN ||
		   !x86_format(&disassembler->formatter, code, address, out)) {
		buffer_add_string(out, "(bad)");
	}
}
