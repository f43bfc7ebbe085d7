#include "view/report/sort_keys.h"

#include <strings.h>

#include "base/clock.h"
#include "format/branch.h"

static void comm_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_printable(out, text_of(cell->key->comm));
}

static void thread_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%*d:", cell->style->is_bare ? 0 : 7, (int)cell->key->tid);
	comm_format(cell, out);
}

static void process_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%*d", cell->style->is_bare ? 0 : 7, (int)cell->key->pid);
}

static void cpu_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%0*d", cell->style->is_bare ? 0 : 3, (int)cell->key->cpu);
}

static void state_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_string(out, state_name(cell->key->state));
}

static void trace_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_string(out, *cell->key->trace ? cell->key->trace : "N/A");
}

static void module_format(const struct cell *cell, struct buffer *out)
{
	const struct module *module = cell->location->module;

	buffer_add_printable(out, text_of(!module                 ? UNKNOWN_NAME :
					  cell->style->is_verbose ? module->path :
								    module->name));
}

static void symbol_format(const struct cell *cell, struct buffer *out)
{
	static const char letters[PERF_RECORD_MISC_CPUMODE_MASK + 1] = "Hk.HguHH";
	uint8_t kind = cell->location->mode;
	/* The modes above the kernel's are of frames that are no code. */
	char mode[] = { '[', kind < sizeof(letters) ? letters[kind] : '.', ']', ' ' };

	buffer_add(out, mode, cell->style->is_bare ? 0 : sizeof(mode));
	label_function(cell->style, cell->location, 16, out);
}

static void function_format(const struct cell *cell, struct buffer *out)
{
	struct location start = *cell->location;

	if (cell->style->is_verbose && !cell->style->is_bare) {
		start.offset = start.symbol ? start.symbol->start : start.offset;
		buffer_format(out, "%#-18lx ", start.inlined ? 0 : location_address(&start));
	}
	symbol_format(cell, out);
}

static void offset_add(const struct cell *cell, bool even_zero, struct buffer *out)
{
	const struct location *location = cell->location;

	symbol_format(cell, out);
	if (module_is(location->module, TRAIT_RUNTIME)) {
		struct source_chain chain = module_source(location->module, location->offset, true);

		if (chain.count && chain.positions->file) {
			buffer_add_char(out, ' ');
			label_line(cell->style,
				   &(struct location){ .file = chain.positions->file,
						       .line = chain.positions->line },
				   out);
		}
	} else if (location->symbol && (even_zero || location->offset > location->symbol->start))
		buffer_format(out, "+0x%lx",
			      location->offset - MIN_OF(location->symbol->start, location->offset));
}

static void address_format(const struct cell *cell, struct buffer *out)
{
	offset_add(cell, false, out);
}

static void variable_format(const struct cell *cell, struct buffer *out)
{
	offset_add(cell, true, out);
}

static void name_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_printable(out, text_of(cell->location->file));
}

static void prediction_format(const struct cell *cell, struct buffer *out)
{
	struct branch branch = { .flags = cell->dimension.number };

	buffer_add_string(out, branch.predicted ? "N" : branch.mispredicted ? "Y" : "N/A");
}

static void transaction_format(const struct cell *cell, struct buffer *out)
{
	struct branch branch = { .flags = cell->dimension.number };

	buffer_add_string(out, branch.aborted ? "A" : branch.in_transaction ? "T" : ".");
}

static void cycles_format(const struct cell *cell, struct buffer *out)
{
	struct branch branch = { .flags = cell->dimension.number };

	if (branch.cycles)
		buffer_add_decimal(out, branch.cycles, 0, 0);
	else
		buffer_add_char(out, '-');
}

static void number_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_decimal(out, cell->dimension.number, 0, 0);
}

static void sum_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_decimal(out, cell->dimension.number * cell->samples, 0, 0);
}

static void hex_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%#lx", cell->dimension.number);
}

static void page_format(const struct cell *cell, struct buffer *out)
{
	page_size_format(cell->dimension.number, out);
}

static void line_format(const struct cell *cell, struct buffer *out)
{
	label_line(cell->style, cell->location, out);
}

static void file_format(const struct cell *cell, struct buffer *out)
{
	label_file(cell->style, cell->location, out);
}

static void size_add(uint64_t size, struct buffer *out)
{
	if (size)
		buffer_add_decimal(out, size, 0, 0);
	else
		buffer_add_string(out, "unknown");
}

static void mapping_size_format(const struct cell *cell, struct buffer *out)
{
	size_add(cell->dimension.number, out);
}

