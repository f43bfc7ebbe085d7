#include "replay/ledger.h"

/* Running time waits for a sample to claim it, but only so many periods of it. */
#define UNCLAIMED_PERIODS 4
/* --off-cpu writes its sums this seldom. */
#define SUM_INTERVAL (10 * NS_PER_SECOND)
#define SHARE_THAT_MATTERS 0.01
/* In sched_switch's prev_state. */
#define TASK_UNINTERRUPTIBLE 2

/* Each buffer holds a call chain, or is empty. */
struct account {
	uint32_t pid, tid, cpu;
	enum thread_state state;
	uint64_t entered; /* that state */
	uint64_t booked; /* the time up to which all is counted */
	bool is_assumed; /* it was there at the start, and nothing has told its state yet */
	bool has_had_stack, is_stopped;

	/* Of its wait. While it runs, of the one that is about to begin. */
	struct buffer stack;
	bool is_for_disk;

	uint64_t ran; /* and has no sample yet */
	struct buffer last_sample; /* since it last slept */
	uint64_t preempted; /* since that sample, and without a stack */

	/* Short waits. A key is a byte of state, and a call chain. */
	struct strings keys;
	VECTOR(uint64_t) sums;
};

struct ledger {
	const struct waits *waits;
	const struct event *event;
	struct map accounts;
	bool is_on;
	uint64_t now, next_settling;
	uint64_t total, without_callers;
	struct buffer out, scratch;
};

static struct words words_of(struct text text)
{
	return (struct words){ (const uint8_t *)text.data, text.length / 8 };
}

static void chain_keep(struct buffer *buffer, struct words chain)
{
	buffer->length = 0;
	buffer_add(buffer, chain.bytes, 8 * chain.count);
}

/* The index of the first user frame, or else the count. */
static size_t chain_find_user(struct words chain)
{
	for (size_t i = 0; i + 1 < chain.count; i++)
		if (words_at(chain, i) == PERF_CONTEXT_USER)
			return i + 1;
	return chain.count;
}

static void sample_write(struct ledger *ledger, const struct account *account,
			 enum thread_state state, struct sample sample, unsigned mode)
{
	uint8_t raw[4] = { (uint8_t)state };

	sample.id = ledger->event->ids.items[0];
	sample.pid = account->pid;
	sample.tid = account->tid;
	sample.cpu = account->cpu;
	sample.time = ledger->now;
	sample.raw = raw;
	sample.raw_size = sizeof(raw);
	record_end(&ledger->out, sample_encode_begin(ledger->event, &sample, mode, &ledger->out));
	ledger->total += sample.period;
	ledger->without_callers += sample.callchain.count ? 0 : sample.period;
}

/* All waits end in the scheduler, so what tells them apart is the last function of user code. */
static void span_write(struct ledger *ledger, const struct account *account,
		       enum thread_state state, struct words chain, uint64_t span)
{
	size_t user = chain_find_user(chain);
	bool in_kernel = user == chain.count && chain.count > 1;
	uint64_t ip = in_kernel          ? words_at(chain, 1) :
		      user < chain.count ? words_at(chain, user) :
					   0;

	if (span)
		sample_write(ledger, account, state,
			     (struct sample){ .ip = ip, .period = span, .callchain = chain },
			     in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER);
}

static void span_add(struct ledger *ledger, struct account *account, enum thread_state state,
		     struct text chain, uint64_t span)
{
	if (!span || span >= ledger->waits->options.threshold) {
		span_write(ledger, account, state, words_of(chain), span);
		return;
	}
	ledger->scratch.length = 0;
	buffer_add_char(&ledger->scratch,
			(char)(ledger->waits->options.wall ? state : STATE_SLEEP));
	buffer_add_text(&ledger->scratch, chain);
	size_t key = strings_add(&account->keys, buffer_text(&ledger->scratch));

	vector_extend(&account->sums, key + 1);
	account->sums.items[key] += span;
}

/* As in perf, --off-cpu leaves out preemption, stopped threads and the kernel's own. */
static bool account_counts(const struct ledger *ledger, const struct account *account)
{
	return ledger->waits->options.wall ||
	       ((account->state == STATE_SLEEP || account->state == STATE_DISK) &&
		account->has_had_stack && !account->is_stopped);
}

