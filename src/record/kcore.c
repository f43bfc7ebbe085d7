#include "record/kcore.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "base/os/folder.h"
#include "base/warnings.h"
#include "binary/files/cache.h"
#include "binary/files/identify.h"
#include "binary/kallsyms.h"

#define MODULES_SIZE_LIMIT (16 * MIB)
#define CODE_SIZE_LIMIT (2048 * MIB)

typedef VECTOR(ElfW(Phdr)) segment_list;

/* The three files, as they are to be written. */
struct kernel_copy {
	struct buffer symbols, modules, core;
};

static void kernel_copy_free(struct kernel_copy *copy)
{
	buffer_free(&copy->symbols);
	buffer_free(&copy->modules);
	buffer_free(&copy->core);
}

/* 0 if the list has no such symbol of the kernel itself. */
static uint64_t symbol_address(struct text symbols, const char *name)
{
	uint64_t address = 0;

	for (struct text line, digits, kind; !address && text_line(&symbols, &line);)
		if (text_word(&line, &digits) && text_word(&line, &kind) &&
		    text_is(text_trim(line), name))
			text_number(digits, 16, &address);
	return address;
}

/* Adds the whole pages of a range that /proc/kcore has. Their offsets are those in that file. */
static void range_add(const segment_list *all, uint64_t start, uint64_t end, segment_list *chosen)
{
	uint64_t page = (uint64_t)getpagesize();

	vector_each(segment, all) {
		if (segment->p_type != PT_LOAD || start - segment->p_vaddr >= segment->p_filesz)
			continue;
		uint64_t first = MAX_OF(start / page * page, segment->p_vaddr);
		uint64_t skipped = first - segment->p_vaddr;
		uint64_t size = MIN_OF(align_up(end, page) - first, segment->p_filesz - skipped);

		vector_push(chosen, (ElfW(Phdr)){ .p_type = PT_LOAD,
						  .p_flags = PF_R | PF_W | PF_X,
						  .p_offset = segment->p_offset + skipped,
						  .p_vaddr = first,
						  .p_filesz = size,
						  .p_memsz = size,
						  .p_align = page });
		return;
	}
}

static struct error *code_choose(const struct kernel_copy *copy, const segment_list *all,
				 segment_list *chosen)
{
	uint64_t start = symbol_address(buffer_text(&copy->symbols), "_stext");
	uint64_t end = symbol_address(buffer_text(&copy->symbols), "_etext");
	AUTO_VECTOR loaded_modules modules = { 0 };

	if (start && start < end)
		range_add(all, start, end, chosen);
	if (!chosen->count)
		return error_new("the kernel hides where its code is; run as root, with "
				 "kernel.kptr_restrict below 2");
	loaded_modules_parse(buffer_text(&copy->modules), &modules);
	if (modules.count)
		range_add(all, modules.items->start,
			  vector_last(&modules)->start + vector_last(&modules)->size, chosen);
	return NULL;
}

/* An ELF core file of the kernel's code and that of its modules. */
static struct error *core_read(struct kernel_copy *copy, const char *folder)
{
	AUTO_FREE char *path = string_format("%s/kcore", folder);
	AUTO_VECTOR segment_list all = { 0 };
	AUTO_VECTOR segment_list chosen = { 0 };
	AUTO_CLOSE int fd = -1;
	struct buffer *out = &copy->core;
	size_t page = (size_t)getpagesize();
	ElfW(Ehdr) header;

	TRY(error_advise(file_open_regular(path, &fd),
			 "it needs root, and a kernel with CONFIG_PROC_KCORE"));
	TRY(file_read_at(fd, path, 0, &header, sizeof(header)));
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    header.e_phentsize != sizeof(*all.items))
		return error_new("%s is no core file of a kernel like this machine's", path);
	vector_extend(&all, header.e_phnum);
	TRY(file_read_at(fd, path, header.e_phoff, all.items, all.count * sizeof(*all.items)));
	TRY(code_choose(copy, &all, &chosen));
	buffer_fill(out, 0, page);
	vector_each(segment, &chosen) {
		if (segment->p_filesz > CODE_SIZE_LIMIT)
			return error_new("the kernel's modules are spread over more than %zu MiB",
					 CODE_SIZE_LIMIT / MIB);
		TRY(file_read_at(fd, path, segment->p_offset, buffer_room(out, segment->p_filesz),
				 segment->p_filesz));
		segment->p_offset = out->length;
		out->length += segment->p_filesz;
	}
	header.e_phoff = sizeof(header);
	header.e_phnum = (uint16_t)chosen.count;
	memcpy(out->data, &header, sizeof(header));
	memcpy(out->data + sizeof(header), chosen.items, chosen.count * sizeof(*chosen.items));
	return NULL;
}

/* Removes a file, or a folder that has nothing but what --kcore puts there. */
static struct error *earlier_remove(const char *path)
{
	static const char *const parts[] = { "kcore_dir/kcore", "kcore_dir/kallsyms",
					     "kcore_dir/modules", "kcore_dir", "data" };
	AUTO_CLOSE int folder = open(path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	bool is_ours = folder >= 0 && !faccessat(folder, "kcore_dir", F_OK, 0);

	for (size_t i = 0; is_ours && i < COUNT_OF(parts); i++)
		unlinkat(folder, parts[i], strcmp(parts[i], "kcore_dir") ? 0 : AT_REMOVEDIR);
	return !remove(path) || errno == ENOENT ? NULL :
						  error_system(errno, "cannot replace %s", path);
}

static struct error *place_clear(const char *path)
{
	AUTO_FREE char *old = string_format("%s.old", path);
	AUTO_FREE char *inner = string_format("%s/kcore_dir", path);
	struct stat status;

