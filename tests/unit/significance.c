#include "analysis/diff/significance.h"

#include <criterion/criterion.h>

#include "base/macros.h"

/* From the table in NIST's Engineering Statistics Handbook, 1.3.6.7.2. */
Test(noise, has_students_quantiles)
{
	static const struct {
		double risk, quantile;
		unsigned freedom;
	} cases[] = {
		{ 0.05, 12.706, 1 },  { 0.05, 4.303, 2 },  { 0.05, 3.182, 3 },   { 0.01, 4.032, 5 },
		{ 0.002, 4.144, 10 }, { 0.02, 2.457, 30 }, { 0.05, 1.984, 100 },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		cr_expect_float_eq(student_quantile(cases[i].risk, cases[i].freedom),
				   cases[i].quantile, 0.001, "case %zu", i);
}
