#include "base/os/library.h"

#include <dlfcn.h>

#include "base/memory.h"
#include "base/text.h"

struct error *library_load(const char *file, const char *names, void *functions)
{
	void *library = dlopen(file, RTLD_LAZY), **next = functions;

	if (!library)
		return error_new("cannot load %s; install it", dlerror());
	for (struct text rest = text_of(names), word; text_word(&rest, &word); next++) {
		AUTO_FREE char *name = text_copy(word);

		*next = dlsym(library, name);
		if (!*next)
			return error_new("%s has no function %s; upgrade it", file, name);
	}
	return NULL;
}
