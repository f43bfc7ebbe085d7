/* Chooses the signal that stops a thread. It must do no harm if it arrives after perch has gone. */
#include <sys/syscall.h>

#include "base/os/file.h"
#include "capture/dummy.h"
#include "capture/runtimes/tracer_private.h"

/* SIGNAL_OF_LIBC is queued, and if the user's queue is full the kernel sends SIGIO, which kills. */
#define QUEUE_ROOM_LEAST 4096

bool signal_mask(int how, int signal)
{
	sigset_t set, before;

	sigemptyset(&set);
	sigaddset(&set, signal);
	pthread_sigmask(how, &set, &before);
	return sigismember(&before, signal);
}

/* Meanwhile the signals that it waits for do not count as blocked. */
static bool thread_is_in_sigwait(uint32_t tid)
{
	AUTO_FREE char *line = file_read_value("/proc/%u/syscall", tid);

	return line && strtol(line, NULL, 10) == SYS_rt_sigtimedwait;
}

struct signal_state signal_state_read(uint32_t tid)
{
	AUTO_FREE char *status = file_read_value("/proc/%u/status", tid);
	struct signal_state state = { (uint32_t)proc_number(status, "Tgid") };
	struct text limit = proc_field(status, "SigQ"), queued;
	uint64_t used;

	text_number(proc_field(status, "SigPnd"), 16, &state.pending);
	text_number(proc_field(status, "SigBlk"), 16, &state.blocked);
	text_number(proc_field(status, "SigIgn"), 16, &state.ignored);
	text_number(proc_field(status, "SigCgt"), 16, &state.caught);
	if (text_split(&limit, '/', &queued) && text_number(queued, 10, &used) &&
	    text_number(limit, 10, &state.queue_room))
		state.queue_room -= MIN_OF(state.queue_room, used);
	if (text_starts(proc_field(status, "State"), "S") && thread_is_in_sigwait(tid))
		state.blocked |= ~(UINT64_C(1) << (SIGNAL_OF_LIBC - 1));
	return state;
}

static bool has_remove_on_exec;

static void remove_on_exec_try(void)
{
	struct event_attr attr = dummy_attr;

	attr.remove_on_exec = true;
	AUTO_CLOSE int fd = dummy_open(attr, 0, -1);

	has_remove_on_exec = fd >= 0;
}

bool timers_end_at_exec(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, remove_on_exec_try);
	return has_remove_on_exec;
}

int signal_choose(const struct signal_state *state)
{
	if (signal_is_in(state->caught & ~state->blocked, SIGNAL_OF_LIBC) &&
	    state->queue_room >= QUEUE_ROOM_LEAST && timers_end_at_exec())
		return SIGNAL_OF_LIBC;
	if (!signal_is_in(state->caught | state->blocked, SIGURG))
		return SIGURG;
	if (!signal_is_in(state->caught | state->blocked, SIGWINCH))
		return SIGWINCH;
	return signal_is_in(state->blocked, SIGURG) ? 0 : SIGURG;
}

bool signal_is_ignored(const struct signal_state *state, int signal)
{
	return signal_is_in(state->ignored, signal) ||
	       (!signal_is_in(state->caught, signal) &&
		(signal == SIGCHLD || signal == SIGURG || signal == SIGWINCH));
}
