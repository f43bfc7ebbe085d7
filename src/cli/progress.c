#include "cli/progress.h"

#include <stdio.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/os/lock.h"

#define DELAY NS_PER_SECOND
#define INTERVAL (100 * NS_PER_MS)

struct progress {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t closes;
	bool is_closing;
	struct step {
		const char *doing;
		int percent;
	} wanted, shown;
};

/* By the shell, if perch is in the background, or by a pager, which takes single keys. */
static bool terminal_is_taken(void)
{
	pid_t foreground = tcgetpgrp(STDERR_FILENO);
	struct termios modes;
	struct stat output;

	if (foreground > 0 && foreground != getpgrp())
		return true;
	return !fstat(STDOUT_FILENO, &output) && S_ISFIFO(output.st_mode) &&
	       !tcgetattr(STDERR_FILENO, &modes) && !(modes.c_lflag & ICANON);
}

static void progress_draw(struct progress *progress)
{
	struct step step = progress->wanted;

	if ((step.doing == progress->shown.doing && step.percent == progress->shown.percent) ||
	    terminal_is_taken())
		return;
	if (!step.doing)
		fputs("\r\033[K", stderr);
	else if (step.percent < 0)
		fprintf(stderr, "\rperch: %s\033[K", step.doing);
	else
		fprintf(stderr, "\rperch: %s: %d%%\033[K", step.doing, step.percent);
	progress->shown = step;
}

static void *progress_main(void *argument)
{
	struct progress *progress = argument;

	AUTO_LOCK(&progress->lock);
	for (uint64_t wait = DELAY; !progress->is_closing; wait = INTERVAL) {
		uint64_t end = clock_now(CLOCK_MONOTONIC) + wait;

		if (pthread_cond_clockwait(&progress->closes, &progress->lock, CLOCK_MONOTONIC,
					   &(struct timespec){ (time_t)(end / NS_PER_SECOND),
							       (long)(end % NS_PER_SECOND) }))
			progress_draw(progress);
	}
	return NULL;
}

struct progress *progress_new(void)
{
	if (!isatty(STDERR_FILENO))
		return NULL;
	struct progress *progress = NEW(struct progress);

	pthread_mutex_init(&progress->lock, NULL);
	pthread_cond_init(&progress->closes, NULL);
	if (!pthread_create(&progress->thread, NULL, progress_main, progress))
		return progress;
	free(progress);
	return NULL;
}

void progress_set(struct progress *progress, const char *doing, double share)
{
	if (!progress)
		return;
	AUTO_LOCK(&progress->lock);
	progress->wanted = (struct step){ doing, doing ? (int)(100 * share) : 0 };
	if (!doing)
		progress_draw(progress);
}

void progress_set_writing(struct progress *progress, int fd)
{
	struct stat status;

	progress_set(progress, !fstat(fd, &status) && S_ISREG(status.st_mode) ? "writing" : NULL,
		     -1);
}

void progress_free(struct progress *progress)
{
	if (!progress)
		return;
	progress_set(progress, NULL, 0);
	pthread_mutex_lock(&progress->lock);
	progress->is_closing = true;
	pthread_cond_signal(&progress->closes);
	pthread_mutex_unlock(&progress->lock);
	pthread_join(progress->thread, NULL);
	pthread_mutex_destroy(&progress->lock);
	pthread_cond_destroy(&progress->closes);
	free(progress);
}
