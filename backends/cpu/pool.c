#include "pool.h"

#include "crew.h"
#include "machine.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A waiting thread spins, then spins while offering its core to others, and then sleeps. */
#define YIELD_AFTER_NS 20000
#define SLEEP_AFTER_NS 500000
#define SPINS_PER_CLOCK_READ 32

/* Where threads sleep. The flag spares the waker a system call when nobody does. */
struct bed {
    atomic_bool occupied;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
};

struct worker {
    struct pool *pool;
    pthread_t id;
    uint32_t thread;
    atomic_int kernel_id; /* 0 until it has started */
};

struct pool {
    /* A thread reads the job only once it holds a task, when the job cannot change. */
    alignas(CACHE_LINE_BYTES) atomic_llong n_unclaimed;
    size_t n_tasks;
    pool_task *task;
    void *context;
    atomic_bool stopping;
    atomic_uint n_active; /* threads from this number on rest */

    alignas(CACHE_LINE_BYTES) atomic_size_t n_finished; /* by workers, over all jobs */

    alignas(CACHE_LINE_BYTES) size_t n_delegated; /* to workers, over all jobs; the caller's own */

    alignas(CACHE_LINE_BYTES) struct bed workers_bed;
    struct bed callers_bed;
    uint32_t n_threads;
    struct worker *workers;

    struct bed resting_bed;
    struct crew crew;
    int64_t reviewed_ns; /* 0 before the first review */
    int64_t waited_ns;   /* by all threads, up to then */
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool spin_until(struct pool *pool, bool (*ready)(struct pool *))
{
    int64_t start_ns = 0;

    for (;;) {
        for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
            if (ready(pool))
                return true;
            relax();
        }

        int64_t time_ns = now_ns();
        if (start_ns == 0)
            start_ns = time_ns;

        if (time_ns - start_ns > SLEEP_AFTER_NS)
            return false;
        if (time_ns - start_ns > YIELD_AFTER_NS)
            sched_yield();
    }
}

/* The sleeper sets the flag and then looks at the condition, and the waker does the reverse. All
 * four accesses are sequentially consistent, so one of the two sees the other. */
static void wait_until(struct pool *pool, struct bed *bed, bool (*ready)(struct pool *))
{
    while (!spin_until(pool, ready)) {
        pthread_mutex_lock(&bed->mutex);
        atomic_store(&bed->occupied, true);
        if (!ready(pool))
            pthread_cond_wait(&bed->changed, &bed->mutex);
        pthread_mutex_unlock(&bed->mutex);
    }
}

static void wake(struct bed *bed)
{
    if (!atomic_load(&bed->occupied))
        return;

    pthread_mutex_lock(&bed->mutex);
    atomic_store(&bed->occupied, false);
    pthread_mutex_unlock(&bed->mutex);
    pthread_cond_broadcast(&bed->changed);
}

static bool has_work(struct pool *pool)
{
    return atomic_load(&pool->n_unclaimed) > 0 || atomic_load(&pool->stopping);
}

static bool workers_are_done(struct pool *pool)
{
    return atomic_load(&pool->n_finished) == pool->n_delegated;
}

/* Runs tasks until none is unclaimed, and returns how many it ran. */
static size_t work(struct pool *pool, uint32_t thread)
{
    size_t n_run = 0;

    while (atomic_load(&pool->n_unclaimed) > 0) {
        long long n_left = atomic_fetch_sub(&pool->n_unclaimed, 1);

        if (n_left <= 0)
            break;
        pool->task(pool->context, pool->n_tasks - n_left, thread);
        n_run++;
    }
    return n_run;
}

static bool must_rest(const struct worker *worker)
{
    return worker->thread >= atomic_load(&worker->pool->n_active) &&
           !atomic_load(&worker->pool->stopping);
}

