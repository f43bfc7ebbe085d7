#include <sys/utsname.h>

#include "binary/identify.h"
#include "cmd/commands.h"
#include "cmd/hits.h"
#include "cmd/rewrite.h"

/* The output is in time order, so a round may end anywhere. Readers hold two in memory. */
#define ROUND_SIZE (4 * MIB)

struct settings {
	struct input_settings input;
	const char *output;
	bool build_ids, all_build_ids;
};

struct inject {
	struct rewrite rewrite;
	struct buffer announcements; /* BUILD_ID records, for before the next record */
	uint64_t round_start;
};

static bool kernel_is_running(const struct header *header)
{
	struct text release = header_feature_text(header, FEATURE_OSRELEASE);
	struct utsname names;

	return !uname(&names) && text_is(release, names.release);
}

static struct build_id build_id_find(const struct header *header, struct module *module)
{
	if (module->build_id.size || module->kind == MODULE_FILE)
		return module_build_id(module);
	if (!kernel_is_running(header))
		return module->build_id;
	if (module->kind == MODULE_KERNEL_MODULE && module->name[0] == '[') {
		AUTO_FREE char *name = text_copy(
			(struct text){ module->name + 1, strcspn(module->name + 1, "]") });

		return identify_kernel_module(name);
	}
	return module->kind == MODULE_KERNEL ? identify_kernel() : module_build_id(module);
}

static void module_announce(void *context, struct module *module, unsigned mode)
{
	struct inject *inject = context;
	struct header *header = inject->rewrite.input.header;
	struct text path = text_of(module->path);

	if (header_build_id(header, path))
		return;
	struct build_id_record entry = { (uint16_t)mode, UINT32_MAX, build_id_find(header, module),
					 path };

	if (!entry.build_id.size)
		return;
	header_add_build_id(header, &entry);
	if (!inject->rewrite.draft.temporary)
		build_id_record_encode(&entry, &inject->announcements);
}

static struct error *round_end(struct inject *inject)
{
	if (writer_size(inject->rewrite.writer) == inject->round_start)
		return NULL;
	TRY(writer_end_round(inject->rewrite.writer));
	inject->round_start = writer_size(inject->rewrite.writer);
	return writer_flush(inject->rewrite.writer);
}

static struct error *record_write(void *context, const struct record *record)
{
	struct inject *inject = context;
	struct writer *writer = inject->rewrite.writer;

	TRY(writer_add(writer, inject->announcements.data, inject->announcements.length));
	inject->announcements.length = 0;
	if (record->type != RECORD_FINISHED_ROUND)
		TRY(rewrite_add(&inject->rewrite, record));
	return writer_size(writer) - inject->round_start >= ROUND_SIZE ? round_end(inject) : NULL;
}

static struct error *input_pause(void *context)
{
	return round_end(context);
}

static struct error *inject_write(struct inject *inject, const struct settings *settings,
				  struct warnings *warnings)
{
	struct hit_sink sink = { inject, settings->all_build_ids, module_announce, record_write,
				 input_pause };

	TRY(rewrite_open(&inject->rewrite, &settings->input, settings->output, warnings));
	if (settings->build_ids || settings->all_build_ids)
		TRY(hits_find(&inject->rewrite.input, &sink));
	else
		TRY(rewrite_copy(&inject->rewrite, NULL, NULL));
	return rewrite_finish(&inject->rewrite);
}

static struct error *inject_run(void *settings, struct invocation *invocation)
{
	struct inject inject = { 0 };
	struct error *error = inject_write(&inject, settings, invocation->warnings);

	rewrite_close(&inject.rewrite);
	buffer_free(&inject.announcements);
	return error;
}

static const struct option options[] = {
	{ 'i', "input", "FILE", "Read this recording (default: standard input).",
	  OPTION_FIELD(struct settings, input.path) },
	{ 'o', "output", "FILE", "Write this file (default: standard output, in pipe format).",
	  OPTION_FIELD(struct settings, output) },
	{ 'b', "build-ids", NULL, "Add the build-id of each binary that a sample's stack is in.",
	  OPTION_FIELD(struct settings, build_ids) },
	{ 0, "buildid-all", NULL, "Add the build-id of each binary that is mapped.",
	  OPTION_FIELD(struct settings, all_build_ids) },
	{ 'f', "force", NULL, "Read files that another user owns.",
	  OPTION_FIELD(struct settings, input.force) },
	{ 0 },
};

const struct command inject_command = {
	.syntax = { "inject", (const struct option_group[]){ { "Options", options }, { 0 } },
		    "-B --mmap2-buildids --mmap2-buildid-all -j --jit -k --vmlinux -s --sched-stat "
		    "-v --verbose --guest-data --guestmount --ignore-vmlinux --itrace --kallsyms "
		    "--known-build-ids --strip --vm-time-correlation" },
	.summary = "Copy a recording, adding build-ids.",
	.examples = "perch record -o - -- make | perch inject -b -o perf.data\n",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .input.path = "-", .output = "-" },
	.run = inject_run,
};
