#include "pmu/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"

#define ROOT_PID_NAMESPACE 0xeffffffc /* its inode, on every kernel */

static int detached_mount(void)
{
	AUTO_CLOSE int context = fsopen("tracefs", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return -1;
	AUTO_CLOSE int mount = fsmount(context, FSMOUNT_CLOEXEC, 0);

	/* Never descriptor 0, which means none. */
	return mount < 0 ? -1 : fcntl(mount, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

/* 0 if the folder will do, or else an errno value. */
static int folder_try(struct tracefs *tracefs, const char *folder)
{
	AUTO_FREE char *events = string_format("%s/events", folder);

	if (faccessat(AT_FDCWD, events, R_OK | X_OK, AT_EACCESS))
		return errno;
	tracefs->path = string_copy(folder);
	return 0;
}

struct error *tracefs_find(struct tracefs *tracefs)
{
	const char *chosen = getenv("TRACEFS_PATH");

	if (tracefs->path)
		return NULL;
	if (chosen && *chosen) {
		int code = folder_try(tracefs, chosen);

		return code ? error_system(code, "cannot read TRACEFS_PATH, %s/events", chosen) :
			      NULL;
	}
	int code = folder_try(tracefs, "/sys/kernel/tracing");

	if (!code)
		return NULL;
	int mount = tracefs->never_mounts ? -1 : detached_mount();

	if (mount >= 0) {
		tracefs->mount = mount;
		tracefs->path = string_format("/proc/self/fd/%d", mount);
		return NULL;
	}
	if (!folder_try(tracefs, "/sys/kernel/debug/tracing"))
		return NULL;
	return error_advise(
		error_system(code, "cannot read the tracepoints in /sys/kernel/tracing"),
		"run as root, or have tracefs mounted there and readable; other events, and "
		"'record --wall', need no tracefs");
}

void tracefs_close(struct tracefs *tracefs)
{
	if (tracefs->mount)
		close(tracefs->mount);
	free(tracefs->path);
	*tracefs = (struct tracefs){ 0 };
}

bool tracefs_knows_own_pids(void)
{
	struct stat namespace;

	return stat("/proc/self/ns/pid", &namespace) || namespace.st_ino == ROOT_PID_NAMESPACE;
}

char *tracefs_filter_not_self(void)
{
	char name[16] = "";

	if (tracefs_knows_own_pids())
		return string_format("common_pid != %d", getpid());
	prctl(PR_GET_NAME, name);
	return string_format("comm != \"%s\"", name);
}
