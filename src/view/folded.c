#include "view/folded.h"

#include "base/file.h"

#define WRITE_SIZE (256 * KIB)

/*
 * A stack is sorted as the ranks of its names. The sort goes one level at a time, so it never
 * compares the long starts that stacks share.
 */
struct line {
	uint32_t rank; /* of its name at the level being sorted; 0 past its leaf */
	uint32_t tally;
};

/* Lines that have their first `level` names in common. */
struct group {
	size_t start, count, level;
	size_t text_length; /* of the names before the last common one */
};

struct folder {
	const struct profile *profile;
	const struct folded_options *options;
	struct strings names;
	VECTOR(struct text) ranked; /* the names in order, from rank 1 on */
	uint32_t *origin_ranks, *place_ranks;
	VECTOR(struct line) lines;
	VECTOR(struct group) pending;
	struct buffer text, out;
};

/* Keeps the format's separator out of a name, as other tools do. */
static uint32_t name_add(struct folder *folder, const char *name, bool in_brackets)
{
	struct buffer *text = &folder->text;

	text->length = 0;
	buffer_add_string(text, in_brackets ? "[" : "");
	buffer_add_printable(text, text_of(name));
	buffer_add_string(text, in_brackets ? "]" : "");
	for (char *at = text->data;
	     text->length && (at = memchr(at, ';', (size_t)(text->data + text->length - at)));)
		*at = ':';
	return strings_add(&folder->names, buffer_text(text));
}

/* Code without a name is known by its module: single addresses would shatter a flame graph. */
static uint32_t place_name_add(struct folder *folder, const struct place *place)
{
	const char *name = place_function(place);

	if (name || !place->module)
		return name_add(folder, name ? name : UNKNOWN_NAME, false);
	return name_add(folder, place->module->name, place->module->name[0] != '[');
}

static int name_compare(const void *a, const void *b)
{
	return strcmp(((const struct text *)a)->data, ((const struct text *)b)->data);
}

static void names_rank(struct folder *folder)
{
	const struct profile *profile = folder->profile;
	size_t origins = profile->origins.count, count = origins + profile->places.all.count;
	uint32_t *numbers = memory_new(count, sizeof(*numbers));

	for (size_t i = 0; i < count; i++)
		numbers[i] = i < origins ? name_add(folder, profile->origins.items[i].comm, false) :
					   place_name_add(folder,
							  &profile->places.all.items[i - origins]);
	vector_each(name, &folder->names.texts)
		vector_push(&folder->ranked, *name);
	vector_sort(&folder->ranked, name_compare);
	AUTO_FREE uint32_t *ranks = memory_new(folder->ranked.count, sizeof(*ranks));

	for (uint32_t i = 0; i < folder->ranked.count; i++)
		ranks[strings_find(&folder->names, folder->ranked.items[i])] = i + 1;
	for (size_t i = 0; i < count; i++)
		numbers[i] = ranks[numbers[i]];
	folder->origin_ranks = numbers;
	folder->place_ranks = numbers + origins;
}

static uint32_t rank_at(const struct folder *folder, const struct tally *tally, size_t level)
{
	/* A sample without a stack has its own place in the place of one. */
	size_t depth = MAX_OF(tally->length - KEY_STACK, 1);

	if (!level)
		return folder->origin_ranks[tally->key[KEY_ORIGIN]];
	return level > depth ? 0 : folder->place_ranks[tally->key[tally->length - level]];
}

static int line_compare(const void *a, const void *b)
{
	return COMPARE(((const struct line *)a)->rank, ((const struct line *)b)->rank);
}

static void line_add(struct folder *folder, const struct line *lines, size_t count)
{
	struct weight weight = { 0 };

	for (size_t i = 0; i < count; i++)
		weight_add(&weight, folder->profile->tallies.all.items[lines[i].tally].weight);
	buffer_add_text(&folder->out, buffer_text(&folder->text));
	buffer_add_char(&folder->out, ' ');
	buffer_add_decimal(&folder->out,
			   folder->options->counts_samples ? weight.samples : weight.period, 0, 0);
	buffer_add_char(&folder->out, '\n');
}

/* Adds the line that ends with the group's common names, and queues the groups that go on. */
static void group_split(struct folder *folder, struct group group)
{
	struct line *lines = folder->lines.items + group.start;
	bool is_sorted = true;

	folder->text.length = group.text_length;
	if (group.level > 1)
		buffer_add_char(&folder->text, ';');
	if (group.level)
		buffer_add_text(&folder->text, folder->ranked.items[lines->rank - 1]);
	for (size_t i = 0; i < group.count; i++) {
		lines[i].rank = rank_at(folder, &folder->profile->tallies.all.items[lines[i].tally],
					group.level);
		is_sorted &= !i || lines[i - 1].rank <= lines[i].rank;
	}
	if (!is_sorted)
		qsort(lines, group.count, sizeof(*lines), line_compare);
	for (size_t end = group.count, start; end; end = start) {
		for (start = end - 1; start && lines[start - 1].rank == lines[start].rank;)
			start--;
		if (lines[start].rank)
			vector_push(&folder->pending,
				    (struct group){ group.start + start, end - start,
						    group.level + 1, folder->text.length });
		else
			line_add(folder, lines, end);
	}
}

struct error *folded_write(const struct profile *profile, const struct folded_options *options)
{
	struct folder folder = { profile, options };
	struct error *error = NULL;

	names_rank(&folder);
	for (uint32_t i = 0; i < profile->tallies.all.count; i++)
		if (profile->origins.items[profile->tallies.all.items[i].key[KEY_ORIGIN]].event ==
		    options->event)
			vector_push(&folder.lines, (struct line){ 0, i });
	if (folder.lines.count)
		vector_push(&folder.pending, (struct group){ 0, folder.lines.count });
	while (folder.pending.count && !error) {
		group_split(&folder, folder.pending.items[--folder.pending.count]);
		if (folder.out.length >= WRITE_SIZE || !folder.pending.count) {
			error = file_write(options->fd, options->name, folder.out.data,
					   folder.out.length);
			folder.out.length = 0;
		}
	}
	strings_free(&folder.names);
	vector_free(&folder.ranked);
	free(folder.origin_ranks);
	vector_free(&folder.lines);
	vector_free(&folder.pending);
	buffer_free(&folder.text);
	buffer_free(&folder.out);
	return error;
}
