/*
 * Looks at sleeping threads through /proc, which neither stops nor wakes them, and writes the notes
 * of notes.h. Private to offcpu.c.
 */
#pragma once

#include "base/buffer.h"

struct waits;

struct lookout *lookout_new(const struct waits *waits);
void lookout_free(struct lookout *lookout);

void lookout_enable(struct lookout *lookout, bool enable);
/* Follows the records of `out` from `start` on, and adds its own. Past `limit`, looks wait. */
void lookout_run(struct lookout *lookout, struct buffer *out, size_t start, size_t limit);
void lookout_cut(struct lookout *lookout, struct buffer *out);
