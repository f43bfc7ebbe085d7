/* The symbols of the kernel and its modules, from kallsyms or from their ELF files. */
#include <errno.h>
#include <unistd.h>

#include "base/os/file.h"
#include "binary/elf/image_symbols.h"
#include "binary/files/cache.h"
#include "binary/files/identify.h"
#include "binary/kallsyms.h"
#include "binary/module_private.h"

#define PROC_KALLSYMS "/proc/kallsyms"
#define KALLSYMS_SIZE_LIMIT (256 * MIB)
#define KALLSYMS_READ_SIZE (64 * KIB)
/* Small enough for the heap, where all pages are huge. */
#define KALLSYMS_USUAL_SIZE (7 * MIB)
/* No code of the kernel proper follows this symbol. */
#define END_OF_CODE "_etext"
#define END_OF_TEXT " " END_OF_CODE "\n"
/* kallsyms gives no sizes. This keeps the last symbol before a gap from naming all of it. */
#define KERNEL_SYMBOL_SIZE_LIMIT MIB
#define PAGE_BYTES 4096
#define PIECE_SIZE (2 * KIB)

/* The symbols of one kallsyms file. Their names lie in its text. */
struct kallsyms {
	struct buffer text;
	struct symbols symbols;
	/* Each run of lines that end in one "[module]". */
	VECTOR(struct kallsyms_run {
		struct text module;
		size_t first, end;
	}) runs;
};

/* The symbols of the running kernel's code. */
struct kernel_pieces {
	VECTOR(struct kernel_piece) all;
	uint64_t distance; /* from where they are now to where they were recorded */
};

/* The kernel's own state. */
struct kernel {
	struct kernel_pieces pieces; /* in place of `symbols` */
	uint64_t late_start; /* the end of its code, where `late_symbols` take over, or 0 */
	struct once late_read;
	struct symbols late_symbols;
	struct buffer late_text; /* which holds their names, if they come from the cache */
};

/* Most of a distribution's /proc/kallsyms, which is slow to read, comes after the code. */
struct error *kallsyms_read(const char *path, bool only_code, struct buffer *out)
{
	AUTO_CLOSE int fd = -1;

	TRY(file_open_regular(path, &fd));
	buffer_room(out, KALLSYMS_USUAL_SIZE);
	for (ssize_t count;
	     (count = read(fd, buffer_room(out, KALLSYMS_READ_SIZE), KALLSYMS_READ_SIZE));) {
		if (count < 0)
			return error_system(errno, "cannot read %s", path);
		size_t from = out->length - MIN_OF(out->length, strlen(END_OF_TEXT));

		out->length += (size_t)count;
		/* The C library's strstr() is several times as fast as its memmem(). */
		const char *end = only_code ? strstr(buffer_string(out) + from, END_OF_TEXT) : NULL;

		if (end) {
			out->length = (size_t)(end - out->data) + strlen(END_OF_TEXT);
			break;
		}
		if (out->length > KALLSYMS_SIZE_LIMIT)
			return error_new("%s is larger than the limit of %zu MiB", path,
					 KALLSYMS_SIZE_LIMIT / MIB);
	}
	struct text all = text_trim(buffer_text(out)), word;
	const char *last = memrchr(all.data, '\n', all.length);
	uint64_t address;

	all = text_after(all, last ? (size_t)(last - all.data) : 0);
	if (text_word(&all, &word) && text_number(word, 16, &address) && !address)
		return error_new("%s hides the kernel's addresses: run as root, or set the sysctls "
				 "kernel.kptr_restrict to 0 and kernel.perf_event_paranoid to 1",
				 path);
	return NULL;
}

/* Eight hexadecimal digits at once: this is most of the parser's work. */
static uint64_t digits_value(const char *digits, uint64_t *invalid)
{
	const uint64_t ones = UINT64_C(0x0101010101010101);
	uint64_t bytes = load_u64(digits), is_letter = bytes >> 6 & ones;
	uint64_t values = (bytes & 0xf * ones) + 9 * is_letter;
	uint64_t above_nine = (values + 6 * ones) >> 4 & ones;

	*invalid |= (bytes ^ (values + '0' * ones + ('a' - '9' - 1) * above_nine)) |
		    (values & 0x10 * ones);
	values = (values << 4 | values >> 8) & UINT64_C(0x00ff00ff00ff00ff);
	values = (values << 8 | values >> 16) & UINT64_C(0x0000ffff0000ffff);
	return (uint32_t)(values << 16 | values >> 32);
}

