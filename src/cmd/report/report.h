/* What report shares with `mem report` and top. report_browse.c has its part for the browser. */
#pragma once

#include "cmd/report/input_options.h"
#include "cmd/report/inspect.h"
#include "view/tui/browser.h"

struct report_settings {
	struct input_settings input;
	struct inspect_settings inspect;
	struct report_options report;
	struct annotator annotator; /* only its options */
	struct annotation_style code_style; /* likewise */
	const char *sort, *fields;
	const char *usual_keys; /* NULL for report's own */
	bool wants_browser, wants_json, wants_csv;
	bool is_plain, no_children, is_inverted, full_names, wants_graph, hides_unnamed;
	enum choice branches, group, merges_cores;
	bool history, blocks, memory;
	bool only_stores, shows_physical, shows_page_size; /* of mem report */
	bool wants_latency, needs_parent, has_raw_traces;
	bool shows_tasks, shows_mappings, shows_threads, has_raw_threads;
	struct function_pattern parent, ignores_callees;
	bool has_perfs_columns; /* no flag: text of report's, under the name perf */
	uint64_t time_quantum; /* 0 for the default */

	struct groups groups;
	struct buffer sort_order;
} DESIGNATED;

/* The form of report that `mem report` runs. */
extern const struct command mem_report_command;
/* The flags that shape a table, and that mean the same in top. */
extern const struct option report_table_options[];
/* More of those, and more that only report has. They are in report_options.c. */
extern const struct option report_layout_options[], report_analysis_options[],
	report_task_options[];
/* For --stdio-color: sets a bool. */
MUST_USE struct error *colour_parse(void *is_coloured, const char *value);

/* The flags of a struct annotation_style. */
extern const struct option annotation_style_options[];

/* The flags of a struct annotator, which every browser has. Settle it once they are parsed. */
extern const struct option annotator_options[];
MUST_USE struct error *annotator_settle(struct annotator *annotator,
					const struct input_settings *input);

/* For struct label_style: the room for a name if the output goes to a terminal, or else 0. */
size_t report_name_width(bool full_names);

/* Settles, by the input's header, how the table looks and what its profile needs. */
MUST_USE struct error *report_plan(struct report_settings *settings, const struct input *input,
				   struct outline *outline, struct profile_options *options);

/* Its part for those flags, once the keys are known. */
MUST_USE struct error *report_plan_analysis(struct report_settings *settings,
					    const struct input *input,
					    const struct outline *outline,
					    struct profile_options *options);

/* Without --stdio or --tui, a terminal that cannot show the browser gets a warning. */
MUST_USE struct error *report_wants_browser(const struct report_settings *settings,
					    struct warnings *warnings, bool *is_wanted);
/* Reads the input, and shows it until the user quits. */
MUST_USE struct error *report_browse(struct input *input, const struct outline *outline,
				     const struct report_settings *settings,
				     struct profile_options options);
/* The same for an input that has its profile. With `first`, it starts in that function's code. */
MUST_USE struct error *report_browse_profile(struct input *input, struct browser *browser,
					     const struct location *first);
