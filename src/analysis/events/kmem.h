/* What the kernel's slab and page allocators gave out and took back, from their tracepoints. */
#pragma once

#include "format/tracepoint/payload.h"
#include "pmu/cpu_set.h"
#include "replay/replay.h"

#define KMEM_ORDER_COUNT 64

enum kmem_allocator {
	KMEM_SLAB,
	KMEM_PAGE,
	KMEM_ALLOCATOR_COUNT
};

enum kmem_grouping {
	KMEM_BY_CALLER,
	KMEM_BY_ALLOCATION,
	KMEM_GROUPING_COUNT
};

/* What the kernel may do with a page. Its own numbers for these have changed over the years. */
enum migrate_type {
	MIGRATE_UNMOVABLE,
	MIGRATE_RECLAIMABLE,
	MIGRATE_MOVABLE,
	MIGRATE_RESERVED,
	MIGRATE_OTHER,
	MIGRATE_TYPE_COUNT
};

struct kmem_row {
	/* What tells rows apart. A table leaves some of it zero. */
	struct kmem_key {
		uint64_t address; /* of the memory; of a page, its frame number */
		uint64_t call_site;
		uint64_t order, migrate_type, flags;
	} key;
	struct frame *caller; /* at the call site, or NULL. It lasts as long as the replay. */
	bool is_past_frame; /* see struct stack_entry */
	uint64_t hits, requested, allocated;
	uint64_t pingpongs; /* frees on another CPU than the allocation's */
};

struct kmem_table {
	VECTOR(struct kmem_row) rows;
	struct strings keys;
};

struct kmem_amount {
	uint64_t count, bytes;
};

/* Start with the first three fields set. */
struct kmem {
	bool follows[KMEM_ALLOCATOR_COUNT];
	bool fills[KMEM_GROUPING_COUNT];
	bool is_live; /* a page that is freed leaves its rows, and `orders` */

	struct kmem_table tables[KMEM_ALLOCATOR_COUNT][KMEM_GROUPING_COUNT];
	struct kmem_totals {
		struct kmem_amount allocated, failed;
		/* Of what was seen allocated, and of the rest. */
		struct kmem_amount freed, freed_only;
	} totals[KMEM_ALLOCATOR_COUNT];
	uint64_t slab_requested;
	uint64_t remote; /* slab allocations that asked for another NUMA node than their CPU's */
	uint64_t orders[KMEM_ORDER_COUNT][MIGRATE_TYPE_COUNT];
	struct map flag_names; /* from a page's GFP flags to a string of their names */

	struct payloads payloads;
	uint64_t page_size;
	bool has_old_migrate_types;
	struct cpu_set *node_cpus; /* NULL if the recording does not say */
	struct map held[KMEM_ALLOCATOR_COUNT]; /* from an address to its place in `holdings` */
	VECTOR(struct kmem_holding {
		uint64_t bytes;
		uint32_t cpu, rows[KMEM_GROUPING_COUNT];
		uint8_t order, migrate_type;
		bool is_held;
	}) holdings;
} DESIGNATED;

/* Free it even if this fails. */
MUST_USE struct error *kmem_open(struct kmem *kmem, const struct header *header);
void kmem_free(struct kmem *kmem);
struct sink kmem_sink(struct kmem *kmem);
