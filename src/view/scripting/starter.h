/* script -g: a Python script with a handler for each event of a recording, to start from. */
#pragma once

#include "base/warnings.h"
#include "format/header.h"

void starter_format(const struct header *header, struct warnings *warnings, struct buffer *out);
