/*
 * Preloaded, it changes a command line before main() sees it: where the first argument is
 * SWAP_COMMAND, each SWAP_OLD becomes SWAP_NEW.
 */
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void swap(int count, char **words)
{
	const char *command = getenv("SWAP_COMMAND"), *old = getenv("SWAP_OLD");

	for (int i = 2; command && old && i < count; i++)
		if (!strcmp(words[1], command) && !strcmp(words[i], old))
			words[i] = getenv("SWAP_NEW");
}