/* Counts the time up to `time` for the present state. */
static void account_book(struct ledger *ledger, struct account *account, uint64_t time)
{
	uint64_t span = time - account->booked;

	account->booked = time;
	if (!account_counts(ledger, account))
		return;
	if (account->state == STATE_RUNNING)
		account->ran += span;
	else if (!account->stack.length && account->last_sample.length)
		account->preempted += span;
	else
		span_add(ledger, account, account->state, buffer_text(&account->stack), span);
}

/* A preemption without a stack goes to the callers that the samples before and after it share. */
static void preemption_place(struct ledger *ledger, struct account *account, struct words after)
{
	struct words before = words_of(buffer_text(&account->last_sample));
	size_t limit = MIN_OF(before.count - chain_find_user(before),
			      after.count - chain_find_user(after));
	AUTO_BUFFER struct buffer chain = { 0 };
	size_t shared = 0;

	if (!account->preempted)
		return;
	while (shared < limit && words_at(before, before.count - 1 - shared) ==
					 words_at(after, after.count - 1 - shared))
		shared++;
	while (shared && words_at(after, after.count - shared) >= PERF_CONTEXT_MAX)
		shared--;
	if (shared) {
		buffer_add_u64(&chain, PERF_CONTEXT_USER);
		buffer_add(&chain, after.bytes + 8 * (after.count - shared), 8 * shared);
	}
	span_add(ledger, account, STATE_RUNNABLE, buffer_text(&chain), account->preempted);
	account->preempted = 0;
}

static void samples_forget(struct ledger *ledger, struct account *account)
{
	preemption_place(ledger, account, (struct words){ 0 });
	account->last_sample.length = 0;
}

/* Writes the sums, and all but `kept` of the running time that no sample has claimed. */
static void account_flush(struct ledger *ledger, struct account *account, uint64_t kept)
{
	kept = MIN_OF(kept, account->ran);
	span_write(ledger, account, STATE_RUNNING, (struct words){ 0 }, account->ran - kept);
	account->ran = kept;
	for (size_t i = 0; i < account->sums.count; i++) {
		struct text key = account->keys.texts.items[i];

		span_write(ledger, account, (uint8_t)key.data[0], words_of(text_after(key, 1)),
			   account->sums.items[i]);
	}
	strings_free(&account->keys);
	account->sums.count = 0;
}

static void account_free(struct account *account)
{
	buffer_free(&account->stack);
	buffer_free(&account->last_sample);
	strings_free(&account->keys);
	vector_free(&account->sums);
	free(account);
}

/* `account` may be NULL. */
static void account_close(struct ledger *ledger, struct account *account)
{
	if (!account)
		return;
	account_book(ledger, account, ledger->now);
	samples_forget(ledger, account);
	account_flush(ledger, account, 0);
	map_remove(&ledger->accounts, account->tid);
	account_free(account);
}

/* Closes the other threads of a process, or for 0, all threads. */
static void accounts_close(struct ledger *ledger, uint32_t pid)
{
	for (size_t i = ledger->accounts.entries.count; i--;) {
		struct account *account = ledger->accounts.entries.items[i].pointer;

		if (!pid || (account->pid == pid && account->tid != pid))
			account_close(ledger, account);
	}
}

/* A new one starts now, in `state`. */
static struct account *account_get(struct ledger *ledger, uint32_t pid, uint32_t tid,
				   enum thread_state state)
{
	struct map_entry *entry = map_insert(&ledger->accounts, tid);

	if (!entry->pointer) {
		entry->pointer = NEW(struct account);
		*(struct account *)entry->pointer =
			(struct account){ pid, tid, 0, state, ledger->now, ledger->now };
	}
	return entry->pointer;
}

static void account_enter(struct ledger *ledger, struct account *account, enum thread_state state)
{
	account_book(ledger, account, ledger->now);
	account->state = state;
	account->entered = ledger->now;
	account->is_assumed = account->is_stopped = false;
	if (state == STATE_RUNNING)
		account->stack.length = account->is_for_disk = 0;
	else if (state != STATE_RUNNABLE)
		samples_forget(ledger, account);
}

/* For a record that only a running thread makes. If it seems to wait, its switch was lost. */
static struct account *account_running(struct ledger *ledger, const struct sample *at)
{
	struct account *account = account_get(ledger, at->pid, at->tid, STATE_RUNNING);

	if (account->state != STATE_RUNNING)
		account_enter(ledger, account, STATE_RUNNING);
	account->is_assumed = false;
	account->cpu = at->cpu;
	return account;
}

