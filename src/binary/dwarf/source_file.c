#include "binary/dwarf/source_file.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/pool.h"
#include "base/os/process.h"
#include "binary/dwarf/source_package.h"
#include "binary/elf/image.h"
#include "binary/elf/relocate.h"
#include "binary/files/cache.h"

/* This much compressed debug data takes milliseconds to inflate, which pays for a thread. */
#define HELPED_SIZE (256 * KIB)

static const char *const section_names[] = {
	".debug_info",     ".debug_abbrev",   ".debug_str",  ".debug_str_offsets",
	".debug_line",     ".debug_line_str", ".debug_addr", ".debug_ranges",
	".debug_rnglists", ".debug_types",    ".debug_loc",  ".debug_loclists",
};

struct opened_file {
	struct source_file public;
	struct image *owned; /* a supplementary file's own */
	struct section_view view;
	struct section sections[COUNT_OF(section_names)];
	struct source_file *supplement;
	struct source_input input;
	bool has_sought_package;
	char *package_path;
};

const char *die_string(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;

	return dwarf_formstring(dwarf_attr(die, attribute, &found));
}

/* Returns the new section's number, or 0. */
static size_t view_add(Elf *view, size_t name, uint32_t type, const void *bytes, size_t size)
{
	GElf_Shdr header = { .sh_name = (uint32_t)name, .sh_type = type, .sh_size = size };
	Elf_Scn *section = elf_newscn(view);
	Elf_Data *data = elf_newdata(section);

	if (!data || !gelf_update_shdr(section, &header))
		return 0;
	data->d_buf = (void *)bytes;
	data->d_size = size;
	return elf_ndxscn(section);
}

/* libdw looks for .dwo files beside the file of its handle's descriptor. */
static Elf *view_begin(const char *path, int *fd, char **real_path)
{
	AUTO_FREE char *link = NULL;

	*fd = open(path, O_PATH | O_CLOEXEC);
	if (*fd < 0)
		*fd = open("/", O_PATH | O_CLOEXEC);
	link = string_format("/proc/self/fd/%d", *fd);
	*real_path = realpath(link, NULL);
	return elf_begin(*fd, ELF_C_WRITE, NULL);
}

struct section_job {
	const char *name;
	struct section *section;
	struct error *error;
};

static void section_job_run(void *handles, unsigned worker, void *element)
{
	struct section_job *job = element;

	job->error = section_load(((Elf **)handles)[worker], job->name, job->section);
}

static struct error *sections_load(struct opened_file *file, Elf *elf,
				   const struct source_input *input)
{
	struct section_job jobs[COUNT_OF(section_names)];
	struct error *error = NULL;
	struct text bytes;
	GElf_Shdr info;
	size_t count = 0;
	bool is_helped = input->has_helper && section_find(elf, ".debug_info", &info) &&
			 info.sh_flags & SHF_COMPRESSED && info.sh_size >= HELPED_SIZE;

	bytes.data = elf_rawfile(elf, &bytes.length);
	AUTO_ELF Elf *second = is_helped ? elf_of_bytes(bytes) : NULL;
	Elf *handles[] = { elf, second };

	for (size_t i = 0; i < COUNT_OF(section_names); i++)
		if (input->with_locations || !strstr(section_names[i], "loc"))
			jobs[count++] =
				(struct section_job){ section_names[i], &file->sections[i] };
	struct async_job meanwhile = {};

	if (is_helped && input->meanwhile) {
		meanwhile = *input->meanwhile;
		input->meanwhile->run = NULL;
	}
	pool_run_beside(1 + is_helped, section_job_run, handles, jobs, count, sizeof(*jobs),
			meanwhile);
	for (size_t i = 0; i < count; i++)
		error = error_first(error, jobs[i].error);
	return error;
}

static const struct section *section_named(const struct opened_file *file, const char *name)
{
	size_t i = 0;

	while (strcmp(section_names[i], name) != 0)
		i++;
	return &file->sections[i];
}

