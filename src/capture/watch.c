#include "capture/watch.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

/* Tasks that are not perch's children announce their end to nobody. */
#define CHECK_INTERVAL (50 * NS_PER_MS)
#define INTERRUPTION_GRACE (2 * NS_PER_SECOND)
#define TERMINATION_GRACE (5 * NS_PER_SECOND)

struct error *watch_open(struct watch *watch, struct target *target, const char *control)
{
	struct heritage *heritage = &watch->heritage;
	struct sigaction on_hangup;
	sigset_t taken;

	*watch = (struct watch){ .target = target, .signals = -1 };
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
	launch_kill(&watch->launch);
	control_close(&watch->control);
	file_close(&watch->signals);
	vector_free(&watch->polled);
	watch->target = NULL;
}

struct error *watch_launch(struct watch *watch, char *const *words, bool spares_output,
			   struct warnings *warnings)
{
	if (!words[0])
		return NULL;
	TRY(launch_hold(&watch->launch, words, &watch->heritage, spares_output));
	target_set_command(watch->target, watch->launch.pid);
	if (!watch->target->is_system_wide && !watch->target->is_attached &&
	    launch_changes_user(&watch->launch))
		warnings_add(warnings,
			     "%s changes its user or group as it starts, and the kernel then stops "
			     "measuring it; run perch as that user and group instead",
			     words[0]);
	return NULL;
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
		watch->interruption = (int)info.ssi_signo;
		watch->command_was_told = info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL;
		return WATCH_INTERRUPTED;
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

	poll_until(watch->polled.items, watch->polled.count, deadline);
	for (size_t i = 0; i < count; i++) {
		fds[i].revents = polled[2 + i].revents;
		event = fds[i].revents ? WATCH_READY : event;
	}
	if (polled[1].revents)
		control_read(&watch->control);
	enum watch_event signalled = polled[0].revents ? signal_take(watch) : WATCH_DEADLINE;

	return signalled != WATCH_DEADLINE ? signalled : event;
}

enum watch_event watch_wait(struct watch *watch, uint64_t deadline, struct pollfd *fds,
			    size_t count)
{
	bool checks = watch->target->is_attached;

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

/* Sends a signal, unless it is 0, and gives the command time to end. */
static void command_ask(struct watch *watch, int signal, uint64_t grace)
{
	uint64_t deadline = clock_now(CLOCK_MONOTONIC) + grace;

	if (launch_has_ended(&watch->launch))
		return;
	kill(watch->launch.pid, signal);
	while (!launch_has_ended(&watch->launch) &&
	       poll_until(&(struct pollfd){ watch->signals, POLLIN }, 1, deadline))
		signal_take(watch);
}

bool watch_end_command(struct watch *watch)
{
	if (launch_has_ended(&watch->launch))
		return false;
	if (!watch->launch.is_held) {
		if (watch->interruption && watch->interruption != SIGTERM)
			command_ask(watch, watch->command_was_told ? 0 : watch->interruption,
				    INTERRUPTION_GRACE);
		command_ask(watch, SIGTERM, TERMINATION_GRACE);
	}
	launch_kill(&watch->launch);
	return true;
}