/* Takes "ADDRESS TYPE " from the start of a line. Returns the type, or 0. */
static char line_start_parse(struct text *line, uint64_t *address)
{
	struct text word;

	if (LIKELY(line->length > 19 && line->data[16] == ' ' && line->data[18] == ' ')) {
		uint64_t invalid = 0;

		*address = digits_value(line->data, &invalid) << 32;
		*address |= digits_value(line->data + 8, &invalid);
		if (LIKELY(!invalid)) {
			*line = text_after(*line, 19);
			return line->data[-2];
		}
	}
	if (!text_word(line, &word) || !text_number(word, 16, address) || !text_word(line, &word) ||
	    word.length != 1 || !line->length)
		return 0;
	*line = text_trim(*line);
	return word.data[0];
}

static void kallsyms_add(struct kallsyms *kallsyms, uint64_t address, char type, struct text name)
{
	struct text module = text_of("");
	size_t number = kallsyms->symbols.candidates.count;

	if (text_ends(name, "]")) {
		module = name;
		text_word(&module, &name);
		module = text_trim(module);
	}
	((char *)name.data)[name.length] = '\0';
	symbols_add_bound(&kallsyms->symbols, address, KERNEL_SYMBOL_SIZE_LIMIT, name.data,
			  RANK_UNSIZED,
			  type == 'W' ? STB_WEAK :
			  type & 0x20 ? STB_LOCAL :
					STB_GLOBAL);
	if (!module.length)
		return;
	if (!kallsyms->runs.count || !text_equal(vector_last(&kallsyms->runs)->module, module))
		vector_push(&kallsyms->runs, (struct kallsyms_run){ module, number });
	vector_last(&kallsyms->runs)->end = kallsyms->symbols.candidates.count;
}

/* Takes the next line whose symbol is used, and leaves its name in `name`. Gives its type, or 0. */
static inline char line_next(struct text *rest, uint64_t *address, struct text *name)
{
	while (text_line(rest, name)) {
		char letter = line_start_parse(name, address);
		int type = letter | 0x20;

		if ((type == 't' || type == 'w' || type == 'd' || type == 'b') && *address &&
		    name->data[0] != '$')
			return letter;
	}
	return 0;
}

static void kallsyms_parse(struct kallsyms *kallsyms, struct text lines)
{
	struct text name;
	char type;

	vector_reserve(&kallsyms->symbols.candidates, lines.length / 32);
	for (uint64_t address; (type = line_next(&lines, &address, &name));)
		kallsyms_add(kallsyms, address, type, name);
}

static struct error *kallsyms_parse_all(struct kallsyms *kallsyms, const char *path)
{
	kallsyms_parse(kallsyms,
		       (struct text){ buffer_string(&kallsyms->text), kallsyms->text.length });
	if (!kallsyms->symbols.candidates.count)
		return error_new("%s has no kernel symbols: give --kallsyms a copy of "
				 "/proc/kallsyms that root made",
				 path);
	return NULL;
}

static void kallsyms_clear(struct kallsyms *kallsyms)
{
	buffer_free(&kallsyms->text);
	symbols_free(&kallsyms->symbols);
	vector_free(&kallsyms->runs);
}

void kallsyms_free(struct kallsyms *kallsyms)
{
	if (kallsyms)
		kallsyms_clear(kallsyms);
	free(kallsyms);
}

/* All of --kallsyms, or else of the running kernel's. The kernel's modules share it. */
static const struct kallsyms *kallsyms_shared(struct modules *modules)
{
	const char *path = modules->options.kallsyms ?: PROC_KALLSYMS;

	if (once_begin(&modules->all_kallsyms_read)) {
		modules->all_kallsyms = NEW(struct kallsyms);
		error_free(kallsyms_read(path, false, &modules->all_kallsyms->text) ?:
				   kallsyms_parse_all(modules->all_kallsyms, path));
		once_end(&modules->all_kallsyms_read);
	}
	return modules->all_kallsyms;
}

