/* The syntax of events, groups and modifiers. */
#include "pmu/events/event_list.h"

#include <ctype.h>

#include "pmu/events/event_parser.h"
#include "pmu/events/generic.h"
#include "pmu/events/trace_pmu.h"

#define MODIFIERS "ukhGHIpPSDWe"
/* How much of the input is shown on each side of a mistake. */
#define CONTEXT_LENGTH ((size_t)32)

struct error *parser_blame(struct event_parser *parser, struct text place, struct error *error)
{
	/* A mistake in the terms of an alias is shown at the alias. */
	if (error && (uintptr_t)place.data - (uintptr_t)parser->input.data <= parser->input.length)
		parser->place = place;
	return error;
}

static struct error *parser_fail(struct event_parser *parser, const char *message)
{
	return parser_blame(parser, (struct text){ parser->rest.data, 0 },
			    error_new("%s", message));
}

static bool mark_take(struct event_parser *parser, char mark)
{
	return parser->rest.data[0] == mark && text_take(&parser->rest, 1).length;
}

static void spaces_skip(struct event_parser *parser)
{
	text_take(&parser->rest, strspn(parser->rest.data, " \t\r\n"));
}

static size_t word_length(const char *start)
{
	return strcspn(start, ",:/{} \t\r\n");
}

static bool word_is_of(const char *start, const char *letters)
{
	return word_length(start) && strspn(start, letters) == word_length(start);
}

/* After "mem:". A slash starts the length if a digit follows, and otherwise the terms. */
static struct text breakpoint_take(struct event_parser *parser)
{
	const char *start = parser->rest.data, *end = start + word_length(start);

	if (end[0] == '/' && isdigit((unsigned char)end[1]))
		end += 1 + word_length(end + 1);
	if (end[0] == ':' && word_is_of(end + 1, "rwx"))
		end += 1 + word_length(end + 1);
	return text_take(&parser->rest, (size_t)(end - start));
}

/* Whether the colon that comes next is that of "SYSTEM:TRACEPOINT", not of "EVENT:MODIFIERS". */
static bool is_tracepoint(const struct event_parser *parser, struct text name)
{
	const char *second = parser->rest.data + 1;
	struct event_spec unused = { 0 };

	if (parser->rest.data[0] != ':' || !word_length(second))
		return false;
	if (second[word_length(second)] == ':')
		return true;
	return !word_is_of(second, MODIFIERS) && !generic_event_parse(name, &unused) &&
	       !memchr(name.data, '.', name.length);
}

static struct error *terms_take(struct event_parser *parser, struct text *terms)
{
	const char *start = parser->rest.data;
	size_t length = 0;

	for (bool is_quoted = false; start[length] && (is_quoted || start[length] != '/'); length++)
		is_quoted ^= start[length] == '\'';
	*terms = text_take(&parser->rest, length);
	return mark_take(parser, '/') ?
		       NULL :
		       parser_fail(parser, "the terms lack their closing '/' or quote");
}

static struct error *modifiers_take(struct event_parser *parser, bool needs_colon,
				    struct text *modifiers)
{
	bool has_colon = mark_take(parser, ':');

	*modifiers = text_take(&parser->rest,
			       has_colon || !needs_colon ? word_length(parser->rest.data) : 0);
	if (has_colon && !modifiers->length)
		return parser_fail(parser,
				   "a modifier or a tracepoint's name is missing after ':'");
	return NULL;
}

static struct error *phrase_take(struct event_parser *parser, struct phrase *phrase)
{
	*phrase =
		(struct phrase){ .name = text_take(&parser->rest, word_length(parser->rest.data)) };
	if (!phrase->name.length)
		return parser_fail(parser, parser->rest.data[0] == '{' ?
						   "a group cannot hold another group" :
						   "an event is missing; see 'perch list'");
	if (text_is_any_case(phrase->name, "mem") && mark_take(parser, ':'))
		phrase->detail = breakpoint_take(parser);
	else if (is_tracepoint(parser, phrase->name) && mark_take(parser, ':'))
		phrase->detail = text_take(&parser->rest, word_length(parser->rest.data));
	if (mark_take(parser, '/'))
		TRY(terms_take(parser, &phrase->terms));
	TRY(modifiers_take(parser, !phrase->terms.data, &phrase->modifiers));
	phrase->whole =
		(struct text){ phrase->name.data, (size_t)(parser->rest.data - phrase->name.data) };
	return NULL;
}

static struct error *modifier_apply(char letter, struct event_spec *event)
{
	struct event_attr *attr = &event->attr;

