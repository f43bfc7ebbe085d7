#include "binary/elf/demangle.h"

#include <ctype.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

#include "binary/elf/demangle_d.h"

/* libiberty takes 72 bytes of stack for each character of a C++ name. */
#define MANGLED_LIMIT (8 * KIB)
/* Back-references let a short name stand for an exponentially long one. */
#define DEMANGLED_LIMIT (128 * KIB)
/* libiberty refuses C++ names of over 1,024 characters, unless its own limit is lifted. */
#define CPLUS_OPTIONS DMGL_NO_RECURSE_LIMIT
/* It also takes 64 bytes of stack for each pair of a template and a reference. */
#define PAIR_LIMIT (32 * KIB)
/* Each back-reference at most doubles a name, so this many are harmless. */
#define FEW_REFERENCES 12

typedef int demangler(const char *name, int options, demangle_callbackref add, void *context);

struct output {
	struct buffer *buffer;
	size_t limit;
	jmp_buf too_long;
};

static void output_add(const char *piece, size_t length, void *context)
{
	struct output *output = context;

	/* The callback has no other way to stop the demangler, whose state is on the stack. */
	if (output->buffer->length + length > output->limit)
		longjmp(output->too_long, 1);
	buffer_add(output->buffer, piece, length);
}

static bool demangler_run(demangler *run, const char *name, int options, struct buffer *out)
{
	struct output output = { out, out->length + DEMANGLED_LIMIT };

	if (!setjmp(output.too_long)) {
		if (run(name, options, output_add, &output))
			return true;
	}
	out->length = output.limit - DEMANGLED_LIMIT;
	return false;
}

static size_t characters_count(const char *name, const char *wanted)
{
	size_t count = 0;

	for (; (name = strpbrk(name, wanted)); name++)
		count++;
	return count;
}

/*
 * libiberty has loops that print nothing, so that the limit on output cannot stop them. A name that
 * may lead to one is first tried with look-alikes in the place of the codes at fault. Those keep
 * its shape, and change only the spelling if they fall in an identifier. Each of these functions
 * makes that change, and says whether the trial is needed.
 */
typedef bool disarmer(char *name);

/* A binder counts up to any number of lifetimes. Real ones have few, and need one digit. */
static bool rust_disarm(char *name)
{
	bool changed = false;

	for (char *at = name; name[1] == 'R' && (at = strchr(at + 1, 'G'));) {
		if ((at[-1] == 'F' || at[-1] == 'D') && at[1] && at[1] != '_' && at[2] != '_') {
			*at = 'H';
			changed = true;
		}
	}
	return changed;
}

/* An expansion searches its whole pattern for a pack. The look-alikes print the pattern. */
static bool cplus_disarm(char *name)
{
	static const char codes[][2][3] = {
		{ "JE", "Dn" }, /* an empty pack, which cannot be printed without expansion */
		{ "Dp", "A_" },
		{ "sp", "ps" },
		{ "sZ", "sz" },
	};
	bool expands = false;

	for (size_t i = 0; i < COUNT_OF(codes); i++) {
		for (char *at = name; (at = strstr(at, codes[i][0]));) {
			at[0] = codes[i][1][0];
			at[1] = codes[i][1][1];
			expands |= i > 0;
		}
	}
	return expands && characters_count(name, "S") > FEW_REFERENCES;
}

static bool demangler_run_safely(demangler *run, disarmer *disarm, struct text name, int options,
				 struct buffer *out)
{
	size_t start = out->length;
	char copy[MANGLED_LIMIT];

	memcpy(copy, name.data, name.length);
	copy[name.length] = '\0';
	if (disarm(copy) && !demangler_run(run, copy, options, out))
		return false;
	out->length = start;
	memcpy(copy, name.data, name.length);
	return demangler_run(run, copy, options, out);
}

static bool rust_or_cplus_demangle(struct text name, bool with_parameters, struct buffer *out)
{
	int options = with_parameters ? DMGL_PARAMS | DMGL_ANSI : DMGL_NO_OPTS;

	/* Rust first: its legacy names are also valid C++ names, with a hash as their last part. */
	return demangler_run_safely(rust_demangle_callback, rust_disarm, name, options, out) ||
	       (characters_count(name.data, "I") * characters_count(name.data, "RO") <=
			PAIR_LIMIT &&
		demangler_run_safely(cplus_demangle_v3_callback, cplus_disarm, name,
				     options | CPLUS_OPTIONS, out));
}

