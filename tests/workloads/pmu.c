/*
 * Preloaded, it stands in for the PMUs of a sysfs tree: the kernel gets a dummy event for each of
 * theirs. PRECISE is the highest precision that it takes, and OLD_KERNEL refuses WEIGHT_STRUCT.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

long syscall(long number, ...);

long syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	const char *precise = getenv("PRECISE");
	struct perf_event_attr attr = { 0 };
	va_list list;
	long words[5];

	va_start(list, number);
	void *first = va_arg(list, void *);

	for (int i = 0; i < 5; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number != SYS_perf_event_open)
		return real(number, first, words[0], words[1], words[2], words[3], words[4]);
	size_t size = ((struct perf_event_attr *)first)->size;

	memcpy(&attr, first, size && size < sizeof(attr) ? size : sizeof(attr));
	if ((precise && attr.precise_ip > atoi(precise)) ||
	    (getenv("OLD_KERNEL") && attr.sample_type & PERF_SAMPLE_WEIGHT_STRUCT)) {
		errno = EINVAL;
		return -1;
	}
	attr.size = sizeof(attr);
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_DUMMY;
	attr.sample_type &= ~(PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_PHYS_ADDR);
	attr.sample_regs_intr &= 0xffffffff;
	attr.exclude_kernel = 1;
	return real(number, &attr, words[0], words[1], words[2], words[3]);
}
