#include "view/report/tasks.h"

#include <sys/mman.h>

#include "view/spool.h"

#define NAME_COLUMN 32
/* A chain of a million forks would otherwise take a terabyte of spaces. */
#define INDENT_LIMIT 256U

static void mappings_add(const struct task_tree *tree, const struct task_node *node,
			 struct buffer *out)
{
	struct mapping part = { 0 };

	while (space_next_part(tree->spaces.items[node->space], part.end, UINT64_MAX, &part)) {
		const struct mapping_record *record = &tree->mappings.items[part.sharing];

		buffer_fill(out, ' ', NAME_COLUMN + MIN_OF(node->depth, INDENT_LIMIT));
		buffer_format(out, "%lx-%lx %c%c%c%c %08lx ", part.start, part.end,
			      record->protection & PROT_READ ? 'r' : '-',
			      record->protection & PROT_WRITE ? 'w' : '-',
			      record->protection & PROT_EXEC ? 'x' : '-',
			      record->flags & MAP_SHARED ? 's' : 'p', part.offset);
		for (size_t i = 0; i < record->build_id.size; i++)
			buffer_add_hex(out, record->build_id.bytes[i], 2, '0');
		if (!record->build_id.size)
			buffer_add_decimal(out, record->inode, 0, 0);
		buffer_add_char(out, ' ');
		buffer_add_printable(out, record->path);
		buffer_add_char(out, '\n');
	}
}

struct error *task_tree_print(const struct task_tree *tree, bool with_mappings)
{
	const struct task_node *nodes = tree->nodes.items;
	AUTO_BUFFER struct buffer out = { 0 };

	buffer_add_string(&out, "#      pid      tid     ppid  comm\n");
	for (uint32_t number = nodes[0].first_child; number;) {
		const struct task_node *node = &nodes[number];

		buffer_format(&out, "  %8d %8d %8d |", (int)node->pid, (int)node->tid,
			      node->parent ? (int)nodes[node->parent].tid : -1);
		buffer_fill(&out, ' ', MIN_OF(node->depth, INDENT_LIMIT));
		if (node->comm)
			buffer_add_printable(&out, text_of(node->comm));
		else
			buffer_format(&out, ":%d", (int)node->tid);
		buffer_add_char(&out, '\n');
		if (with_mappings)
			mappings_add(tree, node, &out);
		TRY(spool_print_chunk(&out));
		for (number = node->first_child; !number && node != nodes;
		     node = &nodes[node->parent])
			number = node->next_sibling;
	}
	return spool_print(&out);
}

/* Cells that are aligned on the right, in columns as wide as their widest. */
struct grid {
	struct strings texts;
	VECTOR(uint32_t) cells;
	size_t columns;
};

static uint32_t grid_text(struct grid *grid, const char *text)
{
	AUTO_BUFFER struct buffer cell = { 0 };

	buffer_add_printable(&cell, text_of(text ?: UNKNOWN_NAME));
	return strings_add(&grid->texts, buffer_text(&cell));
}

static uint32_t grid_number(struct grid *grid, uint64_t number)
{
	AUTO_FREE char *text = string_format("%lu", number);

	return grid_text(grid, text);
}

static void grid_add_headings(struct grid *grid, const char *words)
{
	for (struct text rest = text_of(words), word; text_word(&rest, &word); grid->columns++)
		vector_push(&grid->cells, strings_add(&grid->texts, word));
}

static void grid_fill_raw(struct grid *grid, const struct thread_counts *counts)
{
	grid_add_headings(grid, "PID TID Name Raw Count");
	vector_each(count, &counts->all) {
		vector_push(&grid->cells, grid_number(grid, count->pid));
		vector_push(&grid->cells, grid_number(grid, count->tid));
		vector_push(&grid->cells, grid_text(grid, count->event->name));
		vector_push(&grid->cells, grid_number(grid, count->event->index));
		vector_push(&grid->cells, grid_number(grid, count->value));
	}
}

static void grid_fill(struct grid *grid, const struct thread_counts *counts)
{
	CLEANUP(map_free) struct map columns = { 0 };
	CLEANUP(map_free) struct map rows = { 0 };

	grid_add_headings(grid, "PID TID");
	vector_each(count, &counts->all) {
		struct map_entry *column = map_insert(&columns, count->event->index);

		if (!column->number) {
			column->number = grid->columns++;
			vector_push(&grid->cells, grid_text(grid, count->event->name));
		}
	}
	vector_each(count, &counts->all) {
		struct map_entry *row = map_insert(&rows, count->tid);

		if (!row->number) {
			row->number = grid->cells.count;
			for (size_t i = 0; i < grid->columns; i++)
				vector_push(&grid->cells, grid_number(grid, !i     ? count->pid :
									    i == 1 ? count->tid :
										     0));
		}
		grid->cells.items[row->number + map_find(&columns, count->event->index)->number] =
			grid_number(grid, count->value);
	}
}

struct error *thread_counts_print(const struct thread_counts *counts, bool is_raw)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct grid grid = { 0 };

	(is_raw ? grid_fill_raw : grid_fill)(&grid, counts);
	AUTO_FREE size_t *widths = memory_new(grid.columns, sizeof(*widths));

	for (size_t i = 0; i < grid.cells.count; i++)
		widths[i % grid.columns] =
			MAX_OF(widths[i % grid.columns],
			       grid.texts.texts.items[grid.cells.items[i]].length);
	for (size_t i = 0; i < grid.cells.count; i++)
		buffer_format(&out, "%s%*s%s", i ? "  " : "# ", (int)widths[i % grid.columns],
			      grid.texts.texts.items[grid.cells.items[i]].data,
			      (i + 1) % grid.columns ? "" : "\n");
	strings_free(&grid.texts);
	vector_free(&grid.cells);
	return spool_print(&out);
}
