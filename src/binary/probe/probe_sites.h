/*
 * Where in a program or the kernel a probe goes, and how the kernel can fetch its arguments there.
 * For one thread.
 */
#pragma once

#include "base/containers/hash.h"
#include "binary/module.h"

/* What the user asked for. The strings are borrowed, and may be NULL. */
struct probe_request {
	const char *function, *file; /* the former is a pattern */
	const char *provider, *marker; /* patterns, for an SDT marker */
	uint64_t line; /* with a function, counted from its first */
	uint64_t offset; /* from the function's start */
	bool has_offset, is_return, no_inlines;
	bool lists_variables, lists_globals; /* at each place, instead of making a site there */
	struct text arguments; /* "[NAME=]VALUE[:TYPE] ..." */
};

struct probe_site {
	const char *name; /* of the function or the marker */
	const char *provider; /* of a marker */
	const char *place, *arguments; /* as the kernel's files of probes take them */
};

/* A variable that is in scope at a place. One without a name starts the list of each place. */
struct probe_variable {
	const char *function; /* the compiled one */
	int64_t offset; /* of the place, in that */
	const char *name, *type;
	bool is_available; /* the kernel can fetch it there */
	const char *ranges; /* the offsets where it can, as "0-12,40-52"; empty for a global one */
};

/* The lines of a source file at which a probe can go. */
struct probe_lines {
	const char *path;
	uint64_t first, last; /* of the function, or else 0 */
	struct map numbers;
};

/* Start with the first group of fields set. */
struct probe_target {
	struct module *module; /* NULL for the running kernel */
	bool is_kernel;
	const char *kernel_module; /* its name, if the probes go into one */
	const char *root; /* of another mount namespace, in which the module's path is; or NULL */
	bool keeps_mangled;
	struct warnings *warnings;

	VECTOR(struct probe_site) sites;
	VECTOR(struct probe_variable) variables;
	struct strings texts;
	struct image *binary, *debug;
	struct source_file *source; /* NULL without debug data */
	uint64_t text_start; /* of a kernel */
	VECTOR(struct probe_function {
		const char *name, *shown_name;
		uint64_t address, size;
		bool is_indirect;
	}) functions; /* from the symbols, by address */
	struct map globals; /* addresses of variables, by their symbols' names in `texts` */
};

/* Close the target even if this fails. */
MUST_USE struct error *probe_target_open(struct probe_target *target);
void probe_target_close(struct probe_target *target);

/* Replaces the target's sites by those of the request. Fails if there is none. */
MUST_USE struct error *probe_sites_find(struct probe_target *target,
					const struct probe_request *request, size_t limit);

/* For the request's function, or else for its file. The caller frees `numbers`. */
MUST_USE struct error *probe_lines_find(struct probe_target *target,
					const struct probe_request *request,
					struct probe_lines *lines);