static void switch_take(struct ledger *ledger, const struct record *record, const struct sample *at)
{
	if (record->misc & PERF_RECORD_MISC_SWITCH_OUT) {
		struct account *account = account_running(ledger, at);

		account_enter(ledger, account,
			      record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? STATE_RUNNABLE :
			      account->is_for_disk                               ? STATE_DISK :
										   STATE_SLEEP);
		return;
	}
	struct account *account = account_get(ledger, at->pid, at->tid, STATE_RUNNABLE);

	/* Whatever it seemed to do, it was off its CPU. */
	if (account->state == STATE_RUNNING)
		account->state = account->is_assumed ? STATE_RUNNABLE : STATE_SLEEP;
	account_enter(ledger, account, STATE_RUNNING);
}

/* A sample stands for no more than its period: the rest may have been the kernel's. */
static void running_take(struct ledger *ledger, const struct record *record, struct sample sample)
{
	struct account *account = account_running(ledger, &sample);

	account_book(ledger, account, ledger->now);
	preemption_place(ledger, account, sample.callchain);
	chain_keep(&account->last_sample, sample.callchain);
	sample.period = MIN_OF(sample.period, account->ran);
	account->ran -= sample.period;
	if (sample.period)
		sample_write(ledger, account, STATE_RUNNING, sample, record_mode(record));
}

/* Whether a look that began then has seen one and the same wait throughout. */
static bool look_holds(const struct account *account, uint64_t began)
{
	return account &&
	       (account->is_assumed || account->state == STATE_SLEEP ||
		account->state == STATE_DISK) &&
	       account->entered <= began;
}

static bool chain_is_truncated(struct words chain)
{
	return !chain.count || words_at(chain, chain.count - 1) == PERF_CONTEXT_USER;
}

/* The kernel's copy of a stack stops at a page that was never touched, and a look's does not. */
static void look_take(struct account *account, const struct sample *sample)
{
	if (!look_holds(account, sample->address))
		return;
	struct words known = words_of(buffer_text(&account->stack));
	size_t user = chain_find_user(known);

	if (!chain_is_truncated(known) || (chain_is_truncated(sample->callchain) && known.count))
		return;
	account->stack.length = user < known.count ? 8 * (user - 1) : 8 * user;
	buffer_add(&account->stack, sample->callchain.bytes, 8 * sample->callchain.count);
	account->has_had_stack = true;
}

static void stack_take(struct ledger *ledger, const struct sample *sample)
{
	struct account *account = account_running(ledger, sample);
	size_t offset = ledger->waits->state_offset;

	account->is_for_disk =
		offset < sample->raw_size && sample->raw[offset] & TASK_UNINTERRUPTIBLE;
	chain_keep(&account->stack, sample->callchain);
	account->has_had_stack = true;
}

/* Writes what has built up, so that a recorder that is killed loses little. */
static void ledger_settle(struct ledger *ledger)
{
	const struct wait_options *options = &ledger->waits->options;

	ledger->next_settling = ledger->now + (options->wall ? TICK_INTERVAL : SUM_INTERVAL);
	vector_each(entry, &ledger->accounts.entries) {
		struct account *account = entry->pointer;
		bool awaits_look = account->state != STATE_RUNNING && !account->stack.length &&
				   ledger->now - account->entered < TICK_INTERVAL;

		if (options->wall && !account->is_assumed && !awaits_look)
			account_book(ledger, account, ledger->now);
		if (account->preempted > TICK_INTERVAL)
			samples_forget(ledger, account);
		account_flush(ledger, account, UNCLAIMED_PERIODS * options->threshold);
	}
}

static void note_take(struct ledger *ledger, const struct record *record, const struct sample *at)
{
	struct account *account = map_get(&ledger->accounts, at->tid);
	struct cursor in = record_body(record);
	enum note note = (enum note)cursor_u64(&in);
	uint64_t value = cursor_u64(&in);

	if (note == NOTE_START || note == NOTE_STOP) {
		ledger->is_on = note == NOTE_START;
		accounts_close(ledger, 0);
	} else if (note == NOTE_TICK && ledger->now >= ledger->next_settling) {
		ledger_settle(ledger);
	} else if (note == NOTE_PRESENT) {
		account_get(ledger, at->pid, at->tid, STATE_RUNNING)->is_assumed = true;
	} else if (note == NOTE_GONE && account) {
		account->booked = ledger->now;
		account_close(ledger, account);
	} else if (note == NOTE_WOKEN && look_holds(account, at->time)) {
		account_book(ledger, account,
			     ledger->now - MIN_OF(value, ledger->now - account->booked));
		account->state = STATE_RUNNABLE;
	} else if (note >= NOTE_SLEEP && look_holds(account, value)) {
		account->state = note == NOTE_DISK ? STATE_DISK : STATE_SLEEP;
		account->is_stopped = note == NOTE_STOPPED;
		account->is_assumed = false;
	}
}