struct error *section_view_open(struct section_view *view, Elf *model, const char *path,
				const char *const *names, const struct section *sections,
				size_t count)
{
	AUTO_CLOSE int fd = -1;
	GElf_Ehdr header;

	view->elf = view_begin(path, &fd, &view->path);
	if (!view->elf || !gelf_getehdr(model, &header) ||
	    !gelf_newehdr(view->elf, gelf_getclass(model)))
		return error_new("%s", elf_errmsg(-1));
	buffer_add_char(&view->names, '\0');
	for (size_t i = 0; i < count; i++) {
		view_add(view->elf, view->names.length, SHT_PROGBITS, sections[i].bytes,
			 sections[i].size);
		buffer_add(&view->names, names[i], strlen(names[i]) + 1);
	}
	header.e_shstrndx =
		(uint16_t)view_add(view->elf, 0, SHT_STRTAB, view->names.data, view->names.length);
	gelf_update_ehdr(view->elf, &header);
	view->dwarf = dwarf_begin_elf(view->elf, DWARF_C_READ, NULL);
	elf_cntl(view->elf, ELF_C_FDDONE);
	if (!view->dwarf)
		return error_new("%s", dwarf_errmsg(-1));
	dwarf_new_oom_handler(view->dwarf, process_out_of_memory);
	return NULL;
}

void section_view_close(struct section_view *view)
{
	dwarf_end(view->dwarf);
	elf_end(view->elf);
	buffer_free(&view->names);
	free(view->path);
}

static struct error *view_open(struct opened_file *file, Elf *elf, const struct source_input *input)
{
	GElf_Ehdr header;

	if (!gelf_getehdr(elf, &header) || header.e_type == ET_NONE)
		return error_new("it is no ELF file");
	TRY(sections_load(file, elf, input));
	if (header.e_type == ET_REL && input->symbols) {
		TRY(sections_relocate(elf, input->symbols, section_names, file->sections,
				      COUNT_OF(section_names)));
		file->public.code_start = file->public.bias = RELOCATION_BASE;
	}
	for (size_t i = 0; i < COUNT_OF(section_names); i++) {
		if (text_ends(text_of(section_names[i]), "str"))
			section_end_strings(&file->sections[i]);
		file->public.size += file->sections[i].size;
	}
	file->public.lines = section_named(file, ".debug_line");
	file->public.strings = section_named(file, ".debug_str");
	file->public.paths = section_named(file, ".debug_line_str");
	file->public.addresses = section_named(file, ".debug_addr");
	file->public.ranges = section_named(file, ".debug_ranges");
	file->public.is_big_endian = header.e_ident[EI_DATA] == ELFDATA2MSB;
	TRY(section_view_open(&file->view, elf, input->path, section_names, file->sections,
			      COUNT_OF(section_names)));
	file->public.dwarf = file->view.dwarf;
	return NULL;
}

/* The name and the id of a supplementary file, from DWARF 5's section or else from GNU's. */
static struct error *link_read(Elf *elf, char **name, struct build_id *id)
{
	CLEANUP(section_free) struct section link = { 0 };
	GElf_Shdr header;
	bool is_standard = section_find(elf, ".debug_sup", &header);
	struct cursor in;

	TRY(section_load(elf, is_standard ? ".debug_sup" : ".gnu_debugaltlink", &link));
	in = cursor_of(link.bytes, link.size);
	cursor_bytes(&in, is_standard ? 3 : 0);
	*name = text_copy(cursor_text(&in));
	if (is_standard)
		in = cursor_part(&in, cursor_uleb(&in));
	*id = build_id_of(in.at, in.left);
	return link.size && !id->size ? error_new("its link to a supplementary file is damaged") :
					NULL;
}

static bool supplement_matches(Elf *elf, const struct build_id *wanted)
{
	const void *bytes;
	ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
	struct build_id id = build_id_of(bytes, size > 0 ? (size_t)size : 0);
	AUTO_FREE char *name = NULL;

	if (!id.size)
		error_free(link_read(elf, &name, &id));
	return id.size && !(name && *name) && build_id_equal(&id, wanted);
}

