/*
 * An Intel CPU can gather hundreds of precise samples before it interrupts. The kernel lets it only
 * if the hardware's own record holds all that the samples need. They then reach their ring late.
 */
#pragma once

#include "base/abi.h"
#include "base/buffer.h"

/* Whether the kernel may batch an event's samples. If not, adds the reasons to `why`, if given. */
bool batching_is_possible(const struct event_attr *attr, struct buffer *why);
