/* A recording, printed as system calls and tracepoints; and its first bytes as a filter. */
#include "view/events/trace.h"

#include "format/io/reader.h"
#include "fuzz.h"
#include "pmu/events/filter_names.h"

#define FILTER_SIZE 200

static void filter_try(struct signatures *signatures, const uint8_t *data, size_t size)
{
	struct tracing_field fields[] = { { "ret" }, { "flags" }, { "filename" } };
	struct tracing_layout layout = { "syscalls", "sys_enter_openat", { fields, 3, 3 } };
	AUTO_FREE char *filter = text_copy((struct text){ (const char *)data, size });
	AUTO_BUFFER struct buffer out = { 0 };

	error_free(filter_translate(signatures, &layout, filter, &out));
}

static void recording_try(struct reader *reader, struct signatures *signatures, bool as_json)
{
	struct trace_options options = { .shows_lines = true,
					 .shows_summary = true,
					 .as_json = as_json,
					 .line_limit = 2000,
					 .signatures = signatures,
					 .fd = open("/dev/null", O_WRONLY),
					 .name = "nothing" };
	struct modules *modules = modules_new(&(struct module_options){ .symfs = "/nowhere" });
	struct replay *replay =
		replay_new(reader_source(reader),
			   &(struct replay_options){ .workers = 1, .modules = modules });
	struct trace *trace = trace_new(&options, reader_header(reader));
	struct sink sink = trace_sink(trace);

	error_free(replay_run(replay, &sink) ?: trace_finish(trace, 0));
	trace_free(trace);
	replay_free(replay);
	modules_free(modules);
	close(options.fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct signatures *signatures;
	struct reader *reader = NULL;

	signatures = signatures ? signatures : signatures_new(text_of("x86_64"));
	filter_try(signatures, data, MIN_OF(size, FILTER_SIZE));
	if (!warnings_absorb(NULL, reader_open(fuzz_file(data, size), NULL, &reader)))
		recording_try(reader, signatures, size % 2);
	reader_close(reader);
	return 0;
}
