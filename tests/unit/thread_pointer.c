#include "record/offcpu/thread_pointer.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/memory.h"

/* Each of two threads prints its ids, its stack pointer and its thread pointer. */
static const char source[] =
	"#include <pthread.h>\n#include <stdio.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n"
	"__thread volatile char storage[SIZE];"
	"void *tell(void *own) {"
	"  storage[0] = 1;"
	"  dprintf(1, \"%d %ld %p %p\\n\", getpid(), syscall(SYS_gettid), &own,"
	"          __builtin_thread_pointer());"
	"  for (;;) pause(); }"
	"int main(void) { pthread_t other; pthread_create(&other, 0, tell, 0); tell(0); }";

static void program_check(const char *compiler, unsigned storage_size)
{
	char path[] = "/tmp/perch-threads-XXXXXX";

	close(mkstemp(path));
	AUTO_FREE char *command = string_format(
		"printf %%s '%s' | %s -DSIZE=%u -pthread -xc - -o %s && exec timeout 60 %s", source,
		compiler, storage_size, path, path);
	FILE *output = popen(command, "r"); /* NOLINT(cert-env33-c) */
	uint64_t sp, expected;
	uint32_t pid, tid;

	for (int i = 0; i < 2; i++) {
		/* NOLINTNEXTLINE(cert-err34-c) */
		cr_assert_eq(fscanf(output, "%u %u %lx %lx", &pid, &tid, &sp, &expected), 4);
		cr_expect_eq(thread_pointer_find(pid, tid, sp), expected, "%s, %u bytes, thread %d",
			     compiler, storage_size, pid != tid);
	}
	kill((pid_t)pid, SIGKILL);
	pclose(output);
	unlink(path);
}

Test(thread_pointer, is_found_from_outside)
{
	program_check("gcc", 8);
	program_check("gcc -static", 9000);
	program_check("musl-gcc", 8);
	program_check("musl-gcc", 300);
	program_check("musl-gcc", 9000);
	program_check("musl-gcc -static", 8);
}
