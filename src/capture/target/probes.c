#include "capture/target/probes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/os/file.h"

#define LIST_SIZE_LIMIT (64 * MIB)

static char *list_path(const struct probes *probes, bool is_kernel)
{
	return string_format("%s/%cprobe_events", probes->tracefs.path, is_kernel ? 'k' : 'u');
}

struct error *probes_open(struct probes *probes)
{
	TRY(tracefs_find(&probes->tracefs));
	for (int is_kernel = 0; is_kernel < 2; is_kernel++) {
		AUTO_FREE char *path = list_path(probes, is_kernel);
		struct text rest, text, kind;

		if (access(path, F_OK))
			continue;
		TRY(error_advise(file_read(path, LIST_SIZE_LIMIT, &probes->lists[is_kernel]),
				 "run as root"));
		for (rest = buffer_text(&probes->lists[is_kernel]); text_line(&rest, &text);) {
			struct probe_line line = { .is_kernel = is_kernel };

			if (!text_split(&text, ':', &kind) ||
			    !text_split(&text, '/', &line.group) || !text_word(&text, &line.name) ||
			    !text_word(&text, &line.place))
				continue;
			line.is_return = text_starts(kind, "r");
			line.arguments = text;
			vector_push(&probes->lines, line);
		}
	}
	return NULL;
}

void probes_close(struct probes *probes)
{
	tracefs_close(&probes->tracefs);
	vector_free(&probes->lines);
	buffer_free(&probes->lists[0]);
	buffer_free(&probes->lists[1]);
}

void probe_line_format_for_boot(const struct probe_line *line, bool is_further, struct buffer *out)
{
	buffer_format(out, "ftrace.event.kprobes.%.*s.probes %s '%.*s%s%.*s'",
		      TEXT_ARGS(line->name), is_further ? "+=" : "=", TEXT_ARGS(line->place),
		      line->is_return ? "%return" : "", TEXT_ARGS(line->arguments));
}

void probe_line_format(const struct probe_line *line, struct buffer *out)
{
	buffer_format(out, "%c:%.*s/%.*s %.*s%.*s", line->is_return ? 'r' : 'p',
		      TEXT_ARGS(line->group), TEXT_ARGS(line->name), TEXT_ARGS(line->place),
		      TEXT_ARGS(line->arguments));
}

/* The kernel logs its reasons as "[TIME] WHO: error: WHY", and then the command. */
static struct error *refusal_of(const struct probes *probes, struct text command, int code)
{
	AUTO_FREE char *path = string_format("%s/error_log", probes->tracefs.path);
	AUTO_BUFFER struct buffer log = { 0 };
	struct text why = text_of(strerror(code)), previous = { 0 };

	error_free(file_read(path, LIST_SIZE_LIMIT, &log));
	for (struct text rest = buffer_text(&log), line; text_line(&rest, &line); previous = line) {
		const char *found = previous.length ?
					    memmem(previous.data, previous.length, "error: ", 7) :
					    NULL;

		if (found && text_equal(text_after(line, strlen("Command: ")), command))
			why = text_after(previous, (size_t)(found - previous.data) + 7);
	}
	struct error *error =
		error_new("the kernel refuses '%.*s': %.*s", TEXT_ARGS(command), TEXT_ARGS(why));

	error->code = code;
	return error;
}

static struct error *command_send(const struct probes *probes, bool is_kernel,
				  const struct buffer *command)
{
	AUTO_FREE char *path = list_path(probes, is_kernel);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return error_new("this kernel was built without CONFIG_%cPROBE_EVENTS%s",
				 is_kernel ? 'K' : 'U',
				 is_kernel ? "; programs can still be probed, with -x" : "");
	if (fd < 0)
		return error_advise(error_system(errno, "cannot write to %s", path), "run as root");
	if (write(fd, command->data, command->length) < 0)
		return refusal_of(probes, buffer_text(command), errno);
	return NULL;
}

struct error *probes_add(const struct probes *probes, const struct probe_line *line)
{
	AUTO_BUFFER struct buffer command = { 0 };

	probe_line_format(line, &command);
	/* Names come from a binary, and must not bring a command of their own. */
	if (strpbrk(buffer_string(&command), "\n#"))
		return error_new("the kernel takes no probe with a # or a new line in it");
	return command_send(probes, line->is_kernel, &command);
}

struct error *probes_remove(const struct probes *probes, const struct probe_line *line)
{
	AUTO_BUFFER struct buffer command = { 0 };

	buffer_format(&command, "-:%.*s/%.*s", TEXT_ARGS(line->group), TEXT_ARGS(line->name));
	struct error *error = command_send(probes, line->is_kernel, &command);

	return error && error->code == EBUSY ? error_advise(error, "stop what is using the probe") :
					       error;
}
