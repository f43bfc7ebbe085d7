/* Symbol names, and the shortening of what they demangle to. */
#include "binary/elf/demangle.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct text input = { (const char *)data, size };
	AUTO_FREE char *name = text_copy(input);
	AUTO_BUFFER struct buffer out = { 0 };

	if (!demangle(name, size % 2, &out) && out.length)
		abort();
	demangle_shorten(input, size / 2, &out);
	return 0;
}
