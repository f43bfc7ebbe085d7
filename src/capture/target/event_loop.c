#include "capture/target/event_loop.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/os/file.h"

/* Tasks that are not perch's children announce their end to nobody. */
#define CHECK_INTERVAL (50 * NS_PER_MS)
/* timeout(1) signals perch, and then its whole group. What comes within this time is one signal. */
#define PASS_DELAY (50 * NS_PER_MS)
#define REMARK_DELAY NS_PER_SECOND

struct error *watch_open(struct watch *watch, struct target *target, const char *control)
{
	struct heritage *heritage = &watch->heritage;
	struct sigaction on_hangup;
	sigset_t taken;

	*watch = (struct watch){ .target = target,
				 .signals = -1,
				 .pass_time = WATCH_FOREVER,
				 .remark_time = WATCH_FOREVER };
	TRY(control_open(&watch->control, control));
	getrlimit(RLIMIT_NOFILE, &heritage->open_files);
	setrlimit(RLIMIT_NOFILE,
		  &(struct rlimit){ heritage->open_files.rlim_max, heritage->open_files.rlim_max });
	/* While SIGCHLD is ignored, children leave no status. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &heritage->on_child);
	sigemptyset(&taken);
	for (const int *number =
		     (const int[]){ SIGINT, SIGTERM, SIGUSR2, SIGCHLD, SIGPIPE, SIGXFSZ, 0 };
	     *number; number++)
		sigaddset(&taken, *number);
	if (!sigaction(SIGHUP, NULL, &on_hangup) && on_hangup.sa_handler != SIG_IGN) /* no nohup */
		sigaddset(&taken, SIGHUP);
	sigprocmask(SIG_BLOCK, &taken, &heritage->blocked);
	watch->signals = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
	return watch->signals < 0 ? error_system(errno, "cannot wait for signals") : NULL;
}

void watch_close(struct watch *watch)
{
	if (!watch->target)
		return;
	watch_end_command(watch);
	witness_end(&watch->witness);
	control_close(&watch->control);
	file_close(&watch->signals);
	vector_free(&watch->polled);
	watch->target = NULL;
}

/* A signal that came before a command was started has not reached it, whatever the witness saw. */
static void witness_prepare(struct watch *watch)
{
	sigset_t pending;

	sigpending(&pending);
	if (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM) ||
	    sigismember(&pending, SIGHUP))
		witness_end(&watch->witness);
	if (!watch->witness.pid)
		witness_start(&watch->witness);
}

struct error *watch_launch(struct watch *watch, char *const *words, bool spares_output,
			   struct warnings *warnings)
{
	if (!words[0])
		return NULL;
	TRY(launch_hold(&watch->launch, words, &watch->heritage, spares_output));
	witness_prepare(watch);
	watch->command_was_asked = watch->command_was_terminated = false;
	watch->remark_time = WATCH_FOREVER;
	target_set_command(watch->target, watch->launch.pid);
	if (!watch->target->is_system_wide && !watch->target->is_attached &&
	    launch_changes_user(&watch->launch))
		warnings_add(warnings,
			     "%s changes its user or group as it starts, and the kernel then stops "
			     "measuring it; run perch as that user and group instead",
			     words[0]);
	return NULL;
}

/*
 * A shell starts a background job with SIGINT ignored. A command that has only inherited that
 * would never end by it, so it gets SIGTERM in its place.
 */
static int signal_choose(const struct watch *watch)
{
	struct sigaction own = { 0 };

	sigaction(watch->interruption, NULL, &own);
	return own.sa_handler == SIG_IGN &&
			       proc_lists_signal(watch->launch.pid, "SigIgn", watch->interruption) ?
		       SIGTERM :
		       watch->interruption;
}

/* `is_of_group` says that the signal is known to have gone to perch's whole process group. */
static bool command_has_signal(const struct watch *watch, bool is_of_group)
{
	return (is_of_group || witness_saw(&watch->witness, watch->interruption)) &&
	       getpgid(watch->launch.pid) == getpgrp() &&
	       signal_choose(watch) == watch->interruption;
}

/* Takes a signal out if it is pending, as one that perch was sent twice at once may be. */
static void signal_discard(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	sigtimedwait(&only, NULL, &(struct timespec){ 0 });
}

static enum watch_event interruption_take(struct watch *watch, const struct signalfd_siginfo *info)
{
	struct launch *launch = &watch->launch;
	int number = (int)info->ssi_signo;
	bool is_typed = number == SIGINT && info->ssi_code == SI_KERNEL;
	uint64_t now = clock_now(CLOCK_MONOTONIC);

	if (watch->pass_time != WATCH_FOREVER && number == watch->interruption && !is_typed)
		return WATCH_DEADLINE;
	watch->interruption = watch->interruption ?: number;
	if (launch_has_ended(launch))
		return WATCH_INTERRUPTED;
	if (watch->command_was_asked) {
		watch->leaving_signal = number;
		return WATCH_INTERRUPTED;
	}
	watch->command_was_asked = true;
	watch->remark_time = now + REMARK_DELAY;
	if (!command_has_signal(watch, is_typed))
		watch->pass_time = now + (is_typed ? 0 : PASS_DELAY);
	else if (!is_typed)
		signal_discard(number);
	return WATCH_DEADLINE;
}

