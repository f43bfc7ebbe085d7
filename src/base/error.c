#include "base/error.h"

#include <errno.h>

#include "base/buffer.h"

static struct error *error_from(int code, struct buffer *message)
{
	struct error *error = NEW(struct error);

	error->code = code;
	error->message = buffer_take(message);
	return error;
}

static struct error *error_reword(struct error *error, struct buffer *message)
{
	free(error->message);
	error->message = buffer_take(message);
	return error;
}

struct error *error_new(const char *format, ...)
{
	struct buffer message = { 0 };

	BUFFER_ADD_ARGUMENTS(&message, format);
	return error_from(0, &message);
}

struct error *error_system(int code, const char *format, ...)
{
	struct buffer message = { 0 };
	char description[128];

	BUFFER_ADD_ARGUMENTS(&message, format);
	buffer_format(&message, ": %s", strerror_r(code, description, sizeof(description)));
	return error_from(code, &message);
}

struct error *error_memory(const char *format, ...)
{
	struct buffer message = { 0 };

	buffer_add_string(&message, "out of memory for ");
	BUFFER_ADD_ARGUMENTS(&message, format);
	buffer_add_string(&message, "; free some, or raise the limit that ulimit -v shows");
	return error_from(ENOMEM, &message);
}

struct error *error_prefix(struct error *error, const char *format, ...)
{
	struct buffer message = { 0 };

	if (!error)
		return NULL;
	BUFFER_ADD_ARGUMENTS(&message, format);
	buffer_format(&message, ": %s", error->message);
	return error_reword(error, &message);
}

struct error *error_advise(struct error *error, const char *format, ...)
{
	struct buffer message = { 0 };

	if (!error)
		return NULL;
	buffer_format(&message, "%s; ", error->message);
	BUFFER_ADD_ARGUMENTS(&message, format);
	return error_reword(error, &message);
}

struct error *error_in_perfs_words(struct error *error, const char *format, ...)
{
	struct buffer words = { 0 };

	if (!error)
		return NULL;
	BUFFER_ADD_ARGUMENTS(&words, format);
	free(error->perfs_words);
	error->perfs_words = buffer_take(&words);
	return error_with_perfs_status(PERF_FAILURE_STATUS, error);
}

struct error *error_with_perfs_status(int status, struct error *error)
{
	if (error)
		error->perfs_status = status;
	return error;
}

struct error *error_coded(struct error *error, int code)
{
	if (error && !error->code)
		error->code = code;
	return error;
}

struct error *error_first(struct error *first, struct error *second)
{
	if (!first)
		return second;
	error_free(second);
	return first;
}

void error_free(struct error *error)
{
	if (!error)
		return;
	free(error->message);
	free(error->perfs_words);
	free(error);
}
