#include "pmu/smi.h"

#include <errno.h>
#include <fcntl.h>

#include "base/os/file.h"
#include "pmu/cpu_set.h"

struct error *smi_freeze_set(bool freezes, bool *before)
{
	AUTO_FREE char *path =
		string_format("%s/bus/event_source/devices/cpu/freeze_on_smi", sysfs_root());

	*before = file_read_integer(0, "%s", path) > 0;
	if (*before == freezes)
		return NULL;
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return error_advise(error_system(errno, "cannot set %s", path),
				    "--smi-cost needs root, and an Intel CPU");
	return file_write(fd, path, freezes ? "1" : "0", 1);
}
