#include "binary/files/identify.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/os/file.h"
#include "binary/elf/image.h"
#include "binary/files/access_rights.h"
#include "binary/module.h"

#define NOTES_SIZE_LIMIT MIB

struct build_id identify_file(const char *path)
{
	AUTO_IMAGE struct image *image = NULL;

	error_free(image_open_path(path, &image));
	return image ? image->build_id : (struct build_id){ 0 };
}

/* A program that was deleted or replaced can still be opened as that of its process. */
static bool path_is_deleted_program(const char *link, struct text path)
{
	char target[PATH_MAX];
	ssize_t size = text_ends(path, " (deleted)") ? readlink(link, target, sizeof(target)) : -1;

	return size > 0 && text_equal(path, (struct text){ target, (size_t)size });
}

struct error *process_file_open(uint32_t pid, struct text path, bool is_mapped, int *fd)
{
	AUTO_FREE char *root = string_format("/proc/%u/root", pid);
	AUTO_FREE char *whole = string_format("%s%.*s", root, TEXT_ARGS(path));
	AUTO_FREE char *status = file_read_value("/proc/%u/status", pid);
	CLEANUP(arena_free) struct arena arena = { 0 };
	struct rights rights = { root, user_of_process(status, &arena) };

	return is_mapped ? rights_open_mapped(&rights, whole, fd) :
			   rights_open(&rights, whole, 0, fd);
}

struct image *image_of_process(uint32_t pid, struct text path)
{
	AUTO_FREE char *program = string_format("/proc/%u/exe", pid);
	struct image *image = NULL;
	AUTO_CLOSE int fd = -1;
	struct error *error = path_is_deleted_program(program, path) ?
				      file_open_regular(program, &fd) :
				      process_file_open(pid, path, true, &fd);

	error_free(error ?: image_open(fd, program, 0, &image));
	return image;
}

struct build_id identify_mapped(uint32_t pid, struct text path)
{
	AUTO_IMAGE struct image *image = image_of_process(pid, path);

	return image ? image->build_id : (struct build_id){ 0 };
}

struct build_id identify_notes(const char *path)
{
	AUTO_BUFFER struct buffer notes = { 0 };

	error_free(file_read(path, NOTES_SIZE_LIMIT, &notes));
	return notes_build_id(buffer_text(&notes), 4);
}

struct build_id identify_kernel(void)
{
	return identify_notes("/sys/kernel/notes");
}

struct build_id identify_kernel_module(const char *name)
{
	AUTO_FREE char *path = string_format("/sys/module/%s/notes/.note.gnu.build-id", name);

	return identify_notes(path);
}

struct text vdso_bytes(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the address as a number. */
	const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);

	if (!header)
		return text_of("");
	/* The section headers come last. */
	return (struct text){ (const char *)header,
			      header->e_shoff + (size_t)header->e_shnum * header->e_shentsize };
}

struct build_id identify_vdso(void)
{
	AUTO_IMAGE struct image *image = NULL;

	error_free(image_open_bytes(vdso_bytes(), VDSO_NAME, &image));
	return image ? image->build_id : (struct build_id){ 0 };
}

void loaded_modules_parse(struct text list, loaded_modules *out)
{
	/* "NAME SIZE USES USERS STATE ADDRESS [TAINTS]" */
	for (struct text line, word; text_line(&list, &line);) {
		struct loaded_module module = { 0 };

		text_word(&line, &module.name);
		if (text_word(&line, &word))
			text_number(word, 10, &module.size);
		while (text_word(&line, &word))
			if (text_starts(word, "0x"))
				text_number(word, 16, &module.start);
		if (module.start)
			vector_push(out, module);
	}
	vector_sort_by(out, start);
	/* The size includes the module's data, which since Linux 6.4 lies elsewhere. */
	for (size_t i = 1; i < out->count; i++)
		out->items[i - 1].size = MIN_OF(out->items[i - 1].size,
						out->items[i].start - out->items[i - 1].start);
}

struct error *path_resolve_in(const char *root, const char *path, char **resolved)
{
	AUTO_FREE char *whole = string_format("%s/%s", root, path + (*path == '/'));
	char name[PATH_MAX] = "", prefix[PATH_MAX] = "";
	struct stat opened, named;
	AUTO_CLOSE int fd = -1;

	if (readlink(root, prefix, sizeof(prefix) - 1) < 0)
		return error_advise(error_system(errno, "cannot read %s", root),
				    "give --target-ns a running process that you may trace");
	TRY(rights_open(&(struct rights){ .root = root }, whole, 0, &fd));
	AUTO_FREE char *link = string_format(OWN_FILES "/%d", fd);

	if (readlink(link, name, sizeof(name) - 1) < 0 || fstat(fd, &opened))
		return error_system(errno, "cannot follow %s", whole);
	/* The kernel names both from the root of their namespace, which a chroot lies below. */
	const char *inner =
		prefix[1] && text_starts(text_of(name), prefix) ? name + strlen(prefix) : name;
	AUTO_FREE char *again = string_format("%s%s", root, inner);

	if (stat(again, &named) || !file_is_same(&opened, &named))
		return error_new("%s has moved, or is hidden by a mount", whole);
	*resolved = string_copy(inner);
	return NULL;
}
