#include "view/header_text.h"

#include <inttypes.h>
#include <time.h>

#include "base/clock.h"
#include "format/io/features.h"
#include "view/attr_text.h"
#include "view/record_text.h"

/* One feature that is being shown. Every loop over a count from it also ends when it does. */
struct showing {
	const struct header *header;
	struct cursor in;
	struct buffer *out;
};

static void string_show(struct showing *show)
{
	buffer_add_printable(show->out, feature_text_decode(&show->in));
}

/* Counts down the 32-bit count that starts a list. */
#define each_entry(left, in)                                                                       \
	for (uint32_t left = cursor_u32(in); (left) && !(in)->overrun; (left)--)

/* Adds a line, or the like, for each entry of a list. */
static void entries_format(const char *template, struct cursor *in, struct buffer *out)
{
	each_entry(left, in)
		template_format(template, in, out);
}

static void cpu_count_show(struct showing *show)
{
	uint32_t available = cursor_u32(&show->in), online = cursor_u32(&show->in);

	buffer_format(show->out, "# nrcpus online : %u\n# nrcpus avail : %u\n", online, available);
}

static void command_line_show(struct showing *show)
{
	buffer_add_string(show->out, "# cmdline : ");
	entries_format("%t ", &show->in, show->out);
	buffer_add_char(show->out, '\n');
}

static void events_show(struct showing *show)
{
	struct buffer *out = show->out;

	vector_each(slot, &show->header->events) {
		const struct event *event = *slot;

		buffer_format_printable(out, "# event : name = %s, , ", event->name);
		vector_each(id, &event->ids)
			buffer_format(out, "%s%" PRIu64, id == event->ids.items ? "id = { " : ", ",
				      *id);
		buffer_add_string(out, event->ids.count ? " }, " : "");
		attr_format(&event->attr, " = ", ", ", out);
		buffer_add_char(out, '\n');
	}
}

/* Later versions of perf each added to the end: first the ids of each CPU, then dies. */
static void topology_show(struct showing *show)
{
	struct cursor counts = header_feature(show->header, FEATURE_NRCPUS);
	size_t cpus = cursor_u32(&counts);
	AUTO_BUFFER struct buffer threads = { 0 };
	struct cursor ids = { 0 }, dies = { 0 };
	struct buffer *out = show->out;

	entries_format("# sibling sockets : %t\n", &show->in, out);
	entries_format("# sibling threads : %t\n", &show->in, &threads);
	if (show->in.left >= 8)
		ids = cursor_part(&show->in, 8 * cpus);
	if (ids.left && show->in.left >= 8) {
		entries_format("# sibling dies    : %t\n", &show->in, out);
		dies = cursor_part(&show->in, 4 * cpus);
	}
	buffer_add_text(out, buffer_text(&threads));
	if (!ids.left)
		buffer_add_string(out, "# Core ID and Socket ID information is not available\n");
	for (size_t cpu = 0; ids.left; cpu++) {
		buffer_format(out, "# CPU %zu: Core ID %d, ", cpu, (int)cursor_u32(&ids));
		if (dies.left)
			buffer_format(out, "Die ID %d, ", (int)cursor_u32(&dies));
		buffer_format(out, "Socket ID %d\n", (int)cursor_u32(&ids));
	}
}

static void nodes_show(struct showing *show)
{
	each_entry(left, &show->in) {
		uint32_t node = cursor_u32(&show->in);

		buffer_format(show->out, "# node%u meminfo  : ", node);
		template_format("total = %8u kB, free = %8u kB\n", &show->in, show->out);
		buffer_format(show->out, "# node%u cpu list : ", node);
		template_format("%t\n", &show->in, show->out);
	}
}

static void pmus_show(struct showing *show)
{
	buffer_format(show->out, "# pmu mappings: %s", show->in.left > 4 ? "" : "not available");
	each_entry(left, &show->in) {
		uint32_t type = cursor_u32(&show->in);

		string_show(show);
		buffer_format(show->out, " = %u%s", type, left > 1 ? ", " : "");
	}
	buffer_add_char(show->out, '\n');
}