/*
 * Frees `path`, which may be NULL. See rights_open(). Fails only for a lack of memory, since the
 * next place may have the right file.
 */
static struct error *supplement_try(struct opened_file *owner, const struct rights *rights,
				    char *path, size_t known, const struct build_id *id)
{
	AUTO_FREE char *owned = path;
	AUTO_CLOSE int fd = -1;

	if (!owned)
		return NULL;
	struct opened_file *file = NEW(struct opened_file);
	struct error *error =
		rights_open(rights, path, known, &fd) ?: image_open(fd, path, 0, &file->owned);

	if (!error && supplement_matches(file->owned->elf, id))
		error = view_open(file, file->owned->elf, &(struct source_input){ .path = path });
	if (file->public.dwarf)
		owner->supplement = &file->public;
	else
		source_file_close(&file->public);
	if (error && error->code == ENOMEM)
		return error;
	error_free(error);
	return NULL;
}

/* dwz moves what several debug files share into one more. */
static struct error *supplement_open(struct opened_file *file, Elf *elf,
				     const struct source_input *input)
{
	AUTO_BUFFER struct buffer hex = { 0 };
	AUTO_FREE char *name = NULL;
	struct build_id id;

	TRY(link_read(elf, &name, &id));
	if (!id.size)
		return NULL;
	AUTO_FREE char *folder = string_format("%s" DEBUG_FOLDER, input->root);
	char *named = name[0] == '/' ? string_format("%s%s", input->root, name) :
				       path_beside(file->view.path, name);

	TRY(supplement_try(file, &input->rights, named, strlen(named) - strlen(name), &id));
	if (!file->supplement)
		TRY(supplement_try(file, input->rights.root ? &input->rights : NULL,
				   build_id_path(folder, &id, ".debug"), strlen(input->root), &id));
	if (!file->supplement && input->download)
		TRY(supplement_try(file, NULL, input->download(input->context, &id), 0, &id));
	build_id_format(&id, &hex);
	if (!file->supplement)
		return error_new("its supplementary file %s with build-id %s is missing or "
				 "damaged: install its debug package again",
				 name, buffer_string(&hex));
	dwarf_setalt(file->public.dwarf, file->supplement->dwarf);
	return NULL;
}

static uint64_t code_start_find(Elf *elf)
{
	uint64_t start = UINT64_MAX;
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR))
			start = MIN_OF(start, header.sh_addr);
	return start;
}

struct error *source_file_open(const struct source_input *input, struct source_file **result)
{
	AUTO_ELF Elf *elf = elf_of_bytes(input->bytes);
	struct opened_file *file;
	struct error *error;
	GElf_Ehdr header;

	*result = NULL;
	if (gelf_getehdr(elf, &header) && header.e_type == ET_REL && !input->symbols)
		return error_new("it has not been linked, so its addresses are not known");
	file = NEW(struct opened_file);
	file->input = *input;
	file->public.code_start = code_start_find(elf);
	error = view_open(file, elf, input) ?: supplement_open(file, elf, input);
	if (error)
		source_file_close(&file->public);
	else
		*result = &file->public;
	return error;
}

void source_file_close(struct source_file *file)
{
	struct opened_file *opened = (struct opened_file *)file;

	if (!file)
		return;
	package_free(file->package);
	section_view_close(&opened->view);
	source_file_close(opened->supplement);
	image_free(opened->owned);
	for (size_t i = 0; i < COUNT_OF(opened->sections); i++)
		section_free(&opened->sections[i]);
	free(opened->package_path);
	free(opened);
}

