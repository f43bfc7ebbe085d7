#include "binary/elf/image.h"
#include "binary/files/cache.h"
#include "binary/files/identify.h"
#include "binary/module.h"
#include "cmd/commands.h"
#include "format/io/reader.h"
#include "record/kcore.h"

struct settings {
	const char *add, *update, *remove, *purge, *missing, *servers, *core;
	unsigned target_pid;
	bool list, purge_all, force, verbose;
} DESIGNATED;

static const struct option options[] = {
	{ 'a', "add", "FILE,...", "Add binaries or debug files, or the binaries of a recording.",
	  SETTING(add) },
	{ 'u', "update", "FILE,...", "Add files in place of those with the same build-ids.",
	  SETTING(update) },
	{ 'k', "kcore", "FILE",
	  "Add a kernel's code and symbols as they are now, from /proc/kcore.", SETTING(core) },
	{ 'r', "remove", "FILE,...", "Remove the entries with these files' build-ids.",
	  SETTING(remove) },
	{ 'p', "purge", "FILE,...", "Remove every build that was added from these paths.",
	  SETTING(purge) },
	{ 'P', "purge-all", NULL, "Remove every entry.", SETTING(purge_all) },
	{ 'l', "list", NULL, "List the entries.", SETTING(list) },
	{ 'M', "missing", "RECORDING", "List the recording's binaries that the cache lacks.",
	  SETTING(missing) },
	{ 0, "target-ns", "PID", "Take the paths as this process sees them, as in a container.",
	  SETTING(target_pid) },
	{ 0, "debuginfod", "URLS",
	  "Download the binaries of a recording that are gone, from here or from DEBUGINFOD_URLS.",
	  SETTING(servers), .implied = "" },
	{ 'f', "force", NULL, "With -k, add a copy even if the cache has one like it.",
	  SETTING(force) },
	{ 'v', "verbose", NULL, "Say what is added and removed.", SETTING(verbose) },
	{ 0 },
};

static struct error *entry_list(void *out, const struct build_id *id, const char *path)
{
	build_id_format(id, out);
	buffer_format_printable(out, " %s\n", path);
	return NULL;
}

struct purge {
	const char *path; /* NULL for all */
	size_t count;
};

static struct error *entry_purge(void *context, const struct build_id *id, const char *path)
{
	struct purge *purge = context;

	if (purge->path && strcmp(purge->path, path) != 0)
		return NULL;
	purge->count++;
	return cache_remove(id);
}

struct job {
	const struct settings *settings;
	struct invocation *invocation;
	const char *root; /* of --target-ns, or NULL */
};

/* Takes the reader. The kernel and the vDSO have no file. */
static void recording_add(const struct job *job, struct reader *reader)
{
	struct warnings *warnings = job->invocation->warnings;
	struct modules *modules = modules_new(&(struct module_options){ .warnings = warnings });

	vector_each(entry, &reader_header(reader)->build_ids.entries) {
		const struct build_id_record *record = entry->pointer;
		AUTO_FREE char *path = text_copy(record->path);

		if (*path == '/' &&
		    warnings_absorb(warnings, cache_add_build(modules, &record->build_id, path,
							      job->settings->servers)))
			job->invocation->status = 1;
	}
	modules_free(modules);
	reader_close(reader);
}

/* `inner` is its real path as the target sees it, and `outer` leads to it from here. */
static struct error *paths_find(const struct job *job, const char *path, char **inner, char **outer)
{
	TRY(path_resolve_in(job->root, path, inner));
	*outer = string_format("%s%s", job->root, *inner);
	return NULL;
}

static struct error *file_store(const struct job *job, const char *path, enum cache_purpose purpose)
{
	AUTO_FREE char *inner = NULL;
	AUTO_FREE char *outer = NULL;
	AUTO_IMAGE struct image *image = NULL;

	if (!job->root)
		return cache_add_file(path, purpose);
	TRY(paths_find(job, path, &inner, &outer));
	TRY(image_open_path(outer, &image));
	if (!image->build_id.size)
		return error_new("%s has no build-id: link it with -Wl,--build-id", path);
	return cache_add_image(image, inner, purpose);
}

static struct error *file_add(const struct job *job, const char *path)
{
	struct error *error = file_store(job, path, CACHE_FOR_USER);
	struct reader *reader;
	struct stat status;

	if (!error || stat(path, &status) || !S_ISREG(status.st_mode) ||
	    warnings_absorb(NULL, reader_open(path, job->invocation->warnings, &reader)))
		return error;
	error_free(error);
	recording_add(job, reader);
	return NULL;
}

