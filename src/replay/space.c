#include "replay/space.h"

#include "base/hash.h"

/* A treap: ordered by address, and a heap by priority, which keeps it balanced. */
struct space_node {
	struct mapping mapping;
	struct space_node *left, *right;
	uint32_t references, priority;
};

static struct space_node *node_hold(struct space_node *node)
{
	if (node)
		node->references++;
	return node;
}

static void node_drop(struct space_node *node)
{
	while (node && !--node->references) {
		struct space_node *right = node->right;

		node_drop(node->left);
		free(node);
		node = right;
	}
}

static struct space_node *node_new(struct mapping mapping)
{
	struct space_node *node = NEW(struct space_node);

	node->mapping = mapping;
	node->references = 1;
	/* From its address, so that no recording can choose the tree's shape. */
	node->priority = (uint32_t)hash_pair((uintptr_t)node, mapping.start);
	return node;
}

/* Trades a reference for a node that nothing else refers to, and that may therefore change. */
static struct space_node *node_own(struct space_node *node)
{
	if (node->references == 1)
		return node;
	struct space_node *copy = NEW(struct space_node);

	node->references--;
	*copy = (struct space_node){ node->mapping, node_hold(node->left), node_hold(node->right),
				     1, node->priority };
	return copy;
}

/* Everything in `low` lies below everything in `high`. */
static struct space_node *tree_join(struct space_node *low, struct space_node *high)
{
	struct space_node *root, **link = &root;

	while (low && high) {
		if (low->priority > high->priority) {
			*link = low = node_own(low);
			link = &low->right;
			low = low->right;
		} else {
			*link = high = node_own(high);
			link = &high->left;
			high = high->left;
		}
	}
	*link = low ? low : high;
	return root;
}

/* Leaves in `*tree` what lies below `address`, and returns the rest. */
static struct space_node *tree_split(struct space_node **tree, uint64_t address)
{
	struct space_node *node = *tree, *high, **low_link = tree, **high_link = &high,
			  *tail = NULL;

	while (node) {
		node = node_own(node);
		if (node->mapping.start >= address) {
			*high_link = node;
			high_link = &node->left;
			node = node->left;
			continue;
		}
		if (node->mapping.end > address) {
			struct mapping rest = node->mapping;

			rest.offset += address - rest.start;
			rest.start = node->mapping.end = address;
			tail = node_new(rest);
		}
		*low_link = node;
		low_link = &node->right;
		node = node->right;
	}
	*low_link = *high_link = NULL;
	return tree_join(tail, high);
}

void space_map(struct space *space, struct mapping mapping)
{
	if (mapping.start >= mapping.end)
		return;
	struct space_node *covered = tree_split(&space->root, mapping.start);
	struct space_node *above = tree_split(&covered, mapping.end);

	node_drop(covered);
	if (mapping.module)
		above = tree_join(node_new(mapping), above);
	space->root = tree_join(space->root, above);
}

const struct mapping *space_find(struct space space, uint64_t address)
{
	const struct space_node *node = space.root;

	while (node && (address < node->mapping.start || address >= node->mapping.end))
		node = address < node->mapping.start ? node->left : node->right;
	return node ? &node->mapping : NULL;
}

struct space space_copy(struct space space)
{
	return (struct space){ node_hold(space.root) };
}

void space_free(struct space *space)
{
	node_drop(space->root);
	space->root = NULL;
}
