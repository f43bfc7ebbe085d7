/* What a command is, and what it gets from main(). */
#pragma once

#include "base/containers/vector.h"
#include "base/os/file.h"
#include "base/warnings.h"
#include "cli/options.h"

struct invocation {
	char **operands; /* the words that are not options; ends with NULL */
	char *const *command_line; /* all of perch's own arguments; ends with NULL */
	struct warnings *warnings; /* printed when the command ends, if not before */
	struct config *config; /* may be NULL */
	unsigned verbosity; /* of --debug */
	int status; /* the exit status; an error makes it 1 if it is still 0 */
	int signal; /* what killed the measured command, and so ends perch too; or 0 */
};

struct command {
	struct syntax syntax;
	const char *summary;
	const char *operands; /* for the usage line; NULL if there are none */
	const char *examples; /* whole lines */
	size_t settings_size;
	const void *defaults; /* the settings before parsing; NULL for zeros */
	struct error *(*run)(void *settings, struct invocation *invocation);
	/* Optional. Runs between the configuration's flags and the user's: see cli/presets.h. */
	void (*take_presets)(void *settings);
	/* Frees what the options' parsers allocated. Runs even if parsing failed. Optional. */
	void (*release)(void *settings);
	/* Ends with NULL. Each is named "COMMAND SUBCOMMAND". With `run`, that chooses one. */
	const struct command *const *subcommands;
	/*
	 * A command whose settings start this one's. It gives their defaults, more flags after this
	 * one's own, the operands and `release`. Optional.
	 */
	const struct command *base;
	/* Leaves the flags among the operands, for command_run_with(). */
	bool passes_flags_on;
	int error_status; /* where 1 means something else; or 0 */
} DESIGNATED;

/* Room for a command with what its base gives it. Start zeroed. */
struct whole_command {
	struct command command;
	VECTOR(struct option_group) groups;
};

const struct command *command_make_whole(const struct command *command,
					 struct whole_command *whole);

static inline void whole_command_free(struct whole_command *whole)
{
	vector_free(&whole->groups);
}

/* Whether perch was called through a link named perf, and so by a script that expects perf. */
static inline bool invocation_is_as_perf(const struct invocation *invocation)
{
	const char *name = invocation->command_line[0];

	return name && text_is(text_basename(text_of(name)), "perf");
}

/* Parses `words` and runs the command, or prints its help. */
MUST_USE struct error *command_run(const struct command *command, char **words,
				   struct invocation *invocation);

/* The word that would name a subcommand, or the NULL that ends them. */
char **words_skip_flags(char **words);

/* Runs a command on the invocation's operands, with `presets` before them. Both end with NULL. */
MUST_USE struct error *command_run_with(const struct command *command, const char *const *presets,
					struct invocation *invocation);

/* Writes `out` to standard output, and empties it. */
MUST_USE struct error *command_print(struct buffer *out);
/* Writes "perch: ..." to standard error. Control characters, other than new lines, are escaped. */
PRINTF(1) void command_say(const char *format, ...);
/* The same without "perch: ". */
PRINTF(1) void command_say_as_perf(const char *format, ...);
/* atomic_file_rescue(), which says so if the file could not keep or get its name. */
MUST_USE struct error *command_rescue(struct atomic_file *file, const char *wanted);
/* Prints the warnings that have not been printed yet. */
void command_warn(struct warnings *warnings);
