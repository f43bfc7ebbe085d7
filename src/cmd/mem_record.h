/* `mem record` and `c2c record`: record, with the events that sample this CPU's loads and stores.
 */
#pragma once

#include "cmd/command.h"

/* `words` are all the flags and operands but the word "record", and end with NULL. */
MUST_USE struct error *mem_record_run(char **words, struct invocation *invocation);
MUST_USE struct error *c2c_record_run(char **words, struct invocation *invocation);