	if (lstat(path, &status))
		return NULL;
	if (!S_ISREG(status.st_mode) && !(S_ISDIR(status.st_mode) && !access(inner, F_OK)))
		return error_new("%s exists, and is no earlier recording; give -o another name",
				 path);
	TRY(earlier_remove(old));
	return rename(path, old) ? error_system(errno, "cannot rename %s to %s", path, old) : NULL;
}

static struct error *part_write(const char *folder, const char *name, const struct buffer *contents)
{
	AUTO_FREE char *path = string_format("%s/%s", folder, name);
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };

	TRY(atomic_file_open(&file, path, 0600));
	TRY(file_write(file.fd, path, contents->data, contents->length));
	return atomic_file_publish(&file, false);
}

static struct error *lists_read(struct kernel_copy *copy, const char *folder)
{
	AUTO_FREE char *symbols = string_format("%s/kallsyms", folder);
	AUTO_FREE char *modules = string_format("%s/modules", folder);

	/* A kernel without modules has no such file. */
	error_free(file_read(modules, MODULES_SIZE_LIMIT, &copy->modules));
	return kallsyms_read(symbols, false, &copy->symbols);
}

static struct error *kernel_copy_write(const struct kernel_copy *copy, const char *folder)
{
	if (mkdir(folder, 0700))
		return error_system(errno, "cannot make the folder %s", folder);
	TRY(part_write(folder, "kallsyms", &copy->symbols));
	TRY(part_write(folder, "modules", &copy->modules));
	return part_write(folder, "kcore", &copy->core);
}

struct error *kcore_folder_make(const char *path)
{
	CLEANUP(kernel_copy_free) struct kernel_copy copy = { 0 };
	AUTO_FREE char *folder = string_format("%s/kcore_dir", path);

	TRY(lists_read(&copy, "/proc"));
	TRY(core_read(&copy, "/proc"));
	TRY(place_clear(path));
	if (mkdir(path, 0700))
		return error_system(errno, "cannot make the folder %s", path);
	return kernel_copy_write(&copy, folder);
}

/* Adds where the kernel and each of its modules lie. */
static void places_format(const struct kernel_copy *copy, struct buffer *out)
{
	AUTO_VECTOR loaded_modules modules = { 0 };

	buffer_format(out, "%lx", symbol_address(buffer_text(&copy->symbols), "_stext"));
	loaded_modules_parse(buffer_text(&copy->modules), &modules);
	vector_each(module, &modules)
		buffer_format(out, " %.*s %lx", TEXT_ARGS(module->name), module->start);
}

/* The folder in `entry` of a whole copy with the same places, or NULL. */
static char *equal_find(const struct kernel_copy *copy, const char *entry)
{
	CLEANUP(arena_free) struct arena arena = { 0 };
	AUTO_BUFFER struct buffer places = { 0 };
	struct names names = { 0 };
	char *found = NULL;

	places_format(copy, &places);
	folder_list(&names, &arena, "%s", entry);
	vector_each(name, &names.all) {
		CLEANUP(kernel_copy_free) struct kernel_copy other = { 0 };
		AUTO_FREE char *folder = string_format("%s/%s", entry, *name);
		AUTO_FREE char *core = string_format("%s/kcore", folder);
		AUTO_BUFFER struct buffer others = { 0 };

		if (found || access(core, R_OK) ||
		    warnings_absorb(NULL, lists_read(&other, folder)))
			continue;
		places_format(&other, &others);
		found = text_equal(buffer_text(&places), buffer_text(&others)) ?
				string_copy(folder) :
				NULL;
	}
	vector_free(&names.all);
	return found;
}

struct error *kcore_cache_add(const char *path, bool force, char **folder)
{
	CLEANUP(kernel_copy_free) struct kernel_copy copy = { 0 };
	struct text name = text_basename(text_of(path));
	AUTO_FREE char *source = string_format("%.*s.", (int)(name.data - path), path);
	AUTO_FREE char *notes = string_format("%s/../sys/kernel/notes", source);
	AUTO_FREE char *cache = cache_folder();
	AUTO_BUFFER struct buffer entry = { 0 };
	struct build_id id = identify_notes(notes);
	uint64_t now = clock_now(CLOCK_REALTIME);
	char stamp[32];

	if (!text_is(name, "kcore") || !id.size)
		return error_new("%s is no ROOT/proc/kcore with the kernel's build-id in "
				 "ROOT/sys/kernel/notes",
				 path);
	if (!cache)
		return error_new("there is no build-id cache; set PERF_BUILDID_DIR to a folder");
	TRY(lists_read(&copy, source));
	buffer_format(&entry, "%s/[kernel.kcore]/", cache);
	build_id_format(&id, &entry);
	*folder = force ? NULL : equal_find(&copy, buffer_string(&entry));
	if (*folder)
		return NULL;
	TRY(core_read(&copy, source));
	strftime(stamp, sizeof(stamp), "%Y%m%d%H%M%S",
		 localtime_r(&(time_t){ (time_t)(now / NS_PER_SECOND) }, &(struct tm){ 0 }));
	*folder = string_format("%s/%s%02lu", buffer_string(&entry), stamp,
				now % NS_PER_SECOND / (NS_PER_SECOND / 100));
	TRY(cache_make_folders(*folder));
	return kernel_copy_write(&copy, *folder);
}
