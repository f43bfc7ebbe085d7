/*
 * Python, as a process of its own that runs python/host.py. So perch links no Python, and works
 * with whichever one the machine has.
 *
 * perch sends *messages*, in batches and without waiting: tuples, each the name of a method of the
 * host and its arguments. The host asks *questions*, a line of text each, on a second socket, and
 * waits for the answer. perch answers whenever it would otherwise wait for the host.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "view/scripting/pickle.h"

/* Start zeroed, but for the first two. */
struct interpreter {
	/* Adds one value to `answer`. */
	void (*answer)(void *context, struct text question, struct buffer *answer);
	void *context;

	pid_t pid;
	int messages, questions;
	struct buffer batch;
	bool is_idle; /* the host has said that it has run all the messages */
	bool has_gone; /* it has closed its sockets */
} DESIGNATED;

/* `words` are the script and its arguments, and end with NULL. */
MUST_USE struct error *interpreter_start(struct interpreter *interpreter, char *const *words,
					 bool shares_input);

/* Begins a message. Add its arguments, and end it with pickle_close(). */
static inline void message_open(struct buffer *out, const char *method)
{
	pickle_open(out);
	pickle_string(out, method);
}

/* Sends the messages, and empties the buffer. False if the host has gone. */
bool interpreter_send(struct interpreter *interpreter, struct buffer *messages);
/* Waits until the host has run all that was sent. False if it has gone. */
bool interpreter_wait(struct interpreter *interpreter);
/* Sends no more, and waits for the process to end. Gives its status as waitpid() does. */
int interpreter_finish(struct interpreter *interpreter);
