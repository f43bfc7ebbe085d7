/* brstackinsn: the instructions that ran between the branches of a stack. */
#include "binary/disasm/instruction.h"
#include "replay/addresses.h"
#include "view/script/script_hardware.h"

/* Two branches that lie further apart have missed one between them. */
#define BLOCK_SIZE_LIMIT (16 * KIB - 16)
/* How far to follow the code when the sample lies before the latest branch's target. */
#define SKID_LIMIT 128
#define BYTES_WIDTH 30

struct path {
	struct script_line *line;
	struct buffer *out;
	const struct symbol *symbol; /* of the latest label */
	uint64_t cycles; /* so far */
	size_t oldest; /* of the branches that are shown */
};

static struct frame *frame_at(const struct path *path, uint64_t address)
{
	return worker_branch_end(path->line->worker, path->line->context, address);
}

/* The code from `start` on, if `end` can be reached from there. */
static struct code block_code(const struct path *path, uint64_t start, uint64_t end)
{
	const struct frame *frame = frame_at(path, start);

	if (!frame->module || end - start >= BLOCK_SIZE_LIMIT)
		return (struct code){ 0 };
	struct code code = module_code(frame->module, frame->offset);

	if (!code.size)
		warnings_absorb(path->line->text->warnings, module_code_error(frame->module));
	return code;
}

static void label_add(struct path *path, uint64_t address)
{
	struct frame *frame = frame_at(path, address);
	const struct symbol *symbol = frame_symbol(frame);

	if (!symbol || symbol == path->symbol)
		return;
	path->symbol = symbol;
	buffer_add_char(path->out, '\t');
	buffer_add_printable(path->out, text_of(frame_function(frame)));
	if (frame->offset != symbol->start)
		buffer_format(path->out, "+%lu", frame->offset - symbol->start);
	buffer_add_string(path->out, ":\n");
}

/* Starts the line of the first instruction, and moves past it. */
static struct instruction instruction_add(struct path *path, struct code *code, uint64_t address,
					  bool is_taken)
{
	struct buffer *out = path->out;
	struct instruction instruction = { 0 };
	bool is_valid = instruction_decode(*code, address, &instruction);

	buffer_add_char(out, '\t');
	buffer_add_hex(out, address, 16, '0');
	buffer_add_char(out, '\t');
	size_t start = out->length;
	bool is_text = is_valid && path->line->fields & FIELD(BRSTACKDISASM) &&
		       line_disassemble(path->line, *code, address);

	buffer_add_string(out, is_text ? "" : is_valid ? "insn: " : "<bad>");
	instruction.length = is_valid ? instruction.length : 0;
	for (size_t i = 0; !is_text && i < instruction.length; i++) {
		buffer_add_hex(out, code->bytes[i], 2, '0');
		buffer_add_char(out, ' ');
	}
	if (is_taken)
		buffer_pad(out, start, -BYTES_WIDTH);
	if (path->line->fields & FIELD(BRSTACKINSNLEN))
		buffer_format(out, "\tilen: %u", instruction.length);
	buffer_add_char(out, is_taken ? '\t' : '\n');
	*code = code_after(*code, is_valid ? instruction.length : code->size);
	return instruction;
}

/* Ends the line of a taken branch. `count` is that of its block's instructions, or 0. */
static void outcome_add(struct path *path, size_t index, unsigned count)
{
	struct branch branch = branch_at(path->line->sample, index);
	struct buffer *out = path->out;

	if (path->line->fields & FIELD(BRCNTR)) {
		buffer_add_string(out, "br_cntr: ");
		hardware_add_counters(path->line, index, true);
		buffer_add_char(out, '\t');
	}
	buffer_format(out, "#%s%s%s%s", branch.predicted ? " PRED" : "",
		      branch.mispredicted ? " MISPRED" : "", branch.in_transaction ? " INTX" : "",
		      branch.aborted ? " ABORT" : "");
	path->cycles += branch.cycles;
	if (branch.cycles)
		buffer_format(out, " %u cycles [%lu]", (unsigned)branch.cycles, path->cycles);
	if (branch.cycles && count)
		buffer_format(out, " %.2f IPC", (float)count / (float)branch.cycles);
	buffer_add_char(out, '\n');
}

/* From `start` to the branch `index`. */
static void block_add(struct path *path, uint64_t start, size_t index)
{
	uint64_t end = branch_at(path->line->sample, index).from;
	struct code code = block_code(path, start, end);
	uint64_t address = start;
	unsigned count = 0;

	while (code.size && address - start <= end - start) {
		bool is_taken = address == end;

		label_add(path, address);
		address += instruction_add(path, &code, address, is_taken).length;
		count++;
		if (is_taken) {
			outcome_add(path, index, index == path->oldest ? 0 : count);
			return;
		}
	}
	if (count)
		buffer_add_string(path->out, "\tmismatch of LBR data and executable\n");
}

/* From the latest branch to the sample. */
static void tail_add(struct path *path, uint64_t start, uint64_t ip)
{
	uint64_t end = ip < start ? start + SKID_LIMIT : ip;
	struct code code = block_code(path, start, end);

	label_add(path, start);
	if (!code.size) {
		code = block_code(path, ip, ip);
		start = end = ip;
	}
	for (uint64_t address = start; code.size && address - start <= end - start;) {
		struct instruction instruction = instruction_add(path, &code, address, false);

		if (address != ip && instruction.flow != FLOW_NEXT &&
		    instruction.flow != FLOW_CONDITIONAL) {
			buffer_add_string(path->out, "\t... not reaching sample ...\n");
			return;
		}
		address += instruction.length;
	}
}

void hardware_add_path(struct script_line *line)
{
	const struct sample *sample = line->sample;
	struct path path = { line, line->out };

	if (!branch_count(sample))
		return;
	size_t index = path.oldest =
		MIN_OF(branch_count(sample) - 1, line->options->max_blocks ?: UINT64_MAX);
	struct branch latest = branch_at(sample, 0);

	buffer_add_char(path.out, '\n');
	block_add(&path, branch_at(sample, index).from, index);
	while (index) {
		uint64_t start = branch_at(sample, index--).to;

		/* A return from an interrupt whose entry was filtered out: the block goes on. */
		if (index && start && (start ^ branch_at(sample, index).from) >> 63)
			index--;
		block_add(&path, start, index);
	}
	if (latest.from != sample->ip && !latest.aborted)
		tail_add(&path, latest.to, sample->ip);
}
