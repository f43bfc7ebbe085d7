#include "view/script/script_dumps.h"

#include "analysis/profile/locations.h"
#include "view/spool.h"

struct event_dump *event_dumps_get(struct event_dumps *dumps, const struct event *event)
{
	struct map_entry *known = map_insert(&dumps->by_event, (uintptr_t)event);
	AUTO_BUFFER struct buffer name = { 0 };

	if (known->pointer)
		return known->pointer;
	buffer_add_printable(&name, text_of(event->name ?: UNKNOWN_NAME));
	for (size_t i = 0; i < name.length; i++)
		if (name.data[i] == '/')
			name.data[i] = '_';
	AUTO_FREE char *path = string_format("%s.%s.dump", dumps->prefix, buffer_string(&name));
	uint32_t index = strings_add(&dumps->paths, text_of(path));

	if (index == dumps->all.count) {
		vector_push(&dumps->all, NEW(struct event_dump));
		dumps->all.items[index]->path = string_copy(path);
	}
	return known->pointer = dumps->all.items[index];
}

struct error *event_dumps_write(struct event_dumps *dumps)
{
	vector_each(each, &dumps->all) {
		struct event_dump *dump = *each;

		if (!dump->file.path)
			TRY(atomic_file_open(&dump->file, dump->path, 0666));
		dump->size += dump->text.length;
		TRY(spool_write(dump->file.fd, dump->path, &dump->text));
	}
	return NULL;
}

struct error *event_dumps_publish(struct event_dumps *dumps)
{
	AUTO_BUFFER struct buffer out = { 0 };

	TRY(event_dumps_write(dumps));
	vector_each(each, &dumps->all) {
		TRY(atomic_file_publish(&(*each)->file, false));
		buffer_format(&out, "[ perf script: Wrote %.3f MB %s (%lu samples) ]\n",
			      (double)(*each)->size / MIB, (*each)->path, (*each)->samples);
	}
	return spool_print(&out);
}

void event_dumps_free(struct event_dumps *dumps)
{
	vector_each(each, &dumps->all) {
		atomic_file_close(&(*each)->file);
		buffer_free(&(*each)->text);
		free((*each)->path);
		free(*each);
	}
	vector_free(&dumps->all);
	strings_free(&dumps->paths);
	map_free(&dumps->by_event);
}