/* Moves symbols to where they were when recorded, and ends the last one with its page. */
static void symbols_move(struct symbols *symbols, uint64_t distance)
{
	struct symbol_candidate *last = symbols->candidates.items; /* the first of its aliases */

	vector_each(candidate, &symbols->candidates) {
		candidate->start += distance;
		candidate->size = (uint32_t)MIN_OF(candidate->size, ~candidate->start);
		last = candidate->start > last->start ? candidate : last;
	}
	for (struct symbol_candidate *alias = last;
	     alias && alias <= vector_last(&symbols->candidates); alias++)
		if (alias->start == last->start)
			alias->size = (uint32_t)MIN_OF(
				alias->size, 2 * PAGE_BYTES - 1 - (last->start - 1) % PAGE_BYTES);
}

/* The symbol whose address the recording gives, or NULL. */
static const struct symbol_candidate *anchor_find(const struct module_key *key,
						  const struct symbols *symbols)
{
	if (!key->anchor_address)
		return NULL;
	vector_each(candidate, &symbols->candidates)
		if (!strcmp(candidate->name, key->anchor.data))
			return candidate;
	return NULL;
}

/* How far address randomisation had moved the recorded kernel from these symbols. */
static uint64_t anchor_distance(const struct module_key *key, const struct symbols *symbols)
{
	const struct symbol_candidate *anchor = anchor_find(key, symbols);

	return anchor ? key->anchor_address - anchor->start : 0;
}

enum kallsyms_source {
	KALLSYMS_GIVEN,
	KALLSYMS_RUNNING,
	KALLSYMS_RUNNING_COPY, /* perhaps from another boot, so it serves only for the code */
	KALLSYMS_OTHER_COPY,
};

/* The address on the line that holds `place`. 0 if its symbol is not used. */
static uint64_t line_address(struct text lines, const char *place)
{
	const char *before = memrchr(lines.data, '\n', (size_t)(place - lines.data));
	const char *start = before ? before + 1 : lines.data;
	struct text line = { start, strcspn(start, "\n") }, name;
	uint64_t address;

	return line_next(&line, &address, &name) ? address : 0;
}

/* A few lines of the kernel's code. */
struct kernel_piece {
	uint64_t start; /* as recorded */
	struct text lines;
	struct once parsed;
	struct symbols symbols;
};

/* False if they are not in order. */
static bool pieces_cut(struct kernel_pieces *pieces, struct text rest, uint64_t distance)
{
	pieces->distance = distance;
	vector_reserve(&pieces->all, rest.length / PIECE_SIZE + 1);
	for (struct text ahead = rest, name; rest.length; ahead = rest) {
		uint64_t address;

		if (!line_next(&ahead, &address, &name))
			break;
		if (pieces->all.count && address + distance < vector_last(&pieces->all)->start) {
			vector_free(&pieces->all);
			return false;
		}
		ahead = text_after(ahead, PIECE_SIZE);
		text_split(&ahead, '\n', &name);
		vector_push(&pieces->all,
			    (struct kernel_piece){ address + distance,
						   { rest.data, rest.length - ahead.length } });
		rest = ahead;
	}
	return true;
}

/*
 * The running kernel lists its code by address, and a profile falls in little of it. So the text is
 * cut into pieces, each of which is parsed when it is first needed. Takes `text`, unless it fails.
 */
static bool kernel_use_pieces(struct module_state *state, struct buffer *text, bool needs_anchor)
{
	struct kernel *kernel = state->own;
	const struct module_key *key = &state->key;
	struct text lines = { buffer_string(text), text->length };

	if (!text_ends(lines, END_OF_TEXT))
		return false;
	AUTO_FREE char *wanted = string_format(" %s\n", key->anchor.data);
	const char *found = key->anchor_address ? strstr(lines.data, wanted) : NULL;
	uint64_t anchor = found ? line_address(lines, found) : 0;
	uint64_t end = line_address(lines, lines.data + lines.length - 1);

	if (!end || (needs_anchor && !anchor) ||
	    !pieces_cut(&kernel->pieces, lines, anchor ? key->anchor_address - anchor : 0))
		return false;
	kernel->late_start = end + kernel->pieces.distance;
	state->text = *text;
	*text = (struct buffer){ 0 };
	return true;
}

