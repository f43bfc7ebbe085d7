#include "cmd/record/sampling_options.h"

#include <elf.h>

#include "base/arch.h"
#include "format/branch.h"

#define FIELD_OF(field) OPTION_FIELD(struct sampling_options, field)

static struct error *frequency_parse(void *settings, const char *value)
{
	struct sampling_options *sampling = settings;

	sampling->frequency = FREQUENCY_MOST;
	if (text_is_any_case(text_trim(text_of(value)), "max"))
		return NULL;
	return error_advise(option_positive(text_of(value), UINT32_MAX, &sampling->frequency),
			    "give samples a second, or max");
}

/* As in perf, it does not undo an earlier --call-graph. */
static struct error *stacks_parse(void *settings, const char *value)
{
	struct sampling_options *sampling = settings;

	(void)value;
	if (!sampling->call_graph)
		sampling->call_graph = STACKS_UNWOUND;
	return NULL;
}

static struct error *call_graph_option_parse(void *settings, const char *value)
{
	struct sampling_options *sampling = settings;
	struct text rest = text_of(value), mode = rest;
	uint64_t number = 0;

	text_split(&rest, ',', &mode);
	TRY(stack_mode_parse(mode, &sampling->call_graph));
	if (rest.length && sampling->call_graph != STACKS_COPY &&
	    sampling->call_graph != STACKS_FRAME_POINTERS)
		return error_new("only dwarf takes a size, and only fp a depth");
	if (rest.length)
		TRY(option_positive(rest, STACK_COPY_LIMIT, &number));
	sampling->stack_size = sampling->call_graph == STACKS_COPY ? (uint32_t)number : 0;
	sampling->depth = sampling->call_graph == STACKS_COPY ? 0 : (uint16_t)number;
	return NULL;
}

static struct error *branches_parse(void *settings, const char *value)
{
	return branch_filter_parse(text_of(value ?: "any"),
				   &((struct sampling_options *)settings)->branch_type);
}

/* The bits of a register, or 0. Adds all the names to `choices`. */
static uint64_t register_find(const struct arch *arch, struct text wanted, struct buffer *choices)
{
	struct text rest = text_of(arch_register_names(text_of(arch->name))), name, last = { 0 };
	uint64_t found = 0;

	choices->length = 0;
	for (uint64_t bit = 1; text_word(&rest, &name); bit <<= 1, last = name) {
		/* The kernel refuses the low bits that unwinding leaves out. */
		if (text_is(name, "-") || (uint32_t)(bit & ~arch->sampled_mask))
			continue;
		if (text_equal_any_case(name, wanted))
			found |= bit;
		if (!text_equal(name, last))
			buffer_format(choices, " %.*s", TEXT_ARGS(name));
	}
	return found;
}

static struct error *registers_parse(void *field, const char *list)
{
	uint64_t *mask = field;
	const struct arch *arch = arch_host();
	AUTO_BUFFER struct buffer choices = { 0 };

	if (!arch)
		return error_new("perch does not know the registers of this architecture");
	*mask |= *list ? 0 : arch->sampled_mask;
	for (struct text rest = text_of(list), name; text_split(&rest, ',', &name);) {
		uint64_t bits = register_find(arch, name, &choices);

		if (!bits)
			return error_new("'%.*s' is no register; choose from%s", TEXT_ARGS(name),
					 buffer_string(&choices));
		*mask |= bits;
	}
	return NULL;
}

uint64_t sampling_weight_field(void)
{
	return arch_host() == arch_by_machine(EM_X86_64) ? PERF_SAMPLE_WEIGHT_STRUCT :
							   PERF_SAMPLE_WEIGHT;
}

const struct option sampling_rate_options[] = {
	{ 'F', "freq", "HZ",
	  "Samples a second, or max. The default is 4000, or 499 with -g, and more while "
	  "the program's tasks are short.",
	  OPTION_PARSER(frequency_parse) },
	{ 0, "strict-freq", NULL, "Refuse a rate above the kernel's limit, rather than lower it.",
	  FIELD_OF(strict_frequency) },
	{ 'c', "count", "N", "Take a sample every N events.",
	  OPTION_UP_TO(INT64_MAX, struct sampling_options, period) },
	{ 0, "all-user", NULL, "Sample only user code.", FIELD_OF(only_user) },
	{ 0, "all-kernel", NULL, "Sample only the kernel.", FIELD_OF(only_kernel) },
	{ 0 },
};

const struct option sampling_stack_options[] = {
	{ 'g', NULL, NULL, "Record whole call stacks, with frame pointers or without.",
	  OPTION_PARSER(stacks_parse) },
	{ 0, "call-graph", "MODE",
	  "auto is -g. fp[,DEPTH] follows frame pointers. dwarf[,SIZE] stores SIZE bytes of "
	  "stack (8192) for unwinding later. lbr takes the calls in the CPU's branch stack.",
	  OPTION_PARSER(call_graph_option_parse) },
	{ 0, "user-callchains", NULL, "Leave the kernel's frames out of the stacks.",
	  FIELD_OF(only_user_chains) },
	{ 0, "kernel-callchains", NULL, "Leave the frames of user code out of the stacks.",
	  FIELD_OF(only_kernel_chains) },
	{ 0 },
};

const struct option sampling_branch_options[] = {
	{ 'b', "branch-any", NULL, "Record the latest taken branches with each sample.",
	  OPTION_PARSER(branches_parse) },
	{ 'j', "branch-filter", "LIST",
	  "The same, for some kinds: any, any_call, any_ret, call, ind_call, ind_jmp, cond, stack, "
	  "in_tx, no_tx, abort_tx. u, k and hv choose the code; no_flags, no_cycles, save_type, "
	  "hw_index, priv and counter what each branch holds.",
	  OPTION_PARSER(branches_parse) },
	{ 0 },
};

const struct option sampling_register_options[] = {
	{ 'I', "intr-regs", "LIST",
	  "Record the registers at the event, or those named; ? lists them.",
	  OPTION_FIELD_PARSER(registers_parse, struct sampling_options, interrupt_registers),
	  .implied = "" },
	{ 0, "user-regs", "LIST", "The same for the registers of user code.",
	  OPTION_FIELD_PARSER(registers_parse, struct sampling_options, user_registers),
	  .implied = "" },
	{ 0 },
};
