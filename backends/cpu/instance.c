#include "instance.h"

#include "common/check.h"

#include <stdlib.h>
#include <string.h>

#define MAX_CACHE_BYTES ((size_t)1 << 60)

/* A size that is missing is 0. Every thread has room for a linear step in any case. */
struct runner {
    void (*run)(const struct tenon_instance *instance, const struct step *step);
    size_t (*thread_bytes)(const struct step *step);
    size_t (*shared_bytes)(const struct tenon_instance *instance, const struct step *step);
};

static const struct runner *runner_of(const struct step *step)
{
    static const struct runner rowwise = {rowwise_run, rowwise_thread_bytes, NULL};
    static const struct runner others[N_STEP_KINDS] = {
        [STEP_LINEAR] = {linear_run, NULL, NULL},
        [STEP_ATTEND] = {attend_run, attend_thread_bytes, attend_shared_bytes},
        [STEP_EXPERTS] = {experts_run, experts_thread_bytes, experts_shared_bytes},
        [STEP_CONV1D] = {conv1d_run, conv1d_thread_bytes, NULL},
        [STEP_DELTA_RULE] = {delta_rule_run, delta_rule_thread_bytes, NULL},
    };

    return others[step->kind].run ? &others[step->kind] : &rowwise;
}

static void size_scratch(struct tenon_instance *instance)
{
    size_t shared_bytes = 0;
    size_t thread_bytes = linear_thread_bytes();

    for (size_t i = 0; i < instance->plan.n_steps; i++) {
        const struct step *step = &instance->plan.steps[i];
        const struct runner *runner = runner_of(step);

        if (runner->shared_bytes)
            shared_bytes = larger(shared_bytes, runner->shared_bytes(instance, step));
        if (runner->thread_bytes)
            thread_bytes = larger(thread_bytes, runner->thread_bytes(step));
    }

    instance->shared_bytes = round_up(shared_bytes, CACHE_LINE_BYTES);
    instance->thread_bytes = round_up(thread_bytes, CACHE_LINE_BYTES);
}

static size_t scratch_bytes(const struct tenon_instance *instance)
{
    return instance->buffer_bytes + instance->shared_bytes +
           pool_threads(instance->pool) * instance->thread_bytes;
}

/* What measuring and loading have in common. The caller unloads *out, even after a failure. */
static int design(struct tenon_device *device, const struct tenon_program *program,
                  const struct tenon_limits *limits, struct tenon_instance **out,
                  struct tenon_error *err)
{
    int status;

    if ((status = check_limits(limits, TENON_KV_Q8_0, err)) != TENON_OK ||
        (status = check_program(program, TENON_OP_DELTA_RULE, err)) != TENON_OK)
        return status;

    struct tenon_instance *instance = *out = calloc(1, sizeof(*instance));
    if (!instance)
        return fail_memory(err);

    instance->kernels = device->kernels;
    instance->pool = device->pool;

    if ((status = bounds_init(&instance->bounds, program, limits, PAGE_TOKENS, err)) != TENON_OK ||
        (status = plan_init(&instance->plan, program, device->kernels, limits, err)) != TENON_OK)
        return status;

    size_scratch(instance);
    return plan_place_buffers(&instance->plan, instance->bounds.max_rows, &instance->buffer_bytes,
                              err);
}

int32_t instance_measure(struct tenon_device *device, const struct tenon_program *program,
                         const struct tenon_limits *limits, struct tenon_memory *memory,
                         struct tenon_error *err)
{
    struct tenon_instance *instance = NULL;

    if (!memory || !TENON_HAS(memory, struct tenon_memory, page_bytes))
        return fail(err, TENON_EINVAL, "tenon_memory is missing or too small");

    int status = design(device, program, limits, &instance, err);
    if (status == TENON_OK) {
        memory->weight_bytes = instance->plan.weights.n_bytes;
        memory->scratch_bytes = scratch_bytes(instance);
        for (size_t i = 0; memory->page_bytes && i < instance->plan.n_groups; i++)
            memory->page_bytes[i] = instance->plan.groups[i].page_bytes;
    }

    instance_unload(instance);
    return status;
}

static int map_pages(struct tenon_instance *instance, const uint32_t *n_pages,
                     struct tenon_error *err)
{
    const struct plan *plan = &instance->plan;
    int status = bounds_set_pages(&instance->bounds, n_pages, err);

