/*
 * Waits for whatever ends or steers a measurement: its command or target ending, a signal, or a
 * control command. In order:
 *
 *	target_resolve(), event_loop_open(),
 *	event_loop_launch(), counters_open(), launch_release(), event_loop_wait()...,
 *event_loop_end_command(), event_loop_close()
 *
 * The middle line may be repeated. From event_loop_open() on, the process takes SIGINT, SIGTERM,
 * SIGHUP and SIGUSR2 only through event_loop_wait(), and a write that fails raises no signal. Open
 * the loop before starting threads.
 *
 * A command is asked to end with one signal, and is never killed. The first SIGINT, SIGTERM or
 * SIGHUP is passed on to it, unless it has had it too, and the measurement goes on until it ends.
 * Another one leaves it running.
 */
#pragma once

#include <poll.h>

#include "base/warnings.h"
#include "capture/target/control.h"
#include "capture/target/launch.h"
#include "capture/target/signal_witness.h"

/* A zeroed event loop is closed. */
struct event_loop {
	struct target *target; /* borrowed */
	struct launch launch;
	struct control control;
	struct control_command command; /* after LOOP_CONTROL, for control_obey() */
	int interruption; /* the signal that asked perch to stop, or 0 */
	/*
	 * Set it after event_loop_open(), to tell the user what perch waits for. Any thread may
	 * call it.
	 */
	PRINTF(1) void (*say)(const char *format, ...);

	struct heritage heritage;
	int signals;
	struct witness witness;
	bool command_was_terminated; /* by perch, for reasons of its own */
	bool command_was_asked; /* to end: it has had its signal, or gets it at `pass_time` */
	int leaving_signal; /* the one that came after that, or 0 */
	uint64_t pass_time, remark_time; /* LOOP_FOREVER unless they are due */
	uint64_t next_check;
	VECTOR(struct pollfd) polled;
} DESIGNATED;

enum loop_event {
	LOOP_DEADLINE,
	LOOP_READY, /* one of the caller's descriptors */
	LOOP_CONTROL,
	LOOP_USER_SIGNAL, /* SIGUSR2 */
	LOOP_ENDED, /* the command, or all of -p, -t and --tree */
	LOOP_INTERRUPTED, /* and there is no command to wait for, or it is left running */
};

#define LOOP_FOREVER UINT64_MAX

/* Also raises the limit on open files. `control` is the value of --control, or NULL. */
MUST_USE struct error *event_loop_open(struct event_loop *loop, struct target *target,
				       const char *control);
/* Calls event_loop_end_command() first. */
void event_loop_close(struct event_loop *loop);

/* Holds a command, and makes it the target unless there is another. Does nothing for no words. */
MUST_USE struct error *event_loop_launch(struct event_loop *loop, char *const *words,
					 bool spares_output, struct warnings *warnings);

/* `deadline` is on CLOCK_MONOTONIC. It polls `fds` too, and sets their `revents`. */
enum loop_event event_loop_wait(struct event_loop *loop, uint64_t deadline, struct pollfd *fds,
				size_t count);

/* Sends SIGTERM to a command that runs, unless it was asked to end before. Does not wait. */
void event_loop_ask_command(struct event_loop *loop);
/*
 * Does that, and waits until the command ends, or a signal to perch leaves it running. True if
 * perch asked for reasons of its own, so that the command's status says nothing about it.
 */
bool event_loop_end_command(struct event_loop *loop);
