/* Asks a server for the sums of a fleet's samples, and for the names of their stacks. */
#pragma once

#include "fleet/answer.h"
#include "fleet/selection.h"
#include "fleet/server.h"

/* Start zeroed, but for `selection` and `warnings`. */
struct query {
	struct selection selection;
	struct warnings *warnings;
	struct server *server;
	uint32_t stored; /* the server's time when it was first asked; later pushes do not count */
	struct answer answer;
	struct buffer reply;
};

/* Gets the answer's header and quality. It has no samples if no recording was selected. */
MUST_USE struct error *query_open(struct query *query, const char *url);
/* Gets the rest, once, and whole or not at all. */
MUST_USE struct error *query_fetch(struct query *query, const struct profile_options *options);
void query_close(struct query *query);
