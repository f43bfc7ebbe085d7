#include "view/report/c2c.h"

#include "view/labels.h"

#define RULE "================================================="
#define DOTTED "  ----------------------------------------------------------------------\n"

struct total {
	const char *label;
	enum access_count count;
	bool is_share; /* of the loads that missed the last cache */
};

/* clang-format off */
static const struct total all_totals[] = {
	{ "Total records", ACCESS_RECORDS }, { "Locked Load/Store Operations", ACCESS_LOCKED },
	{ "Load Operations", LOAD_ANY }, { "Loads - uncacheable", LOAD_UNCACHED },
	{ "Loads - IO", LOAD_IO }, { "Loads - Miss", LOAD_MISS },
	{ "Loads - no mapping", LOAD_NO_ADDRESS }, { "Load Fill Buffer Hit", LOAD_FILL_BUFFER },
	{ "Load L1D hit", LOAD_L1 }, { "Load L2D hit", LOAD_L2 }, { "Load LLC hit", LOAD_LLC },
	{ "Load Local HITM", LOAD_LOCAL_HITM }, { "Load Remote HITM", LOAD_REMOTE_HITM },
	{ "Load Remote HIT", LOAD_REMOTE_CLEAN }, { "Load Local DRAM", LOAD_LOCAL_DRAM },
	{ "Load Remote DRAM", LOAD_REMOTE_DRAM }, { "Load MESI State Exclusive", LOAD_EXCLUSIVE },
	{ "Load MESI State Shared", LOAD_SHARED }, { "Load LLC Misses", LOAD_LLC_MISS },
	{ "Load access blocked by data", ACCESS_BLOCKED_BY_DATA },
	{ "Load access blocked by address", ACCESS_BLOCKED_BY_ADDRESS },
	{ "Load HIT Local Peer", LOAD_LOCAL_PEER }, { "Load HIT Remote Peer", LOAD_REMOTE_PEER },
	{ "LLC Misses to Local DRAM", LOAD_LOCAL_DRAM, true },
	{ "LLC Misses to Remote DRAM", LOAD_REMOTE_DRAM, true },
	{ "LLC Misses to Remote cache (HIT)", LOAD_REMOTE_CLEAN, true },
	{ "LLC Misses to Remote cache (HITM)", LOAD_REMOTE_HITM, true },
	{ "Store Operations", STORE_ANY }, { "Store - uncacheable", STORE_UNCACHED },
	{ "Store - no mapping", STORE_NO_ADDRESS }, { "Store L1D Hit", STORE_L1_HIT },
	{ "Store L1D Miss", STORE_L1_MISS }, { "Store No available memory level", STORE_NO_LEVEL },
	{ "No Page Map Rejects", ACCESS_UNMAPPED },
	{ "Unable to parse data source", ACCESS_UNKNOWN }, { 0 },
}, shared_totals[] = {
	{ "Load HITs on shared lines", LOAD_ANY },
	{ "Fill Buffer Hits on shared lines", LOAD_FILL_BUFFER },
	{ "L1D hits on shared lines", LOAD_L1 }, { "L2D hits on shared lines", LOAD_L2 },
	{ "LLC hits on shared lines", LOAD_LLC }, { "Load hits on peer cache or nodes", LOAD_PEER },
	{ "Locked Access on shared lines", ACCESS_LOCKED },
	{ "Blocked Access on shared lines", ACCESS_BLOCKED },
	{ "Store HITs on shared lines", STORE_ANY },
	{ "Store L1D hits on shared lines", STORE_L1_HIT },
	{ "Store No available memory level", STORE_NO_LEVEL },
	{ "Total Merged records", ACCESS_MERGED }, { 0 },
};
/* clang-format on */

enum cell {
	CELL_INDEX,
	CELL_ADDRESS,
	CELL_OFFSET,
	CELL_MEMORY_NODES,
	CELL_PHYSICAL,
	CELL_COUNT,
	CELL_SHARE,
	CELL_LATENCY,
	CELL_CPUS,
	CELL_PID,
	CELL_TID,
	CELL_IP,
	/* These are set to the left. */
	CELL_SYMBOL,
	CELL_MODULE,
	CELL_SOURCE,
	CELL_CPU_NODES,
	CELL_THREADS,
};

