#include "input/tarball.h"

#include <errno.h>
#include <glob.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "binary/files/cache.h"
#include "input/hit_modules.h"

#define SYMBOLS_NAME "perf.symbols.tar.bz2"
#define LISTING_SIZE_LIMIT (64 * MIB)

/* The descriptors become its standard input and output. `words` ends with NULL. */
static struct error *tar_run(const char *const *words, int in, int out)
{
	posix_spawn_file_actions_t actions;
	int status = 0;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
	lseek(in, 0, SEEK_SET);
	int code = posix_spawnp(&pid, "tar", &actions, NULL, (char *const *)words, environ);

	posix_spawn_file_actions_destroy(&actions);
	if (code)
		return error_advise(error_system(code, "cannot run tar"), "install tar and bzip2");
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return status ? error_new("tar has failed, as it says above") : NULL;
}

#define TAR(in, out, ...) tar_run((const char *const[]){ "tar", __VA_ARGS__, NULL }, in, out)

static struct error *cache_get(char **folder)
{
	*folder = cache_folder();
	return *folder ? NULL :
			 error_new("there is no build-id cache: set HOME or PERF_BUILDID_DIR");
}

struct packing {
	char *cache;
	struct warnings *warnings;
	struct strings members; /* within the cache */
};

static void packing_free(struct packing *packing)
{
	free(packing->cache);
	strings_free(&packing->members);
}

static void module_pack(void *context, struct module *module, unsigned mode)
{
	struct packing *packing = context;
	struct build_id id = module_build_id(module);

	(void)mode;
	if (!id.size)
		return;
	warnings_absorb(packing->warnings, module_add_to_cache(module));
	AUTO_FREE char *debug = build_id_path(DEBUG_FOLDER, &id, ".debug");

	if (!access(debug, R_OK))
		warnings_absorb(packing->warnings, cache_add_file(debug, CACHE_FOR_RECORDING));
	AUTO_FREE char *link = build_id_path(packing->cache, &id, "");
	AUTO_FREE char *entry = realpath(link, NULL);
	AUTO_FREE char *cache = realpath(packing->cache, NULL);

	if (!entry || !cache || !text_starts(text_of(entry), cache) ||
	    entry[strlen(cache)] != '/') {
		warnings_add(
			packing->warnings,
			"the recorded build of %s is neither there nor in the build-id cache, so "
			"it is left out",
			module->path);
		return;
	}
	strings_add(&packing->members, text_of(link + strlen(packing->cache) + 1));
	strings_add(&packing->members, text_of(entry + strlen(cache) + 1));
}

/* Both kinds are as private as a recording, since the kernel's symbols give its addresses away. */
static struct error *symbols_pack(const struct packing *packing, const char *path)
{
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_CLOSE int list = -1;

	TRY(file_open_scratch(&list));
	vector_each(member, &packing->members.texts)
		TRY(file_write(list, "the list for tar", member->data, member->length + 1));
	TRY(atomic_file_open(&file, path, 0600));
	TRY(TAR(list, file.fd, "-cjf", "-", "-C", packing->cache, "--null", "-T", "-"));
	return atomic_file_publish(&file, false);
}

/* `scratch` holds SYMBOLS_NAME. */
static struct error *both_pack(const char *recording, const char *scratch, const char *path)
{
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_FREE char *real = realpath(recording, NULL);

	if (!real)
		return error_system(errno, "cannot open %s", recording);
	AUTO_FREE char *folder = path_beside(real, ".");
	AUTO_FREE char *member = string_format("--add-file=%s", text_basename(text_of(real)).data);

	TRY(atomic_file_open(&file, path, 0600));
	TRY(TAR(file.fd, file.fd, "-cjf", "-", "-C", folder, member, "-C", scratch, SYMBOLS_NAME));
	return atomic_file_publish(&file, false);
}

static struct error *all_pack(const struct packing *packing, const char *recording, char **path)
{
	AUTO_FREE char *scratch = NULL;
	time_t now = time(NULL);
	struct utsname names = { 0 };
	struct tm local = { 0 };
	char stamp[32] = "";

