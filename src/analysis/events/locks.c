#include "analysis/events/locks.h"

#include <errno.h>
#include <linux/futex.h>

#include "binary/kallsyms.h"
#include "replay/addresses.h"

enum {
	USE_BEGIN,
	USE_END,
	USE_ACQUIRE, /* only lockdep has it */
	USE_CGROUP, /* no tracepoint: a record that names one */
};

static const struct payload_use kernel_uses[] = {
	{ "lock:contention_begin", "lock_addr flags" },
	{ "lock:contention_end", "lock_addr ret" },
	{ 0 },
}, lockdep_uses[] = {
	{ "lock:lock_contended", "lockdep_addr ?flags name" },
	{ "lock:lock_acquired", "lockdep_addr ?flags name" },
	{ "lock:lock_acquire", "lockdep_addr ?flags name" },
	{ 0 },
}, futex_uses[] = {
	{ "syscalls:sys_enter_futex", "uaddr op" },
	{ "syscalls:sys_exit_futex", "ret ret" },
	{ 0 },
};

/* By the tracepoint's flags: 1 spins, 2 reads, 4 writes, 8 is real-time, 16 per CPU, 32 a mutex. */
static const char *const type_names[] = {
	[0] = "semaphore",    [1] = "spinlock",    [3] = "rwlock:R",    [5] = "rwlock:W",
	[2] = "rwsem:R",      [4] = "rwsem:W",     [8] = "rtmutex",     [10] = "rwlock-rt:R",
	[12] = "rwlock-rt:W", [18] = "pcpu-sem:R", [20] = "pcpu-sem:W", [32] = "mutex",
	[33] = "mutex",
};

static const char *type_name(uint64_t flags)
{
	return flags < COUNT_OF(type_names) && type_names[flags] ? type_names[flags] : "unknown";
}

/* How the names of the functions that take locks start, once their underscores are off. */
static const char lock_functions[] =
	"perf_trace_ traceiter_ trace_contention_ raw_spin_lock raw_read_lock raw_write_lock "
	"do_raw_ queued_ native_queued_ pv_queued_ resilient_queued_ mutex_ ww_mutex_ down rwsem_ "
	"rwbase_ rt_mutex_ rt_spin_ rt_read_ rt_write_ rtlock_ percpu_down_ percpu_rwsem_";

/*
 * What a worker hands on. Four strings follow, unless it is an end: comm, symbol, caller and stack.
 * For a cgroup, only its path does.
 */
struct note {
	uint64_t time, address;
	int64_t value;
	uint32_t pid, tid, cpu, use;
	uint64_t root_tid, cgroup;
};

static void entry_format(const struct stack_entry *entry, bool with_offset, struct buffer *out)
{
	struct frame *frame = entry->frame;
	const char *name = frame_function(frame);

	if (name)
		buffer_add_printable(out, text_of(name));
	else
		buffer_format(out, "%#lx", entry->address);
	if (with_offset && frame->symbol)
		buffer_format(out, "+%#lx",
			      frame->offset + entry->is_past_frame - frame->symbol->start);
}

/* Adds the caller and the stack. False if the filter's function is not in it. */
static bool stack_note(const struct locks *locks, const struct stack *stack, struct buffer *out)
{
	bool passes = !locks->function;
	size_t first = MIN_OF(locks->stack_skip, stack->count - !!stack->count);

	for (; first + 1 < stack->count; first++) {
		struct frame *frame = stack->entries[first].frame;
		const struct symbol *symbol = frame_symbol(frame);

		if (frame->mode != PERF_RECORD_MISC_KERNEL ||
		    !(locks->of_futexes ||
		      (symbol && kernel_function_is_among(symbol->raw_name, lock_functions))))
			break;
	}
	if (stack->count)
		entry_format(&stack->entries[first], true, out);
	buffer_add_char(out, 0);
	for (size_t i = first; i < stack->count && i - first < locks->stack_depth; i++) {
		entry_format(&stack->entries[i], !locks->of_futexes, out);
		buffer_add_char(out, '\n');
	}
	buffer_add_char(out, 0);
	for (size_t i = 0; i < stack->count && !passes; i++) {
		struct frame *frame = stack->entries[i].frame;

		passes = frame_symbol(frame) && strstr(frame_function(frame), locks->function);
	}
	return passes;
}

static bool futex_waits(int64_t operation)
{
	const unsigned waiting = 1 << FUTEX_WAIT | 1 << FUTEX_WAIT_BITSET | 1 << FUTEX_LOCK_PI |
				 1 << FUTEX_LOCK_PI2 | 1 << FUTEX_WAIT_REQUEUE_PI;
	unsigned command = (unsigned)operation & FUTEX_CMD_MASK;

	return command < 32 && waiting >> command & 1;
}