    if (status != TENON_OK)
        return status;
    if (!(instance->pages = calloc(plan->n_groups + 1, sizeof(*instance->pages))))
        return fail_memory(err);

    for (size_t i = 0; status == TENON_OK && i < plan->n_groups; i++) {
        size_t n_bytes;

        if (__builtin_mul_overflow(n_pages[i], plan->groups[i].page_bytes, &n_bytes))
            n_bytes = MAX_CACHE_BYTES;

        status =
            region_map(&instance->pages[i], smaller(n_bytes, MAX_CACHE_BYTES), "the KV cache", err);
    }
    return status;
}

static int map_scratch(struct tenon_instance *instance, struct tenon_error *err)
{
    struct plan *plan = &instance->plan;
    size_t max_rows = instance->bounds.max_rows[TENON_ROWS_ALL];

    instance->rows = calloc(max_rows, sizeof(*instance->rows));
    instance->wanted = calloc(max_rows, sizeof(*instance->wanted));
    instance->first_rows = calloc(max_rows, sizeof(*instance->first_rows));
    instance->outputs = calloc(plan->n_outputs + 1, sizeof(*instance->outputs));
    instance->adapters = calloc(instance->bounds.n_slots + 1, sizeof(*instance->adapters));
    if (!instance->rows || !instance->wanted || !instance->first_rows || !instance->outputs ||
        !instance->adapters)
        return fail_memory(err);

    int status = region_map(&instance->scratch, scratch_bytes(instance), "a batch's values", err);
    if (status != TENON_OK)
        return status;

    for (size_t i = 0; i < plan->n_buffers; i++)
        plan->buffers[i].data = instance->scratch.data + plan->buffers[i].offset;
    for (size_t i = 0; i < plan->n_outputs; i++)
        instance->outputs[i] = (const float *)plan->outputs[i]->data;

    instance->result = (struct tenon_result){TENON_RESULT_SIZE, .outputs = instance->outputs};
    return TENON_OK;
}

int32_t instance_load(struct tenon_device *device, const struct tenon_program *program,
                      const struct tenon_limits *limits, struct tenon_instance **out,
                      struct tenon_error *err)
{
    struct tenon_instance *instance = NULL;
    int status;

    if ((status = design(device, program, limits, &instance, err)) != TENON_OK ||
        (status = map_pages(instance, limits->n_pages, err)) != TENON_OK ||
        (status = map_scratch(instance, err)) != TENON_OK ||
        (status = weights_load(&instance->plan.weights, instance->pool, err)) != TENON_OK) {
        instance_unload(instance);
        return status;
    }

    *out = instance;
    return TENON_OK;
}

void instance_unload(struct tenon_instance *instance)
{
    if (!instance)
        return;

    for (size_t i = 0; instance->pages && i < instance->plan.n_groups; i++)
        region_unmap(&instance->pages[i]);
    for (size_t i = 0; instance->adapters && i < instance->bounds.n_slots; i++)
        adapter_free(instance->adapters[i]);
    region_unmap(&instance->lows);
    region_unmap(&instance->scratch);
    plan_destroy(&instance->plan);
    bounds_destroy(&instance->bounds);

    free(instance->adapters);
    free(instance->pages);
    free(instance->rows);
    free(instance->wanted);
    free(instance->first_rows);
    free(instance->outputs);
    free(instance);
}

/* All the work is done here: the caller's thread is one of those that compute. */
int32_t instance_submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                        struct tenon_error *err)
{
    const struct plan *plan = &instance->plan;

    if (instance->is_submitted)
        return fail(err, TENON_EBUSY, "the last batch has not been waited for");

    int status = batch_begin(instance, batch, err);
    if (status != TENON_OK)
        return status;

    for (size_t i = 0; i < plan->n_steps; i++) {
        const struct step *step = &plan->steps[i];

        pool_review(instance->pool);
        runner_of(step)->run(instance, step);
    }

    instance->is_submitted = true;
    return TENON_OK;
}

int32_t instance_wait(struct tenon_instance *instance, const struct tenon_result **result,
                      struct tenon_error *err)
{
    if (!instance->is_submitted)
        return fail(err, TENON_EINVAL, "there is no batch to wait for");

    instance->is_submitted = false;
    *result = &instance->result;
    return TENON_OK;
}
