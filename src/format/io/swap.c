#include "format/io/swap.h"

#include "format/sample.h"

/*
 * A layout describes bytes to swap:
 *	2 4 8	a number of that many bytes
 *	.	four bytes that stay as they are
 *	s	a string after its 32-bit length
 *	[...]	a 32-bit count, and that many of the contents
 *	(...)	the contents again and again, to the end
 */
static const char *const record_layouts[RECORD_TYPE_LIMIT] = {
	[PERF_RECORD_MMAP] = "44888",
	[PERF_RECORD_LOST] = "88",
	[PERF_RECORD_COMM] = "44",
	[PERF_RECORD_EXIT] = "44448",
	[PERF_RECORD_THROTTLE] = "888",
	[PERF_RECORD_UNTHROTTLE] = "888",
	[PERF_RECORD_FORK] = "44448",
	[PERF_RECORD_READ] = "44(8)",
	[PERF_RECORD_MMAP2] = "44888448844",
	[PERF_RECORD_AUX] = "888",
	[PERF_RECORD_ITRACE_START] = "44",
	[PERF_RECORD_LOST_SAMPLES] = "8",
	[PERF_RECORD_SWITCH_CPU_WIDE] = "44",
	[PERF_RECORD_NAMESPACES] = "44(8)",
	[PERF_RECORD_KSYMBOL] = "8422",
	[PERF_RECORD_BPF_EVENT] = "224",
	[PERF_RECORD_CGROUP] = "8",
	[PERF_RECORD_TEXT_POKE] = "822",
	[PERF_RECORD_AUX_OUTPUT_HW_ID] = "8",
	[RECORD_CALLCHAIN_DEFERRED] = "(8)",
	[RECORD_EVENT_TYPE] = "8",
	[RECORD_TRACING_DATA] = "4",
	[RECORD_BUILD_ID] = "4",
	[RECORD_ID_INDEX] = "(8)",
	[RECORD_AUXTRACE_INFO] = "44(8)",
	[RECORD_AUXTRACE] = "8884444",
	[RECORD_AUXTRACE_ERROR] = "44444488",
	[RECORD_THREAD_MAP] = "8(8....)",
	[RECORD_STAT_CONFIG] = "(8)",
	[RECORD_STAT] = "844888",
	[RECORD_STAT_ROUND] = "88",
	[RECORD_TIME_CONV] = "88888",
	[RECORD_COMPRESSED2] = "8",
};

static const char *const feature_layouts[] = {
	[FEATURE_HOSTNAME] = "s",
	[FEATURE_OSRELEASE] = "s",
	[FEATURE_VERSION] = "s",
	[FEATURE_ARCH] = "s",
	[FEATURE_NRCPUS] = "44",
	[FEATURE_CPUDESC] = "s",
	[FEATURE_CPUID] = "s",
	[FEATURE_TOTAL_MEM] = "8",
	[FEATURE_CMDLINE] = "[s]",
	[FEATURE_NUMA_TOPOLOGY] = "[488s]",
	[FEATURE_PMU_MAPPINGS] = "[4s]",
	[FEATURE_GROUP_DESC] = "[s44]",
	[FEATURE_AUXTRACE] = "(8)",
	[FEATURE_CACHE] = "4[4444sss]",
	[FEATURE_SAMPLE_TIME] = "88",
	[FEATURE_MEM_TOPOLOGY] = "(8)",
	[FEATURE_CLOCKID] = "8",
	[FEATURE_DIR_FORMAT] = "8",
	[FEATURE_BPF_BTF] = "[4s]",
	[FEATURE_COMPRESSED] = "(4)",
	[FEATURE_CPU_PMU_CAPS] = "[ss]",
	[FEATURE_CLOCK_DATA] = "4488",
	[FEATURE_HYBRID_TOPOLOGY] = "[ss]",
	[FEATURE_PMU_CAPS] = "[[ss]s]",
	[FEATURE_E_MACHINE] = "44",
	[FEATURE_CLN_SIZE] = "4",
};

/* Swaps the next number, and returns it. The cursors here are all over writable memory. */
static uint64_t swap_number(struct cursor *in, size_t size)
{
	uint8_t *bytes = (uint8_t *)cursor_bytes(in, size);
	uint64_t value = 0;

	if (!bytes)
		return 0;
	for (size_t i = 0; i < size; i++)
		value = value << 8 | bytes[i];
	memcpy(bytes, &value, size);
	return value;
}

static void swap_words(struct cursor *in, uint64_t count)
{
	for (; count && in->left; count--)
		swap_number(in, 8);
}

/* Follows a layout up to its end or its closing bracket, and returns that place. */
static const char *swap_layout(struct cursor *in, const char *layout) // NOLINT(misc-no-recursion)
{
	for (; layout && *layout && *layout != ']' && *layout != ')'; layout++) {
		if (*layout == '[' || *layout == '(') {
			uint64_t count = *layout == '[' ? swap_number(in, 4) : UINT64_MAX;
			struct cursor nothing = { 0 };

			for (; count && in->left; count--)
				swap_layout(in, layout + 1);
			layout = swap_layout(&nothing, layout + 1);
		} else if (*layout == 's' || *layout == '.') {
			cursor_bytes(in, *layout == 's' ? swap_number(in, 4) : 4);
		} else {
			swap_number(in, (size_t)(*layout - '0'));
		}
	}
	return layout;
}

