#include "view/attr_text.h"

#include <inttypes.h>

/* Lists of names, between spaces, by value or by bit. */
#define SAMPLE_NAMES                                                                               \
	"IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER "      \
	"STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP "        \
	"DATA_PAGE_SIZE CODE_PAGE_SIZE WEIGHT_STRUCT"
#define READ_NAMES "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST"
#define BRANCH_NAMES                                                                               \
	"USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK "    \
	"IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS"
#define FLAG_NAMES                                                                                 \
	"disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle "   \
	"mmap comm freq inherit_stat enable_on_exec task watermark precise_ip mmap_data "          \
	"sample_id_all exclude_host exclude_guest exclude_callchain_kernel "                       \
	"exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward "        \
	"namespaces ksymbol bpf_event aux_output cgroup text_poke build_id inherit_thread "        \
	"remove_on_exec sigtrap defer_callchain defer_output"
#define TYPE_NAMES "PERF_TYPE_HARDWARE software tracepoint PERF_TYPE_HW_CACHE cpu breakpoint"
#define HARDWARE_NAMES                                                                             \
	"CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS "               \
	"BRANCH_MISSES BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES"
#define SOFTWARE_NAMES                                                                             \
	"CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS PAGE_FAULTS_MIN "        \
	"PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT CGROUP_SWITCHES"

#define FIELD(name) offsetof(struct event_attr, name), sizeof(((struct event_attr *)0)->name)

enum style {
	STYLE_DECIMAL,
	STYLE_HEX,
	STYLE_BITS,
	STYLE_SAMPLE_BITS,
	STYLE_FLAGS,
	STYLE_TYPE,
	STYLE_CONFIG,
};

static const struct field {
	const char *name;
	size_t offset, size;
	enum style style;
	const char *names;
} fields[] = {
	{ "type", FIELD(type), STYLE_TYPE },
	{ "size", FIELD(size) },
	{ "config", FIELD(config), STYLE_CONFIG },
	{ "{ sample_period, sample_freq }", FIELD(sample_period) },
	{ "sample_type", FIELD(sample_type), STYLE_SAMPLE_BITS },
	{ "read_format", FIELD(read_format), STYLE_BITS, READ_NAMES },
	{ NULL, FIELD(flags), STYLE_FLAGS },
	{ "{ wakeup_events, wakeup_watermark }", FIELD(wakeup_events) },
	{ "bp_type", FIELD(bp_type) },
	{ "{ bp_addr, config1 }", FIELD(config1), STYLE_HEX },
	{ "{ bp_len, config2 }", FIELD(config2), STYLE_HEX },
	{ "branch_sample_type", FIELD(branch_sample_type), STYLE_BITS, BRANCH_NAMES },
	{ "sample_regs_user", FIELD(sample_regs_user), STYLE_HEX },
	{ "sample_stack_user", FIELD(sample_stack_user) },
	{ "clockid", FIELD(clockid) },
	{ "sample_regs_intr", FIELD(sample_regs_intr), STYLE_HEX },
	{ "aux_watermark", FIELD(aux_watermark) },
	{ "sample_max_stack", FIELD(sample_max_stack) },
	{ "aux_sample_size", FIELD(aux_sample_size) },
	{ "aux_action", FIELD(aux_action), STYLE_HEX },
	{ "sig_data", FIELD(sig_data) },
	{ "config3", FIELD(config3), STYLE_HEX },
	{ "config4", FIELD(config4), STYLE_HEX },
};

/* Adds " (PREFIXNAME)" if the list has a name for `value`. */
static void meaning_format(const char *prefix, const char *names, uint64_t value,
			   struct buffer *out)
{
	for (struct text rest = text_of(names), name; text_word(&rest, &name); value--)
		if (!value)
			buffer_format(out, " (%s%.*s)", prefix, TEXT_ARGS(name));
}

static void bits_format(const char *names, uint64_t bits, struct buffer *out)
{
	for (struct text rest = text_of(names), name; text_word(&rest, &name); bits >>= 1)
		if (bits & 1)
			buffer_format(out, "%.*s%s", TEXT_ARGS(name), bits > 1 ? "|" : "");
	if (bits)
		buffer_add_string(out, "UNKNOWN");
}

/* perf lists a few of them out of order. */
static void sample_bits_format(uint64_t bits, struct buffer *out)
{
	static const uint64_t turns[] = {
		PERF_SAMPLE_WEIGHT - 1,
		PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_REGS_INTR,
		PERF_SAMPLE_DATA_SRC,
		UINT64_MAX,
	};

	for (size_t i = 0; i < COUNT_OF(turns); bits &= ~turns[i++]) {
		bits_format(SAMPLE_NAMES, bits & turns[i], out);
		if (bits & turns[i] && bits & ~turns[i])
			buffer_add_char(out, '|');
	}
}

bool attr_flag_next(struct attr_flag *flag, uint64_t *flags)
{
	if (!flag->rest.data)
		flag->rest = text_of(FLAG_NAMES);
	if (!text_word(&flag->rest, &flag->name))
		return false;
	unsigned width = text_is(flag->name, "precise_ip") ? 2 : 1;

	flag->value = *flags & ((1U << width) - 1);
	*flags >>= width;
	return true;
}

static void flags_format(uint64_t flags, const char *equals, const char *separator,
			 struct buffer *out)
{
	for (struct attr_flag flag = { 0 }; attr_flag_next(&flag, &flags);)
		if (flag.value)
			buffer_format(out, "%s%.*s%s%u", separator, TEXT_ARGS(flag.name), equals,
				      flag.value);
}

static void value_format(const struct event_attr *attr, const struct field *field, uint64_t value,
			 struct buffer *out)
{
	if (field->style == STYLE_BITS)
		bits_format(field->names, value, out);
	else if (field->style == STYLE_SAMPLE_BITS)
		sample_bits_format(value, out);
	else if (field->style == STYLE_HEX || field->style == STYLE_CONFIG)
		buffer_format(out, "%#" PRIx64, value);
	else
		buffer_add_decimal(out, value, 0, ' ');
	if (field->style == STYLE_TYPE)
		meaning_format("", TYPE_NAMES, value, out);
	else if (field->style == STYLE_CONFIG && attr->type == PERF_TYPE_HARDWARE)
		meaning_format("PERF_COUNT_HW_", HARDWARE_NAMES, value, out);
	else if (field->style == STYLE_CONFIG && attr->type == PERF_TYPE_SOFTWARE)
		meaning_format("PERF_COUNT_SW_", SOFTWARE_NAMES, value, out);
}

void attr_format(const struct event_attr *attr, const char *equals, const char *separator,
		 struct buffer *out)
{
	for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++) {
		uint64_t value = 0;

		memcpy(&value, (const char *)attr + field->offset, field->size);
		if (field->style == STYLE_FLAGS) {
			flags_format(value, equals, separator, out);
		} else if (value || field->style == STYLE_TYPE || field->style == STYLE_CONFIG) {
			buffer_format(out, "%s%s%s", field == fields ? "" : separator, field->name,
				      equals);
			value_format(attr, field, value, out);
		}
	}
}
