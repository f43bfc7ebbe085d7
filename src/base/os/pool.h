/*
 * Runs jobs on several threads, and hands them back in the order in which they came. One thread
 * owns the pool. It is worker 0, and runs jobs itself while it waits, so one worker means no
 * threads at all.
 */
#pragma once

#include <pthread.h>

#include "base/macros.h"

#define POOL_WORKER_LIMIT 1024

/* `worker` is below the pool's worker count. No two jobs run with the same one at once. */
typedef void pool_function(void *context, unsigned worker, void *job);

/* Like pthread_create(), for a thread that takes no signals other than its own faults. */
int thread_start(pthread_t *thread, void *(*run)(void *context), void *context);

/* The number of CPUs that this process may use. */
unsigned pool_default_workers(void);

/*
 * The queue holds two jobs for each worker, and `spare` more, so that none runs dry behind a long
 * job. What waits there leaves the cache, so even jobs do best with few.
 */
#define POOL_SPARE_EVEN 6
#define POOL_SPARE_UNEVEN 60

/* Threads start only when jobs queue up. */
struct pool *pool_new(unsigned workers, size_t spare, pool_function *run, void *context);
/* Every job must have been collected. It waits for the async job. */
void pool_free(struct pool *pool);

struct async_job {
	void (*run)(void *argument);
	void *argument;
} DESIGNATED;

/*
 * Gives one worker a long task beside the jobs, at most once. A thread of its own would leave
 * that worker asleep, and the scheduler can take many milliseconds to find it a CPU again.
 */
void pool_send(struct pool *pool, struct async_job job);

/* True when a job must be collected before the next is submitted. */
bool pool_is_full(const struct pool *pool);
void pool_submit(struct pool *pool, void *job);
/* The oldest job, once it has run. NULL if there is none, or without `wait` if it is not done. */
void *pool_collect(struct pool *pool, bool wait);

/*
 * Runs a job for each of `count` array elements of `size` bytes, and waits for them all. While the
 * others start on them, the caller runs `own`, if that is set.
 */
void pool_run_beside(unsigned workers, pool_function *run, void *context, void *elements,
		     size_t count, size_t size, struct async_job own);

static inline void pool_run_each(unsigned workers, pool_function *run, void *context,
				 void *elements, size_t count, size_t size)
{
	pool_run_beside(workers, run, context, elements, count, size, (struct async_job){});
}
