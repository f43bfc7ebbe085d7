/* What the arguments of system calls, and the fields of tracepoints, mean. For one thread. */
#pragma once

#include "format/tracepoint/constants.h"
#include "format/tracepoint/syscall_record.h"
#include "format/tracepoint/tracing.h"

/* The letters are those of constants.inc, and of the rules in signatures.c. */
enum argument_kind {
	ARGUMENT_HIDDEN = '-',
	ARGUMENT_INT = 'i',
	ARGUMENT_UNSIGNED = 'u',
	ARGUMENT_LONG = 'l',
	ARGUMENT_SIZE = 'z',
	ARGUMENT_HEX = 'x',
	ARGUMENT_POINTER = 'p',
	ARGUMENT_OCTAL = 'o',
	ARGUMENT_NEW_MODE = 'c', /* counts only if the flags before it create a file */
	ARGUMENT_NAMED = 'n', /* of 32 bits */
	ARGUMENT_ENUM = 'E', /* of the kernel's, whose BTF has the names */
	ARGUMENT_IOCTL = 'I',
	ARGUMENT_RESULT = 'e',
	ARGUMENT_FILE = 'f',
	/* Pointers. Capitals are for what the call writes. */
	ARGUMENT_STRING = 's',
	ARGUMENT_NEW_STRING = 'S',
	ARGUMENT_STRINGS = 'v',
	ARGUMENT_BYTES = 'b',
	ARGUMENT_NEW_BYTES = 'B',
	ARGUMENT_ADDRESS = 'a',
	ARGUMENT_NEW_ADDRESS = 'A',
	ARGUMENT_MESSAGE = 'm',
	ARGUMENT_TIME = 't',
	ARGUMENT_CLONE = 'k',
	ARGUMENT_OPEN_HOW = 'h',
	ARGUMENT_NEW_FILES = 'F',
	ARGUMENT_NEW_STATUS = 'W',
};

struct argument {
	const char *name;
	enum argument_kind kind;
	const struct constant_set *names; /* or NULL */
	struct text enum_name;
};

struct signature {
	const char *name;
	int32_t number;
	bool is_32bit, is_chosen, is_exec, is_fork, returns_address;
	/* The argument whose value decides what later ones mean, counted from 1; or 0. */
	uint8_t command;
	uint8_t count;
	struct argument arguments[SYSCALL_ARGUMENT_LIMIT];
};

struct signatures {
	struct constants constants;
	const char *arch; /* that of 64 bits, even if the kernel has 32 */
	bool is_32bit; /* the kernel */
	/* `syscalls` is indexed by is_32bit, and has NULLs for an unknown architecture. */
	const struct constant_set *syscalls[2], *errors, *signals, *families;

	struct strings rule_keys;
	VECTOR(struct argument) rules;
	struct map made;
	struct arena arena;
	VECTOR(struct call_pattern {
		const char *glob;
		bool excludes;
	}) patterns;
};

/* `machine` is as uname() gives it, or empty for this one. */
struct signatures *signatures_new(struct text machine);
void signatures_free(struct signatures *signatures);

/*
 * Narrows `is_chosen` to the calls that a pattern matches, or to the others. False, with no effect,
 * if it matches none. Call it before signatures_get().
 */
bool signatures_choose(struct signatures *signatures, struct text glob, bool excludes);
/* One call is always the same pointer. An unknown one is "syscall_N". */
const struct signature *signatures_get(struct signatures *signatures, bool is_32bit,
				       int32_t number);
/* What an argument means in a call that has these values. */
struct argument signature_argument(const struct signatures *signatures,
				   const struct signature *signature, const uint64_t *values,
				   size_t index);
/* The same for a field of a tracepoint. Its kind is 0 unless it is known by its name. */
struct argument signatures_field(struct signatures *signatures, const struct tracing_layout *layout,
				 const char *field);
