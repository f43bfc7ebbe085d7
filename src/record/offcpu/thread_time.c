#include "record/offcpu/thread_time.h"

/* Running time waits for a sample to claim it, but only so many periods of it. */
#define UNCLAIMED_PERIODS 4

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

static void sample_write(struct journal *journal, const struct account *account,
			 enum thread_state state, struct sample sample, unsigned mode)
{
	uint8_t raw[4] = { (uint8_t)state };

	sample.id = journal->event->ids.items[0];
	sample.pid = account->pid;
	sample.tid = account->tid;
	sample.cpu = account->cpu;
	sample.time = journal->now;
	sample.raw = raw;
	sample.raw_size = sizeof(raw);
	record_end(&journal->out,
		   sample_encode_begin(journal->event, &sample, mode, &journal->out));
	journal->total += sample.period;
	journal->without_callers += sample.callchain.count ? 0 : sample.period;
}

/* All waits end in the scheduler, so what tells them apart is the last function of user code. */
static void span_write(struct journal *journal, const struct account *account,
		       enum thread_state state, struct words chain, uint64_t span)
{
	size_t user = chain_find_user(chain);
	bool in_kernel = user == chain.count && chain.count > 1;
	uint64_t ip = in_kernel          ? words_at(chain, 1) :
		      user < chain.count ? words_at(chain, user) :
					   0;

	if (span)
		sample_write(journal, account, state,
			     (struct sample){ .ip = ip, .period = span, .callchain = chain },
			     in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER);
}

static void span_add(struct journal *journal, struct account *account, enum thread_state state,
		     struct text chain, uint64_t span)
{
	if (!span || span >= journal->options->threshold) {
		span_write(journal, account, state, words_of(chain), span);
		return;
	}
	journal->scratch.length = 0;
	buffer_add_char(&journal->scratch, (char)(journal->options->wall ? state : STATE_SLEEP));
	buffer_add_text(&journal->scratch, chain);
	size_t key = strings_add(&account->keys, buffer_text(&journal->scratch));

	vector_extend(&account->sums, key + 1);
	account->sums.items[key] += span;
}

/* As in perf, --off-cpu leaves out preemption, stopped threads and the kernel's own. */
static bool account_counts(const struct journal *journal, const struct account *account)
{
	return journal->options->wall ||
	       ((account->state == STATE_SLEEP || account->state == STATE_DISK) &&
		account->has_had_stack && !account->is_stopped);
}

void account_book(struct journal *journal, struct account *account, uint64_t time)
{
	uint64_t span = time - account->booked;

	account->booked = time;
	if (!account_counts(journal, account))
		return;
	if (account->state == STATE_RUNNING)
		account->ran += span;
	else if (!account->stack.length && account->last_sample.length)
		account->preempted += span;
	else
		span_add(journal, account, account->state, buffer_text(&account->stack), span);
}

/* A preemption without a stack goes to the callers that the samples before and after it share. */
static void preemption_place(struct journal *journal, struct account *account, struct words after)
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
	span_add(journal, account, STATE_RUNNABLE, buffer_text(&chain), account->preempted);
	account->preempted = 0;
}

static void samples_forget(struct journal *journal, struct account *account)
{
	preemption_place(journal, account, (struct words){ 0 });
	account->last_sample.length = 0;
}

void account_flush(struct journal *journal, struct account *account, bool is_last)
{
	uint64_t kept =
		is_last ? 0 : MIN_OF(account->ran, UNCLAIMED_PERIODS * journal->options->threshold);

	if (is_last && account->last_sample.length) {
		uint64_t tail = MIN_OF(account->tail, account->ran);

		span_write(journal, account, STATE_RUNNING,
			   words_of(buffer_text(&account->last_sample)), tail);
		account->ran -= tail;
	}
	if (is_last || account->preempted > TICK_INTERVAL)
		samples_forget(journal, account);
	span_write(journal, account, STATE_RUNNING, (struct words){ 0 }, account->ran - kept);
	account->ran = kept;
	for (size_t i = 0; i < account->sums.count; i++) {
		struct text key = account->keys.texts.items[i];

		span_write(journal, account, (uint8_t)key.data[0], words_of(text_after(key, 1)),
			   account->sums.items[i]);
	}
	strings_free(&account->keys);
	account->sums.count = 0;
}

void account_enter(struct journal *journal, struct account *account, enum thread_state state)
{
	account_book(journal, account, journal->now);
	account->state = state;
	account->entered = journal->now;
	account->is_assumed = account->is_stopped = false;
	if (state == STATE_RUNNING)
		account->stack.length = account->is_for_disk = 0;
	else if (state != STATE_RUNNABLE)
		samples_forget(journal, account);
}

/* Linux 6.12 counts nearly all of a sleep as delay, if it moved the thread as that began. */
void account_wake(struct journal *journal, struct account *account, uint64_t delay)
{
	if (!journal->options->wall || account->is_assumed ||
	    delay > (journal->now - account->entered) / 2)
		return;
	account_book(journal, account,
		     journal->now - MIN_OF(delay, journal->now - account->booked));
	account->state = STATE_RUNNABLE;
}

/* A sample stands for no more than its period: the rest may have been the kernel's. */
void account_take_sample(struct journal *journal, struct account *account, struct sample sample,
			 unsigned mode)
{
	account_book(journal, account, journal->now);
	preemption_place(journal, account, sample.callchain);
	chain_keep(&account->last_sample, sample.callchain);
	uint64_t claim = sample.period + MIN_OF(account->tail, sample.period);

	sample.period = MIN_OF(claim, account->ran);
	account->tail = claim - sample.period;
	account->ran -= sample.period;
	if (sample.period)
		sample_write(journal, account, STATE_RUNNING, sample, mode);
}

void account_take_stack(struct account *account, struct words chain)
{
	chain_keep(&account->stack, chain);
	account->has_had_stack = true;
}

static bool chain_is_truncated(struct words chain)
{
	return !chain.count || words_at(chain, chain.count - 1) == PERF_CONTEXT_USER;
}

/* The kernel's copy of a stack stops at a page that was never touched, and a look's does not. */
void account_take_look(struct account *account, struct words chain)
{
	struct words known = words_of(buffer_text(&account->stack));
	size_t user = chain_find_user(known);

	if (!chain_is_truncated(known) || (chain_is_truncated(chain) && known.count))
		return;
	account->stack.length = user < known.count ? 8 * (user - 1) : 8 * user;
	buffer_add(&account->stack, chain.bytes, 8 * chain.count);
	account->has_had_stack = true;
}

void account_free(struct account *account)
{
	buffer_free(&account->stack);
	buffer_free(&account->last_sample);
	strings_free(&account->keys);
	vector_free(&account->sums);
	free(account);
}