void group_format(const struct header *header, const struct event *leader, struct buffer *out)
{
	size_t count = event_group_size(header, leader);

	if (count > 1)
		buffer_format_printable(out, "%s{", leader->group_name ?: "");
	for (size_t i = 0; i < count; i++)
		buffer_format_printable(out, "%s%s", i ? "," : "",
					header->events.items[leader->index + i]->name);
	buffer_add_string(out, count > 1 ? "}" : "");
}

static void groups_show(struct showing *show)
{
	vector_each(event, &show->header->events) {
		if (event_group_size(show->header, *event) < 2)
			continue;
		buffer_add_string(show->out, "# group: ");
		group_format(show->header, *event, show->out);
		buffer_add_char(show->out, '\n');
	}
}

static void caches_show(struct showing *show)
{
	struct buffer *out = show->out;

	buffer_add_string(out, "# CPU cache info:\n");
	cursor_u32(&show->in); /* the version */
	each_entry(left, &show->in) {
		/* Line size, sets and ways follow the level. */
		template_format("#  L%4u %4_%4_%4_", &show->in, out);
		for (int i = 0; i < 2; i++) { /* type and size */
			size_t start = out->length;

			string_show(show);
			buffer_pad(out, start, i ? 8 : -15);
			buffer_add_string(out, i ? " [" : " ");
		}
		template_format("%t]\n", &show->in, out);
	}
}

static void sample_times_show(struct showing *show)
{
	uint64_t times[2];

	for (int i = 0; i < 2; i++) {
		times[i] = cursor_u64(&show->in);
		buffer_format(show->out, "# time of %s sample : %" PRIu64 ".%06" PRIu64 "\n",
			      i ? "last" : "first", times[i] / NS_PER_SECOND,
			      times[i] % NS_PER_SECOND / 1000);
	}
	buffer_format(show->out, "# sample duration : %10.3f ms\n",
		      (double)(times[1] - times[0]) / NS_PER_MS);
}

static bool bit_is_set(const uint8_t *bitmap, uint64_t count, uint64_t bit)
{
	return bit < count && bitmap[bit / 8] >> bit % 8 & 1;
}

static void memory_node_show(struct showing *show, uint64_t block_size)
{
	uint64_t node = cursor_u64(&show->in), size = 0;
	AUTO_BUFFER struct buffer ranges = { 0 };
	const char *unit = "BKMG";

	cursor_u64(&show->in); /* the count of bits, which comes again */
	uint64_t count = cursor_u64(&show->in);
	const uint8_t *bitmap = cursor_array(&show->in, count / 64 + (count % 64 != 0), 8);

	for (uint64_t bit = 0; bitmap && bit < count; bit++) {
		if (!bit_is_set(bitmap, count, bit))
			continue;
		size += block_size;
		if (!bit_is_set(bitmap, count, bit - 1))
			buffer_format(&ranges, "%s%" PRIu64, ranges.length ? "," : "", bit);
		else if (!bit_is_set(bitmap, count, bit + 1))
			buffer_format(&ranges, "-%" PRIu64, bit);
	}
	for (; size >= KIB && unit[1]; unit++)
		size /= KIB;
	buffer_format(show->out, "#  %3" PRIu64 " [%" PRIu64 "%c]: %s\n", node, size, *unit,
		      buffer_string(&ranges));
}

static void memory_nodes_show(struct showing *show)
{
	cursor_u64(&show->in); /* the version */
	uint64_t block_size = cursor_u64(&show->in), count = cursor_u64(&show->in);

	buffer_format(show->out, "# memory nodes (nr %" PRIu64 ", block size 0x%" PRIx64 "):\n",
		      count, block_size);
	for (; count && !show->in.overrun; count--)
		memory_node_show(show, block_size);
}

/* What is stored is the clock's resolution in nanoseconds. */
static void clock_rate_show(struct showing *show)
{
	uint64_t resolution = cursor_u64(&show->in);

	buffer_format(show->out, "# clockid frequency: %g MHz\n",
		      resolution ? 1000 / (double)resolution : 0);
}

