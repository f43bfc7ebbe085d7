#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"
#include "cmd/commands.h"
#include "cmd/report/input_options.h"
#include "fleet/selection.h"
#include "fleet/tables.h"
#include "fleet/upload.h"

#define HOST_KEY "host="
#define RETRY_LIMIT 100
/* The wait doubles from a second, so many times. */
#define DOUBLING_LIMIT 6

struct settings {
	struct input_settings input;
	const char *url, *cluster;
	bool creates_tables, removes, is_quiet;
	unsigned retries;
} DESIGNATED;

static const struct option options[] = {
	{ 0, "to", "URL",
	  "ClickHouse's HTTP interface, such as https://HOST:8443/?database=NAME. The user and "
	  "password are in CLICKHOUSE_USER, and CLICKHOUSE_PASSWORD or CLICKHOUSE_PASSWORD_FILE.",
	  SETTING(url) },
	{ 0, "label", "KEY=VALUE",
	  "A label to choose the samples by. host is the recording's own unless it is given.",
	  OPTION_PARSER(input_add_label) },
	{ 0, "remove", NULL, "Delete each file once the server has confirmed it.",
	  SETTING(removes) },
	{ 0, "retries", "N",
	  "Try again N times, after about 1, 2, 4... seconds, if the server fails. The default is "
	  "3.",
	  SETTING(retries) },
	{ 0, "init", NULL, "Make the tables that are missing.", SETTING(creates_tables) },
	{ 0, "cluster", "NAME",
	  "With --init: make them as a shard of this cluster. Do it on each of its servers.",
	  SETTING(cluster) },
	{ 'f', "force", NULL, "Read files that another user owns.", SETTING(input.force) },
	{ 'q', "quiet", NULL, "Print only warnings and errors.", SETTING(is_quiet) },
	{ 0 },
};

_Static_assert(!offsetof(struct settings, input), "input_add_label() gets the settings");

/* Sorts them too. */
static struct error *labels_check(struct input_settings *settings)
{
	vector_sort_values(&settings->labels);
	for (size_t i = 1; i < settings->labels.count; i++) {
		const char *a = settings->labels.items[i - 1], *b = settings->labels.items[i];

		if (strcmp(a, b) != 0 && text_equal(label_key(a), label_key(b)))
			return error_new("--label: %s and %s have the same key; give it one value",
					 a, b);
	}
	return NULL;
}

/* The host's comes first. Returns its value, or NULL if there is none. */
static const char *labels_gather(const struct input *input, const struct input_settings *given,
				 struct strings *labels)
{
	struct text hostname = header_feature_text(input->header, FEATURE_HOSTNAME);
	AUTO_FREE char *recorded =
		hostname.length ? string_format(HOST_KEY "%.*s", TEXT_ARGS(hostname)) : NULL;
	const char *host = recorded;

	vector_each(label, &given->labels)
		host = text_starts(text_of(*label), HOST_KEY) ? *label : host;
	host = host ? strings_intern(labels, text_of(host)) + strlen(HOST_KEY) : NULL;
	vector_each(label, &given->labels)
		strings_add(labels, text_of(*label));
	return host;
}

/*
 * The start of a file has another digest than the whole, so its samples would count again. The
 * kernel grants no lease on a file that is open for writing.
 */
static struct error *finished_check(const char *path)
{
	AUTO_CLOSE int fd = -1;

	error_free(file_open_regular(path, &fd));
	/* A writer that comes during the lease causes a signal, and this one is ignored. */
	if (fd >= 0 && !fcntl(fd, F_SETSIG, SIGURG) && fcntl(fd, F_SETLEASE, F_RDLCK) &&
	    errno == EAGAIN)
		return error_new("%s is still being written; push it when it is complete", path);
	return NULL;
}

static struct error *bundle_read(struct bundle *bundle, struct input *input, time_t changed)
{
	TRY(input_decode_trace(input, NULL));
	struct sink sink = bundle_begin(bundle, input->header, input->workers, input->max_stack);

	TRY(input_replay(input, &sink));
	profile_finish(bundle->profile, input->replay, input->workers);
	return error_prefix(bundle_finish(bundle, changed), "%s", input->name);
}

static struct error *upload_insist(struct upload *upload, unsigned retries)
{
	for (unsigned tries = 0;; tries++) {
		struct error *error = upload_try(upload);

		if (!error || error->code != SERVER_MAY_RECOVER || tries == retries)
			return error;
		error_free(error);
		/* By chance from half to all of it, or a fleet would come back all at once. */
		uint64_t half = NS_PER_SECOND / 2 << MIN_OF(tries, DOUBLING_LIMIT);
		uint64_t wait = half + hash_pair(clock_now(CLOCK_REALTIME), tries) % half;

		nanosleep(&(struct timespec){ (time_t)(wait / NS_PER_SECOND),
					      (long)(wait % NS_PER_SECOND) },
			  NULL);
	}
}

/* A new recording may have taken the name meanwhile, or another push may have removed the file. */
static struct error *pushed_remove(const char *path, const struct stat *pushed)
{
	struct stat now;

