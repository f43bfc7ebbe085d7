/* Folded stacks, which flame graph tools read: "comm;root;...;leaf WEIGHT", sorted, each once. */
#include "view/export/export.h"

/* Some of the stacks whose names are the same so far. */
struct stem {
	uint32_t rank; /* of its last name */
	uint32_t node; /* or 0 for samples without a stack, which end here */
	struct weight weight;
};

/* Stems that have the same names. They are the last in `stems` when their turn comes. */
struct group {
	size_t start;
	size_t text_length; /* of the names before the last */
};

struct folder {
	const struct profile *profile;
	struct export *export;
	struct strings names;
	VECTOR(struct text) ranked; /* the names in order, from rank 1 on */
	uint32_t *key_ranks, *location_ranks;
	VECTOR(struct stem) stems, next;
	struct map stackless; /* by key's node: its first stack count without a stack, plus 1 */
	uint32_t *next_stackless;
	VECTOR(struct group) pending;
	struct buffer text;
};

/* Keeps the format's separator out of a name, as other tools do. */
static uint32_t name_add(struct folder *folder, const char *name)
{
	struct buffer *text = &folder->text;

	text->length = 0;
	buffer_add_printable(text, text_of(name));
	for (char *at = text->data;
	     text->length && (at = memchr(at, ';', (size_t)(text->data + text->length - at)));)
		*at = ':';
	return strings_add(&folder->names, buffer_text(text));
}

static uint32_t location_name_add(struct folder *folder, const struct location *location)
{
	AUTO_BUFFER struct buffer scratch = { 0 };

	return name_add(folder, label_stack_name(&folder->export->style, location, &scratch));
}

static void names_rank(struct folder *folder)
{
	const struct profile *profile = folder->profile;
	size_t keys = profile->keys.count, count = keys + profile->locations.all.count;
	uint32_t *numbers = memory_new(count, sizeof(*numbers));

	for (size_t i = 0; i < count; i++)
		numbers[i] = i < keys ? name_add(folder, profile->keys.items[i].comm) :
					location_name_add(folder,
							  &profile->locations.all.items[i - keys]);
	vector_each(name, &folder->names.texts)
		vector_push(&folder->ranked, *name);
	vector_sort_by(&folder->ranked, data);
	AUTO_FREE uint32_t *ranks = memory_new(folder->ranked.count, sizeof(*ranks));

	for (uint32_t i = 0; i < folder->ranked.count; i++)
		ranks[strings_find(&folder->names, folder->ranked.items[i])] = i + 1;
	for (size_t i = 0; i < count; i++)
		numbers[i] = ranks[numbers[i]];
	folder->key_ranks = numbers;
	folder->location_ranks = numbers + keys;
}

static void stackless_find(struct folder *folder)
{
	const struct profile *profile = folder->profile;

	folder->next_stackless = memory_new(profile->counts.count + 1, sizeof(uint32_t));
	for (uint32_t number = 1; number <= profile->counts.count; number++) {
		uint32_t node = profile->counts.items[number - 1].node;

		if (profile->nodes.items[node].parent)
			continue;
		struct map_entry *head = map_insert(&folder->stackless, node);

		folder->next_stackless[number] = (uint32_t)head->number;
		head->number = number;
	}
}

/* Adds what follows a stem to `next`, and returns the weight of the stacks that end with it. */
static struct weight stem_expand(struct folder *folder, struct stem stem)
{
	const struct profile *profile = folder->profile;
	const struct node *nodes = profile->nodes.items;

	if (!stem.node)
		return stem.weight;
	const struct map_entry *head =
		nodes[stem.node].parent ? NULL : map_find(&folder->stackless, stem.node);

	for (uint32_t child = nodes[stem.node].first_child; child;
	     child = nodes[child].next_sibling) {
		vector_push(&folder->next,
			    (struct stem){ folder->location_ranks[nodes[child].label], child,
					   nodes[child].weight });
		stem.weight = weight_less(stem.weight, nodes[child].weight);
	}
	/* A sample without a stack has its own location in the place of one. */
	for (uint64_t number = head ? head->number : 0; number;
	     number = folder->next_stackless[number]) {
		const struct stack_count *count = &profile->counts.items[number - 1];

		vector_push(&folder->next,
			    (struct stem){ folder->location_ranks[count->own], 0, count->weight });
		stem.weight = weight_less(stem.weight, count->weight);
	}
	return stem.weight;
}

/* The last first, since groups are taken from the end. */
static int stem_compare(const void *a, const void *b)
{
	return COMPARE(((const struct stem *)b)->rank, ((const struct stem *)a)->rank);
}

/* Moves `next` to the end of `stems`, in groups. */
static void groups_queue(struct folder *folder)
{
	vector_sort(&folder->next, stem_compare);
	vector_each(stem, &folder->next) {
		if (stem == folder->next.items || stem->rank != stem[-1].rank)
			vector_push(&folder->pending,
				    (struct group){ folder->stems.count, folder->text.length });
		vector_push(&folder->stems, *stem);
	}
	folder->next.count = 0;
}

static void group_take(struct folder *folder, struct group group)
{
	struct buffer *out = &folder->export->out;
	struct weight ending = { 0 };

	folder->text.length = group.text_length;
	buffer_add_text(&folder->text,
			folder->ranked.items[folder->stems.items[group.start].rank - 1]);
	while (folder->stems.count > group.start)
		weight_add(&ending,
			   stem_expand(folder, folder->stems.items[--folder->stems.count]));
	if (ending.samples) {
		buffer_add_text(out, buffer_text(&folder->text));
		buffer_add_char(out, ' ');
		buffer_add_decimal(out, export_weight(folder->export, ending), 0, 0);
		buffer_add_char(out, '\n');
	}
	buffer_add_char(&folder->text, ';');
	groups_queue(folder);
}

void folded_format(struct export *export)
{
	const struct profile *profile = export->profile;
	const struct node *nodes = profile->nodes.items;
	struct folder folder = { profile, export };

	names_rank(&folder);
	stackless_find(&folder);
	for (uint32_t top = nodes[0].first_child; top; top = nodes[top].next_sibling)
		if (profile->keys.items[nodes[top].label].event == export->event->index)
			vector_push(&folder.next, (struct stem){ folder.key_ranks[nodes[top].label],
								 top, nodes[top].weight });
	folder.text.length = 0;
	groups_queue(&folder);
	while (folder.pending.count && !export->error) {
		group_take(&folder, folder.pending.items[--folder.pending.count]);
		export_flush(export);
	}
	strings_free(&folder.names);
	vector_free(&folder.ranked);
	free(folder.key_ranks);
	vector_free(&folder.stems);
	vector_free(&folder.next);
	map_free(&folder.stackless);
	free(folder.next_stackless);
	vector_free(&folder.pending);
	buffer_free(&folder.text);
}
