/*
 * Shared libraries that are loaded on demand, since each one that is linked adds to the start of
 * every command. List the functions once, and use the list twice:
 *
 *	#define EACH_FUNCTION(X) X(cs_open) X(cs_close)
 *	struct capstone { EACH_FUNCTION(LIBRARY_MEMBER) } capstone;
 *	TRY(library_load("libcapstone.so.4", EACH_FUNCTION(LIBRARY_NAME), &capstone));
 */
#pragma once

#include "base/error.h"

#define LIBRARY_MEMBER(name) __typeof__(name) *(name);
#define LIBRARY_NAME(name) #name " "

/* Fills `functions` with a pointer for each word of `names`. The library stays. Thread-safe. */
MUST_USE struct error *library_load(const char *file, const char *names, void *functions);
