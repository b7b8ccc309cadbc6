/* peaks.c: how fast the device's threads can read memory and multiply, with nothing else to do. */
#include "instance.h"
#include "machine.h"

#include <string.h>
#include <time.h>

/* Several times the last cache of most processors, as one thread sees it. */
#define READ_BYTES ((size_t)512 << 20)
#define SPIN_ROUNDS 200000
#define TASKS_PER_THREAD 4

/* Each rate is the best of the passes that fit in this time. */
#define SECONDS 0.15

struct trial {
    const struct kernels *kernels;
    uint8_t *memory;
    size_t task_bytes;
    size_t n_streams;
    uint64_t (*spin)(size_t n_rounds);
};

static double now_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void fill_memory(void *context, size_t task, uint32_t thread)
{
    const struct trial *t = context;

    (void)thread;
    memset(t->memory + task * t->task_bytes, 1, t->task_bytes);
}

static void read_memory(void *context, size_t task, uint32_t thread)
{
    const struct trial *t = context;

    (void)thread;
    t->kernels->read(t->memory + task * t->task_bytes, t->task_bytes, t->n_streams);
}

static void spin(void *context, size_t task, uint32_t thread)
{
    (void)task;
    (void)thread;
    ((const struct trial *)context)->spin(SPIN_ROUNDS);
}

static size_t count_tasks(const struct pool *pool)
{
    return (size_t)TASKS_PER_THREAD * pool_threads(pool);
}

static uint64_t best_rate(struct pool *pool, pool_task *task, struct trial *t, uint64_t per_task)
{
    double begun = now_seconds();
    double best = 0;

    for (double start = begun; start - begun < SECONDS;) {
        pool_review(pool);
        pool_run(pool, count_tasks(pool), task, t);

        double end = now_seconds();
        double rate = (double)(per_task * count_tasks(pool)) / (end - start);

        best = rate > best ? rate : best;
        start = end;
    }
    return (uint64_t)best;
}

static uint64_t spin_rate(struct pool *pool, uint64_t (*kernel)(size_t n_rounds))
{
    return kernel ? best_rate(pool, spin, &(struct trial){.spin = kernel}, kernel(SPIN_ROUNDS)) : 0;
}

int32_t peaks_measure(struct tenon_device *device, struct tenon_rates *rates,
                      struct tenon_error *err)
{
    struct pool *pool = device->pool;
    size_t n_bytes = smaller(READ_BYTES, machine_free_bytes() / 2);
    struct trial t = {device->kernels, .task_bytes = n_bytes / count_tasks(pool) / 4096 * 4096};
    struct region region;

    if (!rates || !TENON_HAS(rates, struct tenon_rates, float_operations))
        return fail(err, TENON_EINVAL, "tenon_rates is missing or too small");

    int status = region_map(&region, n_bytes, "a test of its speed", err);
    if (status != TENON_OK)
        return status;

    t.memory = region.data;
    pool_run(pool, count_tasks(pool), fill_memory, &t);

    /* Some processors read fastest in one stream, and some in several. */
    for (t.n_streams = 1; t.n_streams <= 4; t.n_streams *= 2)
        rates->read_bytes =
            larger(rates->read_bytes, best_rate(pool, read_memory, &t, t.task_bytes));
    region_unmap(&region);

    rates->int8_operations = spin_rate(pool, device->kernels->spin_integers);
    rates->float_operations = spin_rate(pool, device->kernels->spin_floats);
    return TENON_OK;
}
