/* Downloads by build-id. The library is loaded only when asked for: it brings some 30 others. */
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "binary/state.h"

#define LIBRARY "libdebuginfod.so.1"

typedef void *client_begin(void);
typedef int client_find(void *client, const unsigned char *id, int size, char **path);
typedef void client_end(void *client);

/* Returns a descriptor, or a negative errno value. */
static int library_find(void *library, const char *function, const struct build_id *id, char **path)
{
	client_begin *begin = (client_begin *)dlsym(library, "debuginfod_begin");
	client_find *find = (client_find *)dlsym(library, function);
	client_end *end = (client_end *)dlsym(library, "debuginfod_end");
	void *client = begin && find && end ? begin() : NULL;

	if (!client)
		return -ENOSYS;
	int result = find(client, id->bytes, id->size, path);

	end(client);
	return result;
}

char *debuginfod_fetch(struct modules *modules, const struct build_id *id, bool debug_file)
{
	const char *urls = getenv("DEBUGINFOD_URLS");
	char *path = NULL;

	/* A recorder must not wait for the network. The report can still ask. */
	if (!urls || !text_trim(text_of(urls)).length || !id->size || modules->options.live ||
	    modules->is_server_down)
		return NULL;
	void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_NODELETE);

	if (!library) {
		warnings_add(modules->options.warnings,
			     "DEBUGINFOD_URLS is set, but " LIBRARY " is missing: install it");
		return NULL;
	}
	int result = library_find(
		library, debug_file ? "debuginfod_find_debuginfo" : "debuginfod_find_executable",
		id, &path);

	dlclose(library);
	if (result >= 0) {
		close(result);
		return path;
	}
	/* One timeout is enough. */
	if (result != -ENOENT && !atomic_exchange(&modules->is_server_down, true))
		warnings_absorb(modules->options.warnings,
				error_advise(error_system(-result, "cannot download from %s", urls),
					     "check DEBUGINFOD_URLS, or unset it"));
	return NULL;
}
