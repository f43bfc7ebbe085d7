/*
 * libiberty's demangler for D has no callback, and a short name can cost it exponential time and
 * memory. But it allocates at every step, through xmalloc() and xrealloc(), which are defined here.
 * Once a name has had its share, they blank it, and the demangler fails and frees what it has.
 * libiberty's own two would end the process, and lack the exception that lets any program link it.
 */
#include "binary/elf/demangle_d.h"

#include <libiberty/demangle.h>

/* The demangler takes up to 200 bytes of stack for each character. */
#define NAME_LIMIT (4 * KIB)
/* The longest names of D's standard library take under a hundredth of this. */
#define ALLOCATION_LIMIT (8 * MIB)

static _Thread_local struct attempt {
	char name[NAME_LIMIT];
	size_t allocated;
} * attempt;

void *xrealloc(void *old, size_t size)
{
	if (attempt && (attempt->allocated += size) > ALLOCATION_LIMIT)
		memset(attempt->name, 0, sizeof(attempt->name));
	return memory_check(realloc(old, size ?: 1));
}

void *xmalloc(size_t size)
{
	return xrealloc(NULL, size);
}

/* A function's name ends in its parameters and what qualifies `this`. "!(" opens a template's. */
static struct text without_parameters(struct text name)
{
	const char *close = memrchr(name.data, ')', name.length);
	size_t depth = 0;

	if (!close || (close[1] && close[1] != ' '))
		return name;
	for (const char *at = close; at > name.data; at--) {
		depth += *at == ')';
		if (*at == '(' && !--depth)
			return at[-1] == '!' ? name :
					       (struct text){ name.data, (size_t)(at - name.data) };
	}
	return name;
}

bool d_demangle(struct text name, bool with_parameters, struct buffer *out)
{
	struct attempt own = { 0 };
	struct text suffix = name, bare;

	/* gdc adds such suffixes as ".part.0". */
	if (name.length >= NAME_LIMIT || !text_split(&suffix, '.', &bare))
		return false;
	memcpy(own.name, bare.data, bare.length);
	attempt = &own;
	AUTO_FREE char *whole = dlang_demangle(own.name, DMGL_NO_OPTS);

	attempt = NULL;
	if (!whole || own.allocated > ALLOCATION_LIMIT)
		return false;
	buffer_add_text(out, with_parameters ? text_of(whole) : without_parameters(text_of(whole)));
	if (with_parameters)
		buffer_add_text(out, text_after(name, bare.length));
	return true;
}