/* OCaml writes "caml", a module's name, "__" for a dot, and "$3d" for any other sign. */
static void ocaml_demangle(struct text name, struct buffer *out)
{
	for (name = text_after(name, strlen("caml")); name.length;) {
		uint64_t code = 0;
		size_t length = 1;

		if (text_starts(name, "__")) {
			code = '.';
			length = 2;
		} else if (name.data[0] == '$' && name.length > 2 &&
			   text_number((struct text){ name.data + 1, 2 }, 16, &code) && code) {
			length = 3;
		}
		buffer_add_char(out, length > 1 ? (char)code : name.data[0]);
		name = text_after(name, length);
	}
}

bool demangle(const char *name, bool with_parameters, struct buffer *out)
{
	struct text bare = { name, strcspn(name, "@") };

	if (bare.length < 2 || bare.length >= MANGLED_LIMIT)
		return false;
	if (text_starts(bare, "caml") && name[4] >= 'A' && name[4] <= 'Z')
		ocaml_demangle(bare, out);
	else if (name[0] != '_' || !(name[1] == 'D' ? d_demangle : rust_or_cplus_demangle)(
					   bare, with_parameters, out))
		return false;
	buffer_add_string(out, name + bare.length);
	return true;
}

/* The length of the operator that `rest` starts with, if its angle brackets are no brackets. */
static size_t operator_length(struct text rest)
{
	static const char *const operators[] = {
		"operator<=>", "operator<<=", "operator>>=", "operator<<",
		"operator>>",  "operator<=",  "operator>=",  "operator<",
		"operator>",   "->",          ")<(",         ")>(",
	};

	for (size_t i = 0; i < COUNT_OF(operators); i++)
		if (rest.data[0] == operators[i][0] && text_starts(rest, operators[i]))
			return strlen(operators[i]);
	return 0;
}

/* Rust's "<Type as Trait>::method" has no name before its bracket, and is no argument list. */
static bool opens_arguments(struct text name, size_t position)
{
	return position && !text_starts(text_after(name, position), "<impl ") &&
	       !strchr("<(&*[", name.data[position - 1]);
}

/* Adds `name`, with "..." for the argument lists that lie within `kept` others. */
static size_t arguments_cut(struct text name, size_t kept, struct buffer *out)
{
	size_t depth = 0, deepest = 0, cut_depth = 0;

	for (size_t at = 0, length; at < name.length; at += length) {
		size_t symbol = operator_length(text_after(name, at));

		length = symbol ?: 1;
		if (!symbol && name.data[at] == '>' && depth && depth-- == cut_depth)
			cut_depth = 0;
		if (!cut_depth)
			buffer_add(out, name.data + at, length);
		if (symbol || name.data[at] != '<')
			continue;
		depth++;
		deepest = MAX_OF(deepest, depth);
		if (!cut_depth && depth > kept && opens_arguments(name, at)) {
			buffer_add_string(out, "...");
			cut_depth = depth;
		}
	}
	return deepest;
}

void demangle_shorten(struct text name, size_t width, struct buffer *out)
{
	if (name.length <= width) {
		buffer_add_text(out, name);
		return;
	}
	size_t start = out->length, kept = arguments_cut(name, SIZE_MAX, out);

	/* No more levels than these can fit, and each try costs a pass over the name. */
	kept = MIN_OF(kept, width / 2 + 1);
	while (out->length - start > width && kept--) {
		out->length = start;
		arguments_cut(name, kept, out);
	}
}

static bool is_suffix(const char *rest)
{
	static const char *const numbered[] = { ".isra.",        ".constprop.", ".part.",
						".lto_priv.",    ".llvm.",      ".__uniq.",
						".specialized.", ".cold." };

	for (size_t i = 0; i < COUNT_OF(numbered); i++)
		if (text_starts(text_of(rest), numbered[i]))
			return isxdigit((unsigned char)rest[strlen(numbered[i])]);
	return !strcmp(rest, ".cold") || !strcmp(rest, ".localalias");
}

struct text symbol_without_suffixes(const char *name)
{
	const char *end = name;

	while (*end && *(end = strchrnul(end + 1, '.')) && !is_suffix(end))
		continue;
	return (struct text){ name, (size_t)(end - name) };
}

void demangle_identity(const char *name, struct buffer *out)
{
	AUTO_FREE char *bare = text_copy(symbol_without_suffixes(name));

	if (!demangle(bare, true, out))
		buffer_add_string(out, bare);
}
