#include "format/tracepoint/tracing_data.h"

#include <glob.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/os/file.h"
#include "format/tracepoint/tracing.h"

#define TRACING_MAGIC "\x17\x08\x44tracing"
#define TRACEFS_FILE_LIMIT (16 * MIB)

static uint32_t count_decode(struct cursor *in, const struct tracing_data *data)
{
	uint32_t count = cursor_u32(in);

	return data->is_big_endian ? __builtin_bswap32(count) : count;
}

static struct text file_decode(struct cursor *in, const struct tracing_data *data)
{
	uint64_t size = cursor_u64(in);

	return cursor_padded_text(in, data->is_big_endian ? __builtin_bswap64(size) : size);
}

/* What follows `key` on the next line. Empty if the line starts otherwise. */
static struct text line_value(struct text *rest, const char *key)
{
	struct text line;

	if (!text_line(rest, &line) || !text_starts(line, key))
		return text_of("");
	return text_trim(text_after(line, strlen(key)));
}

static void formats_decode(struct cursor *in, struct text system, struct tracing_data *data)
{
	for (uint32_t count = count_decode(in, data); count && !in->overrun; count--) {
		struct tracepoint_format format = { .system = system,
						    .contents = file_decode(in, data) };
		struct text rest = format.contents;

		format.name = line_value(&rest, "name:");
		if (!text_number(line_value(&rest, "ID:"), 10, &format.id) ||
		    map_find(&data->formats_by_id, format.id))
			continue;
		map_insert(&data->formats_by_id, format.id)->number = data->formats.count;
		vector_push(&data->formats, format);
	}
}

bool tracing_data_decode(const struct header *header, struct tracing_data *out)
{
	struct cursor in = header_feature(header, FEATURE_TRACING_DATA);

	*out = (struct tracing_data){ 0 };
	if (!text_is(cursor_padded_text(&in, strlen(TRACING_MAGIC)), TRACING_MAGIC))
		return false;
	cursor_text(&in); /* the version */
	out->is_big_endian = cursor_u8(&in);
	out->long_size = cursor_u8(&in) == 4 ? 4 : 8;
	out->page_size = count_decode(&in, out);
	for (int i = 0; i < 2; i++) { /* the layouts of ftrace's own buffer */
		cursor_text(&in);
		file_decode(&in, out);
	}
	formats_decode(&in, text_of("ftrace"), out);
	for (uint32_t count = count_decode(&in, out); count && !in.overrun; count--)
		formats_decode(&in, cursor_text(&in), out);
	cursor_bytes(&in, count_decode(&in, out)); /* kernel symbols */
	out->kernel_strings = cursor_padded_text(&in, count_decode(&in, out));
	return !in.overrun;
}

void tracing_data_free(struct tracing_data *data)
{
	vector_free(&data->formats);
	map_free(&data->formats_by_id);
}

const struct tracepoint_format *tracing_data_find(const struct tracing_data *data,
						  const struct event *event)
{
	const struct map_entry *entry = map_find(&data->formats_by_id, event->attr.config);

	if (!entry || event->attr.type != PERF_TYPE_TRACEPOINT)
		return NULL;
	return &data->formats.items[entry->number];
}

/* Adds a file after its size, which takes `size_bytes`. */
static struct error *file_encode(struct buffer *out, size_t size_bytes, const char *folder,
				 const char *name)
{
	AUTO_FREE char *path = string_format("%s/%s", folder, name);
	AUTO_BUFFER struct buffer contents = { 0 };
	struct error *error = file_read(path, TRACEFS_FILE_LIMIT, &contents);
	uint64_t size = error ? 0 : contents.length;

	buffer_add(out, &size, size_bytes);
	buffer_add(out, contents.data, size);
	return error;
}

static bool folder_has_id(const char *folder, uint64_t id)
{
	return file_read_integer(-1, "%s/id", folder) == (int64_t)id;
}

