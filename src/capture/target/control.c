#include "capture/target/control.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"

#define LINE_LIMIT (4 * KIB)

static const char *const verbs[] = {
	[CONTROL_ENABLE] = "enable", [CONTROL_DISABLE] = "disable", [CONTROL_SNAPSHOT] = "snapshot",
	[CONTROL_EVLIST] = "evlist", [CONTROL_STOP] = "stop",       [CONTROL_PING] = "ping",
};

static struct error *channel_open(struct text name, bool is_fifo, int *fd)
{
	AUTO_FREE char *path = text_copy(name);
	struct stat status;
	uint64_t number;

	if (!is_fifo) {
		if (text_number(name, 10, &number) && number <= INT32_MAX)
			*fd = fcntl((int)number, F_DUPFD_CLOEXEC, 0);
		return *fd < 0 ? error_new("--control: '%s' is no open descriptor; open it in the "
					   "shell first, or use fifo:PATH",
					   path) :
				 NULL;
	}
	if (stat(path, &status) || !S_ISFIFO(status.st_mode))
		return error_new("--control: there is no FIFO %s; make it with mkfifo", path);
	/* For writing too, so that it neither waits for the other side nor ends with it. */
	*fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	return *fd < 0 ? error_system(errno, "--control: cannot open %s", path) : NULL;
}

struct error *control_open(struct control *control, const char *description)
{
	struct text rest = text_of(description ? description : ""), kind, first;

	*control = (struct control){ .is_open = description, .commands = -1, .answers = -1 };
	if (!description)
		return NULL;
	if (!text_split(&rest, ':', &kind) || !(text_is(kind, "fd") || text_is(kind, "fifo")) ||
	    !text_split(&rest, ',', &first))
		return error_new("--control: '%s' is neither fd:CTL[,ACK] nor fifo:CTL[,ACK]",
				 description);
	TRY(channel_open(first, text_is(kind, "fifo"), &control->commands));
	return rest.length ? channel_open(rest, text_is(kind, "fifo"), &control->answers) : NULL;
}

void control_close(struct control *control)
{
	if (control->is_open) {
		file_close(&control->commands);
		file_close(&control->answers);
	}
	buffer_free(&control->pending);
	buffer_free(&control->line);
	control->is_open = false;
}

void control_read(struct control *control)
{
	struct buffer *pending = &control->pending;
	ssize_t count = read(control->commands, buffer_room(pending, LINE_LIMIT), LINE_LIMIT);

	if (count > 0)
		pending->length += (size_t)count;
	else if (!count || (errno != EAGAIN && errno != EINTR))
		file_close(&control->commands);
	/* As in perf, what one write holds is a command even without a new line. */
	if (count < (ssize_t)LINE_LIMIT || pending->length > LINE_LIMIT)
		buffer_add_char(pending, '\n');
}

bool control_next(struct control *control, struct control_command *command)
{
	struct buffer *pending = &control->pending;
	struct text word;

	do {
		size_t length = strcspn(buffer_string(pending), "\n");

		if (length == pending->length)
			return false;
		control->line.length = 0;
		buffer_add(&control->line, pending->data, length);
		pending->length -= length + 1;
		memmove(pending->data, pending->data + length + 1, pending->length);
		command->argument = command->line = text_trim(buffer_text(&control->line));
	} while (!text_word(&command->argument, &word));
	command->argument = text_trim(command->argument);
	command->verb = CONTROL_UNKNOWN;
	for (size_t i = CONTROL_ENABLE; i < COUNT_OF(verbs); i++)
		if (text_is_any_case(word, verbs[i]))
			command->verb = (enum control_verb)i;
	return true;
}

static void events_switch(const struct control_command *command, const struct counters *counters,
			  struct buffer *reply)
{
	bool enable = command->verb == CONTROL_ENABLE, found = false;

	if (!command->argument.length) {
		counters_enable(counters, enable);
		buffer_format(reply, "events %sd\n", verbs[command->verb]);
		return;
	}
	AUTO_FREE char *user_only = string_format("%.*s:u", TEXT_ARGS(command->argument));

	vector_each(event, &counters->events) {
		if (text_is(command->argument, event->spec->name) ||
		    (event->lost_kernel && !strcmp(user_only, event->spec->name))) {
			opened_event_enable(event, enable);
			found = true;
		}
	}
	buffer_format(reply, found ? "event %.*s %sd\n" : "there is no event %.*s to %s\n",
		      TEXT_ARGS(command->argument), verbs[command->verb]);
}

void control_obey(struct control *control, const struct control_command *command,
		  const struct counters *counters, struct buffer *reply)
{
	/* perf sends the zero too, and its clients read five bytes. */
	static const char answer[] = "ack\n";

	if (command->verb == CONTROL_ENABLE || command->verb == CONTROL_DISABLE)
		events_switch(command, counters, reply);
	if (command->verb == CONTROL_EVLIST)
		vector_each(event, &counters->events)
			buffer_format(reply, "%s\n", event->spec->name);
	if (command->verb == CONTROL_UNKNOWN)
		buffer_format(reply,
			      "'%.*s' is no control command; use enable, disable, evlist, ping, "
			      "snapshot or stop\n",
			      TEXT_ARGS(command->line));
	/* A FIFO that nobody reads fills up, and must not hold perch up. */
	if (control->answers >= 0)
		TEMP_FAILURE_RETRY(write(control->answers, answer, sizeof(answer)));
}
