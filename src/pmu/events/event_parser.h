/* What the parts of the event parser share. */
#pragma once

#include "pmu/events/catalog.h"
#include "pmu/events/event_list.h"

/* One event as it is written. Its parts point into the parser's input. */
struct phrase {
	struct text whole, name;
	struct text detail; /* a tracepoint's name after the colon, or a breakpoint's address */
	struct text terms; /* between the slashes; `data` is NULL without any */
	struct text modifiers;
};

struct event_parser {
	struct event_list *list;
	struct text input, rest;
	struct text place; /* of the mistake */
};

/* Notes where the mistake is, and passes the error on. NULL passes through. */
MUST_USE struct error *parser_blame(struct event_parser *parser, struct text place,
				    struct error *error);

/* Adds the events that a phrase means, with its terms but without its modifiers. */
MUST_USE struct error *phrase_resolve(struct event_parser *parser, const struct phrase *phrase);

struct term {
	struct text whole, name, value; /* `value.data` is NULL without "=" */
};

/* Moves the next term out of `rest`. */
bool term_next(struct text *rest, struct term *term);
/* Whether it is a term of every event, or a format of `pmu`, which may be NULL. */
bool term_is_known(const struct pmu *pmu, struct text name);
/* Says that it is neither. */
MUST_USE struct error *term_refuse(const struct pmu *pmu, struct text name);

/* Applies the terms of `alias`, which may be NULL, and then all of `terms` but `skipped`. */
MUST_USE struct error *terms_apply(struct event_parser *parser, const struct alias *alias,
				   struct text terms, const char *skipped,
				   struct event_spec *event);

/*
 * Turns the groups that were written, from event `first` on, into groups that the kernel accepts.
 * This may reorder the events, and add some.
 */
void groups_arrange(struct event_list *list, size_t first);