	if (!stat(path, &now) && (now.st_ino != pushed->st_ino || now.st_size != pushed->st_size ||
				  memcmp(&now.st_mtim, &pushed->st_mtim, sizeof(now.st_mtim)) != 0))
		return error_new("%s has changed since it was read, so it is kept; push it again",
				 path);
	if (unlink(path) && errno != ENOENT)
		return error_system(errno, "pushed %s, but cannot remove it", path);
	return NULL;
}

struct job {
	struct settings *settings;
	struct warnings *warnings;
	struct server *server;
	bool has_server_failed;
};

static struct error *file_push(struct job *job, const char *path)
{
	static const char *const outcomes[] = { [UPLOAD_NEW] = "pushed",
						[UPLOAD_KNOWN] = "the server already has",
						[UPLOAD_RELABELLED] = "changed the labels of" };
	struct settings *settings = job->settings;
	AUTO_INPUT struct input input = { 0 };
	CLEANUP(bundle_free) struct bundle bundle = { 0 };
	CLEANUP(strings_free) struct strings labels = { 0 };
	AUTO_BUFFER struct buffer lines = { 0 };
	struct input_settings reading = settings->input;
	struct stat status;
	bool is_named = strcmp(path, "-") && !stat(path, &status);

	reading.path = path;
	reading.labels.count = 0;
	reading.shows_native = true; /* a query folds */
	if (!*path)
		return error_new("a recording's name is empty");
	TRY(finished_check(path));
	TRY(input_open(&input, &reading, job->warnings, &terminal_progress));
	input.states_losses = !settings->is_quiet;
	TRY(bundle_read(&bundle, &input, is_named ? status.st_mtime : time(NULL)));
	/* An idle machine makes such files, and that is no failure. */
	if (!bundle.samples) {
		warnings_add(job->warnings, "%s holds no samples, so it is not pushed%s",
			     input.name, settings->removes ? " or removed" : "");
		return NULL;
	}
	struct upload upload = { job->server,
				 &bundle,
				 input_quality(&input),
				 input_is_damaged(&input),
				 labels_gather(&input, &settings->input, &labels),
				 &labels };
	struct error *error = upload_insist(&upload, settings->retries);

	job->has_server_failed = error;
	TRY(error_prefix(error, "cannot push %s", input.name));
	quality_format(upload.quality, "", &lines);
	if (!settings->is_quiet)
		command_say("%s %s: %s", outcomes[upload.outcome], input.name,
			    buffer_string(&lines));
	return settings->removes && is_named ? pushed_remove(path, &status) : NULL;
}

/* A bad file does not hold up the others, but a failed server does. */
static struct error *files_push(struct job *job, struct invocation *invocation)
{
	const struct settings *settings = job->settings;

	TRY(error_prefix(server_open(settings->url, &job->server), "--to"));
	if (settings->creates_tables) {
		TRY(tables_create(job->server, settings->cluster));
		if (!settings->is_quiet)
			command_say("%s has the tables%s", server_name(job->server),
				    settings->cluster ? "; each server of the cluster needs them" :
							"");
	}
	for (char **path = invocation->operands; *path; path++) {
		struct error *error = file_push(job, *path);

		if (error && (job->has_server_failed || !path[1]))
			return error;
		command_warn(job->warnings);
		if (error) {
			command_say("%s", error->message);
			invocation->status = 1;
		}
		error_free(error);
	}
	return NULL;
}

static struct error *push_run(void *context, struct invocation *invocation)
{
	struct settings *settings = context;
	struct job job = { settings, invocation->warnings };

	if (!settings->url)
		return error_new("push needs a server, and has no default; add --to URL");
	if (settings->cluster && !settings->creates_tables)
		return error_new("--cluster is for making the tables; add --init, or leave it out");
	if (!*invocation->operands && !settings->creates_tables)
		return error_new("there is nothing to push; name some recordings, or add --init");
	if (settings->retries > RETRY_LIMIT)
		return error_new("--retries: the limit is %d", RETRY_LIMIT);
	if (settings->input.no_inline || settings->input.full_paths)
		return error_new("%s is for showing samples, not for storing them; leave it out",
				 settings->input.no_inline ? "--no-inline" : "--full-source-path");
	TRY(labels_check(&settings->input));
	struct error *error = files_push(&job, invocation);

	server_close(job.server);
	return error;
}

static void push_release(void *settings)
{
	input_settings_free(&((struct settings *)settings)->input);
}

const struct command push_command = {
	.syntax = { .command = "push",
		    .groups = (const struct option_group[]){ { "Options", options },
							     { "Names and stacks",
							       input_name_options },
							     { 0 } } },
	.summary = "Store recordings in ClickHouse, for a view of many machines.",
	.operands = "FILE...",
	.examples = "perch push --to http://db:8123 --init\n"
		    "perch push --to http://db:8123 --label version=2 --remove perf.data.2*\n"
		    "perch flame --from http://db:8123 --since 1h --label version=2",
	.settings_size = sizeof(struct settings),
	.defaults = &(const struct settings){ .retries = 3 },
	.run = push_run,
	.release = push_release,
};
