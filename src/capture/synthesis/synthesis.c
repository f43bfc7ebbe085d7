/* Makes up, from /proc, the records that the kernel would have written if asked earlier. */
#include "capture/synthesis/synthesis.h"

#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/os/file.h"
#include "binary/files/identify.h"
#include "format/sample.h"

#define MAPS_SIZE_LIMIT (256 * MIB)
/* More than any kernel's code, for where its end is hidden. */
#define KERNEL_SIZE_GUESS (64 * MIB)
#define KERNEL_HALF (UINT64_C(1) << 63)
#define NO_PROCESS UINT32_MAX

struct synthesis {
	struct capture *capture;
	const struct event *event;
	struct buffer *out;
	struct map known_files; /* from device and inode to an index in `build_ids`, plus 1 */
	VECTOR(struct build_id) build_ids;
};

/* Ends a record whose last field is `text`. Its time is 0, so that it comes before all others. */
static void record_finish(struct synthesis *synthesis, size_t start, struct text text)
{
	text.length = MIN_OF(text.length, PATH_MAX - 1);
	record_add_text(synthesis->out, text);
	sample_encode_trailer(synthesis->event, &(struct sample){ 0 }, synthesis->out);
	record_end(synthesis->out, start);
}

void mapping_record_encode(const struct event *event, const struct mapping_record *mapping,
			   uint64_t time, struct buffer *out)
{
	struct sample trailer = { .pid = time ? mapping->pid : 0,
				  .tid = time ? mapping->tid : 0,
				  .time = time };
	bool is_user = mapping->pid != NO_PROCESS;
	size_t start = mapping_record_begin(
		mapping, is_user ? PERF_RECORD_MMAP2 : PERF_RECORD_MMAP,
		is_user ? PERF_RECORD_MISC_USER : PERF_RECORD_MISC_KERNEL, out);

	sample_encode_trailer(event, &trailer, out);
	record_end(out, start);
}

void capture_take_mapping(struct capture *capture, const struct mapping_record *mapping,
			  uint64_t time, struct buffer *out)
{
	runtimes_take_mapping(capture, mapping, time, out);
	if (text_ends(mapping->path, ".dump"))
		capture->ticks.has_dump = true;
	else
		moved_text_take(&capture->moved, mapping, time);
}

/* Takes the number before the next `separator`, or gives 0. */
static uint64_t number_take(struct text *rest, char separator, unsigned base)
{
	struct text piece;
	uint64_t number;

	*rest = text_trim(*rest);
	return text_split(rest, separator, &piece) && text_number(piece, base, &number) ? number :
											  0;
}

/* "START-END rwxp OFFSET MAJOR:MINOR INODE PATH" */
bool maps_line_parse(struct text line, struct mapping_record *mapping)
{
	struct text rights;

	mapping->start = number_take(&line, '-', 16);
	mapping->length = number_take(&line, ' ', 16) - mapping->start;
	if (!text_word(&line, &rights) || rights.length < 4)
		return false;
	mapping->protection = (rights.data[0] == 'r' ? PROT_READ : 0) |
			      (rights.data[1] == 'w' ? PROT_WRITE : 0) |
			      (rights.data[2] == 'x' ? PROT_EXEC : 0);
	mapping->flags = rights.data[3] == 's' ? MAP_SHARED : MAP_PRIVATE;
	mapping->file_offset = number_take(&line, ' ', 16);
	mapping->device_major = (uint32_t)number_take(&line, ':', 16);
	mapping->device_minor = (uint32_t)number_take(&line, ' ', 16);
	mapping->inode = number_take(&line, ' ', 10);
	line = text_trim(line);
	mapping->path = line.length ? line : text_of("//anon");
	return true;
}

static struct build_id mapping_identify(struct synthesis *synthesis,
					const struct mapping_record *mapping)
{
	uint64_t device = (uint64_t)mapping->device_major << 32 | mapping->device_minor;
	struct map_entry *known =
		map_insert(&synthesis->known_files, hash_pair(device, mapping->inode));

	if (!known->number) {
		/* The path of a deleted file ends in a remark, and so leads to no other. */
		vector_push(&synthesis->build_ids, identify_mapped(mapping->pid, mapping->path));
		known->number = synthesis->build_ids.count;
	}
	return synthesis->build_ids.items[known->number - 1];
}