static void sample_note(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	const struct locks *locks = self;
	const struct payload *payload = payload_of(&locks->payloads, context->event);
	struct buffer *out = worker->out;
	size_t start = out->length;

	if (!payload)
		return;
	struct note note = { sample->time,
			     payload_number(payload, 0, sample),
			     (int64_t)payload_number(payload, 1, sample),
			     sample->pid,
			     sample->tid,
			     sample->cpu,
			     (uint32_t)payload->use,
			     payload_root_tid(payload, sample),
			     sample->cgroup };

	if (note.use == USE_BEGIN && locks->of_futexes && !futex_waits(note.value))
		return;
	buffer_add(out, &note, sizeof(note));
	if (note.use == USE_END)
		return;
	buffer_add_printable(out, text_of(context->task.comm));
	buffer_add_char(out, 0);
	if (locks->is_lockdep) {
		buffer_add_printable(out, tracing_field_bytes(payload->fields[2], sample));
		buffer_fill(out, 0, 3);
		return;
	}
	if (locks->key >= LOCKS_BY_ADDRESS || locks->locks) {
		struct sample_context owner = *context;

		owner.record.misc =
			locks->of_futexes ? PERF_RECORD_MISC_USER : PERF_RECORD_MISC_KERNEL;
		struct frame *lock = worker_data(worker, &owner, note.address);

		if (lock && frame_symbol(lock))
			entry_format(&(struct stack_entry){ lock },
				     lock->offset != lock->symbol->start, out);
	}
	buffer_add_char(out, 0);
	if (!stack_note(locks, worker_stack(worker, context, sample), out))
		out->length = start;
}

static void cgroup_note(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct cursor in = record_body(&context->record);

	(void)self;
	(void)sample;
	if (context->record.type != PERF_RECORD_CGROUP)
		return;
	struct note note = { .use = USE_CGROUP, .cgroup = cursor_u64(&in) };

	buffer_add(worker->out, &note, sizeof(note));
	buffer_add_printable(worker->out, cursor_text(&in));
	buffer_add_char(worker->out, 0);
}

/* Without the slashes at its ends. */
static struct text cgroup_bare(struct text path)
{
	path = text_after(path, text_starts(path, "/"));
	path.length -= text_ends(path, "/");
	return path;
}

/* "rwsem" stands for "rwsem:R" and "rwsem:W". */
static bool type_matches(const char *type, struct text wanted)
{
	return type && (text_is_any_case(wanted, type) ||
			text_equal(wanted, (struct text){ type, strcspn(type, ":") }));
}

struct error *locks_check_types(const char *types)
{
	for (struct text rest = text_of(types), wanted; text_split(&rest, ',', &wanted);) {
		bool is_known = false;

		for (size_t i = 0; i < COUNT_OF(type_names); i++)
			is_known |= type_matches(type_names[i], wanted);
		if (!is_known)
			return error_new("'%.*s' is no type of lock; use spinlock, mutex, rwsem, "
					 "rwlock, semaphore, rtmutex, rwlock-rt or pcpu-sem",
					 TEXT_ARGS(wanted));
	}
	return NULL;
}

static bool wait_passes(const struct locks *locks, const struct locks_row *wait)
{
	bool has_type = !locks->types, has_lock = !locks->locks, has_cgroup = !locks->cgroups;
	struct text rest, wanted;
	uint64_t address;

	for (rest = text_of(locks->types ?: ""); text_split(&rest, ',', &wanted);)
		has_type |= type_matches(wait->type, wanted);
	for (rest = text_of(locks->locks ?: ""); text_split(&rest, ',', &wanted);)
		has_lock |= text_is(wanted, wait->symbol) ||
			    (text_number(wanted, 16, &address) && address == wait->address);
	for (rest = text_of(locks->cgroups ?: ""); text_split(&rest, ',', &wanted);)
		has_cgroup |= text_equal(cgroup_bare(wanted), cgroup_bare(text_of(wait->cgroup)));
	return has_type && has_lock && has_cgroup;
}

static struct locks_row *row_get(struct locks *locks, const struct locks_row *wait)
{
	const uint64_t keys[][3] = {
		[LOCKS_BY_CALLER] = { (uintptr_t)wait->caller, (uintptr_t)wait->type },
		[LOCKS_BY_THREAD] = { wait->tid },
		[LOCKS_BY_CGROUP] = { (uintptr_t)wait->cgroup },
		[LOCKS_BY_NAME] = { (uintptr_t)wait->symbol, *wait->symbol ? 0 : wait->address },
		[LOCKS_BY_ADDRESS] = { wait->address, locks->of_futexes ? wait->pid : 0 },
		[LOCKS_BY_STACK] = { wait->address, wait->pid, (uintptr_t)wait->stack },
	};
	uint32_t number = strings_add(
		&locks->keys, (struct text){ (const char *)keys[locks->key], sizeof(*keys) });

	if (number == locks->rows.count)
		vector_push(&locks->rows, *wait);
	return &locks->rows.items[number];
}

/* With lockdep, it is an attempt to take a lock, which need not wait. */
struct wait {
	uint64_t start;
	bool has_started, is_counted; /* the latter as an acquisition */
	struct locks_row row;
};

