/*
 * Prints each sample of a recording, with its stack.
 *
 *	cc stacks.c $(pkg-config --cflags --libs perch) -o stacks
 *	./stacks perf.data
 */
#include <inttypes.h>
#include <perch.h>
#include <stdio.h>

static void frame_print(const struct perch_frame *frame)
{
	printf("\t%" PRIx64 " %s (%s)", frame->address,
	       frame->function ? frame->function : "[unknown]",
	       frame->flags & PERCH_FRAME_INLINED ? "inlined" :
	       frame->module                      ? frame->module :
						    "[unknown]");
	if (frame->file)
		printf(" at %s:%" PRIu64, frame->file, frame->line);
	putchar('\n');
}

int main(int argc, char **argv)
{
	struct perch_recording_options options = { .size = sizeof(options),
						   .flags = PERCH_READ_LINES };
	struct perch_recording *recording;
	const struct perch_sample *sample;
	int result;

	if (perch_recording_open(argc > 1 ? argv[1] : "perf.data", &options, &recording) < 0) {
		fprintf(stderr, "stacks: %s\n", perch_last_error());
		return 1;
	}
	while ((result = perch_recording_next(recording, &sample)) > 0) {
		printf("%s %" PRId64 "/%" PRId64 " %" PRIu64 ".%09" PRIu64 ": %" PRIu64 " %s:\n",
		       sample->comm, sample->pid, sample->tid, sample->time / 1000000000,
		       sample->time % 1000000000, sample->period, sample->event);
		for (size_t i = 0; i < sample->frame_count; i++)
			frame_print(sample->frames[i]);
		putchar('\n');
	}
	if (result < 0)
		fprintf(stderr, "stacks: %s\n", perch_last_error());
	if (perch_recording_lost(recording))
		fprintf(stderr, "stacks: %" PRIu64 " samples were lost\n",
			perch_recording_lost(recording));
	fputs(perch_recording_warnings(recording), stderr);
	perch_recording_close(recording);
	return result < 0;
}
