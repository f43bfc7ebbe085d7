/*
 * Users' recordings and tables hold these numbers. tests/e2e/test_released.py reads what the last
 * release stored, but a recording has only some of them.
 */
#include <criterion/criterion.h>

#include "binary/cfi/cfi.h"
#include "binary/module.h"
#include "binary/names/embedded.h"
#include "format/wall.h"
#include "replay/unwind/frames.h"

Test(stored_numbers, kinds_of_module)
{
	cr_assert_eq(MODULE_FILE, 0);
	cr_assert_eq(MODULE_VDSO, 1);
	cr_assert_eq(MODULE_KERNEL, 2);
	cr_assert_eq(MODULE_KERNEL_MODULE, 3);
	cr_assert_eq(MODULE_PERF_MAP, 4);
	cr_assert_eq(MODULE_JITDUMP, 5);
	cr_assert_eq(MODULE_FUNCTION, 6);
	cr_assert_eq(MODULE_OTHER, 7);
	cr_assert_eq(MODULE_GUEST, 8);
	cr_assert_eq(MODULE_RUNTIME, 9);
}

Test(stored_numbers, states_of_threads)
{
	cr_assert_eq(STATE_RUNNING, 0);
	cr_assert_eq(STATE_SLEEP, 1);
	cr_assert_eq(STATE_DISK, 2);
	cr_assert_eq(STATE_RUNNABLE, 3);
}

Test(stored_numbers, kinds_of_unwind_row)
{
	cr_assert_eq(ROW_GIVEN, 0);
	cr_assert_eq(ROW_INFERRED, 1);
	cr_assert_eq(ROW_INFERRED_AFTER_CALL, 2);
}

Test(stored_numbers, unwind_rules)
{
	cr_assert_eq(CFI_SAME, 0);
	cr_assert_eq(CFI_UNDEFINED, 1);
	cr_assert_eq(CFI_AT_OFFSET, 2);
	cr_assert_eq(CFI_IS_OFFSET, 3);
	cr_assert_eq(CFI_IN_REGISTER, 4);
	cr_assert_eq(CFI_AT_EXPRESSION, 5);
	cr_assert_eq(CFI_IS_EXPRESSION, 6);
}

Test(stored_numbers, the_mode_of_a_missing_caller)
{
	cr_assert_eq(MODE_TRUNCATED, 8);
}
