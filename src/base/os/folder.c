#include "base/os/folder.h"

#include <dirent.h>

#include "base/buffer.h"

bool folder_list(struct names *names, struct arena *arena, const char *path_format, ...)
{
	AUTO_BUFFER struct buffer path = { 0 };
	AUTO_FREE struct dirent **entries = NULL;

	BUFFER_ADD_ARGUMENTS(&path, path_format);
	int count = scandir(buffer_string(&path), &entries, NULL, versionsort);

	for (int i = 0; i < count; i++) {
		if (entries[i]->d_name[0] != '.')
			vector_push(&names->all, arena_string(arena, text_of(entries[i]->d_name)));
		free(entries[i]);
	}
	return count >= 0;
}

const char *names_find(const struct names *names, struct text wanted)
{
	vector_each(name, &names->all) {
		if (text_is_any_case(wanted, *name))
			return *name;
	}
	return NULL;
}
