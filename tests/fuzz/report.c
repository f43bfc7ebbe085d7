/* A recording through report, in one of its forms for branches, memory and groups. */
#include "cmd/commands.h"
#include "fuzz.h"

static char *const forms[][3] = {
	{ "-b", "-s+srcline_from,addr_to,mispredict", "--group" },
	{ "--branch-history", "--hybrid-merge" },
	{ "--total-cycles" },
	{ "--mem-mode", "-s+dcacheline,phys_daddr,data_page_size", "-n" },
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *path = (char *)fuzz_file(data, size);

	if (!freopen("/dev/null", "w", stdout))
		abort();
	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		struct invocation invocation = { .command_line = (char *[]){ "perch", NULL },
						 .warnings = warnings_new() };
		char *words[] = { "--stdio",
				  "-fi",
				  path,
				  "--jobs=1",
				  "--symfs=/proc/self/fdinfo",
				  forms[i][0],
				  forms[i][1],
				  forms[i][2],
				  NULL };

		error_free(command_run(&report_command, words, &invocation));
		warnings_free(invocation.warnings);
	}
	return 0;
}
