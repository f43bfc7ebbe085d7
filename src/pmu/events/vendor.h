/*
 * The names of a CPU's core events, from libpfm4. The library takes longer to load than `stat`
 * takes to run, so it is loaded on demand. It has global state: use one vendor at a time.
 */
#pragma once

#include "base/abi.h"
#include "pmu/pmu.h"

/* Without the library, or for a CPU that it does not know, there are no names. */
struct vendor *vendor_new(const char *cpu_id);
void vendor_free(struct vendor *vendor);

/* In lower case, as perf's tables have them: "frontend_retired.dsb_miss". */
const struct names *vendor_names(const struct vendor *vendor);
/* False if there is no such event. The alias's strings belong to the vendor. */
bool vendor_find(struct vendor *vendor, struct text name, struct alias *alias);
/* Takes any name in libpfm4's own syntax. Gives what selects the event, and its levels. */
MUST_USE struct error *vendor_encode(struct vendor *vendor, const char *name,
				     struct event_attr *attr);

/*
 * The terms of an event of Intel's fixed counters, or NULL. Intel gives those no event code, and
 * the kernel knows them by the code of the same event on a general counter.
 */
const char *vendor_fixed_terms(struct text name);
