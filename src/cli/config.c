#include "cli/config.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"

#define CONFIG_SIZE_LIMIT MIB
#define VARIABLE_LIMIT 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct parser {
	struct config *config;
	const char *path;
	struct text whole, rest;
	unsigned line;
	struct buffer section; /* with its dot */
};

void config_free(struct config *config)
{
	vector_free(&config->variables);
	arena_free(&config->arena);
}

char *config_user_path(void)
{
	const char *given = getenv("PERF_CONFIG"), *home = getenv("HOME");

	if (given && *given)
		return string_copy(given);
	return home && *home ? string_format("%s/.perfconfig", home) : NULL;
}

const struct variable *config_find(const struct config *config, struct text name)
{
	if (!config)
		return NULL;
	vector_each(variable, &config->variables)
		if (text_is_any_case(name, variable->name))
			return variable;
	return NULL;
}

static bool truth_parse(const char *value, bool *truth)
{
	AUTO_FREE char *copy = string_copy(value);
	struct text word = text_lower(copy);
	uint64_t number = 0;
	bool is_number = text_number(word, 0, &number);

	*truth = number || text_has_word("true yes on", word);
	return *truth || is_number || !word.length || text_has_word("false no off", word);
}

struct error *variable_truth(const struct variable *variable, bool *truth)
{
	if (truth_parse(variable->value, truth))
		return NULL;
	return error_new("'%s' is neither true nor false", variable->value);
}

/* The end of the file counts as that of a line. */
static char peek(const struct parser *parser)
{
	return (char)(parser->rest.length ? *parser->rest.data : '\n');
}

static char take(struct parser *parser)
{
	char character = peek(parser);

	parser->rest = text_after(parser->rest, 1);
	parser->line += character == '\n';
	return character;
}

static bool is_blank(char character)
{
	return character == ' ' || character == '\t' || character == '\r';
}

static bool ends_statement(char character)
{
	return character == '\n' || character == '#' || character == ';';
}

static void blanks_skip(struct parser *parser)
{
	while (is_blank(peek(parser)))
		take(parser);
}

static bool name_take(struct parser *parser, struct buffer *out)
{
	size_t start = out->length;

	while (isalnum((uint8_t)peek(parser)) || (peek(parser) && strchr("-_.", peek(parser))))
		buffer_add_char(out, (char)tolower((uint8_t)take(parser)));
	return out->length > start;
}

/* What follows a backslash. */
static bool escape_take(struct parser *parser, struct buffer *out)
{
	static const char letters[] = "\\\"ntb", meanings[] = "\\\"\n\t\b";

	if (peek(parser) == '\r')
		take(parser);
	char letter = take(parser);
	const char *found = memchr(letters, letter, sizeof(letters) - 1);

	if (found)
		buffer_add_char(out, meanings[found - letters]);
	return found || letter == '\n';
}

/* Up to a comment, or to `last` outside quotes. Sets `end` to where its text ends. */
static bool value_take(struct parser *parser, char last, struct buffer *out, const char **end)
{
	bool is_quoted = false;
	size_t kept = out->length;

	*end = parser->rest.data;
	blanks_skip(parser);
	while (is_quoted ? peek(parser) != '\n' :
			   !ends_statement(peek(parser)) && peek(parser) != last) {
		char character = take(parser);

		if (character == '"')
			is_quoted = !is_quoted;
		else if (character != '\\')
			buffer_add_char(out, character);
		else if (!escape_take(parser, out))
			return false;
		if (!is_blank(character)) {
			kept = out->length;
			*end = parser->rest.data;
		}
	}
	out->length = kept;
	return !is_quoted;
}

/* [section] or [section "part"] */
static bool section_take(struct parser *parser)
{
	struct buffer *section = &parser->section;
	const char *end;

	take(parser);
	section->length = 0;
	blanks_skip(parser);
	bool is_sound = name_take(parser, section);

	blanks_skip(parser);
	if (is_sound && peek(parser) == '"') {
		buffer_add_char(section, '.');
		is_sound = value_take(parser, ']', section, &end);
	}
	buffer_add_char(section, '.');
	is_sound = is_sound && peek(parser) == ']' && take(parser);
	section->length = is_sound ? section->length : 0;
	return is_sound;
}

/* A name alone means true. */
static bool variable_take(struct parser *parser)
{
	AUTO_BUFFER struct buffer name = { 0 };
	AUTO_BUFFER struct buffer value = { 0 };
	struct config *config = parser->config;
	struct variable variable = { .path = parser->path,
				     .line = parser->line,
				     .start = parser->whole.length - parser->rest.length };

	buffer_add_text(&name, buffer_text(&parser->section));
	if (!name.length || !name_take(parser, &name))
		return false;
	const char *end = parser->rest.data;

	blanks_skip(parser);
	if (ends_statement(peek(parser)))
		buffer_add_string(&value, "true");
	else if (take(parser) != '=' || !value_take(parser, '\n', &value, &end))
		return false;
	variable.name = arena_string(&config->arena, buffer_text(&name));
	variable.value = arena_string(&config->arena, buffer_text(&value));
	variable.end = (size_t)(end - parser->whole.data);
	const struct variable *earlier = config_find(config, buffer_text(&name));

	if (earlier)
		config->variables.items[earlier - config->variables.items] = variable;
	else
		vector_push(&config->variables, variable);
	return true;
}

/* Goes on after a bad line, and gives the first. */
static struct error *config_parse(struct config *config, const char *path, struct text contents)
{
	struct parser parser = { config, arena_string(&config->arena, text_of(path)), contents,
				 contents, 1 };
	unsigned bad_line = 0;

