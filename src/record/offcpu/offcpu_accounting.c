#include "record/offcpu/offcpu_accounting.h"

#include "record/offcpu/notes.h"
#include "record/offcpu/thread_time.h"

/* --off-cpu writes its sums this seldom. */
#define SUM_INTERVAL (10 * NS_PER_SECOND)
#define SHARE_THAT_MATTERS 0.01
/* In sched_switch's prev_state. */
#define TASK_UNINTERRUPTIBLE 2

struct ledger {
	const struct waits *waits;
	struct journal journal;
	struct map accounts;
	bool is_on, awaits_exec;
	uint64_t next_settling;
};

/* `account` may be NULL. */
static void account_close(struct ledger *ledger, struct account *account)
{
	if (!account)
		return;
	account_book(&ledger->journal, account, ledger->journal.now);
	account_flush(&ledger->journal, account, true);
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
		*(struct account *)entry->pointer = (struct account){
			pid, tid, SAMPLE_UNKNOWN, state, ledger->journal.now, ledger->journal.now
		};
	}
	return entry->pointer;
}

/* For a record that only a running thread makes. If it seems to wait, its switch was lost. */
static struct account *account_running(struct ledger *ledger, const struct sample *at)
{
	struct account *account = account_get(ledger, at->pid, at->tid, STATE_RUNNING);

	if (account->state != STATE_RUNNING)
		account_enter(&ledger->journal, account, STATE_RUNNING);
	account->is_assumed = false;
	account->cpu = at->cpu;
	return account;
}

static void switch_take(struct ledger *ledger, const struct record *record, const struct sample *at)
{
	if (record->misc & PERF_RECORD_MISC_SWITCH_OUT) {
		struct account *account = account_running(ledger, at);

		account_enter(&ledger->journal, account,
			      record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? STATE_RUNNABLE :
			      account->is_for_disk                               ? STATE_DISK :
										   STATE_SLEEP);
		return;
	}
	struct account *account = account_get(ledger, at->pid, at->tid, STATE_RUNNABLE);

	/* Whatever it seemed to do, it was off its CPU. */
	if (account->state == STATE_RUNNING)
		account->state = account->is_assumed ? STATE_RUNNABLE : STATE_SLEEP;
	account_enter(&ledger->journal, account, STATE_RUNNING);
}

/* Whether a look that began then has seen one and the same wait throughout. */
static bool look_holds(const struct account *account, uint64_t began)
{
	return account &&
	       (account->is_assumed || account->state == STATE_SLEEP ||
		account->state == STATE_DISK) &&
	       account->entered <= began;
}

static void stack_take(struct ledger *ledger, const struct sample *sample)
{
	struct account *account = account_running(ledger, sample);
	size_t offset = ledger->waits->state_offset;

	account->is_for_disk =
		offset < sample->raw_size && sample->raw[offset] & TASK_UNINTERRUPTIBLE;
	account_take_stack(account, sample->callchain);
}

/* Writes what has built up, so that a recorder that is killed loses little. */
static void ledger_settle(struct ledger *ledger)
{
	const struct wait_options *options = &ledger->waits->options;

	ledger->next_settling =
		ledger->journal.now + (options->wall ? TICK_INTERVAL : SUM_INTERVAL);
	vector_each(entry, &ledger->accounts.entries) {
		struct account *account = entry->pointer;
		bool awaits_look = account->state != STATE_RUNNING && !account->stack.length &&
				   ledger->journal.now - account->entered < TICK_INTERVAL;

		if (options->wall && !account->is_assumed && !awaits_look)
			account_book(&ledger->journal, account, ledger->journal.now);
		account_flush(&ledger->journal, account, false);
	}
}

static void note_take(struct ledger *ledger, const struct record *record, const struct sample *at)
{
	struct account *account = map_get(&ledger->accounts, at->tid);
	struct cursor in = record_body(record);
	enum note note = (enum note)cursor_u64(&in);
	uint64_t value = cursor_u64(&in);

	if (note == NOTE_START || note == NOTE_STOP) {
		ledger->is_on = note == NOTE_START && !value;
		ledger->awaits_exec = value;
		accounts_close(ledger, 0);
	} else if (note == NOTE_TICK && ledger->journal.now >= ledger->next_settling) {
		ledger_settle(ledger);
	} else if (note == NOTE_PRESENT) {
		account_get(ledger, at->pid, at->tid, STATE_RUNNING)->is_assumed = true;
	} else if (note == NOTE_GONE && account) {
		account->booked = ledger->journal.now;
		account_close(ledger, account);
	} else if (note == NOTE_WOKEN && look_holds(account, at->time)) {
		account_wake(&ledger->journal, account, value);
	} else if (note == NOTE_RUNNABLE && look_holds(account, value)) {
		account_wake(&ledger->journal, account, 0);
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
		account_flush(&ledger->journal, account, false);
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

	unwound.attr.sample_type &= ~(uint64_t)STACK_FIELDS;
	if (!ledger->is_on || !sample_decode(&unwound, record, &sample) || (int32_t)sample.tid <= 0)
		return false;
	struct account *account = map_get(&ledger->accounts, sample.tid);

	if (!is_of_wait)
		account_take_sample(&ledger->journal, account_running(ledger, &sample), sample,
				    record_mode(record));
	else if (event == waits->switch_event)
		stack_take(ledger, &sample);
	else if (look_holds(account, sample.address))
		account_take_look(account, sample.callchain);
	return false;
}

static bool record_take(struct ledger *ledger, const struct event *event,
			const struct record *record)
{
	struct comm_record comm;
	struct task_record task;
	struct sample at;

	ledger->journal.now = MAX_OF(ledger->journal.now, event_record_time(event, record));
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
	if (record->type == PERF_RECORD_COMM && ledger->awaits_exec)
		ledger->is_on |= !!(record->misc & PERF_RECORD_MISC_COMM_EXEC);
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

	ledger->journal.out.length = 0;
	for (struct record record; record_next(&in, &record);) {
		const struct event *event =
			record.type < RECORD_FIRST_TOOL_TYPE ?
				header_event_of(&ledger->waits->capture->header, &record) :
				NULL;

		if (!event || record_take(ledger, event, &record))
			buffer_add(&ledger->journal.out, record.bytes, record.size);
	}
	return buffer_text(&ledger->journal.out);
}

void ledger_explain(const struct ledger *ledger, struct warnings *warnings)
{
	double share =
		(double)ledger->journal.without_callers / (double)MAX_OF(ledger->journal.total, 1);

	if (share < SHARE_THAT_MATTERS)
		return;
	warnings_add(warnings, "%.1f%% of %s is counted without callers: %s", 100 * share,
		     ledger->journal.event->name,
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
	ledger->journal = (struct journal){ &waits->options, *vector_last(&header->events) };
	return ledger;
}

void ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	vector_each(entry, &ledger->accounts.entries)
		account_free(entry->pointer);
	map_free(&ledger->accounts);
	buffer_free(&ledger->journal.out);
	buffer_free(&ledger->journal.scratch);
	free(ledger);
}