/* False if libdw must not open `name`, which is beside the file: a FIFO would block it. */
static bool split_path_check(struct source_file *file, const char *name)
{
	const struct opened_file *opened = (struct opened_file *)file;
	AUTO_FREE char *path = path_beside(opened->view.path, name);
	AUTO_CLOSE int fd = -1;
	struct stat status;

	if (stat(path, &status))
		return true;
	file->size += (size_t)status.st_size;
	error_free(rights_open(&opened->input.rights, path, strlen(path) - strlen(name), &fd));
	return fd >= 0;
}

/* NULL for a unit that is no skeleton. */
static const char *split_name(Dwarf_Die *skeleton)
{
	return die_string(skeleton, DW_AT_dwo_name) ?: die_string(skeleton, DW_AT_GNU_dwo_name);
}

/*
 * libdw maps a .dwo file. In another program's process nothing would catch the fault if that
 * shrank, so a copy takes the mapping's place.
 */
static void mapping_detach(Elf *elf)
{
	size_t size = 0;
	char *mapped = elf_rawfile(elf, &size);

	if (process_is_ours || !mapped || (uintptr_t)mapped % (size_t)getpagesize())
		return;
	void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED || mremap(memcpy(copy, mapped, size), size, size,
					 MREMAP_MAYMOVE | MREMAP_FIXED, mapped) == MAP_FAILED)
		process_out_of_memory();
}

bool source_file_split_unit(struct source_file *file, Dwarf_Die *skeleton, Dwarf_Die *unit)
{
	const char *path = ((struct opened_file *)file)->view.path;
	const char *folder = die_string(skeleton, DW_AT_comp_dir);
	const char *name = split_name(skeleton);
	AUTO_FREE char *package =
		path ? string_format("%s.dwp", text_basename(text_of(path)).data) : NULL;
	AUTO_FREE char *in_folder = NULL;

	if (!name)
		return false;
	in_folder = string_format("%s%s%s", folder ?: "", folder && *folder ? "/" : "", name);
	/* Only libdw can tie the two units together. These are the places where it will look. */
	if (!split_path_check(file, name) || !split_path_check(file, in_folder) ||
	    (package && !split_path_check(file, package)))
		return false;
	if (dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, unit, NULL, NULL, NULL) || !unit->addr)
		return false;
	mapping_detach(dwarf_getelf(dwarf_cu_getdwarf(unit->cu)));
	/* A .dwo file has no supplement. Were it given none, libdw would open any that it names. */
	dwarf_setalt(dwarf_cu_getdwarf(unit->cu), file->dwarf);
	dwarf_new_oom_handler(dwarf_cu_getdwarf(unit->cu), process_out_of_memory);
	return true;
}

/* A package has the name of its binary, and ".dwp". */
static void package_try(struct opened_file *file, const char *root, struct text binary)
{
	AUTO_FREE char *path = string_format("%s%.*s.dwp", root, TEXT_ARGS(binary));
	AUTO_CLOSE int fd = -1;

	if (file->public.package || !binary.length)
		return;
	struct error *error = rights_open(&file->input.rights, path,
					  strlen(path) - text_basename(text_of(path)).length, &fd);

	if (error && error->code == ENOENT) {
		error_free(error);
		return;
	}
	error = error ?: package_open(fd, path, &file->public, &file->public.package);
	if (!warnings_absorb(file->input.warnings, error))
		file->package_path = string_copy(path);
}

bool source_file_packed_unit(struct source_file *file, Dwarf_Die *skeleton, Dwarf_Die *unit)
{
	struct opened_file *opened = (struct opened_file *)file;
	const struct source_input *input = &opened->input;

	if (!split_name(skeleton))
		return false;
	if (!opened->has_sought_package) {
		opened->has_sought_package = true;
		package_try(opened, input->root, input->binary_path);
		package_try(opened, "", text_of(opened->view.path ?: ""));
	}
	if ((file->package && package_unit(file->package, skeleton, unit)) ||
	    source_file_split_unit(file, skeleton, unit))
		return true;
	if (file->package)
		warnings_add(input->warnings,
			     "%s lacks a unit of %s, so inlined functions are missing: make it "
			     "again from the same build",
			     opened->package_path, input->path);
	return false;
}