	if (memchr(contents.data, 0, contents.length))
		return error_new("%s holds zero bytes, so it is not used; save it as UTF-8", path);
	if (text_starts(contents, BYTE_ORDER_MARK))
		parser.rest = text_after(contents, strlen(BYTE_ORDER_MARK));
	while (parser.rest.length && config->variables.count < VARIABLE_LIMIT) {
		blanks_skip(&parser);
		unsigned line = parser.line;
		bool is_over = ends_statement(peek(&parser));

		if (!is_over && !(peek(&parser) == '[' ? section_take : variable_take)(&parser)) {
			bad_line = bad_line ?: line;
			is_over = true;
		}
		while (is_over && take(&parser) != '\n')
			continue;
	}
	buffer_free(&parser.section);
	if (bad_line)
		return error_new(
			"%s:%u: this is neither a [section] nor a line of 'name = value' in "
			"one, so it is not used",
			path, bad_line);
	return parser.rest.length ? error_new("%s has over %d variables, and the rest is not used",
					      path, VARIABLE_LIMIT) :
				    NULL;
}

void config_read_file(struct config *config, const char *path, struct warnings *warnings)
{
	AUTO_BUFFER struct buffer contents = { 0 };
	struct stat status;

	/* /dev/null is the way to ask for no file. */
	if (!path || stat(path, &status) || S_ISCHR(status.st_mode))
		return;
	/* Under sudo, HOME may still be that of another user. */
	if (status.st_uid && status.st_uid != geteuid())
		warnings_add(warnings, "%s belongs to another user, so it is not used", path);
	else
		warnings_absorb(warnings,
				file_read(path, CONFIG_SIZE_LIMIT, &contents) ?:
					config_parse(config, path, buffer_text(&contents)));
}

static bool environment_says(const char *name)
{
	bool truth;

	return truth_parse(getenv(name) ?: "", &truth) && truth;
}

void config_read(struct config *config, struct warnings *warnings)
{
	AUTO_FREE char *path = config_user_path();
	bool is_given = *(getenv("PERF_CONFIG") ?: "");

	if (!is_given && !environment_says("PERF_CONFIG_NOSYSTEM"))
		config_read_file(config, SYSTEM_CONFIG, warnings);
	if (is_given || !environment_says("PERF_CONFIG_NOGLOBAL"))
		config_read_file(config, path, warnings);
}

static void statement_add(struct text key, struct text value, struct buffer *out)
{
	AUTO_BUFFER struct buffer escaped = { 0 };

	for (const char *at = value.data; at < value.data + value.length; at++)
		buffer_format(&escaped, "%s%c", strchr("\\\"\n", *at) ? "\\" : "",
			      *at == '\n' ? 'n' : *at);
	const char *text = buffer_string(&escaped);
	const char *quote =
		strpbrk(text, "#;") || text_trim(value).length < value.length ? "\"" : "";

	buffer_format(out, "%.*s = %s%s%s", TEXT_ARGS(key), quote, text, quote);
}

/* What follows the last dot. */
static struct text key_of(struct text name)
{
	const char *dot = memrchr(name.data, '.', name.length);

	return dot ? text_after(name, (size_t)(dot + 1 - name.data)) : name;
}

/* Gives `contents` with the statement in place of its last, or else after those of its section. */
static void contents_change(const struct config *config, struct text contents, struct text name,
			    struct text value, struct buffer *out)
{
	const struct variable *old = config_find(config, name), *last = NULL;
	struct text key = key_of(name), section = { name.data, name.length - key.length };
	size_t start = contents.length, end;

	vector_each(variable, &config->variables) {
		struct text known = text_of(variable->name);

		known.length -= strcspn(contents.data + variable->start, " \t\r\n=#;");
		if (variable == old)
			key = text_after(name, known.length);
		if (text_equal_any_case(known, section) && (!last || variable->end > last->end))
			last = variable;
	}
	if (old || last)
		start = old ? old->start : last->end + strcspn(contents.data + last->end, "\r\n");
	end = old ? old->end : start;
	buffer_add(out, contents.data, start);
	if (!old && !last)
		buffer_format(out, "%s[%.*s]", !start || text_ends(contents, "\n") ? "" : "\n",
			      (int)section.length - 1, section.data);
	buffer_add_string(out, old ? "" : "\n\t");
	statement_add(key, value, out);
	buffer_add_string(out, old || last ? "" : "\n");
	buffer_add_text(out, text_after(contents, end));
}

struct error *config_write(const char *path, struct text name, struct text value)
{
	CLEANUP(config_free) struct config config = { 0 };
	CLEANUP(atomic_file_close) struct atomic_file file = { 0 };
	AUTO_BUFFER struct buffer contents = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };
	struct parser checker = { .rest = name };
	struct stat status = { .st_mode = 0644 };

	name_take(&checker, &out);
	if (checker.rest.length || !key_of(name).length || key_of(name).length + 2 > name.length)
		return error_new("'%.*s' is not a name of the form section.name", TEXT_ARGS(name));
	bool exists = !stat(path, &status);

	if (exists)
		TRY(file_read(path, CONFIG_SIZE_LIMIT, &contents));
	buffer_string(&contents);
	TRY(error_advise(config_parse(&config, path, buffer_text(&contents)), "mend that first"));
	out.length = 0;
	contents_change(&config, buffer_text(&contents), name, value, &out);
	TRY(atomic_file_open(&file, path, status.st_mode & 0777));
	/* Root must not take a user's file over. */
	if (exists && !geteuid() && fchown(file.fd, status.st_uid, status.st_gid))
		return error_system(errno, "cannot keep the owner of %s", path);
	TRY(file_write(file.fd, path, out.data, out.length));
	return atomic_file_publish(&file, false);
}
