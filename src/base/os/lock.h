/* Holding a mutex for the rest of a scope. */
#pragma once

#include <pthread.h>

#include "base/macros.h"

static inline void lock_release(pthread_mutex_t **held)
{
	pthread_mutex_unlock(*held);
}

#define AUTO_LOCK(mutex)                                                                           \
	CLEANUP(lock_release) pthread_mutex_t *held_lock = (mutex);                                \
	pthread_mutex_lock(held_lock)
