#include "view/sort_keys.h"

#include <strings.h>

static void comm_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_printable(out, text_of(cell->origin->comm));
}

static void thread_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%7d:", (int)cell->origin->tid);
	comm_format(cell, out);
}

static void process_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%7d", (int)cell->origin->pid);
}

static void cpu_format(const struct cell *cell, struct buffer *out)
{
	buffer_format(out, "%03d", (int)cell->origin->cpu);
}

static void state_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_string(out, state_name(cell->origin->state));
}

static void trace_format(const struct cell *cell, struct buffer *out)
{
	buffer_add_string(out, *cell->origin->trace ? cell->origin->trace : "N/A");
}

static void module_format(const struct cell *cell, struct buffer *out)
{
	const struct module *module = cell->place->module;

	buffer_add_printable(out, text_of(module ? module->name : UNKNOWN_NAME));
}

static void symbol_format(const struct cell *cell, struct buffer *out)
{
	static const char letters[] = {
		[PERF_RECORD_MISC_KERNEL] = 'k',     [PERF_RECORD_MISC_USER] = '.',
		[PERF_RECORD_MISC_HYPERVISOR] = 'H', [PERF_RECORD_MISC_GUEST_KERNEL] = 'g',
		[PERF_RECORD_MISC_GUEST_USER] = 'u', [MODE_TRUNCATED] = '.'
	};
	char mode[] = { '[', letters[cell->place->mode] ?: 'H', ']', ' ' };

	buffer_add(out, mode, sizeof(mode));
	label_function(cell->style, cell->place, 16, out);
}

static void line_format(const struct cell *cell, struct buffer *out)
{
	label_line(cell->style, cell->place, out);
}

static void file_format(const struct cell *cell, struct buffer *out)
{
	label_file(cell->style, cell->place, out);
}

static const struct sort_key all_keys[] = {
	/* perf's "pid" is the thread's id. */
	{ "pid", "Pid:Command", ORIGIN_TID, 0, thread_format, true },
	{ "comm", "Command", ORIGIN_COMM, 0, comm_format },
	{ "dso", "Shared Object", 0, PLACE_MODULE, module_format },
	{ "symbol", "Symbol", 0, PLACE_FUNCTION, symbol_format },
	{ "cpu", "CPU", ORIGIN_CPU, 0, cpu_format },
	{ "srcline", "Source:Line", 0, PLACE_LINE, line_format },
	{ "srcfile", "Source File", 0, PLACE_FILE, file_format },
	{ "trace", "Trace output", ORIGIN_TRACE, 0, trace_format },
	{ "tid", "Tid:Command", ORIGIN_TID, 0, thread_format, true },
	{ "tgid", "Tgid", ORIGIN_PID, 0, process_format, true },
	{ "state", "State", ORIGIN_STATE, 0, state_format },
};

static const char perf_keys[] =
	"overhead overhead_sys overhead_us overhead_guest_sys overhead_guest_us overhead_children "
	"sample period weight weight1 weight2 weight3 local_weight ins_lat local_ins_lat "
	"retire_lat "
	"local_retire_lat p_stage_cyc local_p_stage_cyc parent socket transaction symbol_size "
	"dso_size "
	"cgroup cgroup_id ipc_null time code_page_size data_page_size addr simd type typeoff "
	"symoff "
	"typecln dso_from dso_to symbol_from symbol_to mispredict abort in_tx cycles srcline_from "
	"srcline_to ipc_lbr addr_from addr_to symbol_daddr dso_daddr locked tlb mem snoop "
	"dcacheline "
	"symbol_iaddr phys_daddr blocked";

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

struct error *sort_keys_add(struct sort_keys *keys, const char *list)
{
	_Static_assert(COUNT_OF(all_keys) <= SORT_KEY_LIMIT, "each key is kept once");

	for (struct text rest = text_of(list), piece, name; text_split(&rest, ',', &piece);) {
		while (text_word(&piece, &name)) {
			const struct sort_key *key;
			bool is_new = true;

			TRY(key_find(name, &key));
			for (size_t i = 0; i < keys->count; i++)
				is_new &= keys->keys[i] != key;
			if (is_new)
				keys->keys[keys->count++] = key;
			keys->origin_parts |= key->origin_parts;
			keys->place_parts |= key->place_parts;
		}
	}
	return keys->count ? NULL : error_new("the list of sort keys is empty");
}

void sort_keys_hide(struct sort_keys *keys, const char *name)
{
	size_t kept = 0;

	for (size_t i = 0; i < keys->count; i++)
		if (strcmp(keys->keys[i]->name, name) != 0 || keys->count == 1)
			keys->keys[kept++] = keys->keys[i];
	keys->count = kept;
}
