/* `script` on a file of `stat record`: a line for each reading of each counter. */
#pragma once

#include "format/io/reader.h"

MUST_USE struct error *script_print_counts(struct reader *reader, struct warnings *warnings);
