#include "runtime/python/python_scopes.h"

/* Python's own limit on indentation. */
#define SCOPE_LIMIT 100

struct scope {
	size_t indent;
	struct text name;
	bool is_class;
};

/* A logical line. */
struct statement {
	struct text text; /* without its indentation; empty for a blank line or a comment */
	size_t indent;
};

/* Moves past a character, and with a backslash past the next too. */
static void character_skip(struct text *rest, uint32_t *line)
{
	size_t count = text_starts(*rest, "\\\r\n") ? 3 : rest->data[0] == '\\' ? 2 : 1;
	struct text taken = text_take(rest, MIN_OF(count, rest->length));

	*line += text_ends(taken, "\n");
}

static void string_skip(struct text *rest, uint32_t *line)
{
	const char *triple = rest->data[0] == '"' ? "\"\"\"" : "'''";
	const char *quote = text_starts(*rest, triple) ? triple : triple + 2;

	*rest = text_after(*rest, strlen(quote));
	while (rest->length && !text_starts(*rest, quote))
		character_skip(rest, line);
	*rest = text_after(*rest, strlen(quote));
}

/* `line` becomes the number of the line that follows it. */
static struct statement statement_take(struct text *rest, uint32_t *line)
{
	struct statement statement = { 0 };

	for (; rest->length && strchr(" \t\f\r", rest->data[0]); statement.indent++)
		text_take(rest, 1);
	statement.text.data = rest->data;
	for (int depth = 0; rest->length && (rest->data[0] != '\n' || depth > 0);) {
		char first = rest->data[0];

		depth += (first == '(' || first == '[' || first == '{') -
			 (first == ')' || first == ']' || first == '}');
		if (first == '#') {
			while (rest->length && rest->data[0] != '\n')
				text_take(rest, 1);
			continue;
		}
		if (first == '"' || first == '\'')
			string_skip(rest, line);
		else
			character_skip(rest, line);
		statement.text.length = (size_t)(rest->data - statement.text.data);
	}
	*rest = text_after(*rest, 1);
	++*line;
	return statement;
}

/* The scope that a statement opens. Its name is empty if there is none. */
static struct scope scope_of(struct statement statement)
{
	struct scope scope = { statement.indent };
	struct text rest = statement.text, word = { 0 }, name;

	if (text_word(&rest, &word) && text_is(word, "async"))
		text_word(&rest, &word);
	scope.is_class = text_is(word, "class");
	if ((scope.is_class || text_is(word, "def")) && text_word(&rest, &word) &&
	    text_split(&word, '(', &name))
		text_split(&name, ':', &scope.name);
	return scope;
}

void python_scopes_add(struct text source, struct text name, uint32_t first_line,
		       struct buffer *out)
{
	struct scope scopes[SCOPE_LIMIT], scope = { 0 };
	bool has_name = !text_starts(name, "<"), is_found = false;
	size_t count = 0;

	source = text_after(source, text_starts(source, "\xef\xbb\xbf") ? 3 : 0);
	for (uint32_t line = 1; source.length && !is_found && count < SCOPE_LIMIT;) {
		struct statement statement = statement_take(&source, &line);

		if (!statement.text.length)
			continue;
		while (count && scopes[count - 1].indent >= statement.indent)
			count--;
		scope = scope_of(statement);
		/* The code of a function starts at its first decorator. */
		is_found = line > first_line && !(has_name && text_starts(statement.text, "@"));
		if (!is_found && scope.name.length)
			scopes[count++] = scope;
	}
	/* A lambda or a comprehension in a definition's own line may lie inside it or outside. */
	if (!is_found || text_is(name, "<module>") ||
	    (has_name ? !text_equal(scope.name, name) : scope.name.length))
		return;
	for (size_t i = 0; i < count; i++)
		buffer_format(out, "%.*s.%s", TEXT_ARGS(scopes[i].name),
			      scopes[i].is_class ? "" : "<locals>.");
}