static void wait_end(struct locks *locks, const struct wait *wait, const struct note *end)
{
	locks->unfinished -= wait->has_started;
	/* With EAGAIN, the futex had changed, and there was no wait. */
	if ((locks->of_futexes && end->value == -EAGAIN) || !wait_passes(locks, &wait->row))
		return;
	struct locks_row *row = row_get(locks, &wait->row);
	uint64_t span = end->time - MIN_OF(wait->start, end->time);

	row->acquired += !wait->is_counted;
	if (wait->has_started)
		time_sum_add(&row->waits, span);
}

static struct locks_row row_decode(struct locks *locks, const struct note *note, struct cursor *in)
{
	struct locks_row row = { .address = note->address, .pid = note->pid, .tid = note->tid };
	const char **texts[] = { &row.comm, &row.symbol, &row.caller, &row.stack };

	for (size_t i = 0; i < COUNT_OF(texts); i++)
		*texts[i] = strings_intern(&locks->texts, cursor_text(in));
	row.type = locks->of_futexes ? "futex" : type_name((uint64_t)note->value);
	row.cgroup = map_get(&locks->cgroup_paths, note->cgroup) ?: "unknown";
	map_insert(&locks->comms, row.tid)->pointer = (char *)row.comm;
	map_insert(&locks->symbols, row.address)->pointer = (char *)row.symbol;
	return row;
}

/* `wait` is what the thread has going on with the lock, and may be new and zeroed. */
static void wait_begin(struct locks *locks, struct wait *wait, const struct note *note,
		       struct locks_row row)
{
	/* A mutex starts twice: when it spins, and when it sleeps. */
	if (note->use == USE_BEGIN && wait->has_started && !locks->of_futexes)
		return;
	locks->unfinished += (note->use == USE_BEGIN) - wait->has_started;
	wait->start = note->time;
	wait->has_started = note->use == USE_BEGIN;
	wait->row = row;
	if (note->use != USE_ACQUIRE)
		return;
	/* No end need follow a successful try, or a reader. */
	wait->is_counted = note->value;
	if (wait->is_counted)
		row_get(locks, &row)->acquired++;
}

static struct error *notes_follow(void *context, struct buffer *out)
{
	struct locks *locks = context;

	for (struct cursor in = cursor_of(out->data, out->length); in.left;) {
		struct note note;

		memcpy(&note, cursor_bytes(&in, sizeof(note)), sizeof(note));
		if (note.use == USE_CGROUP) {
			map_insert(&locks->cgroup_paths, note.cgroup)->pointer =
				(char *)strings_intern(&locks->texts, cursor_text(&in));
			continue;
		}
		/* One wait in the kernel can hold another. All idle tasks have the tid 0. */
		uint64_t key = hash_pair(note.root_tid ?: ~(uint64_t)note.cpu,
					 locks->of_futexes ? 0 : note.address);
		struct wait *wait;

		if (note.use != USE_END) {
			wait = map_get_or_new(&locks->waits, key, sizeof(*wait));
			wait_begin(locks, wait, &note, row_decode(locks, &note, &in));
		} else if ((wait = map_get(&locks->waits, key))) {
			wait_end(locks, wait, &note);
			map_remove(&locks->waits, key);
			free(wait);
		}
	}
	return NULL;
}

struct sink locks_sink(struct locks *locks)
{
	return (struct sink){ .context = locks,
			      .needs = SINK_DATA_MAPS | (locks->of_futexes ? 0 : SINK_KERNEL_NAMES),
			      .take_sample = sample_note,
			      .take_record = cgroup_note,
			      .emit = notes_follow };
}

struct error *locks_open(struct locks *locks, const struct header *header)
{
	const struct payload_use *uses = locks->of_futexes ? futex_uses : kernel_uses;

	if (locks->prefers_lockdep) {
		TRY(payloads_bind(&locks->payloads, header, lockdep_uses));
		locks->is_lockdep = locks->payloads.present & 1 << USE_ACQUIRE;
		if (locks->is_lockdep)
			return NULL;
		payloads_free(&locks->payloads);
		locks->payloads = (struct payloads){ 0 };
	}
	TRY(payloads_bind(&locks->payloads, header, uses));
	vector_each(event, &header->events)
		if ((locks->cgroups || locks->key == LOCKS_BY_CGROUP) &&
		    payload_of(&locks->payloads, *event) &&
		    !((*event)->attr.sample_type & PERF_SAMPLE_CGROUP))
			return error_new("the recording has no cgroups; make one with 'perch lock "
					 "record --all-cgroups'");
	if (locks->payloads.present != (1 << USE_BEGIN | 1 << USE_END))
		return error_new(
			"the recording lacks %s or %s; make one with 'perch lock record%s'",
			uses[0].event, uses[1].event, locks->of_futexes ? " --user" : "");
	return NULL;
}

void locks_free(struct locks *locks)
{
	map_free_pointers(&locks->waits);
	map_free(&locks->comms);
	map_free(&locks->symbols);
	map_free(&locks->cgroup_paths);
	vector_free(&locks->rows);
	payloads_free(&locks->payloads);
	strings_free(&locks->texts);
	strings_free(&locks->keys);
}