/* Does what is due by `now` for a command that was asked to end. */
static void command_attend(struct watch *watch, uint64_t now)
{
	struct launch *launch = &watch->launch;

	if (now >= watch->pass_time) {
		watch->pass_time = WATCH_FOREVER;
		if (!launch_has_ended(launch) && !command_has_signal(watch, false))
			kill(launch->pid, signal_choose(watch));
	}
	if (now >= watch->remark_time) {
		watch->remark_time = WATCH_FOREVER;
		if (watch->say && !launch_has_ended(launch))
			watch->say("waiting for %s to end; Ctrl-C now leaves it running",
				   launch->name);
	}
}

/* WATCH_DEADLINE stands for a signal that calls for nothing. */
static enum watch_event signal_take(struct watch *watch)
{
	struct signalfd_siginfo info;

	if (read(watch->signals, &info, sizeof(info)) != sizeof(info))
		return WATCH_DEADLINE;
	switch (info.ssi_signo) {
	case SIGCHLD:
		return watch->launch.pid && launch_has_ended(&watch->launch) ? WATCH_ENDED :
									       WATCH_DEADLINE;
	case SIGUSR2:
		return WATCH_USER_SIGNAL;
	case SIGPIPE:
	case SIGXFSZ:
		return WATCH_DEADLINE;
	default:
		return interruption_take(watch, &info);
	}
}

static int poll_until(struct pollfd *fds, size_t count, uint64_t deadline)
{
	uint64_t now = clock_now(CLOCK_MONOTONIC), left = deadline > now ? deadline - now : 0;
	struct timespec timeout = { (time_t)(left / NS_PER_SECOND), (long)(left % NS_PER_SECOND) };

	return ppoll(fds, count, deadline == WATCH_FOREVER ? NULL : &timeout, NULL);
}

static enum watch_event watch_poll(struct watch *watch, uint64_t deadline, struct pollfd *fds,
				   size_t count)
{
	enum watch_event event = WATCH_DEADLINE;

	watch->polled.count = 0;
	vector_push(&watch->polled, (struct pollfd){ watch->signals, POLLIN });
	vector_push(&watch->polled, (struct pollfd){ watch->control.commands, POLLIN });
	for (size_t i = 0; i < count; i++)
		vector_push(&watch->polled, (struct pollfd){ fds[i].fd, fds[i].events });
	const struct pollfd *polled = watch->polled.items;

	deadline = MIN_OF(deadline, watch->pass_time);
	poll_until(watch->polled.items, watch->polled.count, MIN_OF(deadline, watch->remark_time));
	for (size_t i = 0; i < count; i++) {
		fds[i].revents = polled[2 + i].revents;
		event = fds[i].revents ? WATCH_READY : event;
	}
	if (polled[1].revents)
		control_read(&watch->control);
	enum watch_event signalled = polled[0].revents ? signal_take(watch) : WATCH_DEADLINE;

	command_attend(watch, clock_now(CLOCK_MONOTONIC));
	return signalled != WATCH_DEADLINE ? signalled : event;
}

enum watch_event watch_wait(struct watch *watch, uint64_t deadline, struct pollfd *fds,
			    size_t count)
{
	bool checks = watch->target->is_attached;

	target_close_guards(watch->target);
	for (;;) {
		if (control_next(&watch->control, &watch->command))
			return WATCH_CONTROL;
		if (checks && clock_now(CLOCK_MONOTONIC) >= watch->next_check) {
			if (target_has_ended(watch->target))
				return WATCH_ENDED;
			watch->next_check = clock_now(CLOCK_MONOTONIC) + CHECK_INTERVAL;
		}
		/* A check can wait for a deadline that is near, which saves waking up for it. */
		bool wakes = checks && deadline > watch->next_check + CHECK_INTERVAL;
		enum watch_event event =
			watch_poll(watch, wakes ? watch->next_check : deadline, fds, count);

		if (event != WATCH_DEADLINE || clock_now(CLOCK_MONOTONIC) >= deadline)
			return event;
	}
}

void watch_ask_command(struct watch *watch)
{
	launch_cancel(&watch->launch);
	if (watch->command_was_asked || launch_has_ended(&watch->launch))
		return;
	watch->command_was_asked = watch->command_was_terminated = true;
	watch->remark_time = clock_now(CLOCK_MONOTONIC) + REMARK_DELAY;
	kill(watch->launch.pid, SIGTERM);
}

bool watch_end_command(struct watch *watch)
{
	struct launch *launch = &watch->launch;

	watch_ask_command(watch);
	while (!launch_has_ended(launch) && !watch->leaving_signal)
		watch_poll(watch, WATCH_FOREVER, NULL, 0);
	if (!launch_has_ended(launch)) {
		watch->remark_time = WATCH_FOREVER;
		command_attend(watch, WATCH_FOREVER - 1);
		launch_leave(launch, watch->leaving_signal);
		if (watch->say)
			watch->say("%s keeps running, as process %d", launch->name, launch->pid);
	}
	return watch->command_was_terminated && !watch->interruption;
}
