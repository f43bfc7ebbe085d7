/*
 * Looks at sleeping threads through /proc, which neither stops nor wakes them, and writes the notes
 * of notes.h. Private to offcpu.c.
 */
#pragma once

#include "base/buffer.h"

struct offcpu;

struct sleep_poller *poller_new(const struct offcpu *offcpu);
void poller_free(struct sleep_poller *poller);

void poller_enable(struct sleep_poller *poller, bool enable);
/* Follows the records of `out` from `start` on, and adds its own. Past `limit`, looks wait. */
void poller_run(struct sleep_poller *poller, struct buffer *out, size_t start, size_t limit);
void poller_cut(struct sleep_poller *poller, struct buffer *out);
