/*
 * The running kernel's symbols, through its BPF iterator. Formatting them for /proc/kallsyms takes
 * the kernel as long again as finding them, and the two are a third of a small report's time.
 */
#pragma once

#include "base/buffer.h"

/* No code of the kernel proper follows this symbol. */
#define END_OF_CODE "_etext"

/*
 * Adds the lines of /proc/kallsyms up to that one's. False, with nothing added, unless root asks
 * Linux 6.16 or later, and may see the addresses there.
 */
bool ksym_list_code(struct buffer *out);
