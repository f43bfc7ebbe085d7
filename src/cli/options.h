/*
 * Command-line options, as tables. One table gives a command its parser and its --help. The
 * syntax is perf's: bundled letters, "--name=value" or "--name value", "--no-" before a switch,
 * and any unambiguous start of a long name.
 */
#pragma once

#include "base/buffer.h"
#include "base/containers/vector.h"
#include "base/error.h"

enum option_type {
	OPTION_SWITCH = 1, /* bool */
	OPTION_CHOICE, /* enum choice: a switch that remembers whether it was given */
	OPTION_COUNT, /* unsigned: how often it was given */
	OPTION_IGNORED, /* no field: it changes nothing. A `number` limits its value */
	OPTION_STRING, /* const char * */
	OPTION_UNSIGNED, /* unsigned */
	OPTION_U64, /* uint64_t */
	OPTION_POSITIVE, /* uint64_t, from 1 to `number` */
	OPTION_BITS, /* uint64_t, which gains the bits of `number` */
	OPTION_LIST, /* option_list: every value that was given */
	OPTION_DOUBLE, /* double, not negative */
	OPTION_CALL, /* `parse` */
	OPTION_ALWAYS, /* no field: it asks for what is always done, so its "--no-" is refused */
};

typedef VECTOR(const char *) option_list;

enum choice {
	CHOICE_UNSET,
	CHOICE_YES,
	CHOICE_NO
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables read best. */
struct option {
	char letter; /* or 0 */
	const char *name; /* or NULL */
	const char *value; /* what --help calls the value; NULL if it takes none */
	const char *help;
	enum option_type type;
	size_t offset; /* of the field, in the group's settings */
	uint64_t number;
	/* Gets the field, or without one the group's settings; and NULL if it takes no value. */
	struct error *(*parse)(void *settings, const char *value);
	/* Makes the value optional: it is this unless one is attached ("-z3", "--name=3"). */
	const char *implied;
	/* An optional value may also be the next word, unless that starts with a dash. */
	bool takes_next_word;
};

/* A row gives the first four fields by position, and names the others. */
_Static_assert(offsetof(struct option, help) == 3 * sizeof(char *), "add new fields after `help`");

/* For a table's row: `.type` and `.offset` from the type of a field. */
#define OPTION_FIELD(settings, field)                                                              \
	.offset = offsetof(settings, field),                                                       \
	.type = _Generic(((settings *)0)->field, bool: OPTION_SWITCH, const char *: OPTION_STRING, \
			 unsigned: OPTION_UNSIGNED, uint64_t: OPTION_U64, double: OPTION_DOUBLE, option_list: OPTION_LIST)
/* The same for a command's own `struct settings`. */
#define SETTING(field) OPTION_FIELD(struct settings, field)
#define OPTION_AS(kind, settings, field) .type = (kind), .offset = offsetof(settings, field)
#define OPTION_UP_TO(limit, settings, field)                                                       \
	OPTION_AS(OPTION_POSITIVE, settings, field), .number = (limit)
#define OPTION_IGNORED_NUMBER .type = OPTION_IGNORED, .number = UINT64_MAX
#define OPTION_PARSER(function) .type = OPTION_CALL, .parse = (function)
#define OPTION_FIELD_PARSER(function, settings, field)                                             \
	OPTION_AS(OPTION_CALL, settings, field), .parse = (function)

/* Several commands can share a table. Tables, and lists of groups, end with a zeroed row. */
struct option_group {
	const char *title;
	const struct option *options;
	size_t offset; /* of the group's settings, in the command's */
};

struct syntax {
	const char *command;
	const struct option_group *groups;
	/* perf's flags for this command that perch lacks, with their dashes, between spaces. */
	const char *lacking;
	/* The first operand ends the options, because it starts a command line. */
	bool runs_command;
	/* Optional: whether the flags so far make the operands something else after all. */
	bool (*runs_none)(const void *settings);
} DESIGNATED;

#define each_option(group, option, syntax)                                                         \
	for (const struct option_group *group = (syntax)->groups; (group) && (group)->options;     \
	     (group)++)                                                                            \
		for (const struct option *option = (group)->options; (option)->type; (option)++)

/*
 * Parses `words`, which ends with NULL, and leaves only the operands in it. Stops early and sets
 * `wants_help` at --help.
 */
MUST_USE struct error *options_parse(const struct syntax *syntax, char **words, void *settings,
				     bool *wants_help);

/*
 * Only adds the options that `words` has, each as "--name " or without a name as "-x ". False if
 * the words are wrong, or ask for help.
 */
bool options_list(const struct syntax *syntax, char **words, struct buffer *out);

/* A whole number from 1 to `limit`. */
MUST_USE struct error *option_positive(struct text value, uint64_t limit, uint64_t *number);
/* A count of bytes with an optional B, K, M or G. */
MUST_USE struct error *option_size(const char *value, uint64_t *bytes);
