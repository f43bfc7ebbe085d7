#include "binary/kernel_module.h"

#include <unistd.h>

#include "base/os/file.h"
#include "binary/files/cache.h"

#define LIST_SIZE_LIMIT (64 * MIB)

/* Whether "snd-pcm.ko.xz" is the file of "[snd_pcm]". */
static bool file_is_of(struct text file, const char *name)
{
	size_t length = 0;

	while (length < file.length &&
	       name[length + 1] == (file.data[length] == '-' ? '_' : file.data[length]) &&
	       name[length + 1])
		length++;
	return !strcmp(name + length + 1, "]") && text_starts(text_after(file, length), ".ko");
}

char *kernel_module_path(const struct module_state *state)
{
	const struct module_options *options = &state->set->options;
	const char *name = state->module.path;

	if (name[0] != '[' || options->live || !options->os_release || !state->expected.size)
		return string_copy(name);
	AUTO_FREE char *folder = string_format("/lib/modules/%s", options->os_release);
	AUTO_FREE char *path = string_format("%s%s/modules.dep", module_root(state), folder);
	AUTO_BUFFER struct buffer list = { 0 };

	error_free(file_read(path, LIST_SIZE_LIMIT, &list));
	for (struct text rest = buffer_text(&list), line, file; text_line(&rest, &line);)
		if (text_split(&line, ':', &file) && file_is_of(text_basename(file), name))
			return string_format("%s/%.*s", folder, TEXT_ARGS(file));
	return string_copy(name);
}

static char *debug_path_of(const char *path)
{
	const char *suffix = strstr(path, ".ko.");
	size_t length = suffix ? (size_t)(suffix - path) + strlen(".ko") : strlen(path);

	return string_format(DEBUG_FOLDER "%.*s", (int)length, path);
}

char *kernel_module_debug_path(const struct module_state *state)
{
	AUTO_FREE char *path = kernel_module_path(state);

	return debug_path_of(path);
}

/* Frees `path`, which may be NULL. */
static bool path_exists(char *path)
{
	AUTO_FREE char *owned = path;

	return owned && !access(owned, F_OK);
}

/*
 * A recorder does not look, as for vmlinux. Unpacking a large module takes longer than a whole
 * report, and one that has DWARF is, even when packed, larger than half of what the kernel loads.
 */
bool kernel_module_may_have_lines(const struct module_state *state)
{
	if (state->set->options.live)
		return false;
	const char *root = module_root(state), *servers = getenv("DEBUGINFOD_URLS");
	AUTO_FREE char *own = kernel_module_path(state);
	AUTO_FREE char *debug = debug_path_of(own);
	AUTO_FREE char *path = string_format("%s%s", root, own);
	AUTO_FREE char *by_id = string_format("%s" DEBUG_FOLDER, root);
	struct stat status;

	return !strstr(own, ".ko.") || stat(path, &status) ||
	       2 * (uint64_t)status.st_size > state->key.length || (servers && *servers) ||
	       path_exists(string_format("%s%s", root, debug)) ||
	       path_exists(build_id_path(by_id, &state->expected, ".debug")) ||
	       path_exists(cache_find(&state->expected, "debug"));
}
