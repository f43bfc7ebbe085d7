#include "view/events/kmem.h"
#include "cmd/commands.h"
#include "cmd/events/tracepoints.h"
#include "cmd/report/input_options.h"

static const char *const tracepoints[] = {
	[KMEM_SLAB] = "kmem:kmalloc kmem:kmalloc_node kmem:kfree kmem:kmem_cache_alloc "
		      "kmem:kmem_cache_alloc_node kmem:kmem_cache_free",
	[KMEM_PAGE] = "kmem:mm_page_free kmem:mm_page_alloc",
};

struct recorder_settings {
	struct record_settings record;
	bool follows[KMEM_ALLOCATOR_COUNT];
} DESIGNATED;

static const struct option recorder_options[] = {
	{ 0, "slab", NULL, "Record the slab allocator, as is done without --page.",
	  OPTION_FIELD(struct recorder_settings, follows[KMEM_SLAB]) },
	{ 0, "page", NULL, "Record the page allocator, with the kernel's stacks.",
	  OPTION_FIELD(struct recorder_settings, follows[KMEM_PAGE]) },
	{ 0 },
};

static struct error *kmem_record_run(void *context, struct invocation *invocation)
{
	struct recorder_settings *settings = context;
	struct target_options *target = &settings->record.target;
	AUTO_BUFFER struct buffer list = { 0 };

	settings->follows[KMEM_SLAB] |= !settings->follows[KMEM_PAGE];
	for (size_t i = 0; i < KMEM_ALLOCATOR_COUNT; i++)
		if (settings->follows[i])
			TRY(tracepoints_choose(tracepoints[i], "it needs CONFIG_EVENT_TRACING",
					       &list));
	/* Only the last of them has no field for its caller. perf looks for it by its name. */
	if (settings->follows[KMEM_PAGE])
		buffer_add_string(&list, "/call-graph=fp,name='kmem:mm_page_alloc'/");
	target->all_cpus |= !target->pids && !target->tids && !target->trees && !target->cpus;
	return tracepoints_record(&settings->record, buffer_string(&list), invocation);
}

struct settings {
	struct input_settings input;
	struct kmem kmem;
	struct kmem_style style;
	/* A bit for the latest of --slab and --page, and of --caller and --alloc; or 0. */
	unsigned allocators, groupings;
} DESIGNATED;

#define DEFINE_CHOOSER(name, wanted, latest, which)                                                \
	static struct error *name##_choose(void *context, const char *value)                       \
	{                                                                                          \
		struct settings *settings = context;                                               \
                                                                                                   \
		(void)value;                                                                       \
		settings->kmem.wanted[which] = true;                                               \
		settings->latest = 1U << (which);                                                  \
		return NULL;                                                                       \
	}

DEFINE_CHOOSER(slab, follows, allocators, KMEM_SLAB)
DEFINE_CHOOSER(page, follows, allocators, KMEM_PAGE)
DEFINE_CHOOSER(caller, fills, groupings, KMEM_BY_CALLER)
DEFINE_CHOOSER(allocation, fills, groupings, KMEM_BY_ALLOCATION)

static bool is_chosen(unsigned latest, size_t which)
{
	return !latest || latest >> which & 1;
}

static struct error *sort_parse(void *context, const char *value)
{
	struct settings *settings = context;

	for (size_t allocator = 0; allocator < KMEM_ALLOCATOR_COUNT; allocator++)
		for (size_t i = 0; i < KMEM_GROUPING_COUNT; i++)
			if (is_chosen(settings->allocators, allocator) &&
			    is_chosen(settings->groupings, i))
				settings->style.sort[allocator][i] = value;
	return NULL;
}

static struct error *lines_parse(void *context, const char *value)
{
	struct settings *settings = context;

	for (size_t i = 0; i < KMEM_GROUPING_COUNT; i++)
		if (is_chosen(settings->groupings, i))
			TRY(option_positive(text_of(value), UINT64_MAX, &settings->style.lines[i]));
	return NULL;
}

