#include "view/events/kmem.h"

#include "view/spool.h"

#define RULE_WIDTH 105
#define USUAL_ORDERS 11

static const char *const known_keys[] = {
	[KMEM_SLAB] = "ptr callsite bytes hit pingpong frag",
	[KMEM_PAGE] = "page callsite bytes hit order migtype gfp",
};

static const char *const usual_keys[] = {
	[KMEM_SLAB] = "frag,hit,bytes", [KMEM_PAGE] = "bytes,hit"
};

static const char *const migrate_names[] = { "UNMOVABL", "RECLAIM", "MOVABLE", "RESERVED",
					     "ISOLATE/CMA" };

/* The short names of GFP flags, by what follows "GFP_". */
static const char flag_letters[] =
	"TRANSHUGE THP TRANSHUGE_LIGHT THL HIGHUSER_MOVABLE HUM HIGHUSER HU USER U "
	"KERNEL_ACCOUNT KAC KERNEL K NOFS NF ATOMIC A NOIO NI NOWAIT NW DMA D DMA32 D32 "
	"HIGHMEM HM HIGH H IO I FS F "
	"NOWARN NWR RETRY_MAYFAIL R NOFAIL NF NORETRY NR COMP C ZERO Z NOMEMALLOC NMA MEMALLOC MA "
	"HARDWALL HW THISNODE TN RECLAIMABLE RC MOVABLE M ACCOUNT AC WRITE WR RECLAIM R "
	"DIRECT_RECLAIM DR KSWAPD_RECLAIM KR";

enum sort_key {
	SORT_POINTER,
	SORT_PAGE,
	SORT_CALL_SITE,
	SORT_BYTES,
	SORT_HITS,
	SORT_PINGPONGS,
	SORT_ORDER,
	SORT_MIGRATE_TYPE,
	SORT_FLAGS,
	SORT_FRAGMENTATION,
	SORT_KEY_COUNT
};

static const char *const key_names[SORT_KEY_COUNT] = {
	"ptr", "page", "callsite", "bytes", "hit", "pingpong", "order", "migtype", "gfp", "frag",
};

typedef VECTOR(enum sort_key) sort_order;

struct error *kmem_sort_check(enum kmem_allocator allocator, const char *keys)
{
	for (struct text rest = text_of(keys), key; text_split(&rest, ',', &key);)
		if (!text_has_word(known_keys[allocator], key))
			return error_new("'%.*s' is no sort key of --%s; use some of: %s",
					 TEXT_ARGS(key), allocator == KMEM_SLAB ? "slab" : "page",
					 known_keys[allocator]);
	return NULL;
}

/* The share of the allocated bytes that nobody asked for, in percent. */
static double fragmentation(uint64_t requested, uint64_t allocated)
{
	return allocated ? 100 - 100 * (double)requested / (double)allocated : 0;
}

static uint64_t row_figure(const struct kmem_row *row, enum sort_key key)
{
	return (uint64_t[]){ row->key.address,   row->key.address,
			     row->key.call_site, row->allocated,
			     row->hits,          row->pingpongs,
			     row->key.order,     row->key.migrate_type,
			     row->key.flags }[key];
}

/* The greatest comes first. */
static int row_compare(const void *a, const void *b, void *context)
{
	const struct kmem_row *left = a, *right = b;
	const sort_order *order = context;

	vector_each(key, order) {
		int result = *key == SORT_FRAGMENTATION ?
				     COMPARE(fragmentation(right->requested, right->allocated),
					     fragmentation(left->requested, left->allocated)) :
				     COMPARE(row_figure(right, *key), row_figure(left, *key));

		if (result)
			return result;
	}
	return COMPARE(left->key.address, right->key.address)             ?:
		       COMPARE(left->key.call_site, right->key.call_site) ?:
		       memcmp(&left->key, &right->key, sizeof(left->key));
}

static void rows_sort(struct kmem_table *table, const char *keys)
{
	AUTO_VECTOR sort_order order = { 0 };

	for (struct text rest = text_of(keys), name; text_split(&rest, ',', &name);)
		for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++)
			if (text_is(name, key_names[key]))
				vector_push(&order, key);
	vector_sort_with(&table->rows, row_compare, &order);
}

static void rule_add(struct buffer *out)
{
	buffer_fill(out, '-', RULE_WIDTH);
	buffer_add_char(out, '\n');
}

/* False if it has no name. */
static bool caller_format(const struct kmem_row *row, const struct kmem_style *style,
			  struct buffer *out)
{
	const struct symbol *symbol =
		row->caller && !style->shows_addresses ? frame_symbol(row->caller) : NULL;

	if (!symbol)
		return false;
	buffer_add_printable(out, text_of(module_symbol_name(row->caller->module, symbol)));
	buffer_format(out, "+%lx", row->caller->offset + row->is_past_frame - symbol->start);
	return true;
}