/* The symbol that starts the next piece ends the last of this one. */
static void piece_parse(const struct kernel_pieces *pieces, struct kernel_piece *piece)
{
	struct kallsyms kallsyms = { 0 };

	kallsyms_parse(&kallsyms, piece->lines);
	if (piece < vector_last(&pieces->all))
		symbols_add(&kallsyms.symbols, piece[1].start - pieces->distance, 1, "",
			    RANK_UNSIZED);
	symbols_move(&kallsyms.symbols, pieces->distance);
	piece->symbols = kallsyms.symbols;
	symbols_finish(&piece->symbols);
	vector_free(&kallsyms.runs);
}

/* There must be some. Any thread may search them. */
static const struct symbol *kernel_pieces_find(struct kernel_pieces *pieces, uint64_t address)
{
	struct kernel_piece *piece = pieces->all.items;

	for (size_t count = pieces->all.count; count > 1; count -= count / 2)
		piece += piece[count / 2].start <= address ? count / 2 : 0;
	if (once_begin(&piece->parsed)) {
		piece_parse(pieces, piece);
		once_end(&piece->parsed);
	}
	return symbols_find(&piece->symbols, address);
}

static bool kernel_use_kallsyms(struct module_state *state, const char *path,
				enum kallsyms_source source)
{
	struct kernel *kernel = state->own;
	CLEANUP(kallsyms_clear) struct kallsyms kallsyms = { 0 };
	bool only_code = source == KALLSYMS_RUNNING || source == KALLSYMS_RUNNING_COPY;
	struct error *error = kallsyms_read(path, only_code, &kallsyms.text);

	if (!error && only_code && !state->set->options.lists_symbols &&
	    kernel_use_pieces(state, &kallsyms.text, source == KALLSYMS_RUNNING_COPY))
		return true;
	error = error ?: kallsyms_parse_all(&kallsyms, path);
	if (error) {
		(source == KALLSYMS_GIVEN ? module_fault : module_lack)(state, error);
		return false;
	}
	if (source == KALLSYMS_RUNNING_COPY)
		return false;
	symbols_move(&kallsyms.symbols, anchor_distance(&state->key, &kallsyms.symbols));
	if (only_code && !strcmp(vector_last(&kallsyms.symbols.candidates)->name, END_OF_CODE))
		kernel->late_start = vector_last(&kallsyms.symbols.candidates)->start;
	state->symbols = kallsyms.symbols;
	state->text = kallsyms.text;
	kallsyms = (struct kallsyms){ .runs = kallsyms.runs };
	return true;
}

static bool kernel_use_vmlinux(struct module_state *state)
{
	module_load_image_symbols(state);
	return state->symbols.candidates.count;
}

static void kernel_load_symbols(struct module_state *state)
{
	const struct module_options *options = &state->set->options;
	struct build_id running = identify_kernel();
	AUTO_FREE char *cached = cache_find(&state->expected, "kallsyms");
	bool is_running = state->expected.size && running.size ?
				  build_id_equal(&state->expected, &running) :
				  state->set->is_same_release;

	if (options->kallsyms) {
		kernel_use_kallsyms(state, options->kallsyms, KALLSYMS_GIVEN);
		return;
	}
	/* `perf record` leaves a copy in the cache, which is thirty times as fast to read. */
	if ((options->vmlinux && kernel_use_vmlinux(state)) ||
	    (is_running && cached && kernel_use_kallsyms(state, cached, KALLSYMS_RUNNING_COPY)) ||
	    (is_running && kernel_use_kallsyms(state, PROC_KALLSYMS, KALLSYMS_RUNNING)) ||
	    (cached && kernel_use_kallsyms(state, cached, KALLSYMS_OTHER_COPY)) ||
	    (!options->vmlinux && kernel_use_vmlinux(state)))
		free(atomic_exchange(&state->lack, NULL));
	else if (!state->expected.size && !options->os_release)
		module_lack(state, error_new("the recording does not say which kernel ran: if it "
					     "was this one, give --kallsyms " PROC_KALLSYMS));
	else
		module_lack(state, error_new("the recorded kernel is not the running one: give "
					     "--kallsyms or --vmlinux"));
}

