#include <criterion/criterion.h>

#include "runtime/runtime.h"

static bool zeros_read(void *context, uint64_t address, void *out, size_t size)
{
	(void)context, (void)address;
	memset(out, 0, size);
	return true;
}

/* The dynamic linker has code without unwind tables, and runs it before the JVM's are filled. */
Test(hotspot, gives_up_on_a_jvm_only_once_generated_code_runs)
{
	struct runtime_process process = { .ops = &hotspot_ops,
					   .remote.read = zeros_read,
					   .own = memory_new(1, hotspot_ops.own_size) };
	struct stack_cursor in_file = { .pc = 0x7000, .file_offset = 0x1000 };
	struct stack_cursor generated = { .pc = 0x9000, .is_generated = true };
	uint64_t place = 0;

	cr_expect_eq(hotspot_ops.step(&process, &in_file, &place), RUNTIME_PASSES);
	cr_expect_null(process.problem);
	cr_expect_eq(hotspot_ops.step(&process, &generated, &place), RUNTIME_PASSES);
	cr_expect_not_null(process.problem);
	hotspot_ops.clear(&process);
	free(process.own);
}