/* Each has two sizes, a mask, the kernel's struct bpf_prog_info, and the arrays that it names. */
static void programs_show(struct showing *show)
{
	const size_t id_offset = 4, name_offset = 64, name_size = 16;

	each_entry(left, &show->in) {
		uint32_t info_size = cursor_u32(&show->in), data_size = cursor_u32(&show->in);

		cursor_u64(&show->in);
		struct cursor info = cursor_part(&show->in, info_size);

		cursor_bytes(&show->in, data_size);
		cursor_bytes(&info, id_offset);
		buffer_format(show->out, "# bpf_prog_info %u: ", cursor_u32(&info));
		cursor_bytes(&info, name_offset - id_offset - 4);
		buffer_add_printable(show->out, cursor_padded_text(&info, name_size));
		buffer_add_char(show->out, '\n');
	}
}

static void types_show(struct showing *show)
{
	each_entry(left, &show->in) {
		buffer_format(show->out, "# btf info of id %u\n", cursor_u32(&show->in));
		cursor_bytes(&show->in, cursor_u32(&show->in));
	}
}

static void compression_show(struct showing *show)
{
	cursor_u32(&show->in); /* the version */
	uint32_t type = cursor_u32(&show->in), level = cursor_u32(&show->in);

	buffer_format(show->out, "# compressed : %s, level = %d, ratio = %u\n",
		      type == 1 ? "Zstd" : "Unknown", (int)level, cursor_u32(&show->in));
}

static void capabilities_format(struct cursor *in, struct buffer *out)
{
	size_t start = out->length;

	each_entry(left, in)
		template_format(left > 1 ? "%t=%t, " : "%t=%t", in, out);
	buffer_add_string(out, out->length > start ? "\n" : "not available\n");
}

static void cpu_capabilities_show(struct showing *show)
{
	buffer_add_string(show->out, "# cpu pmu capabilities: ");
	capabilities_format(&show->in, show->out);
}

static void pmu_capabilities_show(struct showing *show)
{
	each_entry(left, &show->in) {
		AUTO_BUFFER struct buffer capabilities = { 0 };

		capabilities_format(&show->in, &capabilities);
		template_format("# %t pmu capabilities: ", &show->in, show->out);
		buffer_add_text(show->out, buffer_text(&capabilities));
	}
}

static void clock_show(struct showing *show)
{
	static const char *const names[] = { [CLOCK_REALTIME] = "realtime",
					     [CLOCK_MONOTONIC] = "monotonic",
					     [CLOCK_MONOTONIC_RAW] = "monotonic_raw",
					     [CLOCK_BOOTTIME] = "boottime",
					     [CLOCK_TAI] = "tai" };
	AUTO_BUFFER struct buffer date = { 0 };

	cursor_u32(&show->in); /* the version */
	uint32_t id = cursor_u32(&show->in);
	uint64_t wall = cursor_u64(&show->in), time = cursor_u64(&show->in);
	const char *name = id < COUNT_OF(names) && names[id] ? names[id] : "unknown";
	time_t seconds = (time_t)(wall / NS_PER_SECOND);
	unsigned microseconds = (unsigned)(wall % NS_PER_SECOND / 1000);

	calendar_format(seconds, &date);
	buffer_format(show->out,
		      "# clockid: %s (%u)\n# reference time: %s.%06u = %ld.%06u (TOD) = %" PRIu64
		      ".%09" PRIu64 " (%s)\n",
		      name, id, buffer_string(&date), microseconds, seconds, microseconds,
		      time / NS_PER_SECOND, time % NS_PER_SECOND, name);
}

#define ROW(name, ...) [FEATURE_##name] = { #name, __VA_ARGS__ }

