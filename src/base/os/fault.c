#include "base/os/fault.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>

static atomic_bool faulted;

static void fault_handle(int number, siginfo_t *info, void *context)
{
	size_t page_size = getauxval(AT_PAGESZ);
	char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % page_size;
	int saved_errno = errno;

	(void)context;
	faulted = true;
	if (info->si_code != BUS_ADRERR ||
	    mmap(page, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		 -1, 0) == MAP_FAILED) {
		signal(number, SIG_DFL);
		raise(number);
	}
	errno = saved_errno;
}

void fault_guard_install(void)
{
	struct sigaction action = { .sa_sigaction = fault_handle, .sa_flags = SA_SIGINFO };

	sigaction(SIGBUS, &action, NULL);
}

bool fault_seen(void)
{
	return faulted;
}
