/* pool.h: threads that share out numbered tasks.
 *
 * There is no barrier. The caller works too, and waits only for tasks that another thread has
 * begun, so a thread that is asleep or has lost its core holds nobody up.
 */
#ifndef CPU_POOL_H
#define CPU_POOL_H

#include "common/common.h"

struct pool;

/* The caller of pool_run() is thread 0. */
typedef void pool_task(void *context, size_t task, uint32_t thread);

int pool_new(uint32_t n_threads, struct pool **out, struct tenon_error *err);
void pool_free(struct pool *pool);

uint32_t pool_threads(const struct pool *pool);

/* Call it between jobs, often. It rests workers for which there is no core, and recalls them. */
void pool_review(struct pool *pool);

/* Starts tasks 0 to n_tasks - 1 in order, and returns when all have ended. One caller at a time. */
void pool_run(struct pool *pool, size_t n_tasks, pool_task *task, void *context);

#endif
