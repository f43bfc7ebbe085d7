/* Downloads by build-id. The library is loaded only when asked for: it brings some 30 others. */
#include <errno.h>
#include <unistd.h>

#include "base/os/library.h"
#include "binary/files/cache.h"
#include "binary/files/identify.h"
#include "binary/module_private.h"

typedef int client_find(void *client, const unsigned char *id, int size, char **path);

#define FUNCTIONS                                                                                  \
	"debuginfod_begin debuginfod_find_debuginfo debuginfod_find_executable debuginfod_end"

struct library {
	void *(*begin)(void);
	client_find *find_debug_file, *find_binary;
	void (*end)(void *client);
} DESIGNATED;

static char *file_download(struct modules *modules, const struct build_id *id, bool debug_file)
{
	const char *urls = getenv("DEBUGINFOD_URLS");
	char *path = NULL;

	if (!urls || !text_trim(text_of(urls)).length || !id->size || modules->is_server_down)
		return NULL;
	struct library library;

	if (warnings_absorb(modules->options.warnings,
			    error_prefix(library_load("libdebuginfod.so.1", FUNCTIONS, &library),
					 "DEBUGINFOD_URLS is set")))
		return NULL;
	void *client = library.begin();
	client_find *find = debug_file ? library.find_debug_file : library.find_binary;
	int result = client ? find(client, id->bytes, id->size, &path) : -ENOSYS;

	if (client)
		library.end(client);
	if (result >= 0) {
		close(result);
		return path;
	}
	/* One timeout is enough, but a file that is too large says nothing about the others. */
	if (result == -EFBIG)
		warnings_add(modules->options.warnings,
			     "a file at %s is larger than DEBUGINFOD_MAXSIZE: raise that", urls);
	else if (result != -ENOENT && !atomic_exchange(&modules->is_server_down, true))
		warnings_absorb(modules->options.warnings,
				error_advise(error_system(-result, "cannot download from %s", urls),
					     "check DEBUGINFOD_URLS, or unset it"));
	return NULL;
}

char *debuginfod_fetch(struct modules *modules, const struct build_id *id, bool debug_file)
{
	/* A recorder must not wait for the network. The report can still ask. */
	return modules->options.live ? NULL : file_download(modules, id, debug_file);
}

struct error *module_download_debug_file(struct module *module)
{
	struct module_state *state = state_of(module);
	AUTO_IMAGE struct image *image = NULL;

	if (!module_is(module, TRAIT_FILE) || !module_binary(state) ||
	    state->binary->has_debug_info ||
	    (module_debug_file(state) && state->debug->has_debug_info))
		return NULL;
	AUTO_FREE char *copy = file_download(state->set, &state->binary->build_id, true);
	AUTO_FREE char *path = text_copy(module_file_path(state));

	if (!copy)
		return NULL;
	TRY(image_open_path(copy, &image));
	if (!build_id_equal(&state->binary->build_id, &image->build_id))
		return error_new("the server gave the debug file of another build for %s", path);
	return cache_add_debug_file(image, path);
}

struct error *cache_add_build(struct modules *modules, const struct build_id *id, const char *path,
			      bool may_download)
{
	struct build_id found = identify_file(path);
	AUTO_IMAGE struct image *image = NULL;

	if (cache_holds(id, "elf"))
		return NULL;
	if (build_id_equal(id, &found))
		return cache_add_file(path, CACHE_FOR_USER);
	/* The path becomes that of a folder in the cache. */
	if (strstr(path, "/../") || text_ends(text_of(path), "/.."))
		return error_new("%s is left out, because its path has '..'", path);
	AUTO_FREE char *copy = may_download ? debuginfod_fetch(modules, id, false) : NULL;

	if (!copy)
		return error_new("the recorded build of %s is not there%s", path,
				 may_download ? ", nor on a server" : "; try --debuginfod");
	TRY(image_open_path(copy, &image));
	if (!build_id_equal(id, &image->build_id))
		return error_new("the server gave another build for %s", path);
	return cache_add_image(image, path, CACHE_FOR_USER);
}
