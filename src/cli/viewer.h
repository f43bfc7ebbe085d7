/* Shows help in another program, which takes the place of perch. These return only on failure. */
#pragma once

#include "base/error.h"
#include "base/text.h"

MUST_USE struct error *viewer_show_manual(struct text roff);
/* The page stays in a temporary folder, since the browser reads it later. */
MUST_USE struct error *viewer_show_page(struct text help);
