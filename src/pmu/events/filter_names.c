#include "pmu/events/filter_names.h"

#include <ctype.h>

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
/* The kernel takes these for every tracepoint. */
#define GENERAL_FIELDS "CPU cpu COMM comm stacktrace STACKTRACE"

static struct error *field_check(const struct tracing_layout *layout, const char *field)
{
	struct suggestion suggestion = { .word = text_of(field) };
	AUTO_BUFFER struct buffer all = { 0 };

	if (tracing_field_find(layout, field) || text_starts(suggestion.word, "common_") ||
	    text_has_word(GENERAL_FIELDS, suggestion.word))
		return NULL;
	vector_each(known, &layout->fields) {
		suggestion_offer(&suggestion, known->name);
		buffer_format(&all, "%s, ", known->name);
	}
	if (suggestion.best)
		return error_new("there is no field '%s'; did you mean %s?", field,
				 suggestion.best);
	return error_new("there is no field '%s'; choose from %scommon_pid, comm and cpu", field,
			 buffer_string(&all));
}

/* Takes "NAME|NAME|4", or "-NAME". */
static struct error *names_take(struct argument field, struct text *rest, struct buffer *out)
{
	bool is_negative = text_take(rest, rest->data[0] == '-').length;
	uint64_t all = 0, number;

	do {
		struct text word = text_take(rest, strspn(rest->data, WORD_LETTERS));
		const struct constant *constant = constant_of_name(field.names, word);
		AUTO_BUFFER struct buffer nearest = { 0 };

		if (constant || text_number(word, 0, &number))
			all |= constant ? constant->value : number;
		else if (constants_suggest(field.names, word, &nearest))
			return error_new("'%.*s' is no name for %s; did you mean %s?",
					 TEXT_ARGS(word), field.name, buffer_string(&nearest));
		else
			return error_new(
				"'%.*s' is no name for %s; give a number, or a name such as %s",
				TEXT_ARGS(word), field.name, field.names->all.items->name);
	} while (rest->data[0] == '|' && rest->data[1] != '|' && text_take(rest, 1).length);
	if (is_negative || (field.kind == ARGUMENT_RESULT && all < 4096))
		buffer_format(out, "-%lu", all);
	else
		buffer_format(out, "%#lx", all);
	return NULL;
}

/* Whatever is not understood is left for the kernel to judge. */
struct error *filter_translate(struct signatures *signatures, const struct tracing_layout *layout,
			       const char *filter, struct buffer *out)
{
	struct text rest = text_of(filter);

	while (rest.length) {
		buffer_add_text(out, text_take(&rest, strcspn(rest.data, WORD_LETTERS)));
		AUTO_FREE char *name = text_copy(text_take(&rest, strspn(rest.data, WORD_LETTERS)));
		struct argument field = signatures_field(signatures, layout, name);

		buffer_add_string(out, name);
		buffer_add_text(out,
				text_take(&rest, rest.data[0] == '.' ?
							 1 + strspn(rest.data + 1, WORD_LETTERS) :
							 0));
		struct text comparison = text_take(&rest, strspn(rest.data, " \t\n=!<>~&"));
		char first = rest.data[0];

		buffer_add_text(out, comparison);
		if (text_trim(comparison).length)
			TRY(field_check(layout, name));
		if (field.names && isalpha((unsigned char)rest.data[first == '-']))
			TRY(names_take(field, &rest, out));
		else if (first == '"' || first == '\'')
			buffer_add_text(
				out,
				text_take(&rest, MIN_OF(rest.length,
							(size_t)(strchrnul(rest.data + 1, first) +
								 1 - rest.data))));
		else
			buffer_add_text(out, text_take(&rest, strcspn(rest.data, ")&|")));
	}
	return NULL;
}

static struct error *filters_replace(struct event_list *list, const struct header *header)
{
	struct tracing *tracing = tracing_new(header, NULL);
	struct signatures *signatures = signatures_new(text_of(""));
	struct event *const *next = header->events.items;
	struct error *error = NULL;

	vector_each(spec, &list->events) {
		const struct tracing_layout *layout =
			spec->filter ? tracing_layout(tracing, *next++) : NULL;
		AUTO_BUFFER struct buffer out = { 0 };

		if (!layout || error)
			continue;
		error = error_prefix(filter_translate(signatures, layout, spec->filter, &out),
				     "in the filter of %s:%s", layout->system, layout->name);
		spec->filter = arena_string(&list->arena, buffer_text(&out));
	}
	signatures_free(signatures);
	tracing_free(tracing);
	return error;
}

struct error *filters_translate(struct event_list *list)
{
	CLEANUP(header_free) struct header header = { 0 };

	vector_each(spec, &list->events) {
		struct event *event;

		if (!spec->filter)
			continue;
		TRY(header_add_event(&header, &spec->attr, &event));
		header_name_event(&header, event,
				  (struct text){ spec->name, strcspn(spec->name, "/") });
	}
	/* Without formats, the filters stay as they are. */
	if (!header.events.count ||
	    warnings_absorb(NULL, tracing_encode(&header, list->tracefs.path)))
		return NULL;
	return filters_replace(list, &header);
}