void maps_read(uint32_t pid, uint32_t tid, struct buffer *out)
{
	AUTO_FREE char *path = string_format("/proc/%u/task/%u/maps", pid, tid);

	error_free(file_read(path, MAPS_SIZE_LIMIT, out));
}

/* False if the thread shows none, as one that has ended does. */
static bool mappings_add(struct synthesis *synthesis, uint32_t pid, uint32_t tid)
{
	const struct event_attr *attr = &synthesis->event->attr;
	AUTO_BUFFER struct buffer maps = { 0 };
	struct text line;

	maps_read(pid, tid, &maps);
	for (struct text rest = buffer_text(&maps); text_line(&rest, &line);) {
		struct mapping_record mapping = { pid, pid };

		if (!maps_line_parse(line, &mapping) ||
		    !(mapping.protection & (PROT_EXEC | (attr->mmap_data ? PROT_READ : 0))))
			continue;
		if (attr->build_id && mapping.inode && mapping.protection & PROT_EXEC)
			mapping.build_id = mapping_identify(synthesis, &mapping);
		mapping_record_encode(synthesis->event, &mapping, 0, synthesis->out);
		mapping.tid = tid;
		capture_take_mapping(synthesis->capture, &mapping, 0, synthesis->out);
	}
	return maps.length;
}

static void namespaces_add(struct synthesis *synthesis, uint32_t pid, uint32_t tid)
{
	static const char *const names[NR_NAMESPACES] = {
		[NET_NS_INDEX] = "net",       [UTS_NS_INDEX] = "uts",   [IPC_NS_INDEX] = "ipc",
		[PID_NS_INDEX] = "pid",       [USER_NS_INDEX] = "user", [MNT_NS_INDEX] = "mnt",
		[CGROUP_NS_INDEX] = "cgroup",
	};
	struct buffer *out = synthesis->out;
	size_t start = record_begin(out, PERF_RECORD_NAMESPACES, 0);

	buffer_add_u32(out, pid);
	buffer_add_u32(out, tid);
	buffer_add_u64(out, COUNT_OF(names));
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		AUTO_FREE char *path = string_format("/proc/%u/task/%u/ns/%s", pid, tid, names[i]);
		struct stat status;
		bool is_known = !stat(path, &status);

		buffer_add_u64(out, is_known ? status.st_dev : 0);
		buffer_add_u64(out, is_known ? status.st_ino : 0);
	}
	sample_encode_trailer(synthesis->event, &(struct sample){ 0 }, out);
	record_end(out, start);
}

/* False if the process is gone. */
static bool process_add(struct synthesis *synthesis, uint32_t pid, bool with_mappings)
{
	AUTO_VECTOR number_list tids = { 0 };

	folder_numbers(&tids, "", "/proc/%u/task", pid);
	vector_each(tid, &tids) {
		AUTO_FREE char *name = file_read_value("/proc/%u/task/%u/comm", pid, *tid);

		if (!name)
			continue;
		size_t start = record_begin(synthesis->out, PERF_RECORD_COMM, 0);

		buffer_add_u32(synthesis->out, pid);
		buffer_add_u32(synthesis->out, *tid);
		record_finish(synthesis, start, text_of(name));
		if (synthesis->event->attr.namespaces)
			namespaces_add(synthesis, pid, *tid);
	}
	vector_each(tid, &tids)
		if (!with_mappings || mappings_add(synthesis, pid, *tid))
			break;
	return tids.count;
}

