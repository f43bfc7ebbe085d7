/* The text of the kernel's function_graph tracer. tests/guest reads the real thing. */
#include <criterion/criterion.h>

#include "view/events/call_times.h"

static const char trace[] = " 1)               |  vfs_read() {\n"
			    " 1)   0.999 us    |    read_zero();\n"
			    " 1)   ==========> |\n"
			    " 1)   1.000 us    |    p9_req_put [9pnet]();\n"
			    "CPU:0 [LOST 12 EVENTS]\n"
			    " 1) * 12345.67 us |  } /* vfs_read */\n"
			    " 0) $ 2000000 us  |  } /* vfs_read */\n"
			    " 0)   5.000 us    |  unfinish";

Test(call_times, lines_may_arrive_in_pieces)
{
	CLEANUP(call_times_free) struct call_times times = { .lost = 0 };
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };

	cr_assert_null(call_histogram_plan(&times, &(struct histogram_style){ .range = 0 }));
	for (const char *at = trace; *at; at++) {
		buffer_add_char(&text, *at);
		call_times_take(&times, &text);
	}
	call_table_format(&times, "total", &out);
	cr_assert_str_eq(buffer_string(&out),
			 "# Total (us)   Avg (us)   Max (us)      Count   Function\n"
			 " 2012345.670 1006172.835 2000000.000          2   vfs_read\n"
			 "       1.000      1.000      1.000          1   p9_req_put\n"
			 "       0.999      0.999      0.999          1   read_zero\n");
	cr_assert_eq(times.lost, 12);
	/* Bucket N ends at 2^N microseconds. */
	for (size_t i = 0; i < times.buckets.count; i++)
		cr_assert_eq(times.buckets.items[i].count, i == 0 || i == 1 || i == 14 || i == 21);
}