static void size_format(const struct cell *cell, struct buffer *out)
{
	const struct location *location = cell->location;
	uint64_t size = location->symbol ? location->symbol->size :
			location->mode   ? 0 :
					   location->offset;

	size_add(size, out);
}

static void time_format(const struct cell *cell, struct buffer *out)
{
	bool is_exact = cell->style->has_nanoseconds;

	buffer_format(out, "%lu.%0*lu", cell->dimension.number / NS_PER_SECOND, is_exact ? 9 : 6,
		      cell->dimension.number % NS_PER_SECOND / (is_exact ? 1 : 1000));
}

static void socket_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%.*d", cell->style->is_bare ? 1 : 3, (int)cell->dimension.number);
}

static void abort_format(const struct cell *cell, struct buffer *out)
{
	static const char *const flags[] = { "EL",    "TX",  "SYNC",      "ASYNC",
					     "RETRY", "CON", "CAP-WRITE", "CAP-READ" };
	uint64_t transaction = cell->dimension.number;
	size_t start = out->length;

	for (size_t i = 0; i < COUNT_OF(flags); i++)
		if (transaction >> i & 1)
			buffer_format(out, "%s ", flags[i]);
	if (transaction && !(transaction & (PERF_TXN_SYNC | PERF_TXN_ASYNC)))
		buffer_add_string(out, "NEITHER ");
	if (transaction >> PERF_TXN_ABORT_SHIFT)
		buffer_format(out, ":%lx ", transaction >> PERF_TXN_ABORT_SHIFT);
	out->length -= out->length > start;
}

static void named_process_format(const struct cell *cell, struct buffer *out)
{
	process_format(cell, out);
	buffer_add_char(out, ':');
	name_format(cell, out);
}

static void no_rate_format(const struct cell *cell, struct buffer *out)
{
	(void)cell;
	buffer_add_string(out, "-      -");
}

#define SHOWS(function, name) .add = (function), .dimension = DIMENSION_##name

