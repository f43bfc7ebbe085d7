#include "cli/options.h"

#include <limits.h>
#include <math.h>

struct parser {
	const struct syntax *syntax;
	char **next;
	char *settings;
	struct buffer *given; /* in place of `settings`: see options_list() */
};

struct match {
	const struct option *option;
	const struct option_group *group;
	bool negated;
};

/* Programs pass "-F 99" as one word, so a number may have blanks around it. */
static struct error *number_parse(const char *value, uint64_t limit, uint64_t *number)
{
	if (!text_number(text_trim(text_of(value)), 0, number) || *number > limit)
		return error_new("'%s' is not a whole number from 0 to %lu", value, limit);
	return NULL;
}

struct error *option_positive(struct text value, uint64_t limit, uint64_t *number)
{
	if (!text_number(text_trim(value), 0, number) || !*number || *number > limit)
		return error_new("'%.*s' is not a whole number from 1 to %lu", TEXT_ARGS(value),
				 limit);
	return NULL;
}

struct error *option_size(const char *value, uint64_t *bytes)
{
	static const char units[] = "bkmg";
	struct text digits = text_of(value);
	const char *unit = digits.length ? strchr(units, value[digits.length - 1] | 0x20) : NULL;
	unsigned shift = unit ? 10 * (unsigned)(unit - units) : 0;

	digits.length -= unit != NULL;
	if (!text_number(text_trim(digits), 10, bytes) || *bytes > UINT64_MAX >> shift)
		return error_new("'%s' is not a size, such as 512K, 100M or 2G", value);
	*bytes <<= shift;
	return NULL;
}

static struct error *option_store(struct match match, char *settings, const char *value)
{
	void *field = settings + match.option->offset;
	uint64_t number = 0;
	char *end;

	switch (match.option->type) {
	case OPTION_SWITCH:
		*(bool *)field = !match.negated;
		break;
	case OPTION_CHOICE:
		*(enum choice *)field = match.negated ? CHOICE_NO : CHOICE_YES;
		break;
	case OPTION_COUNT:
		*(unsigned *)field = match.negated ? 0 : *(unsigned *)field + 1;
		break;
	case OPTION_STRING:
		*(const char **)field = value;
		break;
	case OPTION_UNSIGNED:
		TRY(number_parse(value, UINT_MAX, &number));
		*(unsigned *)field = (unsigned)number;
		break;
	case OPTION_U64:
		return number_parse(value, UINT64_MAX, field);
	case OPTION_POSITIVE:
		return option_positive(text_of(value), match.option->number, field);
	case OPTION_BITS:
		*(uint64_t *)field |= match.option->number;
		break;
	case OPTION_LIST:
		vector_push((option_list *)field, value);
		break;
	case OPTION_DOUBLE:
		*(double *)field = strtod(value, &end);
		if (end == value || *end || !isfinite(*(double *)field) || *(double *)field < 0)
			return error_new("'%s' is not a number from 0 up", value);
		break;
	case OPTION_CALL:
		return match.option->parse(field, value);
	case OPTION_IGNORED:
		return match.option->number ? number_parse(value, match.option->number, &number) :
					      NULL;
	case OPTION_ALWAYS:
		break;
	}
	return NULL;
}

/* `flag` is what the user typed, and `attached` the value in the same word, if any. */
static struct error *option_apply(struct parser *parser, struct match match, struct text flag,
				  const char *attached)
{
	const struct option *option = match.option;
	const char *value = attached, *next = *parser->next;

	if (!option->value && attached)
		return error_new("%.*s takes no value", TEXT_ARGS(flag));
	if (option->value && !attached) {
		if (option->implied && !(option->takes_next_word && next && next[0] != '-'))
			value = option->implied;
		else if (next)
			value = *parser->next++;
		else
			return error_new("%.*s needs a value: %s", TEXT_ARGS(flag), option->value);
	}
	if (parser->given && option->name)
		buffer_format(parser->given, "--%s ", option->name);
	else if (parser->given)
		buffer_format(parser->given, "-%c ", option->letter);
	if (parser->given)
		return NULL;
	return error_prefix(option_store(match, parser->settings + match.group->offset, value),
			    "%.*s", TEXT_ARGS(flag));
}

static bool is_lacking(const struct syntax *syntax, struct text flag)
{
	struct text rest = text_of(syntax->lacking ? syntax->lacking : ""), word;

	while (text_word(&rest, &word))
		if (text_equal(word, flag) ||
		    (text_starts(flag, "--no-") && text_starts(word, "--") &&
		     text_equal(text_after(word, 2), text_after(flag, 5))))
			return true;
	return false;
}

static struct error *refusal_explain(const struct syntax *syntax, struct text flag)
{
	struct suggestion suggestion = { .word = text_after(flag, 2) };

