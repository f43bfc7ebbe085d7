/* The text of report --tasks, --mmaps and --threads. */
#pragma once

#include "analysis/task_tree.h"

MUST_USE struct error *task_tree_print(const struct task_tree *tree, bool with_mappings);
/* A line for each thread, or if `is_raw`, for each thread and event. */
MUST_USE struct error *thread_counts_print(const struct thread_counts *counts, bool is_raw);
