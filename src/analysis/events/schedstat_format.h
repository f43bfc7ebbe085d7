/*
 * The scheduler's own counters, as /proc/schedstat gives them and as `sched stats` stores them: a
 * record for each CPU and each of its domains, once before and once after what is measured.
 */
#pragma once

#include "format/header.h"

#define SCHEDSTAT_FIRST_VERSION 15
#define SCHEDSTAT_LAST_VERSION 17
#define SCHEDSTAT_COUNTER_LIMIT 45
#define SCHEDSTAT_NO_DOMAIN (-1)

struct schedstat_line {
	uint64_t jiffies;
	uint32_t cpu;
	int domain; /* its level, or SCHEDSTAT_NO_DOMAIN for the CPU's own counters */
	unsigned version;
	uint64_t counters[SCHEDSTAT_COUNTER_LIMIT]; /* in the kernel's order */
	/* Of a domain, once schedstat_describe() has found them. They are the header's. */
	struct text name, cpus;
};

typedef VECTOR(struct schedstat_line) schedstat_lines;

size_t schedstat_counter_count(const struct schedstat_line *line);
/* The bits that a counter has in a record, and in which it wraps. */
uint64_t schedstat_counter_mask(const struct schedstat_line *line, size_t counter);

/* Adds the lines of /proc/schedstat, and describes their domains in FEATURE_CPU_DOMAIN_INFO. */
MUST_USE struct error *schedstat_parse(struct text text, struct header *header,
				       schedstat_lines *lines);

void schedstat_encode(const struct schedstat_line *line, struct buffer *out);
/* Takes a SCHEDSTAT_CPU or SCHEDSTAT_DOMAIN record. */
MUST_USE struct error *schedstat_decode(const struct record *record, struct schedstat_line *line);

/* Names the domains of lines that are in order, as far as FEATURE_CPU_DOMAIN_INFO does. */
void schedstat_describe(const struct header *header, schedstat_lines *lines);