static const struct feature_row {
	const char *name;
	void (*show)(struct showing *show);
	const char *template, *entry_template; /* in place of `show`: the second for a list */
	bool is_long;
} rows[] = {
	ROW(TRACING_DATA, NULL),
	ROW(BUILD_ID, NULL),
	ROW(HOSTNAME, .template = "# hostname : %t\n"),
	ROW(OSRELEASE, .template = "# os release : %t\n"),
	ROW(VERSION, .template = "# perf version : %t\n"),
	ROW(ARCH, .template = "# arch : %t\n"),
	ROW(NRCPUS, cpu_count_show),
	ROW(CPUDESC, .template = "# cpudesc : %t\n"),
	ROW(CPUID, .template = "# cpuid : %t\n"),
	ROW(TOTAL_MEM, .template = "# total memory : %8u kB\n"),
	ROW(CMDLINE, command_line_show),
	ROW(EVENT_DESC, events_show),
	ROW(CPU_TOPOLOGY, topology_show, .is_long = true),
	ROW(NUMA_TOPOLOGY, nodes_show, .is_long = true),
	ROW(BRANCH_STACK, .template = "# contains samples with branch stack\n"),
	ROW(PMU_MAPPINGS, pmus_show),
	ROW(GROUP_DESC, groups_show),
	ROW(AUXTRACE, .template = "# contains AUX area data (e.g. instruction trace)\n"),
	ROW(STAT, .template = "# contains stat data\n"),
	ROW(CACHE, caches_show, .is_long = true),
	ROW(SAMPLE_TIME, sample_times_show),
	ROW(MEM_TOPOLOGY, memory_nodes_show, .is_long = true),
	ROW(CLOCKID, clock_rate_show),
	ROW(DIR_FORMAT, .template = "# directory data version : %8u\n"),
	ROW(BPF_PROG_INFO, programs_show, .is_long = true),
	ROW(BPF_BTF, types_show, .is_long = true),
	ROW(COMPRESSED, compression_show),
	ROW(CPU_PMU_CAPS, cpu_capabilities_show),
	ROW(CLOCK_DATA, clock_show),
	ROW(HYBRID_TOPOLOGY, .template = "# hybrid cpu system:\n",
	    .entry_template = "# %t cpu list : %t\n", .is_long = true),
	ROW(PMU_CAPS, pmu_capabilities_show),
	ROW(CPU_DOMAIN_INFO, NULL),
	ROW(E_MACHINE, .template = "# e_machine : %4u\n#   e_flags : %4u\n"),
	ROW(CLN_SIZE, .template = "# cacheline size: %4u\n"),
};

static void feature_format(const struct header *header, enum feature feature, bool full,
			   struct buffer *out)
{
	const struct feature_row *row = &rows[feature];
	struct showing show = { header, header_feature(header, feature), out };
	size_t start = out->length;

	/* The events are known even where the feature that names them is missing. */
	if (feature == FEATURE_EVENT_DESC)
		show.in.overrun = false;
	if (show.in.overrun || !(row->show || row->template))
		return;
	if (row->is_long && !full)
		buffer_format(out, "# %s info available, use -I to display\n", row->name);
	else if (row->show)
		row->show(&show);
	else
		template_format(row->template, &show.in, out);
	if (row->entry_template && full)
		entries_format(row->entry_template, &show.in, out);
	if (!show.in.overrun)
		return;
	out->length = start;
	if (header->features[feature].contents.length)
		buffer_format(out, "# %s is damaged\n", row->name);
}

void header_format(const struct header *header, struct reader_layout layout, bool full,
		   struct buffer *out)
{
	char date[64];

	buffer_add_string(out, "# ========\n");
	if (layout.modified && ctime_r(&layout.modified, date))
		buffer_format(out, "# captured on    : %s", date);
	buffer_format(out,
		      "# header version : 1\n# data offset    : %" PRIu64
		      "\n# data size      : %" PRIu64 "\n# feat offset    : %" PRIu64 "\n",
		      layout.data_offset, layout.data_size, layout.data_offset + layout.data_size);
	for (unsigned feature = 1; feature < COUNT_OF(rows); feature++)
		feature_format(header, feature, full, out);
	if (!layout.is_pipe) {
		buffer_add_string(out, "# missing features: ");
		for (unsigned feature = 1; feature < COUNT_OF(rows); feature++)
			if (!header->features[feature].present)
				buffer_format(out, "%s ", rows[feature].name);
		buffer_add_char(out, '\n');
	}
	buffer_add_string(out, "# ========\n#\n");
}
