#include "analysis/report/source_cache.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"

#define SOURCE_SIZE_LIMIT (64 * MIB)
#define LINE_LENGTH_LIMIT 200

static char *path_make(const char *name, const char *prefix, unsigned strip)
{
	if (!prefix)
		return string_copy(name);
	name += strspn(name, "/");
	for (const char *slash; strip && (slash = strchr(name, '/')); strip--)
		name = slash + strspn(slash, "/");
	return string_format("%s%s%s", prefix, text_ends(text_of(prefix), "/") ? "" : "/", name);
}

static struct error *source_text_read(struct source_text *source, const struct rights *rights)
{
	AUTO_CLOSE int fd = -1;
	struct stat status;

	TRY(rights_open(rights, source->path, 0, &fd));
	if (fstat(fd, &status))
		return error_system(errno, "cannot read %s", source->path);
	if (rights->is_from_memory && !geteuid() && !(status.st_mode & S_IROTH))
		return error_new("%s is not readable by all, and any program could have named it; "
				 "if you trust it, give --prefix /",
				 source->path);
	TRY(file_read_open(fd, source->path, SOURCE_SIZE_LIMIT, &source->contents));
	source->changed_at = status.st_mtim;
	struct text all = buffer_text(&source->contents);

	for (struct text rest = all, line; text_split(&rest, '\n', &line);)
		vector_push(&source->line_ends, (uint32_t)(line.data + line.length - all.data));
	return NULL;
}

const struct source_text *source_cache_get(struct source_cache *cache, const struct rights *rights,
					   const char *name, const char *prefix, unsigned strip)
{
	uint32_t number = strings_add(&cache->names, text_of(name));

	if (number < cache->all.count)
		return cache->all.items[number];
	struct source_text *source = NEW(struct source_text);

	source->name = cache->names.texts.items[number].data;
	source->path = path_make(name, prefix, strip);
	/* The user vouches for the files under a prefix, but not for others' links there. */
	struct error *error = source_text_read(
		source, prefix && !strstr(source->path, "/../") ? &(struct rights){ 0 } : rights);

	if (error) {
		source->problem = string_copy(error->message);
		buffer_free(&source->contents);
	}
	error_free(error);
	vector_push(&cache->all, source);
	return source;
}

void source_cache_free(struct source_cache *cache)
{
	vector_each(source, &cache->all) {
		free((*source)->path);
		free((*source)->problem);
		buffer_free(&(*source)->contents);
		vector_free(&(*source)->line_ends);
		free(*source);
	}
	vector_free(&cache->all);
	strings_free(&cache->names);
}

struct text source_text_line(const struct source_text *source, uint32_t number)
{
	if (!number || number > source->line_ends.count)
		return (struct text){ 0 };
	const uint32_t *end = &source->line_ends.items[number - 1];

	return text_after((struct text){ source->contents.data, *end },
			  number > 1 ? end[-1] + 1 : 0);
}

void source_text_add_line(const struct source_text *source, uint32_t number, struct buffer *out)
{
	struct text raw = source_text_line(source, number), line = text_of(""), piece;

	if (!raw.data)
		return;
	text_line(&raw, &line);
	bool is_cut = line.length > LINE_LENGTH_LIMIT;

	if (is_cut)
		for (line.length = LINE_LENGTH_LIMIT;
		     line.length && (line.data[line.length] & 0xc0) == 0x80;)
			line.length--;
	while (text_split(&line, '\t', &piece)) {
		buffer_add_printable(out, piece);
		buffer_fill(out, ' ', line.length > 0);
	}
	buffer_add_string(out, is_cut ? "..." : "");
}