static void slab_row_format(const struct kmem_row *row, const struct kmem_style *style,
			    bool by_caller, struct buffer *out)
{
	size_t start = out->length;

	buffer_add_char(out, ' ');
	if (!by_caller || !caller_format(row, style, out))
		buffer_format(out, "%#lx", by_caller ? row->key.call_site : row->key.address);
	buffer_pad(out, start, -35);
	buffer_format(out, " | %9lu/%-5lu | %9lu/%-5lu | %8lu | %9lu | %6.3f%%\n", row->allocated,
		      row->allocated / row->hits, row->requested, row->requested / row->hits,
		      row->hits, row->pingpongs, fragmentation(row->requested, row->allocated));
}

/* "K|Z" for "GFP_KERNEL|__GFP_ZERO". Returns its length. */
static int flags_format(const char *names, struct buffer *out)
{
	size_t start = out->length;

	for (struct text rest = text_of(names), name; text_split(&rest, '|', &name);) {
		struct text bare = text_after(name, text_starts(name, "__") ? 6 : 4), word, letters;

		for (struct text table = text_of(flag_letters);
		     text_word(&table, &word) && text_word(&table, &letters);)
			name = text_equal(word, bare) ? letters : name;
		buffer_format(out, "%.*s%s", TEXT_ARGS(name), rest.length ? "|" : "");
	}
	return (int)(out->length - start);
}

/* Returns the width that the short names need. */
static int legend_format(const struct kmem *kmem, struct buffer *out)
{
	AUTO_FREE struct map_entry *all = map_sorted(&kmem->flag_names);
	AUTO_BUFFER struct buffer scratch = { 0 };
	int width = 0;

	vector_each(entry, &kmem->flag_names.entries) {
		int length = flags_format(entry->pointer, &scratch);

		width = MAX_OF(width, length);
	}
	buffer_add_string(out, "#\n# GFP flags\n# ---------\n");
	for (struct map_entry *entry = all; entry < all + kmem->flag_names.entries.count; entry++) {
		scratch.length = 0;
		flags_format(entry->pointer, &scratch);
		buffer_format(out, "# %08lx: %*s: %s\n", entry->key, width, buffer_string(&scratch),
			      (const char *)entry->pointer);
	}
	return MAX_OF(width, (int)strlen("GFP flags"));
}

static void page_row_format(const struct kmem *kmem, const struct kmem_row *row,
			    const struct kmem_style *style, int width, struct buffer *out)
{
	buffer_format(out, " %16lu | %9lu | %5lu | %8s | ", row->allocated / KIB, row->hits,
		      row->key.order, migrate_names[row->key.migrate_type]);
	size_t start = out->length;

	flags_format(map_get(&kmem->flag_names, row->key.flags), out);
	buffer_pad(out, start, -width);
	buffer_add_string(out, " | ");
	if (!caller_format(row, style, out))
		buffer_format(out, "%lx", row->key.call_site);
	buffer_add_char(out, '\n');
}

static void heading_format(const struct kmem *kmem, enum kmem_allocator allocator, bool by_caller,
			   int width, struct buffer *out)
{
	buffer_add_string(out, allocator == KMEM_PAGE ? "\n" : "");
	rule_add(out);
	if (allocator == KMEM_SLAB)
		buffer_format(out,
			      " %-34s | Total_alloc/Per | Total_req/Per   | Hit      | Ping-pong | "
			      "Frag\n",
			      by_caller ? "Callsite" : "Alloc Ptr");
	else
		buffer_format(
			out, "%s %5s alloc (KB) | Hits      | Order | Mig.type | %-*s | Callsite\n",
			by_caller ? "" : " PFN              |", kmem->is_live ? "Live" : "Total",
			width, "GFP flags");
	rule_add(out);
}

static void ellipsis_format(enum kmem_allocator allocator, bool by_caller, int width,
			    struct buffer *out)
{
	if (allocator == KMEM_SLAB)
		buffer_format(out, " %-34s | %-15s | %-15s | %-8s | %-9s | ...   \n", "...", "...",
			      "...", "...", "...");
	else
		buffer_format(out,
			      "%s ...              | ...       | ...   | ...      | %-*s | ...\n",
			      by_caller ? "" : " ...              |", width, "...");
}

