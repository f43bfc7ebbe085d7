/* A .dwp package, for the programs that seeds.sh leaves in the home folder. */
#include "base/os/file.h"
#include "binary/dwarf/source.h"
#include "binary/elf/image.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct image *programs[2];

	for (size_t version = 4; version <= 5; version++) {
		AUTO_FREE char *path = string_format("%s/split%zu", getenv("HOME"), version);
		AUTO_FREE char *package = string_format("%s.dwp", path);
		struct image **program = &programs[version - 4];
		struct source *source;
		AUTO_CLOSE int fd = open(package, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

		if (write(fd, data, size) != (ssize_t)size ||
		    (!*program && image_open_path(path, program)))
			abort();
		if (source_new(&(struct source_input){ .bytes = (*program)->bytes,
						       .path = path,
						       .root = "" },
			       &source))
			abort();
		for (uint64_t i = 0; i < FUZZ_ADDRESS_COUNT; i++)
			source_find(source, fuzz_address(i), i % 2);
		source_free(source);
	}
	return 0;
}