	/* The first letter of a kind excludes the rest of that kind. */
	if (strchr("ukh", letter) && !(event->given & GIVEN_LEVELS)) {
		event->given |= GIVEN_LEVELS;
		attr->exclude_user = attr->exclude_kernel = attr->exclude_hv = 1;
	}
	if (strchr("GH", letter) && !(event->given & GIVEN_HOST)) {
		event->given |= GIVEN_HOST;
		attr->exclude_guest = attr->exclude_host = 1;
	}
	if (strchr("up", letter) && !(event->given & GIVEN_HOST))
		attr->exclude_guest = 1;
	if (letter == 'p' && attr->precise_ip == PRECISE_LIMIT)
		return error_new("p can be given at most three times");
	/* clang-format off */
	switch (letter) {
	case 'u': attr->exclude_user = 0; break;
	case 'k': attr->exclude_kernel = 0; break;
	case 'h': attr->exclude_hv = 0; break;
	case 'G': attr->exclude_guest = 0; break;
	case 'H': attr->exclude_host = 0; break;
	case 'I': attr->exclude_idle = 1; break;
	case 'D': attr->pinned = 1; break;
	case 'e': attr->exclusive = 1; break;
	case 'p': attr->precise_ip++; event->given |= GIVEN_PRECISE; break;
	case 'P': attr->precise_ip = PRECISE_LIMIT; event->given |= GIVEN_MOST_PRECISE; break;
	case 'S': event->given |= GIVEN_SAMPLE_READ; break;
	case 'W': event->given |= GIVEN_WEAK; break;
	case 'b':
	case 'R':
		return error_new("%c is a modifier of perf that perch does not have", letter);
	default:
		return error_new("that is no modifier; choose from u k h G H I p P S D W e");
	}
	/* clang-format on */
	return NULL;
}

/* Applies modifiers to the events from `first` on. A group's add to those of its members. */
static struct error *modifiers_apply(struct event_parser *parser, struct text modifiers,
				     size_t first, bool is_group)
{
	for (size_t i = first; modifiers.length && i < parser->list->events.count; i++) {
		struct event_spec *event = &parser->list->events.items[i];

		/* As in perf, an event with modifiers counts in guests, unless they say no. */
		if (!is_group)
			event->attr.exclude_guest = 0;
		for (const char *at = modifiers.data; at < modifiers.data + modifiers.length; at++)
			TRY(parser_blame(parser, (struct text){ at, 1 },
					 modifier_apply(*at, event)));
	}
	return NULL;
}

static struct error *event_parse(struct event_parser *parser)
{
	struct event_list *list = parser->list;
	size_t first = list->events.count;
	struct phrase phrase;

	spaces_skip(parser);
	TRY(phrase_take(parser, &phrase));
	TRY(phrase_resolve(parser, &phrase));
	for (size_t i = first; i < list->events.count; i++) {
		list->events.items[i].leader = (uint32_t)i;
		list->events.items[i].origin = list->origin_count;
	}
	list->origin_count++;
	spaces_skip(parser);
	return modifiers_apply(parser, phrase.modifiers, first, false);
}

/* An event, or [NAME]{EVENT,...}[:MODIFIERS]. */
static struct error *item_parse(struct event_parser *parser)
{
	struct event_list *list = parser->list;
	size_t first = list->events.count;
	struct text name, modifiers;

	spaces_skip(parser);
	if (parser->rest.data[word_length(parser->rest.data)] != '{')
		return event_parse(parser);
	name = text_take(&parser->rest, word_length(parser->rest.data));
	mark_take(parser, '{');
	do
		TRY(event_parse(parser));
	while (mark_take(parser, ','));
	if (!mark_take(parser, '}'))
		return parser_fail(parser, "the group lacks a ',' or its closing '}'");
	const char *group_name = name.length ? arena_string(&list->arena, name) : NULL;

	for (size_t i = first; i < list->events.count; i++) {
		list->events.items[i].leader = (uint32_t)first;
		list->events.items[i].group_name = group_name;
	}
	TRY(modifiers_take(parser, true, &modifiers));
	spaces_skip(parser);
	return modifiers_apply(parser, modifiers, first, true);
}

static struct error *items_parse(struct event_parser *parser)
{
	do
		TRY(item_parse(parser));
	while (mark_take(parser, ','));
	return parser->rest.length ? parser_fail(parser, "a ',' is missing, or this is too much") :
				     NULL;
}