static void kernel_load_late_symbols(struct module_state *state)
{
	struct kernel *kernel = state->own;
	const struct kallsyms *all = kallsyms_shared(state->set);
	CLEANUP(kallsyms_clear) struct kallsyms copy = { 0 };
	AUTO_FREE char *cached =
		all->symbols.candidates.count ? NULL : cache_find(&state->expected, "kallsyms");

	/* The running kernel may hide its addresses from a user who has a copy. */
	if (cached) {
		error_free(kallsyms_read(cached, false, &copy.text) ?:
				   kallsyms_parse_all(&copy, cached));
		kernel->late_text = copy.text;
		copy.text = (struct buffer){ 0 };
		all = &copy;
	}
	uint64_t distance = anchor_distance(&state->key, &all->symbols);
	size_t count = all->symbols.candidates.count;

	/* Modules and BPF programs are placed anew at every boot. */
	if ((distance || cached) && all->runs.count)
		count = all->runs.items[0].first;
	for (size_t i = 0; i < count; i++)
		if (all->symbols.candidates.items[i].start + distance >= kernel->late_start)
			vector_push(&kernel->late_symbols.candidates,
				    all->symbols.candidates.items[i]);
	symbols_move(&kernel->late_symbols, distance);
	symbols_finish(&kernel->late_symbols);
}

void kernel_place_vmlinux(struct module_state *state)
{
	struct image_table table;
	uint64_t distance = 0;

	module_fault(state, image_table_open(state->binary, SHT_SYMTAB, &table));
	for (size_t i = 0; state->key.anchor_address && i < table.count; i++) {
		GElf_Sym entry;
		const char *name = image_table_entry(&table, i, &entry);

		if (name && !strcmp(name, state->key.anchor.data)) {
			distance = state->key.anchor_address - entry.st_value;
			break;
		}
	}
	state->binary->segments.count = 0;
	vector_push(&state->binary->segments, (struct segment){ 0, distance, UINT64_MAX });
}

static const struct symbol *kernel_symbol(struct module_state *state, uint64_t address)
{
	struct kernel *kernel = state->own;

	if (!kernel->late_start)
		return symbols_find(&state->symbols, address);
	if (address < kernel->late_start)
		return kernel->pieces.all.count ? kernel_pieces_find(&kernel->pieces, address) :
						  symbols_find(&state->symbols, address);
	if (once_begin(&kernel->late_read)) {
		kernel_load_late_symbols(state);
		once_end(&kernel->late_read);
	}
	return symbols_find(&kernel->late_symbols, address);
}

static void kernel_attach(struct module_state *state)
{
	if (!state->expected.size)
		state->expected = identify_kernel();
}

static void kernel_clear(struct module_state *state)
{
	struct kernel *kernel = state->own;

	vector_each(piece, &kernel->pieces.all)
		symbols_free(&piece->symbols);
	vector_free(&kernel->pieces.all);
	symbols_free(&kernel->late_symbols);
	buffer_free(&kernel->late_text);
}

const struct module_ops kernel_ops = {
	.traits = TRAIT_KERNEL,
	.own_size = sizeof(struct kernel),
	.attach = kernel_attach,
	.locate = locate_vmlinux,
	.load_symbols = kernel_load_symbols,
	.symbol = kernel_symbol,
	.source = module_image_source,
	.cache_running = cache_add_kallsyms,
	.clear = kernel_clear,
};