static const struct sort_key all_keys[] = {
	/* perf's "pid" is the thread's id. */
	{ "pid", "Pid:Command", KEY_TID, 0, thread_format, .heading_on_right = true },
	{ "comm", "Command", KEY_COMM, 0, comm_format },
	{ "dso", "Shared Object", 0, LOCATION_MODULE, module_format },
	{ "symbol", "Symbol", 0, LOCATION_FUNCTION, function_format },
	{ "cpu", "CPU", KEY_CPU, 0, cpu_format },
	{ "srcline", "Source:Line", 0, LOCATION_LINE, line_format },
	{ "srcfile", "Source File", 0, LOCATION_FILE, file_format },
	{ "trace", "Trace output", KEY_TRACE, 0, trace_format },
	{ "tid", "Tid:Command", KEY_TID, 0, thread_format, .heading_on_right = true },
	{ "tgid", "Tgid", KEY_PID, 0, process_format, .heading_on_right = true },
	{ "state", "State", KEY_STATE, 0, state_format },

	{ "dso_from", "Source Shared Object", SHOWS(name_format, FROM_MODULE) },
	{ "dso_to", "Target Shared Object", 0, LOCATION_MODULE, module_format, .is_target = true },
	{ "symbol_from", "Source Symbol", SHOWS(symbol_format, FROM_FUNCTION) },
	{ "symbol_to", "Target Symbol", 0, LOCATION_FUNCTION, symbol_format, .is_target = true },
	{ "srcline_from", "From Source:Line", SHOWS(line_format, FROM_LINE) },
	{ "srcline_to", "To Source:Line", 0, LOCATION_LINE, line_format, .is_target = true },
	{ "addr", "Address", SHOWS(hex_format, IP) },
	{ "addr_from", "Source Address", SHOWS(address_format, FROM_ADDRESS) },
	{ "addr_to", "Target Address", SHOWS(address_format, TO_ADDRESS) },
	{ "mem", "Memory access", SHOWS(NULL, LEVEL) },
	{ "mispredict", "Branch Mispredicted", SHOWS(prediction_format, PREDICTION) },
	{ "abort", "Transaction abort", SHOWS(transaction_format, ABORTED) },
	{ "in_tx", "Branch in transaction", SHOWS(transaction_format, IN_TRANSACTION) },
	{ "cycles", "Basic Block Cycles", SHOWS(cycles_format, CYCLES) },

	{ "snoop", "Snoop", SHOWS(NULL, SNOOP) },
	{ "tlb", "TLB access", SHOWS(NULL, TLB) },
	{ "locked", "Locked", SHOWS(NULL, LOCK) },
	{ "blocked", "Blocked", SHOWS(NULL, BLOCKED) },
	{ "symoff", "Symbol Offset", SHOWS(variable_format, CODE_ADDRESS) },
	{ "symbol_iaddr", "Code Symbol", SHOWS(symbol_format, CODE_ADDRESS) },
	{ "symbol_daddr", "Data Symbol", SHOWS(variable_format, DATA_ADDRESS) },
	{ "dso_daddr", "Data Object", SHOWS(name_format, DATA_MODULE) },
	{ "dcacheline", "Data Cacheline", SHOWS(variable_format, CACHE_LINE) },
	{ "phys_daddr", "Data Physical Address", SHOWS(symbol_format, PHYSICAL_ADDRESS) },
	{ "data_page_size", "Data Page Size", SHOWS(page_format, DATA_PAGE_SIZE) },
	{ "code_page_size", "Code Page Size", SHOWS(page_format, CODE_PAGE_SIZE) },
	{ "weight", "Weight", SHOWS(sum_format, WEIGHT) },
	{ "local_weight", "Local Weight", SHOWS(number_format, WEIGHT) },
	{ "ins_lat", "INSTR Latency", SHOWS(sum_format, INSTRUCTION_LATENCY) },
	{ "local_ins_lat", "Local INSTR Latency", SHOWS(number_format, INSTRUCTION_LATENCY) },
	{ "retire_lat", "Retire Latency", SHOWS(sum_format, THIRD_WEIGHT) },
	{ "p_stage_cyc", "Retire Latency", SHOWS(sum_format, THIRD_WEIGHT) },
	{ "local_retire_lat", "Local Retire Latency", SHOWS(number_format, THIRD_WEIGHT) },
	{ "local_p_stage_cyc", "Local Retire Latency", SHOWS(number_format, THIRD_WEIGHT) },

	{ "parent", "Parent symbol", SHOWS(name_format, PARENT) },
	{ "time", "Time", SHOWS(time_format, TIME) },
	{ "socket", "Socket", SHOWS(socket_format, SOCKET), .is_on_right = true },
	{ "symbol_size", "Symbol size", 0, LOCATION_SIZE, size_format, .is_on_right = true },
	{ "dso_size", "DSO size", SHOWS(mapping_size_format, MAPPING_SIZE), .is_on_right = true },
	{ "cgroup", "Cgroup", SHOWS(name_format, CGROUP) },
	{ "cgroup_id", "cgroup id (dev/inode)", SHOWS(name_format, CGROUP_NAMESPACE) },
	{ "comm_nodigit", "CommandNoDigit", SHOWS(name_format, NAME_PATTERN) },
	{ "parallelism", "Parallelism", SHOWS(number_format, PARALLELISM), .is_on_right = true },
	{ "transaction", "Transaction", SHOWS(abort_format, TRANSACTION) },
	{ "ipc_null", "IPC   [IPC Coverage]", 0, 0, no_rate_format },
};

static const struct sort_key named_process = { "tgid", "Tgid:Command", KEY_PID,
					       SHOWS(named_process_format, PROCESS_NAME),
					       .heading_on_right = true };

#define MEASURES(name) .heading_on_right = true, .measure = MEASURE_##name

/* In the order of enum measure. */
static const struct sort_key measures[] = {
	{ "latency_children", "Latency", MEASURES(LATENCY_CHILDREN) },
	{ "overhead_children", "Children", MEASURES(CHILDREN) },
	{ "overhead", "Overhead", MEASURES(OVERHEAD) },
	{ "latency", "Latency", MEASURES(LATENCY) },
	{ "overhead_sys", "sys", MEASURES(KERNEL) },
	{ "overhead_us", "usr", MEASURES(USER) },
	{ "overhead_guest_sys", "guest sys", MEASURES(GUEST_KERNEL) },
	{ "overhead_guest_us", "guest usr", MEASURES(GUEST_USER) },
	{ "sample", "Samples", MEASURES(SAMPLES) },
	{ "period", "Period", MEASURES(PERIOD) },
	{ "weight1", "Weight1", MEASURES(WEIGHT1) },
	{ "weight2", "Weight2", MEASURES(WEIGHT2) },
	{ "weight3", "Weight3", MEASURES(WEIGHT3) },
};

static const char perf_keys[] =
	"overhead overhead_sys overhead_us overhead_guest_sys overhead_guest_us overhead_children "
	"sample period weight1 weight2 weight3 simd type typeoff typecln "
	"ipc_lbr";

void sort_key_format(const struct sort_key *key, struct cell cell, struct buffer *out)
{
	if (key->dimension)
		cell.dimension = dimensions_get(cell.key->dimensions, key->dimension);
	if (dimension_is_location(key->dimension))
		cell.location = cell.dimension.location;
	if (key->add)
		key->add(&cell, out);
	else
		data_source_format(cell.dimension.number, dimension_source_part(key->dimension),
				   out);
}