/* Big-endian compilers fill a word's bit fields from the top. Those after `widths` are 1 bit. */
static void swap_bit_fields(struct cursor *in, const uint8_t *widths, size_t count)
{
	uint8_t *bytes = (uint8_t *)in->at;
	uint64_t from = swap_number(in, 8), to = 0;

	for (unsigned i = 0, shift = 0; shift < 64; i++) {
		unsigned width = i < count ? widths[i] : 1;

		to |= from << shift >> (64 - width) << shift;
		shift += width;
	}
	if (!in->overrun)
		memcpy(bytes, &to, sizeof(to));
}

void swap_attr(uint8_t *attr, size_t size)
{
	static const uint8_t flag_widths[] = { 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2 };
	struct cursor in = cursor_of(attr, size);

	swap_layout(&in, "448888");
	swap_bit_fields(&in, flag_widths, COUNT_OF(flag_widths));
	swap_layout(&in, "44888844842244(8)");
}

static void swap_attr_part(struct cursor *in, size_t size)
{
	struct cursor attr = cursor_part(in, size);

	swap_attr((uint8_t *)attr.at, attr.left);
}

void swap_record_header(uint8_t *record)
{
	struct cursor in = cursor_of(record, RECORD_HEADER_SIZE);

	swap_layout(&in, "422");
}

static void swap_event_descriptions(struct cursor *in)
{
	uint64_t count = swap_number(in, 4), attr_size = swap_number(in, 4);

	for (; count && in->left; count--) {
		swap_attr_part(in, attr_size);
		uint64_t ids = swap_number(in, 4);

		swap_layout(in, "s");
		swap_words(in, ids);
	}
}

static void swap_build_ids(struct cursor *in)
{
	while (in->left) {
		swap_layout(in, "42");
		struct cursor entry = cursor_part(in, swap_number(in, 2) - RECORD_HEADER_SIZE);

		swap_number(&entry, 4);
	}
}

static void swap_topology(struct cursor *in, const struct header *header)
{
	struct cursor counts = header_feature(header, FEATURE_NRCPUS);

	swap_layout(in, "[s][s]");
	struct cursor ids = cursor_part(in, UINT64_C(8) * cursor_u32(&counts));

	swap_layout(&ids, "(4)");
	swap_layout(in, "[s](4)");
}

/* Of each program, only what the header shows: its sizes, type and id. */
static void swap_programs(struct cursor *in)
{
	for (uint64_t count = swap_number(in, 4); count && in->left; count--) {
		uint64_t info_size = swap_number(in, 4), data_size = swap_number(in, 4);
		struct cursor program = cursor_part(in, 8 + info_size + data_size);

		swap_layout(&program, "844");
	}
}

void swap_feature(const struct header *header, enum feature feature, uint8_t *contents, size_t size)
{
	struct cursor in = cursor_of(contents, size);

	if (feature == FEATURE_EVENT_DESC)
		swap_event_descriptions(&in);
	else if (feature == FEATURE_BUILD_ID)
		swap_build_ids(&in);
	else if (feature == FEATURE_CPU_TOPOLOGY)
		swap_topology(&in, header);
	else if (feature == FEATURE_BPF_PROG_INFO)
		swap_programs(&in);
	else if (feature < COUNT_OF(feature_layouts))
		swap_layout(&in, feature_layouts[feature]);
}

static void swap_field(struct cursor *in, uint64_t present, const char *layout)
{
	if (present)
		swap_layout(in, layout);
}

static void swap_read(struct cursor *in, uint64_t format)
{
	struct cursor ahead = *in;

	swap_number(in, 8);
	uint64_t words = sample_read_decode(&ahead, format).count;

	swap_words(in, words ? words - 1 : UINT64_MAX);
}

static void swap_branches(struct cursor *in, const struct event *event)
{
	static const uint8_t flag_widths[] = { 1, 1, 1, 1, 16, 4, 2, 4, 3 };
	uint64_t count = swap_number(in, 8);

	swap_field(in, event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX, "8");
	for (uint64_t i = 0; i < count && in->left; i++) {
		swap_words(in, 2);
		swap_bit_fields(in, flag_widths, COUNT_OF(flag_widths));
	}
	swap_words(in, event->leader->has_branch_counters ? count : 0);
}

static void swap_registers(struct cursor *in, uint64_t present, uint64_t mask)
{
	if (present && swap_number(in, 8))
		swap_words(in, (uint64_t)__builtin_popcountll(mask));
}

static void swap_flagged_words(struct cursor *in, uint64_t flags)
{
	swap_words(in, (uint64_t)__builtin_popcountll(flags));
}