struct column {
	const char *above; /* a heading that may span the next columns, which then have NULL */
	const char *name;
	int width; /* at least */
	enum cell cell;
	unsigned which; /* an enum access_count, or an index of `latencies` */
	bool is_hidden;
};

struct table_row {
	const struct c2c *c2c;
	const struct c2c_style *style;
	const struct accesses *accesses, *whole; /* the second for shares */
	const struct line_user *user; /* or NULL */
	size_t index;
};

static void title_add(const char *title, struct buffer *out)
{
	buffer_format(out, "%s" RULE "\n%*s\n" RULE "\n", out->length ? "\n" : "",
		      (int)(sizeof(RULE) + strlen(title)) / 2, title);
}

static void totals_add(const struct total *total, const uint32_t *counts, struct buffer *out)
{
	for (; total->label; total++) {
		if (total->is_share)
			buffer_format(out, "  %-34s: %10.1f%%\n", total->label,
				      100.0 * counts[total->count] /
					      MAX_OF(counts[LOAD_LLC_MISS], 1));
		else
			buffer_format(out, "  %-34s: %10u\n", total->label, counts[total->count]);
	}
}

static void node_share_add(uint32_t part, uint32_t whole, struct buffer *out)
{
	if (whole)
		buffer_format(out, " %5.1f%%", 100.0 * part / whole);
	else
		buffer_add_string(out, "    n/a");
}

static void cpu_nodes_add(const struct table_row *row, struct buffer *out)
{
	const uint32_t *counts = row->accesses->counts;
	size_t start = out->length;

	for (unsigned node = 0; node < NODE_LIMIT; node++) {
		struct cpu_set cpus = { 0 };
		uint32_t count = 0, contended = 0, stores = 0;

		vector_each(use, &row->user->cpus) {
			if (!cpu_set_has(&row->c2c->node_cpus[node], (int)use->cpu))
				continue;
			cpu_set_add(&cpus, (int)use->cpu);
			count++, contended += use->contended, stores += use->stores;
		}
		if (!count)
			continue;
		buffer_format(out, "%s%2u%s", out->length > start ? " " : "", node,
			      row->style->node_detail ? "{" : "");
		if (row->style->node_detail == 1) {
			buffer_format(out, "%2u", count);
			node_share_add(contended, counts[row->c2c->options.measure], out);
			node_share_add(stores, counts[STORE_ANY], out);
		} else if (row->style->node_detail) {
			cpu_set_format(&cpus, out);
		}
		buffer_add_string(out, row->style->node_detail ? "}" : "");
	}
}

static void code_cell_add(const struct table_row *row, enum cell cell, struct buffer *out)
{
	struct frame *frame = row->user->frame;
	struct label_style style = { .full_paths = row->style->full_paths };
	struct resolved_frame resolved =
		frame_resolve(frame, RESOLVE_SYMBOL | resolve_parts(false, cell == CELL_SOURCE));
	struct location location = resolved_location(&resolved, 0);

	if (cell == CELL_SYMBOL) {
		buffer_add_string(out, frame->mode == PERF_RECORD_MISC_KERNEL ? "[k] " : "[.] ");
		label_function(&style, &location, 16, out);
	} else if (cell == CELL_MODULE) {
		buffer_add_printable(out,
				     text_of(frame->module ? frame->module->name : UNKNOWN_NAME));
	} else {
		label_line(&style, &location, out);
	}
}

static void user_cell_add(const struct table_row *row, const struct column *column,
			  struct buffer *out)
{
	const struct line_user *user = row->user;

