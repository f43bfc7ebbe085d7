/*
 * --no-timestamp. The kernel still gives each record its time, which puts the records of all rings
 * in order. Only then is the time left out, so the file's order is the true one.
 */
#pragma once

#include "record/source.h"

/* It cannot follow a source that rewrites records too. */
struct record_source untimed_source(void);
