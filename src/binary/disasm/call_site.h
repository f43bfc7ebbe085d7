/* What a module's code tells about an address that may be a return address. Thread-safe. */
#pragma once

#include "binary/module.h"

enum call_site {
	SITE_UNKNOWN = 1, /* the code is not at hand */
	SITE_NONE, /* no call ends there */
	SITE_DIRECT,
	SITE_INDIRECT,
};

/* What kind of call ends at `offset`. */
enum call_site module_call_site(struct module *module, uint64_t offset);
/* Whether the function can go on from the call that ends at `offset` to a return. */
bool module_returns_from(struct module *module, uint64_t offset);
/* Whether `offset` follows the system call in a wrapper of clone(). */
bool module_is_after_clone(struct module *module, uint64_t offset);
/* False if the x86 function at `offset` does not begin by making a frame record. */
bool module_opens_record(struct module *module, uint64_t offset);
/* Whether it is the C library, or a program that was linked statically. */
bool module_holds_c_library(struct module *module);
/* Whether `offset` may lie in the code at its entry point. */
bool module_is_near_entry(struct module *module, uint64_t offset);
