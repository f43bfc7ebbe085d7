#include "binary/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

/* libiberty takes 72 bytes of stack for each character of a C++ name. */
#define MANGLED_LIMIT (8 * KIB)
/* Back-references let a short name stand for an exponentially long one. */
#define DEMANGLED_LIMIT (256 * KIB)
/* libiberty refuses C++ names of over 1,024 characters, unless its own limit is lifted. */
#define CPLUS_OPTIONS DMGL_NO_RECURSE_LIMIT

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

bool demangle(const char *name, bool with_parameters, struct buffer *out)
{
	int options = with_parameters ? DMGL_PARAMS | DMGL_ANSI : DMGL_NO_OPTS;
	char bare[MANGLED_LIMIT];
	size_t length;

	if (name[0] != '_' || (name[1] != 'Z' && name[1] != 'R' && name[1] != 'G'))
		return false;
	length = strcspn(name, "@");
	if (length >= sizeof(bare))
		return false;
	memcpy(bare, name, length);
	bare[length] = '\0';
	/* Rust first: its legacy names are also valid C++ names, with a hash as their last part. */
	if (!demangler_run(rust_demangle_callback, bare, options, out) &&
	    !demangler_run(cplus_demangle_v3_callback, bare, options | CPLUS_OPTIONS, out))
		return false;
	buffer_add_string(out, name + length);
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

		length = symbol ? symbol : 1;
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
	size_t start = out->length, kept = arguments_cut(name, SIZE_MAX, out);

	/* No more levels than these can fit, and each try costs a pass over the name. */
	kept = MIN_OF(kept, width / 2 + 1);
	while (out->length - start > width && kept--) {
		out->length = start;
		arguments_cut(name, kept, out);
	}
}
