#include "analysis/report/source_cache.h"

#include <sys/stat.h>

#include "base/os/file.h"

#define LISTING_SIZE_LIMIT (64 * MIB)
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

static struct error *listing_read(struct listing *listing, const struct rights *rights)
{
	AUTO_CLOSE int fd = -1;
	struct stat status;

	TRY(rights_open(rights, listing->path, 0, &fd));
	TRY(file_read_open(fd, listing->path, LISTING_SIZE_LIMIT, &listing->contents));
	if (!fstat(fd, &status))
		listing->changed_at = status.st_mtim;
	struct text all = buffer_text(&listing->contents);

	for (struct text rest = all, line; text_split(&rest, '\n', &line);)
		vector_push(&listing->line_ends, (uint32_t)(line.data + line.length - all.data));
	return NULL;
}

const struct listing *listings_get(struct listings *listings, const struct rights *rights,
				   const char *name, const char *prefix, unsigned strip)
{
	uint32_t number = strings_add(&listings->names, text_of(name));

	if (number < listings->all.count)
		return listings->all.items[number];
	struct listing *listing = NEW(struct listing);

	listing->name = listings->names.texts.items[number].data;
	listing->path = path_make(name, prefix, strip);
	/* The user vouches for the files under a prefix, but not for others' links there. */
	struct error *error = listing_read(
		listing, prefix && !strstr(listing->path, "/../") ? &(struct rights){ 0 } : rights);

	if (error) {
		listing->problem = string_copy(error->message);
		buffer_free(&listing->contents);
	}
	error_free(error);
	vector_push(&listings->all, listing);
	return listing;
}

void listings_free(struct listings *listings)
{
	vector_each(listing, &listings->all) {
		free((*listing)->path);
		free((*listing)->problem);
		buffer_free(&(*listing)->contents);
		vector_free(&(*listing)->line_ends);
		free(*listing);
	}
	vector_free(&listings->all);
	strings_free(&listings->names);
}

void listing_add_line(const struct listing *listing, uint32_t number, struct buffer *out)
{
	if (!number || number > listing->line_ends.count)
		return;
	const uint32_t *end = &listing->line_ends.items[number - 1];
	struct text raw = { listing->contents.data, *end }, line = text_of(""), piece;

	raw = text_after(raw, number > 1 ? end[-1] + 1 : 0);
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
