#include "view/scripting/interpreter.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/containers/vector.h"
#include "base/os/file.h"
#include "view/python_modules.h"

#define QUESTION_SIZE_LIMIT 4096

/*
 * Reads the first batch, which is the source of perch's modules, and runs the host. The current
 * folder leaves the path first, so that no file in it stands in for a module of Python's.
 */
static const char bootstrap[] =
	"import sys\n"
	"if sys.version_info < (3, 9): sys.exit('perch: scripts need Python 3.9 or later')\n"
	"sys.path[:] = filter(None, sys.path)\n"
	"import pickle\n"
	"messages = open(int(sys.argv[1]), 'rb')\n"
	"messages.read(8)\n"
	"sources = dict(pickle.load(messages))\n"
	"host = {'__name__': 'perch_host'}\n"
	"exec(compile(sources.pop('host'), '<perch host>', 'exec'), host)\n"
	"host['main'](sources, messages, int(sys.argv[2]), sys.argv[3:])\n";

static void modules_send(struct interpreter *interpreter)
{
	static const char *const modules[][2] = { PYTHON_MODULES };
	AUTO_BUFFER struct buffer out = { 0 };

	for (size_t i = 0; i < COUNT_OF(modules); i++) {
		message_open(&out, modules[i][0]);
		pickle_string(&out, modules[i][1]);
		pickle_close(&out);
	}
	interpreter_send(interpreter, &out);
}

static struct error *python_spawn(pid_t *pid, char *const *words, int messages, int questions,
				  bool shares_input)
{
	const char *python = getenv("PERCH_PYTHON");
	AUTO_FREE char *first = string_format("%d", messages);
	AUTO_FREE char *second = string_format("%d", questions);
	AUTO_VECTOR VECTOR(const char *) line = { 0 };
	posix_spawn_file_actions_t actions;

	python = python && *python ? python : "python3";
	for (const char *const *word =
		     (const char *[]){ python, "-c", bootstrap, first, second, 0 };
	     *word; word++)
		vector_push(&line, *word);
	do
		vector_push(&line, *words);
	while (*words++);
	posix_spawn_file_actions_init(&actions);
	/* Copying a descriptor onto itself lets it outlive the exec. */
	posix_spawn_file_actions_adddup2(&actions, messages, messages);
	posix_spawn_file_actions_adddup2(&actions, questions, questions);
	if (!shares_input)
		posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	int code = posix_spawnp(pid, python, &actions, NULL, (char **)line.items, environ);

	posix_spawn_file_actions_destroy(&actions);
	if (!code)
		return NULL;
	*pid = 0;
	return error_advise(error_system(code, "cannot run %s", python),
			    "install Python 3.9 or later, or name one in PERCH_PYTHON");
}

static struct error *sockets_open(int type, int *ours, int *theirs)
{
	int ends[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends))
		return error_system(errno, "cannot make a socket for Python");
	*ours = ends[0];
	*theirs = ends[1];
	return NULL;
}

struct error *interpreter_start(struct interpreter *interpreter, char *const *words,
				bool shares_input)
{
	int messages = -1, questions = -1;

	interpreter->messages = interpreter->questions = -1;
	struct error *error =
		sockets_open(SOCK_STREAM, &interpreter->messages, &messages)              ?:
			sockets_open(SOCK_SEQPACKET, &interpreter->questions, &questions) ?:
			python_spawn(&interpreter->pid, words, messages, questions, shares_input);

	file_close(&messages);
	file_close(&questions);
	interpreter->has_gone = error;
	modules_send(interpreter);
	return error;
}

/* Waits for one question. */
static void question_take(struct interpreter *interpreter)
{
	AUTO_BUFFER struct buffer answer = { 0 };
	char line[QUESTION_SIZE_LIMIT];
	ssize_t size = TEMP_FAILURE_RETRY(recv(interpreter->questions, line, sizeof(line), 0));
	struct text question = { line, (size_t)MAX_OF(size, 0) };

	interpreter->has_gone = size <= 0;
	interpreter->is_idle = text_is(question, "idle");
	if (interpreter->has_gone || interpreter->is_idle)
		return;
	pickle_begin(&answer);
	interpreter->answer(interpreter->context, question, &answer);
	pickle_end(&answer);
	interpreter->has_gone = TEMP_FAILURE_RETRY(send(interpreter->questions, answer.data,
							answer.length, MSG_NOSIGNAL)) < 0;
}

bool interpreter_send(struct interpreter *interpreter, struct buffer *messages)
{
	struct buffer *batch = &interpreter->batch;

	batch->length = 0;
	buffer_add_u64(batch, 0);
	pickle_begin(batch);
	pickle_open(batch);
	buffer_add_text(batch, buffer_text(messages));
	pickle_close(batch);
	pickle_end(batch);
	memcpy(batch->data, &(uint64_t){ batch->length - 8 }, 8);
	messages->length = 0;
	for (struct text rest = buffer_text(batch); rest.length && !interpreter->has_gone;) {
		struct pollfd events[] = { { interpreter->questions, POLLIN },
					   { interpreter->messages, POLLOUT } };

		if (poll(events, COUNT_OF(events), -1) > 0 && events[0].revents)
			question_take(interpreter);
		ssize_t sent = send(interpreter->messages, rest.data, rest.length,
				    MSG_NOSIGNAL | MSG_DONTWAIT);

		interpreter->has_gone |= sent < 0 && errno != EAGAIN && errno != EINTR;
		rest = text_after(rest, (size_t)MAX_OF(sent, 0));
	}
	return !interpreter->has_gone;
}

bool interpreter_wait(struct interpreter *interpreter)
{
	AUTO_BUFFER struct buffer out = { 0 };

	message_open(&out, "pause");
	pickle_close(&out);
	interpreter->is_idle = false;
	interpreter_send(interpreter, &out);
	while (!interpreter->is_idle && !interpreter->has_gone)
		question_take(interpreter);
	return !interpreter->has_gone;
}

int interpreter_finish(struct interpreter *interpreter)
{
	int status = 0;

	file_close(&interpreter->messages);
	while (!interpreter->has_gone)
		question_take(interpreter);
	file_close(&interpreter->questions);
	if (interpreter->pid)
		TEMP_FAILURE_RETRY(waitpid(interpreter->pid, &status, 0));
	buffer_free(&interpreter->batch);
	return status;
}