	if (is_lacking(syntax, flag))
		return error_new(
			"%.*s is a flag of perf %s that perch does not have; see 'perch %s "
			"--help' for those that it has",
			TEXT_ARGS(flag), syntax->command, syntax->command);
	each_option(group, option, syntax) {
		if (option->name && suggestion.word.length)
			suggestion_offer(&suggestion, option->name);
	}
	if (suggestion.best)
		return error_new("%s has no flag %.*s; did you mean --%s?", syntax->command,
				 TEXT_ARGS(flag), suggestion.best);
	return error_new("%s has no flag %.*s; see 'perch %s --help'", syntax->command,
			 TEXT_ARGS(flag), syntax->command);
}

static struct error *option_refuse(const struct syntax *syntax, struct text flag)
{
	bool is_long = text_starts(flag, "--");

	return error_with_perfs_status(
		PERF_USAGE_STATUS,
		error_in_perfs_words(refusal_explain(syntax, flag), "  Error: unknown %s `%.*s'",
				     is_long ? "option" : "switch",
				     TEXT_ARGS(text_after(flag, 1 + is_long))));
}

/* Whether `typed` is the option's name or its opposite, or with `partly` the start of one. */
static bool name_matches(struct match *match, struct text typed, bool partly)
{
	struct text name = text_of(match->option->name);

	if (match->option->type <= OPTION_IGNORED && !match->option->value) {
		bool typed_no = text_starts(typed, "no-"), named_no = text_starts(name, "no-");

		match->negated = typed_no != named_no;
		typed = text_after(typed, typed_no ? 3 : 0);
		name = text_after(name, named_no ? 3 : 0);
	}
	if (partly && typed.length)
		name.length = MIN_OF(name.length, typed.length);
	return text_equal(name, typed);
}

static size_t name_find(const struct syntax *syntax, struct text typed, bool partly,
			struct match *found)
{
	size_t count = 0;

	each_option(group, option, syntax) {
		struct match match = { option, group };

		if (option->name && name_matches(&match, typed, partly) && !count++)
			*found = match;
	}
	return count;
}

static struct error *long_parse(struct parser *parser, const char *word)
{
	struct text flag = { word, strcspn(word, "=") }, name = text_after(flag, 2);
	struct match match;

	if (!name_find(parser->syntax, name, false, &match)) {
		size_t count = name_find(parser->syntax, name, true, &match);

		if (!count || is_lacking(parser->syntax, flag))
			return option_refuse(parser->syntax, flag);
		if (count > 1)
			return error_new("%.*s starts several flags, such as --%s; spell it out",
					 TEXT_ARGS(flag), match.option->name);
	}
	return option_apply(parser, match, flag, word[flag.length] ? word + flag.length + 1 : NULL);
}

static struct match letter_find(const struct syntax *syntax, char letter)
{
	each_option(group, option, syntax) {
		if (option->letter == letter)
			return (struct match){ option, group };
	}
	return (struct match){ 0 };
}

static struct error *letters_parse(struct parser *parser, const char *letters)
{
	for (; *letters; letters++) {
		struct match match = letter_find(parser->syntax, *letters);
		const char spelling[] = { '-', *letters };
		struct text flag = { spelling, sizeof(spelling) };

		if (!match.option)
			return option_refuse(parser->syntax, flag);
		if (match.option->value && letters[1])
			return option_apply(parser, match, flag,
					    letters + 1 +
						    (match.option->implied && letters[1] == '='));
		TRY(option_apply(parser, match, flag, NULL));
	}
	return NULL;
}

/* Leaves the operands at `words`. */
static struct error *words_parse(struct parser parser, char **words, bool *wants_help)
{
	const struct syntax *syntax = parser.syntax;
	bool only_operands = false;

	while (*parser.next && !*wants_help) {
		char *word = *parser.next++;

		if (only_operands || word[0] != '-' || !word[1]) {
			*words++ = word;
			only_operands |=
				syntax->runs_command && !(syntax->runs_none && parser.settings &&
							  syntax->runs_none(parser.settings));
		} else if (!strcmp(word, "--")) {
			only_operands = true;
		} else if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
			*wants_help = true;
		} else if (word[1] == '-') {
			TRY(long_parse(&parser, word));
		} else {
			TRY(letters_parse(&parser, word + 1));
		}
	}
	*words = NULL;
	return NULL;
}

struct error *options_parse(const struct syntax *syntax, char **words, void *settings,
			    bool *wants_help)
{
	return words_parse((struct parser){ syntax, words, settings }, words, wants_help);
}

bool options_list(const struct syntax *syntax, char **words, struct buffer *out)
{
	size_t count = 0;
	bool wants_help = false;

	while (words[count])
		count++;
	AUTO_FREE char **operands = memory_new(count + 1, sizeof(*operands));
	struct error *error =
		words_parse((struct parser){ syntax, words, .given = out }, operands, &wants_help);
	bool is_runnable = !error && !wants_help;

	error_free(error);
	return is_runnable;
}
