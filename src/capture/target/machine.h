/* Describes this machine, as header features. What it does not show is left out. */
#pragma once

#include "format/header.h"

void machine_describe(struct header *header);
/* Ties the samples' clock to the time of day. */
void machine_describe_clock(struct header *header, int clock);
/* `words` ends with NULL. */
void machine_describe_command(struct header *header, char *const *words);