static const struct option stat_options[] = {
	{ 0, "slab", NULL, "Show the slab allocator, as is done without --page.",
	  OPTION_PARSER(slab_choose) },
	{ 0, "page", NULL, "Show the page allocator.", OPTION_PARSER(page_choose) },
	{ 0, "caller", NULL, "Add a table with a row for each call site.",
	  OPTION_PARSER(caller_choose) },
	{ 0, "alloc", NULL, "Add a table with a row for each address.",
	  OPTION_PARSER(allocation_choose) },
	{ 's', "sort", "KEYS",
	  "Sort the table that the flags before this one name, or else all. The keys are callsite, "
	  "bytes and hit; for --slab also ptr, pingpong and frag; for --page also page, order, "
	  "migtype and gfp.",
	  OPTION_PARSER(sort_parse) },
	{ 'l', "line", "N", "Show only the first N rows of it.", OPTION_PARSER(lines_parse) },
	{ 0, "live", NULL, "Show only the pages that were never freed.", SETTING(kmem.is_live) },
	{ 0, "raw-ip", NULL, "Show call sites as addresses.", SETTING(style.shows_addresses) },
	{ 0, "time", "RANGES", "Only these times, as in report.", SETTING(input.times) },
	{ 0, "kallsyms", "FILE", "Take the kernel's symbols from here.", SETTING(input.kallsyms) },
	{ 0, "vmlinux", "FILE", "The same, from the kernel's image.", SETTING(input.vmlinux) },
	{ 'v', "verbose", NULL, "Accepted, as by perf.", .type = OPTION_IGNORED },
	{ 0 },
};

static struct error *kmem_stat_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	struct kmem *kmem = &settings->kmem;
	AUTO_INPUT struct input input = { 0 };

	kmem->follows[KMEM_SLAB] |= !kmem->follows[KMEM_PAGE];
	if (kmem->is_live && !kmem->follows[KMEM_PAGE])
		return error_new("--live is for pages; add --page");
	for (enum kmem_allocator allocator = 0; allocator < KMEM_ALLOCATOR_COUNT; allocator++)
		for (size_t i = 0; kmem->follows[allocator] && i < KMEM_GROUPING_COUNT; i++)
			TRY(kmem_sort_check(allocator, settings->style.sort[allocator][i] ?: ""));
	TRY(input_open(&input, &settings->input, invocation->warnings, &terminal_progress));
	TRY(kmem_open(kmem, input.header));
	struct sink sink = kmem_sink(kmem);

	TRY(input_replay(&input, &sink));
	return kmem_print(kmem, &settings->style);
}

static void kmem_stat_release(void *settings)
{
	kmem_free(&((struct settings *)settings)->kmem);
}

static const struct command kmem_record_command = {
	.syntax = { .command = "kmem record",
		    .groups = (const struct option_group[]){ { "Allocators", recorder_options },
							     { 0 } } },
	.summary = "Record the kernel's allocations on all CPUs, or those of -p, -t or -C.",
	.settings_size = sizeof(struct recorder_settings),
	.run = kmem_record_run,
	.base = &record_command,
};

static const struct command kmem_stat_command = {
	.syntax = {
		.command = "kmem stat",
		.groups = (const struct option_group[]){
			{ "Output", stat_options },
			{ "Input", input_file_options, offsetof(struct settings, input) },
			{ 0 },
		},
	},
	.summary = "Show how much the kernel allocated and freed, and where.",
	.settings_size = sizeof(struct settings),
	.run = kmem_stat_run,
	.release = kmem_stat_release,
};

const struct command kmem_command = {
	.syntax.command = "kmem",
	.summary = "Show what the kernel's memory allocators did.",
	.operands = "COMMAND",
	.examples = "perch kmem record --slab --page -- make\n"
		    "perch kmem stat --caller --sort bytes -l 20\n"
		    "perch kmem stat --page --live --caller",
	.subcommands =
		(const struct command *const[]){ &kmem_record_command, &kmem_stat_command, NULL },
};
