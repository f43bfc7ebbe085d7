/* Preloaded, it puts the file "records" in the first ring, as if the kernel had written them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <unistd.h>

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
{
	static int rings;

	if (flags != MAP_SHARED || !(protection & PROT_WRITE) || rings++)
		return mmap(address, size, protection, flags, fd, offset);
	/* The kernel lets no event share a ring that is not mapped. */
	mmap(NULL, size, protection, flags, fd, offset);
	struct perf_event_mmap_page *page =
		mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	page->data_head = read(open("records", O_RDONLY), (char *)page + getpagesize(),
			       size - getpagesize());
	return page;
}