	uname(&names);
	strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
	*path = string_format("perf.all-%s-%s.tar.bz2", names.nodename, stamp);
	TRY(folder_make_scratch(&scratch));
	AUTO_FREE char *symbols = string_format("%s/" SYMBOLS_NAME, scratch);
	struct error *error =
		symbols_pack(packing, symbols) ?: both_pack(recording, scratch, *path);

	unlink(symbols);
	rmdir(scratch);
	return error;
}

struct error *tarball_pack(struct input *input, bool adds_recording, char **path)
{
	CLEANUP(packing_free) struct packing packing = { .warnings = input->warnings };

	TRY(cache_get(&packing.cache));
	TRY(hit_modules_find(
		input, &(struct hit_sink){ .context = &packing, .take_module = module_pack }));
	if (!packing.members.texts.count) {
		struct error *error = error_new(
			"the samples of %s fell in no binary that has a build-id and is still here",
			input->name);

		return error_with_perfs_status(
			1, error_in_perfs_words(error, "perf archive: no build-ids found"));
	}
	if (adds_recording)
		return all_pack(&packing, input->settings->path, path);
	*path = string_format("%s.tar.bz2", input->settings->path);
	return symbols_pack(&packing, *path);
}

static struct error *archive_find(char **path)
{
	glob_t found = { 0 };
	struct error *error = NULL;

	glob("perf*.tar.bz2", 0, NULL, &found);
	if (found.gl_pathc == 1)
		*path = string_copy(found.gl_pathv[0]);
	else
		error = error_new("%zu files here are named perf*.tar.bz2; name the one to unpack",
				  found.gl_pathc);
	globfree(&found);
	return error;
}

static struct error *members_list(int fd, struct buffer *out)
{
	AUTO_CLOSE int listing = -1;

	TRY(file_open_scratch(&listing));
	TRY(TAR(fd, listing, "-tjf", "-"));
	lseek(listing, 0, SEEK_SET);
	return file_read_open(listing, "the list from tar", LISTING_SIZE_LIMIT, out);
}

static struct error *symbols_unpack(int fd)
{
	AUTO_FREE char *cache = NULL;

	TRY(cache_get(&cache));
	if (mkdir(cache, 0755) && errno != EEXIST)
		return error_system(errno, "cannot make %s", cache);
	return TAR(fd, STDOUT_FILENO, "-xvjf", "-", "--no-same-owner", "--no-same-permissions",
		   "-C", cache);
}

/* Whether the members are one recording, which may be a folder, and then SYMBOLS_NAME. */
static bool members_are_all(struct text members)
{
	struct text first = { members.data, strcspn(members.data, "/\n") }, line, top;

	if (!first.length || text_starts(first, ".") || !text_ends(members, "\n" SYMBOLS_NAME "\n"))
		return false;
	members.length -= strlen(SYMBOLS_NAME "\n");
	while (text_split(&members, '\n', &line))
		if (!text_split(&line, '/', &top) || !text_equal(top, first))
			return false;
	return true;
}

struct error *tarball_unpack(const char *given)
{
	AUTO_FREE char *path = given ? string_copy(given) : NULL;
	AUTO_BUFFER struct buffer members = { 0 };
	AUTO_CLOSE int fd = -1;

	if (!path)
		TRY(archive_find(&path));
	TRY(file_open_regular(path, &fd));
	TRY(error_prefix(members_list(fd, &members), "cannot read %s", path));
	if (text_starts(text_of(buffer_string(&members)), ".build-id/"))
		return symbols_unpack(fd);
	if (!members_are_all(buffer_text(&members)))
		return error_new("%s holds other files than those of 'perf archive', so it is not "
				 "unpacked; 'tar -tf' lists them",
				 path);
	/* As when recording, a file that is in the way becomes NAME.old. */
	TRY(TAR(fd, STDOUT_FILENO, "-xvjf", "-", "--no-same-owner", "--no-same-permissions",
		"--backup=simple", "--suffix=.old"));
	file_close(&fd);
	TRY(file_open_regular(SYMBOLS_NAME, &fd));
	return symbols_unpack(fd);
}
