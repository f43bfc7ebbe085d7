/* Shows help in another program, which takes the place of perch. These return only on failure. */
#pragma once

#include "base/error.h"
#include "base/text.h"

MUST_USE struct error *viewer_show_manual(struct text roff);
/* For these two, the text stays in a temporary folder. `nodes` is a manual in the Info format. */
MUST_USE struct error *viewer_show_info(struct text nodes, const char *first);
MUST_USE struct error *viewer_show_page(struct text help);
