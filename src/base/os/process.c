#include "base/os/process.h"

#include <stdio.h>
#include <unistd.h>

const bool process_is_ours = true;

void process_out_of_memory(void)
{
	fputs("perch: out of memory\n", stderr);
	_exit(1);
}
