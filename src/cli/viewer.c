#include "cli/viewer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/os/file.h"

static struct error *viewer_start(char *const *words)
{
	execvp(*words, words);
	return error_advise(error_system(errno, "cannot run %s", *words),
			    "install it, or leave the flag out");
}

struct error *viewer_show_manual(struct text roff)
{
	AUTO_CLOSE int fd = -1;

	TRY(file_open_scratch(&fd));
	TRY(file_write(fd, "a temporary file", roff.data, roff.length));
	if (lseek(fd, 0, SEEK_SET) || dup2(fd, STDIN_FILENO) < 0)
		return error_system(errno, "cannot hand the page to man");
	return viewer_start((char *[]){ "man", "-l", "-", NULL });
}

struct error *viewer_show_page(struct text help)
{
	AUTO_BUFFER struct buffer page = { 0 };
	AUTO_FREE char *folder = NULL;

	buffer_add_string(&page,
			  "<!doctype html>\n<meta charset=utf-8>\n<title>perch</title>\n<pre>");
	for (size_t i = 0; i < help.length; i++) {
		if (strchr("<>&", help.data[i]))
			buffer_format(&page, "&#%d;", help.data[i]);
		else
			buffer_add_char(&page, help.data[i]);
	}
	buffer_add_string(&page, "</pre>\n");
	TRY(folder_make_scratch(&folder));
	AUTO_FREE char *path = string_format("%s/perch.html", folder);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return error_system(errno, "cannot write %s", path);
	TRY(file_write(fd, path, page.data, page.length));
	return viewer_start((char *[]){ "xdg-open", path, NULL });
}