static void rest(const struct worker *worker)
{
    struct bed *bed = &worker->pool->resting_bed;

    while (must_rest(worker)) {
        pthread_mutex_lock(&bed->mutex);
        atomic_store(&bed->occupied, true);
        if (must_rest(worker))
            pthread_cond_wait(&bed->changed, &bed->mutex);
        pthread_mutex_unlock(&bed->mutex);
    }
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;

    atomic_store(&worker->kernel_id, gettid());
    for (;;) {
        wait_until(pool, &pool->workers_bed, has_work);
        rest(worker);
        if (atomic_load(&pool->stopping))
            return NULL;

        atomic_fetch_add(&pool->n_finished, work(pool, worker->thread));
        wake(&pool->callers_bed);
    }
}

void pool_run(struct pool *pool, size_t n_tasks, pool_task *task, void *context)
{
    if (n_tasks <= 1 || pool->crew.n_active == 1) {
        for (size_t i = 0; i < n_tasks; i++)
            task(context, i, 0);
        return;
    }

    pool->n_tasks = n_tasks;
    pool->task = task;
    pool->context = context;
    atomic_store(&pool->n_unclaimed, (long long)n_tasks - 1);
    wake(&pool->workers_bed);

    task(context, 0, 0);
    pool->n_delegated += n_tasks - 1 - work(pool, 0);
    wait_until(pool, &pool->callers_bed, workers_are_done);
}

void pool_review(struct pool *pool)
{
    int64_t time_ns = now_ns();

    if (pool->n_threads == 1 || time_ns - pool->reviewed_ns < CREW_REVIEW_NS)
        return;

    int64_t waited_ns = machine_waited_ns(gettid());
    for (uint32_t i = 1; i < pool->n_threads; i++)
        waited_ns += machine_waited_ns(atomic_load(&pool->workers[i].kernel_id));

    if (pool->reviewed_ns != 0 && waited_ns >= pool->waited_ns)
        crew_review(&pool->crew, time_ns, time_ns - pool->reviewed_ns, waited_ns - pool->waited_ns);
    pool->reviewed_ns = time_ns;
    pool->waited_ns = waited_ns;

    if (pool->crew.n_active > atomic_exchange(&pool->n_active, pool->crew.n_active))
        wake(&pool->resting_bed);
}

/* Returns an errno value. The workers block all signals, which are the host's to handle. */
static int start_workers(struct pool *pool, uint32_t n_threads)
{
    sigset_t all;
    sigset_t previous;
    int error = 0;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);

    while (pool->n_threads < n_threads) {
        struct worker *worker = &pool->workers[pool->n_threads];

        worker->pool = pool;
        worker->thread = pool->n_threads;
        if ((error = pthread_create(&worker->id, NULL, worker_main, worker)) != 0)
            break;

        pthread_setname_np(worker->id, "tenon-cpu");
        pool->n_threads++;
    }

    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

int pool_new(uint32_t n_threads, struct pool **out, struct tenon_error *err)
{
    struct pool *pool = aligned_alloc(alignof(struct pool), sizeof(*pool));

    if (!pool)
        return fail_memory(err);

    *pool = (struct pool){
        .workers_bed = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
        .callers_bed = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
        .resting_bed = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
        .crew = {.n_threads = n_threads, .n_active = n_threads},
        .n_active = n_threads,
        .n_threads = 1,
        .workers = calloc(n_threads, sizeof(struct worker)),
    };
    if (!pool->workers) {
        pool_free(pool);
        return fail_memory(err);
    }

    int error = start_workers(pool, n_threads);
    if (error != 0) {
        pool_free(pool);
        return fail(err, TENON_ENOMEM, "cannot start %u threads: %s", n_threads, strerror(error));
    }

    *out = pool;
    return TENON_OK;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;

    atomic_store(&pool->stopping, true);
    wake(&pool->workers_bed);
    wake(&pool->resting_bed);
    for (uint32_t i = 1; i < pool->n_threads; i++)
        pthread_join(pool->workers[i].id, NULL);

    free(pool->workers);
    free(pool);
}

uint32_t pool_threads(const struct pool *pool)
{
    return pool->n_threads;
}