static void processes_add(struct synthesis *synthesis, struct capture *capture)
{
	const struct target *target = capture->target;
	/* Until its exec, a command is a copy of perch. */
	bool is_held = !target->is_attached && !target->is_system_wide && !capture->latest_time;
	bool with_mappings = !is_held && !(capture->options.unsynthesized & SYNTHESIS_MAPPINGS);
	AUTO_VECTOR number_list pids = { 0 };

	vector_each(thread, &target->threads.entries)
		map_insert(&capture->processes, thread->number);
	/* Those that were born before the trackers were enabled have no records of their own. */
	if (target->is_tree)
		target_list_tree(target, &pids);
	vector_each(pid, &pids)
		map_insert(&capture->processes, *pid);
	pids.count = 0;
	if (target->is_system_wide)
		folder_numbers(&pids, "", "/proc");
	else
		vector_each(process, &capture->processes.entries)
			vector_push(&pids, (uint32_t)process->key);
	vector_each(pid, &pids)
		if (!process_add(synthesis, *pid, with_mappings))
			map_remove(&capture->processes, *pid);
}

static void kernel_part_add(struct synthesis *synthesis, struct mapping_record mapping,
			    const char *name, struct build_id id)
{
	mapping.pid = NO_PROCESS;
	mapping.protection = PROT_READ | PROT_EXEC;
	mapping_record_encode(synthesis->event, &mapping, 0, synthesis->out);
	if (id.size)
		build_id_record_encode(&(struct build_id_record){ PERF_RECORD_MISC_KERNEL,
								  NO_PROCESS, id, text_of(name) },
				       synthesis->out);
}

/* The kernel takes 50 ms to list all its symbols, but the first of its code come early. */
static uint64_t kernel_find_start(const char *path, const char **anchor)
{
	FILE *symbols = fopen(path, "re");
	uint64_t address = 0;
	char line[1024];

	*anchor = NULL;
	while (symbols && !*anchor && fgets(line, sizeof(line), symbols)) {
		struct text rest = text_of(line);

		address = number_take(&rest, ' ', 16);
		if (text_ends(rest, " _text"))
			*anchor = "_text";
		else if (text_ends(rest, " _stext"))
			*anchor = "_stext";
	}
	if (symbols)
		fclose(symbols);
	return *anchor ? address : 0;
}

/* Only root sees the numbers. */
static uint64_t kernel_find_size(void)
{
	AUTO_FREE char *memory = file_read_value("/proc/iomem");
	struct text rest = text_of(memory ? memory : ""), line;

	while (text_line(&rest, &line)) {
		if (!text_ends(line, ": Kernel code"))
			continue;
		uint64_t first = number_take(&line, '-', 16), last = number_take(&line, ' ', 16);

		if (last > first)
			return last - first + 1;
	}
	return KERNEL_SIZE_GUESS;
}

static void kernel_modules_add(struct synthesis *synthesis)
{
	AUTO_FREE char *list = file_read_value("/proc/modules");
	AUTO_VECTOR loaded_modules modules = { 0 };

	loaded_modules_parse(text_of(list ? list : ""), &modules);
	vector_each(module, &modules) {
		AUTO_FREE char *name = text_copy(module->name);
		AUTO_FREE char *shown = string_format("[%s]", name);

		kernel_part_add(synthesis,
				(struct mapping_record){ .start = module->start,
							 .length = module->size,
							 .path = text_of(shown) },
				shown, identify_kernel_module(name));
	}
}

static void kernel_add(struct synthesis *synthesis, struct warnings *warnings)
{
	const char *anchor;
	uint64_t start = kernel_find_start("/proc/kallsyms", &anchor);
	AUTO_FREE char *path = string_format("[kernel.kallsyms]%s", anchor ? anchor : "_text");
	struct mapping_record mapping = { .start = start ? start : KERNEL_HALF,
					  .length = start ? kernel_find_size() : KERNEL_HALF - 1,
					  .file_offset = start,
					  .path = text_of(path) };

	if (!start)
		warnings_add(warnings, "the kernel hides its addresses, so its code will have no "
				       "names; run as root, with kernel.kptr_restrict below 2");
	kernel_part_add(synthesis, mapping, "[kernel.kallsyms]", identify_kernel());
	if (start)
		kernel_modules_add(synthesis);
}