	if (column->cell == CELL_LATENCY) {
		buffer_format(out, "%.0f", user->latencies[column->which].value);
	} else if (column->cell == CELL_CPUS) {
		buffer_format(out, "%zu", user->cpus.count);
	} else if (column->cell == CELL_PID) {
		buffer_format(out, "%d", (int)user->pid);
	} else if (column->cell == CELL_TID) {
		buffer_format_printable(out, "%d:%s", (int)user->tid, user->comm ? user->comm : "");
	} else if (column->cell == CELL_IP) {
		buffer_format(out, "0x%lx", user->ip);
	} else if (column->cell == CELL_CPU_NODES) {
		cpu_nodes_add(row, out);
	} else if (column->cell == CELL_THREADS) {
		for (size_t i = 0; i < MIN_OF(user->thread_count, THREADS_KEPT); i++)
			buffer_format(out, "%s%d", i ? "," : "", (int)user->threads[i]);
		buffer_add_string(out, user->thread_count > THREADS_KEPT ? ",..." : "");
	} else {
		code_cell_add(row, column->cell, out);
	}
}

static void cell_add(const struct table_row *row, const struct column *column, struct buffer *out)
{
	const struct accesses *accesses = row->accesses;
	uint64_t offset = accesses->address % row->c2c->options.line_size;

	if (column->cell == CELL_INDEX) {
		if (!row->user)
			buffer_format(out, "%zu", row->index);
	} else if (column->cell == CELL_ADDRESS || column->cell == CELL_OFFSET) {
		buffer_format(out, "0x%lx", row->user ? offset : accesses->address - offset);
	} else if (column->cell == CELL_MEMORY_NODES) {
		cpu_set_format(&(struct cpu_set){ { accesses->nodes } }, out);
		buffer_add_string(out, accesses->nodes ? "" : "N/A");
	} else if (column->cell == CELL_PHYSICAL) {
		buffer_format(out, "%u", accesses->physical_changes);
	} else if (column->cell == CELL_SHARE && row->whole) {
		label_percent(accesses->counts[column->which], row->whole->counts[column->which],
			      out);
	} else if (column->cell == CELL_COUNT || column->cell == CELL_SHARE) {
		buffer_format(out, "%u", accesses->counts[column->which]);
	} else {
		user_cell_add(row, column, out);
	}
}

static void line_end(struct buffer *out)
{
	while (out->data[out->length - 1] == ' ')
		out->length--;
	buffer_add_char(out, '\n');
}

/* Adds the columns before `end`, or all. It widens those that are too narrow. */
static void row_add(const struct table_row *row, struct column *column, const struct column *end,
		    struct buffer *out)
{
	for (; column != end && column->name; column++) {
		if (column->is_hidden)
			continue;
		buffer_add_string(out, "  ");
		size_t start = out->length;

		cell_add(row, column, out);
		column->width = MAX_OF(column->width, (int)(out->length - start));
		buffer_pad(out, start,
			   column->cell >= CELL_SYMBOL ? -column->width : column->width);
	}
	line_end(out);
}

static void headings_add(const struct column *columns, struct buffer *out)
{
	buffer_add_string(out, "#\n");
	for (int line = 0; line < 3; line++) {
		for (const struct column *column = columns; column->name; column++) {
			const char *text = line ? column->name : column->above;

			if (column->is_hidden || !text)
				continue;
			buffer_add_string(out, column == columns ? "# " : "  ");
			if (line == 2)
				buffer_fill(out, '.', (size_t)column->width);
			else
				buffer_format(out, "%*s",
					      column->cell >= CELL_SYMBOL ? -column->width :
									    column->width,
					      text);
		}
		line_end(out);
	}
	buffer_add_string(out, "#\n");
}

