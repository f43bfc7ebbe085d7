#include "cmd/data/buildid_list.h"

#include "binary/files/cache.h"
#include "binary/running_kernel.h"
#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "input/hit_modules.h"

struct listing {
	struct strings lines; /* each once, in the order in which they came */
	const struct header *header;
	bool shows_unknown, says_where;
};

static void line_add(struct listing *listing, const struct build_id *id, struct text path)
{
	AUTO_BUFFER struct buffer line = { 0 };

	build_id_format(id, &line);
	buffer_pad(&line, 0, -2 * BUILD_ID_SIZE_LIMIT);
	buffer_add_char(&line, ' ');
	buffer_add_printable(&line, path);
	size_t count = listing->lines.texts.count;

	if (strings_add(&listing->lines, buffer_text(&line)) != count || !listing->says_where ||
	    !text_starts(path, "/"))
		return;
	AUTO_FREE char *name = text_copy(path);
	struct build_id found = identify_file(name);

	command_say("%s: %s, and it is %sin the cache", name,
		    id->size && build_id_equal(id, &found) ? "the file is this build" :
							     "this build is not at that path",
		    id->size && cache_holds(id, "elf") ? "" : "not ");
}

static void module_list(void *context, struct module *module, unsigned mode)
{
	struct listing *listing = context;
	const struct build_id *id = &module->build_id;

	(void)mode;
	/* In a pipe, it may have come after the mapping. */
	if (!id->size && header_build_id(listing->header, text_of(module->path)))
		id = header_build_id(listing->header, text_of(module->path));
	if (id->size || (listing->shows_unknown && !module_is(module, TRAIT_RUNTIME)))
		line_add(listing, id, text_of(module->path));
}

static struct error *recording_list(const struct buildid_list_settings *settings,
				    struct warnings *warnings, struct buffer *out)
{
	AUTO_INPUT struct input input = { 0 };
	struct error *error = NULL;

	TRY(input_open(&input, &settings->input, warnings, &terminal_progress));
	const struct header *header = input.header;
	struct listing listing = { .header = header,
				   .shows_unknown = settings->with_hits,
				   .says_where = settings->is_verbose };

	/* Without the feature, build-ids can only be among the records. */
	if (settings->with_hits || !header->features[FEATURE_BUILD_ID].present)
		error = hit_modules_find(&input, &(struct hit_sink){ .context = &listing,
								     .take_module = module_list });
	for (size_t i = 0; !settings->with_hits && i < header->build_ids.entries.count; i++) {
		const struct build_id_record *entry = header->build_ids.entries.items[i].pointer;

		line_add(&listing, &entry->build_id, entry->path);
	}
	vector_each(line, &listing.lines.texts)
		buffer_format(out, "%s\n", line->data);
	if (!error && !out->length)
		warnings_add(warnings, "%s holds no build-ids; 'perch inject -b' adds them",
			     reader_name(input.reader));
	strings_free(&listing.lines);
	return error;
}

static struct error *kernel_parts_list(void)
{
	CLEANUP(running_kernel_free) struct running_kernel kernel = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };

	TRY(running_kernel_read(&kernel));
	vector_each(part, &kernel.parts) {
		size_t start = out.length;

		build_id_format(&part->build_id, &out);
		buffer_pad(&out, start, -2 * BUILD_ID_SIZE_LIMIT);
		buffer_format(&out, " %16lx %16lx %s\n", part->start, part->end, part->path);
	}
	return command_print(&out);
}

static struct error *buildid_list_run(void *untyped, struct invocation *invocation)
{
	const struct buildid_list_settings *settings = untyped;
	const char *path = settings->input.path ?: "";
	struct build_id id = settings->kernel ? identify_kernel() : identify_file(path);
	AUTO_BUFFER struct buffer out = { 0 };

	if (settings->kernel_parts)
		return kernel_parts_list();
	if (settings->kernel && !id.size)
		return error_new("cannot find the kernel's build-id in /sys/kernel/notes; is sysfs "
				 "mounted?");
	if (id.size) {
		build_id_format(&id, &out);
		buffer_add_char(&out, '\n');
	} else {
		TRY(recording_list(settings, invocation->warnings, &out));
	}
	return command_print(&out);
}

static const struct option options[] = {
	{ 'H', "with-hits", NULL, "List only the binaries that a sample's stack is in.",
	  OPTION_FIELD(struct buildid_list_settings, with_hits) },
	{ 'k', "kernel", NULL, "Show the build-id of the running kernel.",
	  OPTION_FIELD(struct buildid_list_settings, kernel) },
	{ 'm', "kernel-maps", NULL,
	  "List the running kernel and its modules, with their addresses.",
	  OPTION_FIELD(struct buildid_list_settings, kernel_parts) },
	{ 'v', "verbose", NULL, "Also say whether each binary is on disk, and in the cache.",
	  OPTION_FIELD(struct buildid_list_settings, is_verbose) },
	{ 0 },
};

static const struct option_group groups[] = {
	{ "Input", input_file_options, offsetof(struct buildid_list_settings, input) },
	{ "Options", options },
	{ 0 },
};

const struct command buildid_list_command = {
	.syntax = { .command = "buildid-list", .groups = groups },
	.summary = "List the build-ids of a recording's binaries, or show that of one binary.",
	.examples = "perch buildid-list -H -i perf.data\n",
	.settings_size = sizeof(struct buildid_list_settings),
	.run = buildid_list_run,
};
