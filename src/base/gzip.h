#pragma once

#include "base/buffer.h"

/* Adds `bytes` as a gzip file. The level is 1: others take twice as long, for a few percent. */
void gzip_add(struct text bytes, struct buffer *out);