static void lines_add(struct table_row row, struct buffer *out)
{
	enum access_count measure = row.c2c->options.measure;
	bool is_peer = measure == LOAD_PEER;
	struct column columns[] = {
		{ "", "Index", 5, CELL_INDEX },
		{ "----------- Cacheline ----------", "Address", 18, CELL_ADDRESS },
		{ NULL, "Node", 4, CELL_MEMORY_NODES },
		{ NULL, "PA cnt", 6, CELL_PHYSICAL },
		{ is_peer                    ? "Peer" :
		  measure == LOAD_HITM       ? "Tot" :
		  measure == LOAD_LOCAL_HITM ? "Lcl" :
					       "Rmt",
		  is_peer ? "Snoop" : "Hitm", 7, CELL_SHARE, measure },
		{ is_peer ? "------- Load Peer -------" : "------- Load Hitm -------", "Total", 7,
		  CELL_COUNT, is_peer ? LOAD_PEER : LOAD_HITM },
		{ NULL, is_peer ? "Local" : "LclHitm", 7, CELL_COUNT,
		  is_peer ? LOAD_LOCAL_PEER : LOAD_LOCAL_HITM },
		{ NULL, is_peer ? "Remote" : "RmtHitm", 7, CELL_COUNT,
		  is_peer ? LOAD_REMOTE_PEER : LOAD_REMOTE_HITM },
		{ "Total", "records", 7, CELL_COUNT, ACCESS_PLACED },
		{ "Total", "Loads", 7, CELL_COUNT, LOAD_PLACED },
		{ "Total", "Stores", 7, CELL_COUNT, STORE_ANY },
		{ "--------- Stores --------", "L1Hit", 7, CELL_COUNT, STORE_L1_HIT },
		{ NULL, "L1Miss", 7, CELL_COUNT, STORE_L1_MISS },
		{ NULL, "N/A", 7, CELL_COUNT, STORE_NO_LEVEL },
		{ "----- Core Load Hit -----", "FB", 7, CELL_COUNT, LOAD_FILL_BUFFER },
		{ NULL, "L1", 7, CELL_COUNT, LOAD_L1 },
		{ NULL, "L2", 7, CELL_COUNT, LOAD_L2 },
		{ "- LLC Load Hit --", "LclHit", 8, CELL_COUNT, LOAD_LLC_CLEAN },
		{ NULL, "LclHitm", 7, CELL_COUNT, LOAD_LOCAL_HITM },
		{ "- RMT Load Hit --", "RmtHit", 8, CELL_COUNT, LOAD_REMOTE_CLEAN },
		{ NULL, "RmtHitm", 7, CELL_COUNT, LOAD_REMOTE_HITM },
		{ "--- Load Dram ----", "Lcl", 8, CELL_COUNT, LOAD_LOCAL_DRAM },
		{ NULL, "Rmt", 8, CELL_COUNT, LOAD_REMOTE_DRAM },
		{ 0 },
	};

	title_add("Shared Data Cache Line Table", out);
	headings_add(columns, out);
	row.whole = &row.c2c->all;
	for (row.index = 0; row.index < row.c2c->lines.count; row.index++) {
		row.accesses = &row.c2c->lines.items[row.index].accesses;
		row_add(&row, columns, NULL, out);
	}
}

/* `graphs` may be NULL. */
static void users_add(struct table_row row, struct column *columns, struct c2c_graphs *graphs,
		      struct buffer *out)
{
	const struct column *after_offset = columns;

	while (after_offset++->cell != CELL_OFFSET)
		continue;
	headings_add(columns, out);
	vector_each(line, &row.c2c->lines) {
		row = (struct table_row){ row.c2c, row.style, &line->accesses,
					  .index = (size_t)(line - row.c2c->lines.items) };
		buffer_add_string(out, DOTTED);
		row_add(&row, columns, after_offset, out);
		buffer_add_string(out, DOTTED);
		row.whole = &line->accesses;
		for (size_t i = 0; i < line->user_count; i++) {
			row.user = &row.c2c->users.items[line->first_user + i];
			row.accesses = &row.user->accesses;
			row_add(&row, columns, NULL, out);
			if (graphs)
				c2c_graphs_add(graphs, row.user, line, out);
		}
		buffer_add_char(out, '\n');
	}
}