/* What is not written by now would get the new name, and the new program's functions. */
static void comm_take(struct ledger *ledger, const struct comm_record *comm)
{
	struct account *account = map_get(&ledger->accounts, comm->tid);

	if (comm->is_exec) {
		/* One of them may have taken over the leader's id, and so never exits. */
		accounts_close(ledger, comm->pid);
		account_close(ledger, account);
		account_get(ledger, comm->pid, comm->tid, STATE_RUNNING);
	} else if (account) {
		account_flush(ledger, account, UINT64_MAX);
	}
}

/* False for a record that is used up. */
static bool sample_take(struct ledger *ledger, const struct event *event,
			const struct record *record)
{
	const struct waits *waits = ledger->waits;
	bool is_of_wait = event == waits->switch_event || event == waits->look_event;
	struct sample sample;

	if (!is_of_wait && !waits->options.wall)
		return true;
	struct event unwound = *event;

	unwound.attr.sample_type &= ~(uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
	if (!ledger->is_on || !sample_decode(&unwound, record, &sample) || (int32_t)sample.tid <= 0)
		return false;
	if (event == waits->look_event)
		look_take(map_get(&ledger->accounts, sample.tid), &sample);
	else if (is_of_wait)
		stack_take(ledger, &sample);
	else
		running_take(ledger, record, sample);
	return false;
}

static bool record_take(struct ledger *ledger, const struct event *event,
			const struct record *record)
{
	struct comm_record comm;
	struct task_record task;
	struct sample at;

	ledger->now = MAX_OF(ledger->now, event_record_time(event, record));
	if (record->type == PERF_RECORD_SAMPLE)
		return sample_take(ledger, event, record);
	sample_decode_trailer(event, record, &at);
	if (record->type == RECORD_NOTE) {
		note_take(ledger, record, &at);
		return false;
	}
	if (record_is_switch(record)) {
		if (ledger->is_on && (int32_t)at.tid > 0)
			switch_take(ledger, record, &at);
		return ledger->waits->keeps_switches;
	}
	if (!ledger->is_on)
		return true;
	if (record->type == PERF_RECORD_COMM && comm_record_decode(record, &comm))
		comm_take(ledger, &comm);
	if (record->type == PERF_RECORD_EXIT && task_record_decode(record, &task))
		account_close(ledger, map_get(&ledger->accounts, task.tid));
	if (record->type == PERF_RECORD_FORK && task_record_decode(record, &task) &&
	    waits_follow_children(ledger->waits))
		account_get(ledger, task.pid, task.tid, STATE_RUNNABLE);
	return true;
}

struct text ledger_take(struct ledger *ledger, struct text records)
{
	struct cursor in = cursor_of(records.data, records.length);

	ledger->out.length = 0;
	for (struct record record; record_next(&in, &record);) {
		const struct event *event =
			record.type < RECORD_FIRST_TOOL_TYPE ?
				header_event_of(&ledger->waits->capture->header, &record) :
				NULL;

		if (!event || record_take(ledger, event, &record))
			buffer_add(&ledger->out, record.bytes, record.size);
	}
	return buffer_text(&ledger->out);
}

void ledger_explain(const struct ledger *ledger, struct warnings *warnings)
{
	double share = (double)ledger->without_callers / (double)MAX_OF(ledger->total, 1);

	if (share < SHARE_THAT_MATTERS)
		return;
	warnings_add(warnings, "%.1f%% of %s is counted without callers: %s", 100 * share,
		     ledger->event->name,
		     ledger->waits->switch_event ?
			     "threads ended before their first sample, or switched faster than "
			     "their stacks could be stored; try a higher -F, or a larger -m" :
			     "only root gets them for time in the kernel, and for waits too short "
			     "to be looked at; a higher -F looks more often");
}

struct ledger *ledger_new(const struct waits *waits, const struct header *header)
{
	struct ledger *ledger = NEW(struct ledger);

	ledger->waits = waits;
	ledger->event = *vector_last(&header->events);
	return ledger;
}

void ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	vector_each(entry, &ledger->accounts.entries)
		account_free(entry->pointer);
	map_free(&ledger->accounts);
	buffer_free(&ledger->out);
	buffer_free(&ledger->scratch);
	free(ledger);
}
