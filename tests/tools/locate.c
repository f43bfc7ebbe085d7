/*
 * Prints what binary/source.h says of each address on standard input, so that tests can hold it
 * against other tools: a line "FUNCTION<tab>FILE<tab>LINE" for each position, then a blank line.
 *
 *	locate FILE [mangled | functions] < ADDRESSES
 */
#include <libelf.h>
#include <stdio.h>

#include "base/file.h"
#include "binary/source.h"

static void chains_print(struct source *source, bool with_lines)
{
	for (char line[32]; fgets(line, sizeof(line), stdin);) {
		uint64_t address = strtoull(line, NULL, 16);
		struct source_chain chain = with_lines ? source_find(source, address) :
							 source_find_functions(source, address);

		for (size_t i = 0; i < chain.count; i++) {
			const struct source_position *at = &chain.positions[i];

			printf("%s\t%s\t%u\n", at->function ? at->function : "??",
			       at->file ? at->file : "??", at->line);
		}
		puts(chain.count ? "" : "??\t??\t0\n");
	}
}

int main(int count, char **arguments)
{
	const char *path = count > 1 ? arguments[1] : "", *mode = count > 2 ? arguments[2] : "";
	AUTO_CLOSE int fd = -1;
	struct error *error = file_open_regular(path, &fd);
	struct source *source = NULL;
	Elf *elf;

	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	if (!error)
		error = source_new(elf, path, NULL, !strcmp(mode, "mangled"), &source);
	if (error)
		fprintf(stderr, "%s\n", error->message);
	else
		chains_print(source, strcmp(mode, "functions") != 0);
	error_free(error);
	source_free(source);
	elf_end(elf);
	return !source;
}
