#include "analysis/task_tree.h"

#include <sys/mman.h>

static uint32_t space_add(struct task_tree *tree, struct space space)
{
	vector_push(&tree->spaces, space);
	return (uint32_t)tree->spaces.count - 1;
}

static uint32_t node_add(struct task_tree *tree, struct task_node node)
{
	map_insert(&tree->threads, node.tid)->number = tree->nodes.count;
	vector_push(&tree->nodes, node);
	return (uint32_t)tree->nodes.count - 1;
}

static uint32_t process_get(struct task_tree *tree, uint32_t pid)
{
	const struct map_entry *entry = map_find(&tree->threads, pid);

	if (entry)
		return (uint32_t)entry->number;
	return node_add(tree, (struct task_node){ .pid = pid,
						  .tid = pid,
						  .space = space_add(tree, (struct space){ 0 }) });
}

static uint32_t thread_get(struct task_tree *tree, uint32_t pid, uint32_t tid)
{
	uint32_t process = process_get(tree, pid);
	const struct map_entry *entry = map_find(&tree->threads, tid);

	if (entry)
		return (uint32_t)entry->number;
	return node_add(tree, (struct task_node){ .pid = pid,
						  .tid = tid,
						  .space = tree->nodes.items[process].space });
}

/* A parent is always an earlier node, so ids that are used again make no loop. */
static void fork_apply(struct task_tree *tree, const struct task_record *fork, bool is_made_up)
{
	uint32_t parent = thread_get(tree, fork->parent_pid, fork->parent_tid);
	uint32_t process = fork->pid == fork->tid ? parent : process_get(tree, fork->pid);
	struct task_node node = { .pid = fork->pid,
				  .tid = fork->tid,
				  .comm = tree->nodes.items[parent].comm,
				  .parent = parent,
				  .depth = tree->nodes.items[parent].depth + 1,
				  .space = tree->nodes.items[process].space };

	if (fork->pid == fork->tid)
		node.space =
			space_add(tree, is_made_up ? (struct space){ 0 } :
						     space_copy(tree->spaces.items[node.space]));
	node_add(tree, node);
}

static void comm_apply(struct task_tree *tree, const struct comm_record *comm)
{
	uint32_t number = thread_get(tree, comm->pid, comm->tid);
	struct task_node *node = &tree->nodes.items[number];

	node->comm = strings_intern(&tree->texts, comm->name);
	if (comm->is_exec)
		node->space = space_add(tree, (struct space){ 0 });
}

static void mapping_apply(struct task_tree *tree, struct mapping_record mapping)
{
	uint32_t number = thread_get(tree, mapping.pid, mapping.tid);

	if (!mapping.length || mapping.start + mapping.length < mapping.start)
		return;
	mapping.path.data = strings_intern(&tree->texts, mapping.path);
	space_map(&tree->spaces.items[tree->nodes.items[number].space],
		  (struct mapping){ .start = mapping.start,
				    .end = mapping.start + mapping.length,
				    .offset = mapping.file_offset,
				    .module = modules_get_stand_in(tree->modules, MODULE_OTHER,
								   mapping.path.data),
				    .sharing = (uint32_t)tree->mappings.count });
	vector_push(&tree->mappings, mapping);
}

static void record_take(void *tree, struct worker *worker, const struct sample_context *context,
			const struct sample *trailer)
{
	const struct record *record = &context->record;
	struct mapping_record mapping;
	struct comm_record comm;
	struct task_record task;

	(void)worker;
	(void)trailer;
	if (record->type == PERF_RECORD_FORK && task_record_decode(record, &task)) {
		fork_apply(tree, &task, record->misc & PERF_RECORD_MISC_FORK_EXEC);
	} else if (record->type == PERF_RECORD_COMM && comm_record_decode(record, &comm)) {
		comm_apply(tree, &comm);
	} else if ((record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2) &&
		   record_mode(record) == PERF_RECORD_MISC_USER &&
		   mapping_record_decode(record, &mapping)) {
		/* The older record says only whether it is code. */
		if (record->type == PERF_RECORD_MMAP)
			mapping.protection =
				record->misc & PERF_RECORD_MISC_MMAP_DATA ? 0 : PROT_EXEC;
		mapping_apply(tree, mapping);
	}
}

static void sample_take(void *tree, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	(void)worker;
	(void)context;
	if (sample->tid != SAMPLE_UNKNOWN)
		thread_get(tree, sample->pid, sample->tid);
}

struct sink task_tree_sink(struct task_tree *tree)
{
	vector_extend(&tree->nodes, 1);
	process_get(tree, 0);
	vector_last(&tree->nodes)->comm = "swapper";
	return (struct sink){ .context = tree,
			      .needs = SINK_ONE_WORKER | SINK_UNFILTERED,
			      .take_sample = sample_take,
			      .take_record = record_take };
}

static int node_compare(const void *first, const void *second)
{
	const struct task_node *a = *(struct task_node *const *)first;
	const struct task_node *b = *(struct task_node *const *)second;

	return COMPARE(b->tid, a->tid) ?: COMPARE(b, a);
}

void task_tree_finish(struct task_tree *tree)
{
	AUTO_VECTOR VECTOR(struct task_node *) falling = { 0 };

	for (size_t i = 1; i < tree->nodes.count; i++)
		vector_push(&falling, &tree->nodes.items[i]);
	vector_sort(&falling, node_compare);
	vector_each(node, &falling) {
		struct task_node *parent = &tree->nodes.items[(*node)->parent];

		(*node)->next_sibling = parent->first_child;
		parent->first_child = (uint32_t)(*node - tree->nodes.items);
	}
}

void task_tree_free(struct task_tree *tree)
{
	vector_each(space, &tree->spaces)
		space_free(space);
	vector_free(&tree->spaces);
	vector_free(&tree->nodes);
	vector_free(&tree->mappings);
	map_free(&tree->threads);
	strings_free(&tree->texts);
}