static void guest_part_add(struct synthesis *synthesis, uint32_t pid, uint64_t start, uint64_t size,
			   uint64_t anchor_address, const char *path)
{
	size_t record =
		record_begin(synthesis->out, PERF_RECORD_MMAP, PERF_RECORD_MISC_GUEST_KERNEL);

	buffer_add_u32(synthesis->out, pid);
	buffer_add_u32(synthesis->out, 0);
	buffer_add(synthesis->out, (uint64_t[]){ start, size, anchor_address },
		   3 * sizeof(uint64_t));
	record_finish(synthesis, record, text_of(path));
}

static void guest_add(struct synthesis *synthesis, const struct guest_files *files, uint32_t pid)
{
	AUTO_FREE char *symbols = guest_proc_path(files, pid, "kallsyms");
	AUTO_FREE char *list_path = guest_proc_path(files, pid, "modules");
	AUTO_FREE char *list = list_path ? file_read_value("%s", list_path) : NULL;
	AUTO_FREE char *name = guest_kernel_name(pid);
	AUTO_VECTOR loaded_modules modules = { 0 };
	const char *anchor = NULL;
	uint64_t start = symbols ? kernel_find_start(symbols, &anchor) : 0;
	AUTO_FREE char *path = string_format("%s%s", name, anchor ?: "");

	loaded_modules_parse(text_of(list ?: ""), &modules);
	vector_each(module, &modules) {
		AUTO_FREE char *shown = string_format("[%.*s]", TEXT_ARGS(module->name));

		guest_part_add(synthesis, pid, module->start, module->size, 0, shown);
	}
	if (start)
		guest_part_add(synthesis, pid, start, KERNEL_SIZE_GUESS, start, path);
}

static void guests_add(struct synthesis *synthesis, const struct guest_files *files)
{
	AUTO_VECTOR number_list pids = { 0 };

	if (files->mount)
		folder_numbers(&pids, "", "%s", files->mount);
	vector_push(&pids, USUAL_GUEST);
	vector_each(pid, &pids)
		guest_add(synthesis, files, *pid);
}

static void cgroup_add(struct synthesis *synthesis, const char *path, const char *name)
{
	AUTO_FREE struct file_handle *handle = memory_new(1, sizeof(*handle) + sizeof(uint64_t));
	int mount;

	/* A cgroup's file handle is the id that samples carry. */
	handle->handle_bytes = sizeof(uint64_t);
	if (name_to_handle_at(AT_FDCWD, path, handle, &mount, 0))
		return;
	size_t start = record_begin(synthesis->out, PERF_RECORD_CGROUP, 0);

	buffer_add(synthesis->out, handle->f_handle, sizeof(uint64_t));
	record_finish(synthesis, start, text_of(*name ? name : "/"));
}

static void cgroups_add(struct synthesis *synthesis)
{
	AUTO_FREE char *root = proc_cgroup_root();
	FTS *walk = root ? fts_open((char *[]){ root, NULL },
				    FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL) :
			   NULL;

	if (!walk)
		return;
	for (const FTSENT *entry; (entry = fts_read(walk));)
		if (entry->fts_info == FTS_D)
			cgroup_add(synthesis, entry->fts_path, entry->fts_path + strlen(root));
	fts_close(walk);
}

void capture_synthesize(struct capture *capture, struct buffer *out)
{
	struct synthesis synthesis = { capture, capture->header.events.items[0], out };
	bool has_kernel = false;

	ticks_describe(capture, out);
	aux_describe(capture, out);
	vector_each(event, &capture->header.events)
		has_kernel |= !(*event)->attr.exclude_kernel;
	if (has_kernel)
		kernel_add(&synthesis, capture->options.warnings);
	guests_add(&synthesis, &capture->options.guests);
	if (synthesis.event->attr.cgroup && !(capture->options.unsynthesized & SYNTHESIS_CGROUPS))
		cgroups_add(&synthesis);
	if (!(capture->options.unsynthesized & SYNTHESIS_TASKS))
		processes_add(&synthesis, capture);
	moved_text_find(capture, 0, out);
	map_free(&synthesis.known_files);
	vector_free(&synthesis.build_ids);
}
