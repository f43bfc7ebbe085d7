#include "record/offcpu/thread_pointer.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/os/file.h"
#include "binary/files/access_rights.h"
#include "capture/synthesis/synthesis.h"
#include "runtime/remote.h"

#define WORD 8
/* No version of glibc has a larger `struct pthread`. */
#define GLIBC_THREAD_LIMIT 4096
/* How much is searched for musl's: at the end of each mapping, and in all. */
#define MUSL_MAPPING_LIMIT (32 * KIB)
#define MUSL_TOTAL_LIMIT (4 * MIB)

/* These places in musl's `struct pthread` are those since 1.2.2. */
#define MUSL_TID_X86_64 48
#define MUSL_TID_AARCH64 32
#define MUSL_SIZE_AARCH64 200

static bool host_is_x86(void)
{
	return arch_host()->elf_machine == EM_X86_64;
}

/* On x86-64 the struct starts at the thread pointer, which its first and third words repeat. */
static uint64_t glibc_find_x86(struct remote *remote, uint64_t inside)
{
	for (uint64_t at = inside; inside - at < GLIBC_THREAD_LIMIT; at -= WORD)
		if (remote_word(remote, at) == at && remote_word(remote, at + 2 * WORD) == at)
			return at;
	return 0;
}

/*
 * On aarch64 it ends at the thread pointer. There lies the address of a table of two words for
 * each binary, whose second row gives the storage that follows those two words, once aligned.
 */
static uint64_t glibc_find_aarch64(struct remote *remote, uint64_t inside)
{
	for (uint64_t at = inside; at - inside < GLIBC_THREAD_LIMIT; at += WORD) {
		uint64_t table = at % (2 * WORD) ? 0 : remote_word(remote, at);
		uint64_t offset = table ? remote_word(remote, table + 2 * WORD) - at : 0;

		if (offset >= 2 * WORD && offset <= REMOTE_PAGE_SIZE && !(offset & (offset - 1)))
			return at;
	}
	return 0;
}

/* glibc gives the kernel each thread's list of robust mutexes, whose head is within the struct. */
static uint64_t glibc_find(struct remote *remote)
{
	uint64_t head = 0;
	size_t size;

	if (syscall(SYS_get_robust_list, remote->tid, &head, &size) || !head)
		return 0;
	return host_is_x86() ? glibc_find_x86(remote, head) : glibc_find_aarch64(remote, head);
}

/* musl's struct starts with its own address, and holds the thread's id. */
static uint64_t musl_search(struct remote *remote, uint64_t start, uint64_t end, uint64_t tid)
{
	size_t tid_offset = host_is_x86() ? MUSL_TID_X86_64 : MUSL_TID_AARCH64;
	uint64_t word;

	for (uint64_t at = start; at < end && remote_read(remote, at, &word, WORD); at += WORD)
		if (word == at && remote_number(remote, at + tid_offset, sizeof(uint32_t)) == tid)
			return at + (host_is_x86() ? 0 : MUSL_SIZE_AARCH64);
	return 0;
}

/*
 * A new thread has it above its stack. The first has it in the loader's data, or if its storage
 * outgrows that, in memory that was mapped later. That comes first, since it lies lower.
 */
static uint64_t musl_find(struct remote *remote, uint64_t sp)
{
	uint32_t pid = (uint32_t)remote->pid, tid = (uint32_t)remote->tid;
	AUTO_FREE char *status = file_read_value("/proc/%u/task/%u/status", pid, tid);
	uint64_t inner = status_number(status, "\nNSpid:", tid), found = 0, left = MUSL_TOTAL_LIMIT;
	AUTO_BUFFER struct buffer maps = { 0 };
	struct text line;

	maps_read(pid, tid, &maps);
	for (struct text rest = buffer_text(&maps); !found && text_line(&rest, &line);) {
		struct mapping_record mapping = { 0 };

		if (!maps_line_parse(line, &mapping) || !(mapping.protection & PROT_WRITE) ||
		    mapping.flags != MAP_PRIVATE)
			continue;
		uint64_t end = mapping.start + mapping.length;

		if (tid == pid) {
			uint64_t size = MIN_OF(MIN_OF(mapping.length, MUSL_MAPPING_LIMIT), left);

			left -= size;
			found = musl_search(remote, end - size, end, inner);
		} else if (mapping.start <= sp && sp < end) {
			found = musl_search(remote, sp - sp % WORD, MIN_OF(end, sp + left), inner);
		}
	}
	return found;
}

uint64_t thread_pointer_find(uint32_t pid, uint32_t tid, uint64_t sp)
{
	CLEANUP(remote_rest) struct remote remote = { (pid_t)pid, (pid_t)tid };

	return glibc_find(&remote) ?: musl_find(&remote, sp);
}
