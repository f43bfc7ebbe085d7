/* perf's configuration files: sections in brackets, and in them lines of "name = value". */
#pragma once

#include "base/containers/arena.h"
#include "base/containers/vector.h"
#include "base/warnings.h"

#define SYSTEM_CONFIG "/etc/perfconfig"

struct variable {
	const char *name; /* "section.name" */
	const char *value;
	const char *path; /* of the file that gave the value */
	unsigned line;
	size_t start, end; /* of "name = value" in that file */
};

/* Zeroed, it is empty. */
struct config {
	VECTOR(struct variable) variables; /* each name once, with its last value */
	struct arena arena;
};

void config_free(struct config *config);

/* $PERF_CONFIG, or else ~/.perfconfig. The caller frees it. NULL if there is no home. */
char *config_user_path(void);
/* A file that is absent adds nothing. What cannot be read or understood costs a warning. */
void config_read_file(struct config *config, const char *path, struct warnings *warnings);
/* The same for the files that the environment selects. */
void config_read(struct config *config, struct warnings *warnings);

/* NULL if it is not set. `config` may be NULL. */
const struct variable *config_find(const struct config *config, struct text name);
MUST_USE struct error *variable_truth(const struct variable *variable, bool *truth);

/* Sets a variable in a file, and keeps the rest of that as it is. */
MUST_USE struct error *config_write(const char *path, struct text name, struct text value);
