/*
 * Counts events around a region that touches some new pages.
 *
 *	cc count.c $(pkg-config --cflags --libs perch) -o count
 *	./count page-faults,task-clock,instructions 1000
 */
#include <inttypes.h>
#include <perch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void count_print(const struct perch_count *count)
{
	printf("%s: ", count->event);
	if (count->state == PERCH_EXACT)
		printf("%" PRIu64 "\n", count->value);
	else if (count->state == PERCH_SCALED)
		printf("about %" PRIu64 ", from %.1f%% of the time\n", count->value,
		       100.0 * (double)count->time_running / (double)count->time_enabled);
	else
		puts(count->state == PERCH_NOT_SUPPORTED ? "not supported" : "not counted");
}

int main(int argc, char **argv)
{
	const char *events = argc > 1 ? argv[1] : "page-faults,task-clock,instructions";
	struct perch_counters_options options = { .size = sizeof(options),
						  .flags = PERCH_COUNT_OPTIONAL };
	struct perch_counters *counters;
	const struct perch_count *count;
	size_t pages = argc > 2 ? strtoul(argv[2], NULL, 10) : 1000;
	size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
	volatile char *memory = mmap(NULL, pages * page_size, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED) {
		perror("count: mmap");
		return 1;
	}
	madvise((void *)memory, pages * page_size, MADV_NOHUGEPAGE);
	if (perch_counters_open(events, &options, &counters) < 0) {
		fprintf(stderr, "count: %s\n", perch_last_error());
		return 1;
	}
	fputs(perch_counters_warnings(counters), stderr);

	perch_counters_start(counters);
	for (size_t i = 0; i < pages; i++)
		memory[i * page_size] = 1;
	perch_counters_stop(counters);

	for (size_t i = 0; (count = perch_counters_get(counters, i)); i++)
		count_print(count);
	perch_counters_close(counters);
	return 0;
}
