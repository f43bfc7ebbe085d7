#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void *memory_check(void *memory)
{
	if (UNLIKELY(!memory)) {
		fputs("perch: out of memory\n", stderr);
		_exit(1);
	}
	return memory;
}

void *memory_new(size_t count, size_t size)
{
	return memory_check(calloc(count ? count : 1, size));
}

void *memory_resize(void *memory, size_t count, size_t size)
{
	return memory_check(reallocarray(memory, count ? count : 1, size));
}

char *string_copy(const char *string)
{
	return memory_check(strdup(string));
}

char *string_format(const char *format, ...)
{
	va_list arguments;
	char *string;

	va_start(arguments, format);
	int length = vasprintf(&string, format, arguments);
	va_end(arguments);
	return memory_check(length < 0 ? NULL : string);
}