/* Where the recorded module is loaded now, or 0 if it is not. */
static uint64_t kernel_module_base(const struct module_state *state)
{
	struct text name = text_of(state->module.name);

	if (!text_starts(name, "[") || !text_ends(name, "]"))
		return 0;
	AUTO_FREE char *bare = text_copy((struct text){ name.data + 1, name.length - 2 });
	struct build_id loaded = identify_kernel_module(bare);

	if (state->expected.size ? !build_id_equal(&state->expected, &loaded) :
				   !state->set->is_same_release)
		return 0;
	AUTO_FREE char *list = file_read_value("/proc/modules");
	AUTO_VECTOR loaded_modules modules = { 0 };

	loaded_modules_parse(text_of(list ?: ""), &modules);
	vector_each(module, &modules) {
		if (text_is(module->name, bare))
			return module->start;
	}
	return 0;
}

/* Adds the module's own symbols, from the address `base` on. */
static void module_symbols_take(struct module_state *state, const struct kallsyms *all,
				uint64_t base)
{
	for (size_t number = 0; number < all->runs.count; number++) {
		const struct kallsyms_run *run = &all->runs.items[number];

		for (size_t i = run->first;
		     i < run->end && text_is(run->module, state->module.name); i++)
			if (all->symbols.candidates.items[i].start >= base)
				vector_push(&state->symbols.candidates,
					    all->symbols.candidates.items[i]);
	}
}

static void kernel_module_load_symbols(struct module_state *state)
{
	uint64_t base = state->set->options.kallsyms ? state->key.start : kernel_module_base(state);

	if (base)
		module_symbols_take(state, kallsyms_shared(state->set), base);
	symbols_move(&state->symbols, -base);
	if (!state->symbols.candidates.count)
		module_load_image_symbols(state);
}

/* "/lib/modules/6.1/snd-pcm.ko.xz" is "[snd_pcm]". */
static void kernel_module_name(struct buffer *out, struct text path)
{
	struct text file = text_basename(path);
	const char *suffix = memmem(file.data, file.length, ".ko", 3);

	if (!suffix || text_starts(file, "[")) {
		buffer_add_text(out, file);
		return;
	}
	buffer_add_char(out, '[');
	for (const char *at = file.data; at < suffix; at++)
		buffer_add_char(out, (char)(*at == '-' ? '_' : *at));
	buffer_add_char(out, ']');
}

const struct module_ops kernel_module_ops = {
	.traits = TRAIT_RELOCATABLE,
	.name = kernel_module_name,
	.locate = locate_file,
	.load_symbols = kernel_module_load_symbols,
	.source = module_image_source,
};

/* A module takes only its own lines. The kernel takes all, unless they are of another boot. */
static void guest_use_kallsyms(struct module_state *state, const char *path)
{
	CLEANUP(kallsyms_clear) struct kallsyms all = { 0 };
	bool is_kernel = text_starts(state->key.path, GUEST_KERNEL_PREFIX);
	struct error *error = kallsyms_read(path, false, &all.text);

	if (!error && warnings_absorb(NULL, kallsyms_parse_all(&all, path)))
		error = error_new(
			"%s has no kernel symbols; copy the guest's /proc/kallsyms as its root",
			path);
	module_fault(state, error);
	uint64_t distance = anchor_distance(&state->key, &all.symbols);

	if (is_kernel) {
		if (distance && all.runs.count)
			all.symbols.candidates.count = all.runs.items[0].first;
		state->symbols = all.symbols;
		all.symbols = (struct symbols){ 0 };
	} else {
		module_symbols_take(state, &all, state->key.start);
	}
	symbols_move(&state->symbols, distance);
	state->text = all.text;
	all.text = (struct buffer){ 0 };
}

static void guest_load_symbols(struct module_state *state)
{
	const struct guest_files *files = &state->set->options.guests;
	AUTO_FREE char *path = guest_proc_path(files, state->key.pid, "kallsyms");

	if (path)
		guest_use_kallsyms(state, path);
	else if (!files->vmlinux || !kernel_use_vmlinux(state))
		module_lack(state,
			    error_new("a guest's symbols are not known: give --guestkallsyms, "
				      "--guestmount or --guestvmlinux"));
}

const struct module_ops guest_ops = {
	.traits = TRAIT_GUEST,
	.name = kernel_module_name,
	.locate = locate_guest_vmlinux,
	.load_symbols = guest_load_symbols,
	.source = module_image_source,
};
