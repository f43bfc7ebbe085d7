/*
 * The kernel's names for numbers: system calls, errors, flags, ioctls and MSRs.
 *
 * scripts/names.py writes them to constants.inc as one string of words, which costs other commands
 * nothing at their start. "@SET[.ARCH],CHOICE_MASK,PREFIX" starts a set, and "NAME=VALUE" adds to
 * it. Numbers are in hexadecimal. A system call ends in ":ARGUMENT,...", where those are known.
 */
#pragma once

#include "base/buffer.h"
#include "base/containers/hash.h"

struct constant {
	const char *name;
	uint64_t value;
	const char *arguments; /* each name follows a letter of enum argument_kind; or NULL */
};

struct constant_set {
	const char *name, *prefix; /* the names lack the prefix */
	uint64_t choice_mask; /* these bits choose one name; each of the others is a flag */
	VECTOR(struct constant) all;
	struct map by_value; /* to the first place in `all` */
};

struct constants {
	char *words;
	VECTOR(struct constant_set) sets;
};

void constants_load(struct constants *constants);
void constants_free(struct constants *constants);
/* The set as that architecture has it, or NULL. */
const struct constant_set *constants_find(const struct constants *constants, struct text name,
					  const char *arch);

const struct constant *constant_of_value(const struct constant_set *set, uint64_t value);
/* In any letter case, with the prefix or without. NULL if there is none. */
const struct constant *constant_of_name(const struct constant_set *set, struct text name);
/* Adds "RDWR|CREAT|0x100". False, with nothing added, if no part of the value has a name. */
bool constant_format(const struct constant_set *set, uint64_t value, struct buffer *out);
/* Adds "A, B or C" for a mistyped name. False if none is near. */
bool constants_suggest(const struct constant_set *set, struct text name, struct buffer *out);
