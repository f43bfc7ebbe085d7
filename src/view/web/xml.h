/* Names as the text of an XML element. */
#pragma once

#include "base/buffer.h"

/* Adds text that takes at most `columns`. A character of three or more bytes may take two. */
void xml_add(struct buffer *out, struct text text, size_t columns);
