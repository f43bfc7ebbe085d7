/* What the files of this folder share about one JVM. docs/internals/hotspot.md has the terms. */
#pragma once

#include "base/containers/hash.h"
#include "binary/disasm/instruction.h"
#include "runtime/hotspot/structs.h"

#define HEAP_LIMIT 8
/* HotSpot's own limit is 15, but it does not count the methods of method handles. */
#define INLINE_LIMIT 128
#define NO_BYTECODE (-2) /* -1 is the entry of a method */

struct jvm {
	struct remote *remote;
	struct places *places;
	struct vm_structs structs;
	uint64_t stub_list;
	bool has_tried, is_readable;
	struct buffer problem;

	size_t heap_count;
	struct code_heap {
		uint64_t start, end, map;
		unsigned shift;
	} heaps[HEAP_LIMIT];
	VECTOR(struct codelet {
		uint64_t start, end;
		bool enters_method;
	}) codelets;
	struct map sites; /* struct site, by its address and whether that is exact */
	struct map methods; /* struct method, by its address */
	size_t method_bytes;
};

enum blob_kind {
	BLOB_COMPILED, /* an nmethod */
	BLOB_NATIVE, /* an nmethod that wraps a JNI function */
	BLOB_INTERPRETER,
	BLOB_ADAPTERS, /* between the interpreter's and compiled code's ways to pass arguments */
	BLOB_METHOD_HANDLES,
	BLOB_DISPATCH, /* finds a virtual call's target, without a frame */
	BLOB_ROUTINES, /* written in assembly: arraycopy, hashes, the call from C++ into Java */
	BLOB_OTHER,
};

struct blob {
	uint64_t start, code, end;
	uint64_t check; /* see blob_check() */
	uint32_t frame_size; /* in bytes, with the return address; 0 if it has none that is fixed */
	enum blob_kind kind;
};

/* A register plus an offset, or the word that is there. Zeroed, it is not known. */
struct where {
	enum {
		WHERE_UNKNOWN,
		WHERE_SUM,
		WHERE_LOADED
	} how : 8;
	uint8_t base; /* a DWARF number */
	int32_t offset;
};

/* How to leave a frame. */
struct frame_rule {
	struct where pc, sp, fp; /* the caller's */
	struct where method, bytecode; /* in the interpreter */
};

/* All that is known of one address in the code cache. */
struct site {
	struct blob blob;
	struct frame_rule rule;
	uint64_t place; /* 0 in the interpreter, whose frames tell their methods */
	bool may_be_returned_to;
	bool is_deoptimized; /* the true return address lies in the frame, at `original_pc` */
	int32_t original_pc;
};

/* A method, and a place in its bytecode. */
struct scope {
	uint64_t method;
	int32_t index;
};

struct scope_chain {
	size_t count;
	struct scope scopes[INLINE_LIMIT]; /* the innermost first */
};

/* code_cache.c */
bool code_cache_holds(struct jvm *jvm, uint64_t address);
/* False if none holds the address now. `name` may be NULL. */
bool blob_find(struct jvm *jvm, uint64_t address, struct blob *blob, struct buffer *name);
/* 0 once its memory is free, and another number once that has been reused. */
uint64_t blob_check(struct jvm *jvm, uint64_t start);
/* An address that is whole in older versions, and an offset from `base` in newer ones. */
uint64_t blob_address(struct jvm *jvm, const struct blob *blob, uint64_t field, uint64_t base);
/* The piece of the interpreter that holds an address, or NULL. */
const struct codelet *codelet_find(struct jvm *jvm, uint64_t address);
/* Adds the name of the routine that holds an address, and returns its start. 0 if unknown. */
uint64_t routine_find(struct jvm *jvm, uint64_t address, struct buffer *name);

/* methods.c */
/* Reads a number as HotSpot packs them, and moves `address` past it. */
uint32_t packed_read(struct jvm *jvm, uint64_t *address);
/* These give 0 if a method cannot be read. */
uint64_t scopes_place(struct jvm *jvm, const struct scope_chain *chain);
/* The first of the two pointers that lies in the method's bytecode gives the line. */
uint64_t interpreted_place(struct jvm *jvm, uint64_t address, const uint64_t pointers[2]);
void methods_forget(struct jvm *jvm);

/* scopes.c */
/* Whether an nmethod describes exactly this address. */
bool address_is_described(struct jvm *jvm, const struct blob *blob, uint64_t address);
/* Its methods at `pc`. `has_frame` is false in its prologue and epilogue. */
uint64_t nmethod_place(struct jvm *jvm, const struct blob *blob, uint64_t pc, bool is_exact,
		       bool has_frame);

/* frames_x86.c */
/* The DWARF number of the register in which the interpreter keeps its place in the bytecode. */
#define BYTECODE_REGISTER 13
bool instruction_read(struct jvm *jvm, uint64_t address, struct instruction *instruction);
bool address_follows_call(struct jvm *jvm, uint64_t address);
/* `routine` is from routine_find(). The rule's `pc` is not known if there is no way out. */
struct frame_rule frame_rule_find(struct jvm *jvm, const struct blob *blob, uint64_t pc,
				  bool is_exact, uint64_t routine);