/* Adds two lines to the message: the input, and a mark under the mistake. */
static struct error *mistake_show(const struct event_parser *parser, struct error *cause)
{
	size_t offset = (size_t)(parser->place.data - parser->input.data);
	size_t skipped = offset > CONTEXT_LENGTH ? offset - CONTEXT_LENGTH : 0;
	size_t marked = MIN_OF(parser->place.length, 2 * CONTEXT_LENGTH);
	struct text after = text_after(parser->input, offset);
	AUTO_BUFFER struct buffer out = { 0 };

	buffer_add_string(&out, skipped ? "    ..." : "    ");
	buffer_add_printable(&out, (struct text){ parser->input.data + skipped, offset - skipped });
	size_t column = out.length;

	buffer_add_printable(
		&out, (struct text){ after.data, MIN_OF(after.length, marked + CONTEXT_LENGTH) });
	buffer_add_string(&out, after.length > marked + CONTEXT_LENGTH ? "...\n" : "\n");
	buffer_fill(&out, ' ', column);
	buffer_fill(&out, '^', MAX_OF(marked, 1));
	struct error *error =
		error_coded(error_new("%s\n%s", cause->message, buffer_string(&out)), cause->code);
	error_free(cause);
	return error;
}

static void sides_apply(struct event_spec *event, enum event_sides sides)
{
	if (event->given & GIVEN_HOST || event->is_system_wide)
		return;
	event->given |= GIVEN_HOST;
	event->attr.exclude_host = sides == SIDES_GUESTS;
	event->attr.exclude_guest = sides == SIDES_HOST;
	/* The CPU takes no precise samples for the host while a guest runs. */
	if (sides != SIDES_HOST && event->given & GIVEN_MOST_PRECISE) {
		event->given &= ~(unsigned)GIVEN_MOST_PRECISE;
		event->attr.precise_ip = 0;
	}
}

struct error *event_list_parse(struct event_list *list, const char *text)
{
	struct event_parser parser = { list, text_of(text), text_of(text), text_of(text) };
	size_t first = list->events.count;
	struct error *error = items_parse(&parser);

	if (error) {
		list->events.count = first;
		if (list->is_probing)
			return error;
		error = error_in_perfs_words(mistake_show(&parser, error),
					     "event syntax error: '%s'", text);
		return error_with_perfs_status(PERF_USAGE_STATUS, error);
	}
	for (size_t i = first; list->sides && i < list->events.count; i++)
		sides_apply(&list->events.items[i], list->sides);
	groups_arrange(list, first);
	list->latest = first;
	return NULL;
}

struct error *event_list_repeat(struct event_list *list, size_t times)
{
	size_t count = list->events.count;

	if (count * times > EVENT_LIST_LIMIT)
		return error_new("there are more than %d events; ask for fewer", EVENT_LIST_LIMIT);
	for (size_t i = 0; i + count < count * times; i++) {
		vector_push(&list->events, list->events.items[i]);
		vector_last(&list->events)->leader += (uint32_t)count;
		vector_last(&list->events)->origin += list->origin_count;
	}
	list->origin_count *= (uint32_t)times;
	return NULL;
}

struct error *event_list_filter(struct event_list *list, const char *filter)
{
	if (!list->events.count)
		return error_new("--filter applies to the -e before it, and there is none");
	for (size_t i = list->latest; i < list->events.count; i++) {
		struct event_spec *event = &list->events.items[i];
		bool is_trace = event_trace_type(event);
		AUTO_FREE char *both =
			!event->filter ? string_copy(filter) :
			is_trace       ? string_format("%s,%s", event->filter, filter) :
					 string_format("(%s) && (%s)", event->filter, filter);

		if (event->attr.type != PERF_TYPE_TRACEPOINT && !is_trace)
			return error_new("--filter is for tracepoints and traces, and %s is "
					 "none; give that event an -e of its own",
					 event->name);
		event->filter = arena_string(&list->arena, text_of(both));
	}
	return NULL;
}

void event_restrict(struct event_spec *event, bool only_user, bool only_kernel)
{
	if (event->given & GIVEN_LEVELS || !(only_user || only_kernel))
		return;
	event->given |= GIVEN_LEVELS;
	event->attr.exclude_kernel = only_user;
	event->attr.exclude_user = only_kernel;
}

struct catalog *event_list_catalog(struct event_list *list)
{
	if (!list->catalog)
		list->catalog = catalog_new(list->warnings);
	return list->catalog;
}

void event_list_free(struct event_list *list)
{
	catalog_free(list->catalog);
	tracefs_close(&list->tracefs);
	vector_free(&list->events);
	arena_free(&list->arena);
	*list = (struct event_list){ 0 };
}
