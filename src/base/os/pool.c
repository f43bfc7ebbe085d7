#include "base/os/pool.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/os/lock.h"

struct slot {
	void *job;
	bool done;
};

struct helper {
	struct pool *pool;
	pthread_t thread;
};

struct pool {
	pool_function *run;
	void *context;
	struct helper *helpers;
	unsigned helper_limit, helper_count;

	pthread_mutex_t lock;
	pthread_cond_t job_waits, job_done;
	struct slot *slots;
	size_t slot_count;
	size_t collected, started, submitted; /* each only grows */
	unsigned idle; /* helpers */
	struct async_job async_job; /* until a helper takes it */
	bool closing;
} DESIGNATED;

unsigned pool_default_workers(void)
{
	cpu_set_t allowed;
	long count = sched_getaffinity(0, sizeof(allowed), &allowed) ?
			     sysconf(_SC_NPROCESSORS_ONLN) :
			     CPU_COUNT(&allowed);

	return count < 1 ? 1 : (unsigned)MIN_OF(count, POOL_WORKER_LIMIT);
}

/* Runs the next job. The lock is held before and after. */
static void pool_step(struct pool *pool, unsigned worker)
{
	struct slot *slot = &pool->slots[pool->started++ % pool->slot_count];

	pthread_mutex_unlock(&pool->lock);
	pool->run(pool->context, worker, slot->job);
	pthread_mutex_lock(&pool->lock);
	slot->done = true;
	pthread_cond_signal(&pool->job_done);
}

/* The lock is held before and after. */
static void async_job_run(struct pool *pool)
{
	struct async_job job = pool->async_job;

	pool->async_job.run = NULL;
	pthread_mutex_unlock(&pool->lock);
	job.run(job.argument);
	pthread_mutex_lock(&pool->lock);
}

static void *helper_main(void *argument)
{
	struct helper *helper = argument;
	struct pool *pool = helper->pool;

	AUTO_LOCK(&pool->lock);
	while (!pool->closing || pool->async_job.run) {
		if (pool->async_job.run) {
			async_job_run(pool);
		} else if (pool->started < pool->submitted) {
			pool_step(pool, (unsigned)(helper - pool->helpers) + 1);
		} else {
			pool->idle++;
			pthread_cond_wait(&pool->job_waits, &pool->lock);
			pool->idle--;
		}
	}
	return NULL;
}

int thread_start(pthread_t *thread, void *(*run)(void *context), void *context)
{
	sigset_t blocked, before;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSEGV);
	pthread_sigmask(SIG_BLOCK, &blocked, &before);
	int code = pthread_create(thread, NULL, run, context);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return code;
}

static void pool_add_helper(struct pool *pool)
{
	struct helper *helper = &pool->helpers[pool->helper_count];

	helper->pool = pool;
	/* With fewer threads than were asked for, the work is only slower. */
	if (thread_start(&helper->thread, helper_main, helper))
		pool->helper_limit = pool->helper_count;
	else
		pool->helper_count++;
}

struct pool *pool_new(unsigned workers, size_t spare, pool_function *run, void *context)
{
	struct pool *pool = NEW(struct pool);

	pool->run = run;
	pool->context = context;
	pool->helper_limit = workers - 1;
	pool->helpers = memory_new(pool->helper_limit, sizeof(*pool->helpers));
	pool->slot_count = workers > 1 ? 2 * (size_t)workers + spare : 1;
	pool->slots = memory_new(pool->slot_count, sizeof(*pool->slots));
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->job_waits, NULL);
	pthread_cond_init(&pool->job_done, NULL);
	return pool;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_cond_broadcast(&pool->job_waits);
	pthread_mutex_unlock(&pool->lock);
	for (unsigned i = 0; i < pool->helper_count; i++)
		pthread_join(pool->helpers[i].thread, NULL);
	pthread_mutex_destroy(&pool->lock);
	pthread_cond_destroy(&pool->job_waits);
	pthread_cond_destroy(&pool->job_done);
	free(pool->helpers);
	free(pool->slots);
	free(pool);
}

void pool_send(struct pool *pool, struct async_job job)
{
	if (pool->helper_count < pool->helper_limit)
		pool_add_helper(pool);
	AUTO_LOCK(&pool->lock);
	pool->async_job = job;
	if (!pool->helper_count)
		async_job_run(pool);
	pthread_cond_signal(&pool->job_waits);
}

bool pool_is_full(const struct pool *pool)
{
	return pool->submitted - pool->collected == pool->slot_count;
}

void pool_submit(struct pool *pool, void *job)
{
	pthread_mutex_lock(&pool->lock);
	pool->slots[pool->submitted++ % pool->slot_count] = (struct slot){ job, false };
	bool needs_help = pool->submitted - pool->started > pool->idle;

	pthread_cond_signal(&pool->job_waits);
	pthread_mutex_unlock(&pool->lock);
	if (needs_help && pool->helper_count < pool->helper_limit)
		pool_add_helper(pool);
}

void *pool_collect(struct pool *pool, bool wait)
{
	struct slot *oldest = &pool->slots[pool->collected % pool->slot_count];
	void *job = NULL;

	if (pool->collected == pool->submitted)
		return NULL;
	AUTO_LOCK(&pool->lock);
	while (wait && !oldest->done) {
		if (pool->started < pool->submitted)
			pool_step(pool, 0);
		else
			pthread_cond_wait(&pool->job_done, &pool->lock);
	}
	if (oldest->done) {
		job = oldest->job;
		pool->collected++;
	}
	return job;
}

void pool_run_beside(unsigned workers, pool_function *run, void *context, void *elements,
		     size_t count, size_t size, struct async_job own)
{
	struct pool *pool = pool_new(workers, POOL_SPARE_UNEVEN, run, context);
	size_t next = 0;

	while (next < count && !pool_is_full(pool))
		pool_submit(pool, (char *)elements + next++ * size);
	if (own.run)
		own.run(own.argument);
	while (pool_collect(pool, true))
		if (next < count)
			pool_submit(pool, (char *)elements + next++ * size);
	pool_free(pool);
}