const struct sort_key *sort_key_of_measure(enum measure measure)
{
	return &measures[measure - 1];
}

static struct error *key_find(struct text name, const struct sort_key **found)
{
	struct suggestion suggestion = { .word = name };

	for (*found = all_keys; *found < all_keys + COUNT_OF(all_keys); ++*found) {
		if (!strncasecmp(name.data, (*found)->name, name.length))
			return NULL;
		suggestion_offer(&suggestion, (*found)->name);
	}
	if (text_has_word(perf_keys, name))
		return error_new("%.*s is a sort key of perf that perch does not have",
				 TEXT_ARGS(name));
	if (suggestion.best)
		return error_new("there is no sort key '%.*s'; did you mean %s?", TEXT_ARGS(name),
				 suggestion.best);
	return error_new("there is no sort key '%.*s'; see 'perch report --help'", TEXT_ARGS(name));
}

bool sort_keys_hold(const struct sort_keys *keys, const struct sort_key *key)
{
	for (size_t i = 0; i < keys->count; i++)
		if (keys->keys[i] == key)
			return true;
	return false;
}

void sort_keys_include(struct sort_keys *keys, const struct sort_key *key)
{
	_Static_assert(COUNT_OF(all_keys) + COUNT_OF(measures) < SORT_KEY_LIMIT,
		       "each key is kept once");

	if (sort_keys_hold(keys, key))
		return;
	keys->levels[keys->count] = keys->count ? keys->levels[keys->count - 1] + 1 : 0;
	keys->keys[keys->count++] = key;
	keys->measures |= key->measure ? MEASURE_BIT(key->measure) : 0;
	keys->key_parts |= key->key_parts;
	keys->location_parts |= key->location_parts;
	keys->dimensions |= key->dimension ? DIMENSION_BIT(key->dimension) : 0;
	if (key->is_target || DIMENSION_BIT(key->dimension) & DIMENSIONS_OF_BRANCHES)
		keys->of_branches = key->name;
	if (DIMENSION_BIT(key->dimension) & DIMENSIONS_OF_SAMPLES ||
	    key->location_parts & LOCATION_SIZE)
		keys->of_samples = key->name;
}

static struct error *field_add(struct sort_keys *fields, struct sort_keys *keys, struct text name)
{
	const struct sort_key *key = NULL;

	for (size_t i = 0; fields != keys && i < COUNT_OF(measures); i++)
		key = text_is_any_case(name, measures[i].name) ? &measures[i] : key;
	if (!key) {
		TRY(key_find(name, &key));
		sort_keys_include(keys, key);
	}
	sort_keys_include(fields, key);
	return NULL;
}

struct error *sort_fields_add(struct sort_keys *fields, struct sort_keys *keys, const char *list)
{
	size_t opened = SIZE_MAX; /* the first key within the braces that are open */

	for (struct text rest = text_of(list), piece, name; text_split(&rest, ',', &piece);) {
		while (text_word(&piece, &name)) {
			bool opens = text_starts(name, "{"), closes = text_ends(name, "}");

			opened = opens ? keys->count : opened;
			name = (struct text){ name.data + opens, name.length - opens - closes };
			if (name.length)
				TRY(field_add(fields, keys, name));
			if (opened < keys->count)
				keys->levels[keys->count - 1] = keys->levels[opened];
			opened = closes ? SIZE_MAX : opened;
		}
	}
	return fields->count ? NULL : error_new("the list of sort keys is empty");
}

struct error *sort_keys_add(struct sort_keys *keys, const char *list)
{
	return sort_fields_add(keys, keys, list);
}

enum measure sort_keys_first_measure(const struct sort_keys *keys)
{
	for (size_t i = 0; i < keys->count; i++)
		if (keys->keys[i]->measure)
			return keys->keys[i]->measure;
	return MEASURE_NONE;
}

void sort_keys_name_processes(struct sort_keys *keys)
{
	for (size_t i = 0; i < keys->count; i++) {
		if (keys->keys[i]->add != process_format)
			continue;
		keys->keys[i] = &named_process;
		keys->dimensions |= DIMENSION_BIT(named_process.dimension);
	}
}

void sort_keys_hide(struct sort_keys *keys, const char *name)
{
	size_t kept = 0;

	for (size_t i = 0; i < keys->count; i++)
		if (strcmp(keys->keys[i]->name, name) != 0 || keys->count == 1)
			keys->keys[kept++] = keys->keys[i];
	keys->count = kept;
}
