/* Every source of event names on this machine. Each is read when it is first needed. */
#pragma once

#include "pmu/events/tables.h"
#include "pmu/tracefs.h"

/* In the order in which a name is looked for, which is also that of their cost. */
enum name_source {
	SOURCE_SYSFS,
	SOURCE_TABLES,
	SOURCE_VENDOR,
	SOURCE_COUNT
};

struct catalog *catalog_new(struct warnings *warnings);
void catalog_free(struct catalog *catalog);

struct pmus *catalog_pmus(struct catalog *catalog);
struct tables *catalog_tables(struct catalog *catalog);

/* libpfm4, even on a machine for which it gives no names. */
struct vendor *catalog_any_vendor(struct catalog *catalog);

/* The alias's strings belong to the catalog. */
bool catalog_find(struct catalog *catalog, enum name_source source, struct pmu *pmu,
		  struct text name, struct alias *alias);

enum name_kind {
	NAME_HARDWARE,
	NAME_SOFTWARE,
	NAME_TOOL,
	NAME_CACHE,
	NAME_PMU,
	NAME_TRACEPOINT,
};

struct event_name {
	enum name_kind kind;
	struct alias alias; /* only NAME_PMU has more than a name */
	const char *synonym; /* or NULL */
	const struct pmu *pmu; /* for NAME_PMU */
	uint32_t type; /* of a generic event */
	uint64_t config;
};

/* The strings live as long as the catalog. */
typedef void catalog_visitor(void *context, const struct event_name *name);

/* Visits every name of one kind; a name of several PMUs, once for each. Not for tracepoints. */
void catalog_visit(struct catalog *catalog, enum name_kind kind, catalog_visitor *function,
		   void *context);

/* Visits the tracepoints that match two patterns, in any letter case. `config` is their id. */
MUST_USE struct error *catalog_visit_tracepoints(struct catalog *catalog, struct tracefs *tracefs,
						 const char *system, const char *event,
						 catalog_visitor *function, void *context);