/* Raw data, stacks and trace data stay as they are: only their readers know their fields. */
static void swap_sample(struct cursor *in, const struct event *event)
{
	const struct event_attr *attr = &event->attr;
	uint64_t type = attr->sample_type;

	swap_flagged_words(in, type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP));
	swap_field(in, type & PERF_SAMPLE_TID, "44");
	swap_flagged_words(in, type & (PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
				       PERF_SAMPLE_STREAM_ID));
	swap_field(in, type & PERF_SAMPLE_CPU, "44");
	swap_field(in, type & PERF_SAMPLE_PERIOD, "8");
	if (type & PERF_SAMPLE_READ)
		swap_read(in, attr->read_format);
	if (type & PERF_SAMPLE_CALLCHAIN)
		swap_words(in, swap_number(in, 8));
	swap_field(in, type & PERF_SAMPLE_RAW, "s");
	if (type & PERF_SAMPLE_BRANCH_STACK)
		swap_branches(in, event);
	swap_registers(in, type & PERF_SAMPLE_REGS_USER, attr->sample_regs_user);
	if (type & PERF_SAMPLE_STACK_USER) {
		uint64_t room = swap_number(in, 8);

		cursor_bytes(in, room);
		swap_field(in, room, "8");
	}
	swap_field(in, type & (PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT), "8");
	swap_flagged_words(in, type & (PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION));
	swap_registers(in, type & PERF_SAMPLE_REGS_INTR, attr->sample_regs_intr);
	swap_flagged_words(in, type & (PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP |
				       PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE |
				       PERF_SAMPLE_AUX));
}

/* Swaps what sample_id_all adds, and takes it off the end of `in`. */
static void swap_trailer(struct cursor *in, const struct event *event)
{
	if (!event->trailer_size || event->trailer_size > in->left)
		return;
	in->left -= event->trailer_size;
	struct cursor trailer = cursor_of(in->at + in->left, event->trailer_size);
	uint64_t type = event->attr.sample_type;

	swap_field(&trailer, type & PERF_SAMPLE_TID, "44");
	swap_flagged_words(&trailer,
			   type & (PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID));
	swap_field(&trailer, type & PERF_SAMPLE_CPU, "44");
	swap_field(&trailer, type & PERF_SAMPLE_IDENTIFIER, "8");
}

/* Like header_event_of() for a record whose id is still big-endian, with the first as fallback. */
static const struct event *event_find(const struct header *header, const struct record *record)
{
	const struct event *first = header->events.items[0], *event = NULL;
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	size_t offset = is_sample ? first->id_offset : first->trailer_id_offset;

	if (offset && offset + 8 <= record->size) {
		uint64_t id =
			load_u64(record->bytes + (is_sample ? offset : record->size - offset));

		event = map_get(&header->events_by_id, __builtin_bswap64(id));
	}
	return event ?: first;
}

/* A list of CPUs, a mask in words of 4 or 8 bytes, or a range. */
static void swap_cpu_map(struct cursor *in)
{
	uint64_t kind = swap_number(in, 2);

	if (kind == 1) {
		swap_number(in, 2);
		swap_layout(in, swap_number(in, 2) == 4 ? "(4)" : ".(8)");
	} else {
		cursor_bytes(in, kind ? 2 : 0);
		swap_layout(in, "(2)");
	}
}

static void swap_tool_record(const struct header *header, struct cursor *in, uint32_t type)
{
	if (type == RECORD_ATTR && in->left >= 8) {
		uint32_t size = __builtin_bswap32(load_u32(in->at + 4));

		swap_attr_part(in, size ?: PERF_ATTR_SIZE_VER0);
		swap_words(in, UINT64_MAX);
	} else if (type == RECORD_FEATURE) {
		uint64_t feature = swap_number(in, 8);

		if (feature < FEATURE_LIMIT)
			swap_feature(header, (enum feature)feature, (uint8_t *)in->at, in->left);
	} else if (type == RECORD_EVENT_UPDATE) {
		uint64_t kind = swap_number(in, 8);

		swap_layout(in, kind == EVENT_UPDATE_SCALE ? "88" : "8");
		if (kind == EVENT_UPDATE_CPUS)
			swap_cpu_map(in);
	} else if (type == RECORD_CPU_MAP) {
		swap_cpu_map(in);
	} else if (type < RECORD_TYPE_LIMIT) {
		swap_layout(in, record_layouts[type]);
	}
}

void swap_record_body(const struct header *header, uint8_t *record, size_t size)
{
	if (size < RECORD_HEADER_SIZE)
		return;
	struct record whole = { record, size, load_u32(record), load_u16(record + 4) };
	struct cursor in = record_body(&whole);

	if (whole.type >= RECORD_FIRST_TOOL_TYPE) {
		swap_tool_record(header, &in, whole.type);
	} else if (header->events.count && whole.type == PERF_RECORD_SAMPLE) {
		swap_sample(&in, event_find(header, &whole));
	} else {
		bool has_build_id = whole.type == PERF_RECORD_MMAP2 &&
				    (whole.misc & PERF_RECORD_MISC_MMAP_BUILD_ID);

		if (header->events.count)
			swap_trailer(&in, event_find(header, &whole));
		swap_layout(&in, has_build_id ? "44888......44" : record_layouts[whole.type]);
	}
}
