/*
 * Preloaded beside pmu.c, it stands in for the first AUX ring, and plays the file TRACE into it. A
 * ring that is drained gets all that fits each time its event is enabled; one for snapshots gets
 * STRIDE bytes each time it is disabled. The file "played" appears at the end.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, ...);

static struct perf_event_mmap_page *pages[1024];
static char *ring;
static int ring_fd = -1, trace, overwrites;
static unsigned long head;

static void play(void)
{
	struct perf_event_mmap_page *page = pages[ring_fd];
	unsigned long end =
		overwrites ? head + atoi(getenv("STRIDE")) : page->aux_tail + page->aux_size;

	while (head < end && read(trace, ring + head % page->aux_size, 1) == 1)
		head++;
	page->aux_head = overwrites ? head % page->aux_size : head;
	if (head < end)
		close(creat("played", 0644));
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	__typeof__(mmap64) *real = dlsym(RTLD_NEXT, "mmap64");
	unsigned long long id;

	if (fd < 0 || fd >= 1024 || ioctl(fd, PERF_EVENT_IOC_ID, &id))
		return real(address, size, protection, flags, fd, offset);
	if (!offset)
		return pages[fd] = real(address, size, protection, flags, fd, offset);
	if (pages[fd]->aux_offset != (__u64)offset || pages[fd]->aux_size != size)
		return MAP_FAILED;
	char *memory = real(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (!ring) {
		ring = memory;
		ring_fd = fd;
		trace = open(getenv("TRACE"), O_RDONLY | O_CLOEXEC);
		overwrites = !(protection & PROT_WRITE);
		if (!overwrites)
			play();
	}
	return memory;
}

int ioctl(int fd, unsigned long request, ...)
{
	__typeof__(ioctl) *real = dlsym(RTLD_NEXT, "ioctl");
	va_list list;

	va_start(list, request);
	void *argument = va_arg(list, void *);

	va_end(list);
	if (fd == ring_fd &&
	    request == (overwrites ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE))
		play();
	return real(fd, request, argument);
}
