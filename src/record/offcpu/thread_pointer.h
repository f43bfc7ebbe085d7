/*
 * The kernel tells a thread's pointer to its thread-local storage only to one who stops the thread.
 * So this looks for the C library's description of the thread, which lies next to that storage.
 */
#pragma once

#include <stdint.h>

/* For a thread of glibc or musl whose stack pointer is `sp`. 0 if it is not found. */
uint64_t thread_pointer_find(uint32_t pid, uint32_t tid, uint64_t sp);