static void offsets_add(struct table_row row, struct buffer *out)
{
	static const char *const node_names[] = { "Node", "Node{cpus %hitms %stores}",
						  "Node{cpu list}" };
	bool is_peer = row.c2c->options.measure == LOAD_PEER;
	unsigned by = row.c2c->options.coalescing, node_detail = MIN_OF(row.style->node_detail, 2);
	const char *nodes =
		is_peer && node_detail == 1 ? "Node{cpus %peers %stores}" : node_names[node_detail];
	struct column columns[] = {
		{ "", "Num", 5, CELL_INDEX },
		{ is_peer ? "-- Peer Snoop --" : "----- HITM -----", is_peer ? "Rmt" : "RmtHitm", 7,
		  CELL_SHARE, is_peer ? LOAD_REMOTE_PEER : LOAD_REMOTE_HITM },
		{ NULL, is_peer ? "Lcl" : "LclHitm", 7, CELL_SHARE,
		  is_peer ? LOAD_LOCAL_PEER : LOAD_LOCAL_HITM },
		{ "------- Store Refs ------", "L1 Hit", 7, CELL_SHARE, STORE_L1_HIT },
		{ NULL, "L1 Miss", 7, CELL_SHARE, STORE_L1_MISS },
		{ NULL, "N/A", 7, CELL_SHARE, STORE_NO_LEVEL },
		{ "--------- Data address ---------", "Offset", 18, CELL_OFFSET },
		{ NULL, "Node", 4, CELL_MEMORY_NODES },
		{ NULL, "PA cnt", 6, CELL_PHYSICAL },
		{ "", "Pid", 7, CELL_PID, .is_hidden = !(by & COALESCE_PID) },
		{ "", "Tid", 12, CELL_TID, .is_hidden = !(by & COALESCE_TID) },
		{ "", "Code address", 18, CELL_IP, .is_hidden = !(by & COALESCE_CODE) },
		{ "---------- cycles ----------", is_peer ? "rmt peer" : "rmt hitm", 8,
		  CELL_LATENCY, 0 },
		{ NULL, is_peer ? "lcl peer" : "lcl hitm", 8, CELL_LATENCY, 1 },
		{ NULL, "load", 8, CELL_LATENCY, 2 },
		{ "Total", "records", 7, CELL_COUNT, ACCESS_PLACED },
		{ "cpu", "cnt", 8, CELL_CPUS },
		{ "", "Symbol", 6, CELL_SYMBOL, .is_hidden = !(by & COALESCE_CODE) },
		{ "Shared", "Object", 6, CELL_MODULE,
		  .is_hidden = !(by & (COALESCE_CODE | COALESCE_MODULE)) },
		{ "", "Source:Line", 11, CELL_SOURCE,
		  .is_hidden = !(by & COALESCE_CODE) || row.style->hides_source },
		{ "", nodes, (int)strlen(nodes), CELL_CPU_NODES },
		{ "", "Threads", 7, CELL_THREADS, .is_hidden = by & COALESCE_TID },
		{ 0 },
	};

	title_add("Shared Cache Line Distribution Pareto", out);
	size_t start = out->length;

	/* The first time only finds the widths. */
	users_add(row, columns, NULL, out);
	out->length = start;
	users_add(row, columns, row.style->graphs, out);
}

void c2c_format(const struct c2c *c2c, const struct header *header, const struct c2c_style *style,
		struct buffer *out)
{
	enum access_count measure = c2c->options.measure;
	unsigned by = c2c->options.coalescing;

	title_add("Trace Event Information", out);
	totals_add(all_totals, c2c->all.counts, out);
	title_add("Global Shared Cache Line Event Information", out);
	buffer_format(out, "  %-34s: %10zu\n", "Total Shared Cache Lines", c2c->shared_count);
	totals_add(shared_totals, c2c->shared.counts, out);
	title_add("c2c details", out);
	vector_each(event, &header->events) {
		buffer_format_printable(out, "  %-34s: %s\n", (*event)->index ? "" : "Events",
					(*event)->name ? (*event)->name : UNKNOWN_NAME);
	}
	buffer_format(out, "  %-34s: %s\n", "Cachelines sort on",
		      measure == LOAD_PEER       ? "Peer Snoop" :
		      measure == LOAD_HITM       ? "Total HITMs" :
		      measure == LOAD_LOCAL_HITM ? "Local HITMs" :
						   "Remote HITMs");
	buffer_format(out, "  %-34s: offset%s%s%s%s\n", "Cacheline data grouping",
		      by & COALESCE_PID ? ",pid" : "", by & COALESCE_TID ? ",tid" : "",
		      by & COALESCE_CODE ? ",iaddr" : "", by & COALESCE_MODULE ? ",dso" : "");
	if (style->only_totals)
		return;
	lines_add((struct table_row){ c2c, style }, out);
	offsets_add((struct table_row){ c2c, style }, out);
}
