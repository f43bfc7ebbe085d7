#include "view/spool.h"

#include <unistd.h>

#include "view/pager.h"

struct error *spool_write(int fd, const char *name, struct buffer *out)
{
	size_t length = out->length;

	out->length = 0;
	return file_write(fd, name, out->data, length);
}

struct error *spool_publish(struct atomic_file *file, struct buffer *out)
{
	TRY(spool_write(file->fd, file->path, out));
	return atomic_file_publish(file, false);
}

struct error *spool_print(struct buffer *out)
{
	return out->length ? spool_write(pager_descriptor(), "standard output", out) : NULL;
}

void spool_remark(struct buffer *out)
{
	error_free(spool_write(STDERR_FILENO, "standard error", out));
}
