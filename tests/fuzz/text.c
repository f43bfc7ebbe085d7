/* The helpers that split untrusted text, and the one that makes it safe for a terminal. */
#include "base/buffer.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer printable = { 0 };
	struct text rest = { (const char *)data, size }, line, word;
	uint64_t number;

	buffer_add_printable(&printable, rest);
	for (size_t i = 0; i < printable.length; i++)
		if ((uint8_t)printable.data[i] < ' ' || printable.data[i] == 0x7f)
			abort();
	while (text_line(&rest, &line))
		while (text_word(&line, &word))
			text_number(word, 0, &number);
	return 0;
}
