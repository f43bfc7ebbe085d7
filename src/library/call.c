#include "library/call.h"

#include <errno.h>
#include <locale.h>
#include <perch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/os/process.h"
#include "config.h"

#define OPTIONS_SIZE_LIMIT (4 * KIB)

struct options_start {
	size_t size;
	uint64_t flags;
};

const bool process_is_ours = false;

/* The library starts no thread, so every allocation is inside a call_run() of its own thread. */
static _Thread_local jmp_buf *escape;
static _Thread_local char message[2 * KIB];

void process_out_of_memory(void)
{
	longjmp(*escape, 1);
}

const char *perch_version(void)
{
	return PERCH_VERSION;
}

const char *perch_last_error(void)
{
	return message;
}

int call_fail(int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	return -code;
}

int call_fail_for_memory(void)
{
	return call_fail(ENOMEM, "out of memory");
}

static int call_try(call_function *function, void *context, bool *is_broken)
{
	jmp_buf here;

	if (setjmp(here)) {
		escape = NULL;
		*is_broken = true;
		return call_fail_for_memory();
	}
	escape = &here;
	struct error *error = function(context);
	int result = error ? call_fail(error->code ?: EINVAL, "%s", error->message) : 0;

	escape = NULL;
	error_free(error);
	return result;
}

int call_run(call_function *function, void *context, bool *is_broken)
{
	/* The caller's locale may have a decimal comma, and sysfs has not. */
	locale_t plain = *is_broken ? NULL : newlocale(LC_ALL_MASK, "C", NULL);

	if (!plain) {
		*is_broken = true;
		return call_fail_for_memory();
	}
	locale_t callers = uselocale(plain);
	int result = call_try(function, context, is_broken);

	uselocale(callers);
	freelocale(plain);
	return result;
}

int call_take_options(void *options, size_t size, const void *given, uint64_t known_flags)
{
	struct options_start start;

	memset(options, 0, size);
	if (!given)
		return 0;
	memcpy(&start, given, sizeof(start));
	if (start.size < sizeof(start) || start.size > OPTIONS_SIZE_LIMIT)
		return call_fail(EINVAL, "the options have the size %zu; set it to their sizeof",
				 start.size);
	bool is_unknown = start.flags & ~known_flags;

	for (size_t i = size; i < start.size; i++)
		is_unknown |= ((const char *)given)[i] != 0;
	if (is_unknown)
		return call_fail(EOPNOTSUPP, "libperch " PERCH_VERSION
					     " does not know one of the options; upgrade it");
	memcpy(options, given, MIN_OF(size, start.size));
	return 0;
}
