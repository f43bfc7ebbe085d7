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

/* Into a new temporary folder. The caller frees `path`. */
static struct error *page_save(struct text page, const char *name, char **path)
{
	AUTO_FREE char *folder = NULL;

	TRY(folder_make_scratch(&folder));
	*path = string_format("%s/%s", folder, name);
	AUTO_CLOSE int fd = open(*path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return error_system(errno, "cannot write %s", *path);
	return file_write(fd, *path, page.data, page.length);
}

struct error *viewer_show_info(struct text nodes, const char *first)
{
	AUTO_FREE char *path = NULL;
	AUTO_FREE char *node = string_format("--node=%s", first);

	TRY(page_save(nodes, "perch.info", &path));
	return viewer_start((char *[]){ "info", "--file", path, node, NULL });
}

struct error *viewer_show_page(struct text help)
{
	AUTO_BUFFER struct buffer page = { 0 };
	AUTO_FREE char *path = NULL;

	buffer_add_string(&page,
			  "<!doctype html>\n<meta charset=utf-8>\n<title>perch</title>\n<pre>");
	for (size_t i = 0; i < help.length; i++) {
		if (strchr("<>&", help.data[i]))
			buffer_format(&page, "&#%d;", help.data[i]);
		else
			buffer_add_char(&page, help.data[i]);
	}
	buffer_add_string(&page, "</pre>\n");
	TRY(page_save(buffer_text(&page), "perch.html", &path));
	return viewer_start((char *[]){ "xdg-open", path, NULL });
}
