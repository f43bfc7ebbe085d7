/* D's names. Private to demangle.c. */
#pragma once

#include "base/buffer.h"

bool d_demangle(struct text name, bool with_parameters, struct buffer *out);