/* A tracepoint's folder, which the caller frees, or NULL. A true name saves a search. */
static char *folder_find(const char *tracefs, const struct event *event)
{
	struct text rest = text_of(event->name ?: ""), system, name;
	AUTO_FREE char *pattern = string_format("%s/events/*/*", tracefs);
	char *found = NULL;
	glob_t folders = { 0 };

	if (text_split(&rest, ':', &system) && text_split(&rest, ':', &name)) {
		AUTO_FREE char *named = string_format("%s/events/%.*s/%.*s", tracefs,
						      TEXT_ARGS(system), TEXT_ARGS(name));

		if (folder_has_id(named, event->attr.config))
			return string_copy(named);
	}
	glob(pattern, GLOB_NOSORT, NULL, &folders);
	for (size_t i = 0; i < folders.gl_pathc && !found; i++)
		if (folder_has_id(folders.gl_pathv[i], event->attr.config))
			found = string_copy(folders.gl_pathv[i]);
	globfree(&folders);
	return found;
}

/* Adds a system of one tracepoint. Readers do not mind if a system comes several times. */
static struct error *system_encode(struct buffer *out, const char *tracefs,
				   const struct event *event)
{
	AUTO_FREE char *folder = folder_find(tracefs, event);

	if (!folder)
		return error_new("cannot find the format of tracepoint %" PRIu64 " in %s/events",
				 event->attr.config, tracefs);
	size_t parent_length = (size_t)(strrchr(folder, '/') - folder);

	buffer_add_text(out, text_basename((struct text){ folder, parent_length }));
	buffer_add_char(out, 0);
	buffer_add_u32(out, 1);
	return file_encode(out, 8, folder, "format");
}

static void start_encode(struct buffer *out)
{
	static const char start[] = TRACING_MAGIC "0.6\0\0\x08"; /* little-endian, 8-byte longs */

	buffer_add(out, start, sizeof(start) - 1);
	buffer_add_u32(out, (uint32_t)getpagesize());
	buffer_add(out, "header_page", sizeof("header_page"));
}

static void sized_text_encode(struct buffer *out, const char *text)
{
	buffer_add_u64(out, strlen(text));
	buffer_add_string(out, text);
}

static void blanks_encode(struct buffer *out, const struct map *tracepoints)
{
	start_encode(out);
	sized_text_encode(out, "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
			       "\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
			       "\tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n");
	buffer_add(out, "header_event", sizeof("header_event"));
	sized_text_encode(out, "");
	buffer_add_u32(out, 0); /* ftrace's own events */
	buffer_add_u32(out, 1);
	buffer_add(out, "unknown", sizeof("unknown"));
	buffer_add_u32(out, (uint32_t)tracepoints->entries.count);
	vector_each(entry, &tracepoints->entries) {
		AUTO_FREE char *format = string_format(
			"name: tracepoint_%" PRIu64 "\nID: %" PRIu64 "\nformat:\n"
			"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
			"\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\n"
			"print fmt: \"[format lost]\"\n",
			entry->key, entry->key);

		sized_text_encode(out, format);
	}
	buffer_fill(out, 0, 4 + 4 + 8); /* no kernel symbols, strings or task names */
}

static struct error *container_encode(struct buffer *out, const char *tracefs,
				      const struct map *tracepoints)
{
	start_encode(out);
	TRY(file_encode(out, 8, tracefs, "events/header_page"));
	buffer_add(out, "header_event", sizeof("header_event"));
	TRY(file_encode(out, 8, tracefs, "events/header_event"));
	buffer_add_u32(out, 0); /* ftrace's own events go among the systems */
	buffer_add_u32(out, (uint32_t)tracepoints->entries.count);
	vector_each(entry, &tracepoints->entries)
		TRY(system_encode(out, tracefs, entry->pointer));
	buffer_add_u32(out, 0); /* kernel symbols */
	/* Without these, the few fields that point to the kernel's strings show as addresses. */
	error_free(file_encode(out, 4, tracefs, "printk_formats"));
	buffer_add_u64(out, 0); /* task names, which COMM records give */
	return NULL;
}

struct error *tracing_encode(struct header *header, const char *tracefs)
{
	CLEANUP(map_free) struct map tracepoints = { 0 };
	struct error *error = NULL;

	vector_each(event, &header->events)
		if ((*event)->attr.type == PERF_TYPE_TRACEPOINT)
			map_insert(&tracepoints, (*event)->attr.config)->pointer = *event;
	if (tracepoints.entries.count && !tracefs)
		blanks_encode(header_set_feature(header, FEATURE_TRACING_DATA), &tracepoints);
	else if (tracepoints.entries.count)
		error = container_encode(header_set_feature(header, FEATURE_TRACING_DATA), tracefs,
					 &tracepoints);
	return error;
}
