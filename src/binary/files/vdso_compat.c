/*
 * The vDSO of 32-bit x86 programs. It is in no file, and those programs may have ended. But a
 * process that has unmapped its own vDSO may ask the kernel for it, so a short-lived child does.
 */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/file.h"
#include "binary/files/identify.h"
#include "binary/module_private.h"

#ifdef __x86_64__
#include <asm/prctl.h>

#define PAGE_SIZE_X86 (4 * KIB)
/* For the image and the pages of data before it, which together take under ten. */
#define ROOM_SIZE (64 * PAGE_SIZE_X86)
#define MAPS_SIZE_LIMIT (64 * MIB)

struct range {
	uint64_t start, end;
};

typedef VECTOR(struct range) ranges;

struct answer {
	size_t size;
	char bytes[ROOM_SIZE];
};

/* Where this process has its vDSO and the data of that. */
static void own_ranges_find(ranges *out)
{
	AUTO_BUFFER struct buffer maps = { 0 };

	error_free(file_read("/proc/self/maps", MAPS_SIZE_LIMIT, &maps));
	for (struct text rest = buffer_text(&maps), line; text_line(&rest, &line);) {
		char *dash;

		if (!text_ends(line, " [vdso]") && !text_ends(line, " [vvar]") &&
		    !text_ends(line, " [vvar_vclock]"))
			continue;
		uint64_t start = strtoull(line.data, &dash, 16);

		vector_push(out, (struct range){ start, strtoull(dash + 1, NULL, 16) });
	}
}

/* The child of a threaded process can rely on no lock, so it makes bare system calls. */
__attribute__((no_sanitize("address", "thread"))) static void child_run(const ranges *own,
									const char *room,
									struct answer *answer)
{
	size_t end = 0;

	syscall(SYS_munmap, room, ROOM_SIZE);
	vector_each(range, own)
		syscall(SYS_munmap, range->start, range->end - range->start);
	long size = syscall(SYS_arch_prctl, ARCH_MAP_VDSO_32, room);

	/* The image comes last in what has been mapped. */
	while (end < ROOM_SIZE && !syscall(SYS_msync, room + end, PAGE_SIZE_X86, MS_ASYNC))
		end += PAGE_SIZE_X86;
	for (long i = 0; i < size && (size_t)size <= end; i++)
		answer->bytes[answer->size++] =
			((const volatile char *)room)[end - (size_t)size + (size_t)i];
	syscall(SYS_exit, 0);
}

static struct image *image_fetch(void)
{
	const int flags = MAP_SHARED | MAP_ANONYMOUS;
	struct answer *answer = mmap(NULL, sizeof(*answer), PROT_READ | PROT_WRITE, flags, -1, 0);
	char *room = mmap(NULL, ROOM_SIZE, PROT_NONE, flags, -1, 0);
	AUTO_VECTOR ranges own = { 0 };
	struct image *image = NULL;

	own_ranges_find(&own);
	/* Without a signal at its end, no other wait() in this process sees the child. */
	long child =
		answer == MAP_FAILED || room == MAP_FAILED ? -1 : syscall(SYS_clone, 0, 0, 0, 0, 0);

	if (!child)
		child_run(&own, room, answer);
	if (child > 0 && TEMP_FAILURE_RETRY(waitpid((pid_t)child, NULL, __WCLONE)) == child)
		error_free(image_open_bytes((struct text){ answer->bytes, answer->size }, VDSO_NAME,
					    &image));
	munmap(answer, sizeof(*answer));
	munmap(room, ROOM_SIZE);
	return image;
}
#else
static struct image *image_fetch(void)
{
	return NULL;
}
#endif

/* A recording lists one build-id for both vDSOs, so that of the 64-bit one vouches for this. */
void locate_compat_vdso(struct module_state *state)
{
	struct build_id own = identify_vdso();
	bool is_same_kernel = state->expected.size ? build_id_equal(&state->expected, &own) :
						     state->set->is_same_release;

	state->binary = is_same_kernel ? image_fetch() : NULL;
	if (!state->binary)
		module_lack(
			state,
			error_new(is_same_kernel ?
					  "this kernel gives the vDSO of 32-bit programs only to "
					  "them; perch needs one with CONFIG_CHECKPOINT_RESTORE" :
					  VDSO_NAME " is that of another kernel: run perch archive "
						    "on the recorded machine"));
}