/* `width` is that of the column of GFP flags. */
static struct error *table_print(struct kmem *kmem, const struct kmem_style *style,
				 enum kmem_allocator allocator, enum kmem_grouping grouping,
				 int width, struct buffer *out)
{
	struct kmem_table *table = &kmem->tables[allocator][grouping];
	bool by_caller = grouping == KMEM_BY_CALLER;
	uint64_t shown = 0;

	rows_sort(table, style->sort[allocator][grouping] ?: usual_keys[allocator]);
	heading_format(kmem, allocator, by_caller, width, out);
	vector_each(row, &table->rows) {
		if (!row->hits)
			continue;
		if (style->lines[grouping] && shown++ == style->lines[grouping]) {
			ellipsis_format(allocator, by_caller, width, out);
			break;
		}
		if (allocator == KMEM_PAGE && !by_caller)
			buffer_format(out, " %16lu |", row->key.address);
		if (allocator == KMEM_PAGE)
			page_row_format(kmem, row, style, width, out);
		else
			slab_row_format(row, style, by_caller, out);
		TRY(spool_print_chunk(out));
	}
	rule_add(out);
	return NULL;
}

static void slab_summary_format(const struct kmem *kmem, struct buffer *out)
{
	const struct kmem_totals *totals = &kmem->totals[KMEM_SLAB];
	uint64_t allocated = totals->allocated.bytes;

	buffer_format(out,
		      "\nSUMMARY (SLAB allocator)\n========================\n"
		      "Total bytes requested: %lu\nTotal bytes allocated: %lu\n"
		      "Total bytes freed:     %lu\n",
		      kmem->slab_requested, allocated, totals->freed.bytes);
	if (allocated > totals->freed.bytes)
		buffer_format(out, "Net total bytes allocated: %lu\n",
			      allocated - totals->freed.bytes);
	buffer_format(out,
		      "Total bytes wasted on internal fragmentation: %ld\n"
		      "Internal fragmentation: %f%%\nCross CPU allocations: %lu/%lu\n",
		      (int64_t)(allocated - kmem->slab_requested),
		      fragmentation(kmem->slab_requested, allocated), kmem->remote,
		      totals->allocated.count);
	if (totals->failed.count)
		buffer_format(out, "Failed allocations: %lu\n", totals->failed.count);
}

static void amount_format(const char *title, uint64_t count, uint64_t bytes, struct buffer *out)
{
	buffer_format(out, "%-30s: %16lu   [ %16lu KB ]\n", title, count, bytes / KIB);
}

static void page_summary_format(const struct kmem *kmem, struct buffer *out)
{
	const struct kmem_totals *totals = &kmem->totals[KMEM_PAGE];
	struct kmem_amount all = totals->allocated, freed = totals->freed,
			   rest = totals->freed_only;

	buffer_add_string(out, "\nSUMMARY (page allocator)\n========================\n");
	amount_format("Total allocation requests", all.count, all.bytes, out);
	amount_format("Total free requests", freed.count + rest.count, freed.bytes + rest.bytes,
		      out);
	buffer_add_char(out, '\n');
	amount_format("Total alloc+freed requests", freed.count, freed.bytes, out);
	amount_format("Total alloc-only requests", all.count - freed.count,
		      all.bytes - MIN_OF(freed.bytes, all.bytes), out);
	amount_format("Total free-only requests", rest.count, rest.bytes, out);
	buffer_add_char(out, '\n');
	amount_format("Total allocation failures", totals->failed.count, totals->failed.bytes, out);
	buffer_add_string(
		out,
		"\nOrder     Unmovable   Reclaimable       Movable      Reserved  CMA/Isolated\n"
		"-----  ------------  ------------  ------------  ------------  ------------\n");
	for (unsigned order = 0; order < KMEM_ORDER_COUNT; order++) {
		size_t start = out->length;
		uint64_t sum = 0;

		buffer_format(out, "%5u", order);
		for (size_t type = 0; type < MIGRATE_TYPE_COUNT; type++) {
			sum += kmem->orders[order][type];
			if (kmem->orders[order][type])
				buffer_format(out, "  %12lu", kmem->orders[order][type]);
			else
				buffer_format(out, "  %12s", ".");
		}
		buffer_add_char(out, '\n');
		if (!sum && order >= USUAL_ORDERS)
			out->length = start;
	}
}

struct error *kmem_print(struct kmem *kmem, const struct kmem_style *style)
{
	AUTO_BUFFER struct buffer out = { 0 };

	for (enum kmem_allocator allocator = 0; allocator < KMEM_ALLOCATOR_COUNT; allocator++) {
		int width = 0;

		if (!kmem->follows[allocator])
			continue;
		if (allocator == KMEM_PAGE &&
		    (kmem->fills[KMEM_BY_CALLER] || kmem->fills[KMEM_BY_ALLOCATION]))
			width = legend_format(kmem, &out);
		for (enum kmem_grouping grouping = 0; grouping < KMEM_GROUPING_COUNT; grouping++)
			if (kmem->fills[grouping])
				TRY(table_print(kmem, style, allocator, grouping, width, &out));
		(allocator == KMEM_SLAB ? slab_summary_format : page_summary_format)(kmem, &out);
	}
	return spool_print(&out);
}