static struct error *file_update(const struct job *job, const char *path)
{
	return file_store(job, path, CACHE_REPLACING);
}

static struct error *file_remove(const struct job *job, const char *path)
{
	AUTO_FREE char *inner = NULL;
	AUTO_FREE char *outer = NULL;

	if (job->root)
		TRY(paths_find(job, path, &inner, &outer));
	struct build_id id = identify_file(outer ?: path);

	if (!id.size)
		return error_new("cannot read a build-id from %s: remove it by path, with -p",
				 path);
	return error_prefix(cache_remove(&id), "cannot remove %s", path);
}

static struct error *file_purge(const struct job *job, const char *path)
{
	/* The file itself may be gone. */
	struct text name = text_basename(text_of(path));
	AUTO_FREE char *folder = string_format("%.*s.", (int)(name.data - path), path);
	AUTO_FREE char *real_folder = job->root ? NULL : realpath(folder, NULL);
	AUTO_FREE char *real = job->root ? NULL : realpath(path, NULL);

	if (job->root)
		error_free(path_resolve_in(job->root, path, &real));
	if (!real && real_folder && path[0] != '[')
		real = string_format("%s/%s", real_folder[1] ? real_folder : "", name.data);
	struct purge purge = { real ? real : path };

	TRY(cache_each(entry_purge, &purge));
	return purge.count ? NULL :
			     error_new("%s is not in the build-id cache: -l lists what is", path);
}

/* One file that fails does not stop the others. */
static void files_apply(const struct job *job, const char *list,
			struct error *(*apply)(const struct job *, const char *), const char *done)
{
	struct text rest = text_of(list ? list : ""), piece;

	while (text_split(&rest, ',', &piece)) {
		AUTO_FREE char *path = text_copy(piece);

		if (warnings_absorb(job->invocation->warnings, apply(job, path)))
			job->invocation->status = 1;
		else if (job->settings->verbose)
			command_say("%s %s", done, path);
	}
}

static struct error *missing_list(const char *recording, struct warnings *warnings,
				  struct buffer *out)
{
	static const char *const files[] = { "elf", "vdso", "kallsyms" };
	struct reader *reader;

	TRY(reader_open(recording, warnings, &reader));
	vector_each(entry, &reader_header(reader)->build_ids.entries) {
		const struct build_id_record *record = entry->pointer;
		AUTO_FREE char *path = text_copy(record->path);
		bool found = false;

		for (size_t i = 0; !found && i < COUNT_OF(files); i++)
			found = cache_holds(&record->build_id, files[i]);
		if (!found)
			entry_list(out, &record->build_id, path);
	}
	reader_close(reader);
	return NULL;
}

static struct error *core_add(const struct settings *settings)
{
	AUTO_FREE char *folder = NULL;

	TRY(error_prefix(kcore_cache_add(settings->core, settings->force, &folder), "--kcore"));
	if (settings->verbose)
		command_say("the kernel's code is in %s", folder);
	return NULL;
}

static struct error *buildid_cache_run(void *untyped, struct invocation *invocation)
{
	const struct settings *settings = untyped;
	AUTO_BUFFER struct buffer out = { 0 };
	AUTO_FREE char *root =
		settings->target_pid ? string_format("/proc/%u/root", settings->target_pid) : NULL;
	struct job job = { settings, invocation, root };

	if (settings->servers && *settings->servers)
		setenv("DEBUGINFOD_URLS", settings->servers, true);
	if (!settings->add && !settings->update && !settings->remove && !settings->purge &&
	    !settings->missing && !settings->list && !settings->purge_all && !settings->core)
		return error_new(
			"buildid-cache has nothing to do: give -a, -u, -k, -r, -p, -P, -l or -M");
	files_apply(&job, settings->add, file_add, "added");
	files_apply(&job, settings->remove, file_remove, "removed");
	files_apply(&job, settings->purge, file_purge, "purged");
	if (settings->purge_all)
		TRY(cache_each(entry_purge, &(struct purge){ 0 }));
	files_apply(&job, settings->update, file_update, "updated");
	if (settings->core)
		TRY(core_add(settings));
	if (settings->missing)
		TRY(missing_list(settings->missing, invocation->warnings, &out));
	if (settings->list)
		TRY(cache_each(entry_list, &out));
	return command_print(&out);
}

const struct command buildid_cache_command = {
	.syntax = { .command = "buildid-cache",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Keep copies of binaries, by build-id, for later reports.",
	.examples = "perch buildid-cache -a ./server,./server.debug\n"
		    "perch buildid-cache -M perf.data\n",
	.settings_size = sizeof(struct settings),
	.run = buildid_cache_run,
};
