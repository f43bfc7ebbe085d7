/* Preloaded, it makes the kernel seem to be Linux 4.19, which refuses every newer bit. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#define SIZE 112
#define FLAGS_WORD 5

long syscall(long number, ...);

int uname(struct utsname *system)
{
	int result = syscall(SYS_uname, system);

	strcpy(system->release, "4.19.0");
	return result;
}

long syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	va_list list;
	long words[5];

	va_start(list, number);
	struct perf_event_attr *attr = va_arg(list, void *);

	for (int i = 0; i < 5; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open &&
	    (attr->size > SIZE || attr->sample_type >= PERF_SAMPLE_PHYS_ADDR << 1 ||
	     attr->read_format >= PERF_FORMAT_GROUP << 1 || ((__u64 *)attr)[FLAGS_WORD] >> 29)) {
		errno = attr->size > SIZE ? E2BIG : EINVAL;
		return -1;
	}
	return real(number, attr, words[0], words[1], words[2], words[3], words[4]);
}
