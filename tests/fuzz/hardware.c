/* A recording with branch stacks and memory accesses, through script and c2c report. */
#include "format/io/reader.h"
#include "fuzz.h"
#include "view/report/c2c.h"
#include "view/script/script.h"

static struct replay *replay_through(struct reader *reader, struct modules *modules,
				     struct sink sink)
{
	struct replay *replay =
		replay_new(reader_source(reader),
			   &(struct replay_options){ .workers = 1, .modules = modules });

	error_free(replay_run(replay, &sink));
	return replay;
}

static void script_try(struct reader *reader, struct modules *modules, const char *fields)
{
	struct script_options options = { .filter = &(struct filter){ 0 } };

	error_free(field_choice_parse(&options.fields, fields));
	struct script *script = script_new(&options, reader_header(reader));
	struct replay *replay = replay_through(reader, modules, script_sink(script));

	script_free(script);
	replay_free(replay);
}

static void c2c_try(struct reader *reader, struct modules *modules, unsigned choice)
{
	struct c2c c2c = { { .measure = choice & 1 ? LOAD_PEER : LOAD_HITM,
			     .coalescing = choice >> 1 & 15,
			     .line_size = CACHE_LINE,
			     .keeps_all = true } };
	struct replay *replay =
		replay_through(reader, modules, c2c_sink(&c2c, reader_header(reader)));
	AUTO_BUFFER struct buffer out = { 0 };

	c2c_finish(&c2c);
	c2c_format(&c2c, reader_header(reader), &(struct c2c_style){ .node_detail = choice % 3 },
		   &out);
	c2c_free(&c2c);
	replay_free(replay);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const fields[] = { "+iregs,+uregs,+data_src,+brstacksym,+brcntr",
					      "brstackoff,dsoff,brstackinsnlen,brcntr" };
	static bool is_silenced;
	/* seeds.sh puts the program there. */
	AUTO_FREE char *root = string_format("%s/symfs", getenv("HOME"));

	is_silenced = is_silenced || freopen("/dev/null", "w", stdout);
	for (size_t pass = 0; pass <= COUNT_OF(fields); pass++) {
		struct reader *reader = NULL;
		struct error *error = reader_open(fuzz_file(data, size), NULL, &reader);
		struct modules *modules = modules_new(&(struct module_options){ .symfs = root });

		if (!error && pass < COUNT_OF(fields))
			script_try(reader, modules, fields[pass]);
		else if (!error)
			c2c_try(reader, modules, (unsigned)size / 8);
		error_free(error);
		modules_free(modules);
		reader_close(reader);
	}
	return 0;
}
