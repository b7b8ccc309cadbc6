#include "instance.h"

#include "common/check.h"

#include <stdlib.h>

int device_status(int status, const char *doing, struct tenon_error *err)
{
    if (status == 0)
        return TENON_OK;

    /* Or the next launch would be blamed for it. */
    gpu_launch_status();

    if (gpu_is_out_of_memory(status))
        return fail(err, TENON_ENOMEM, "out of memory while %s", doing);
    return fail(err, TENON_EDEVICE, "the GPU failed while %s: %s", doing, gpu_status_text(status));
}

static int allocate(int (*allocator)(void **, size_t), const char *doing, void *memory,
                    size_t n_bytes, const char *what, struct tenon_error *err)
{
    int status = device_status(allocator(memory, larger(n_bytes, 1)), doing, err);

    if (status != TENON_OK) {
        *(void **)memory = NULL;
        error_wrap(err, "%zu MiB for %s", divide_up(n_bytes, 1 << 20), what);
    }
    return status;
}

int device_memory_new(void *memory, size_t n_bytes, const char *what, struct tenon_error *err)
{
    return allocate(gpu_memory_new, "allocating on the GPU", memory, n_bytes, what, err);
}

int device_pinned_new(void *memory, size_t n_bytes, const char *what, struct tenon_error *err)
{
    return allocate(gpu_pinned_new, "pinning host memory", memory, n_bytes, what, err);
}

int instance_enter(const struct tenon_instance *instance, struct tenon_error *err)
{
    return device_status(gpu_use_card(instance->device->index), "being selected", err);
}

/* What measuring and loading have in common. The caller unloads *out, even after a failure. */
static int design(struct tenon_device *device, const struct tenon_program *program,
                  const struct tenon_limits *limits, struct tenon_instance **out,
                  struct tenon_error *err)
{
    int status;

    if ((status = check_limits(limits, TENON_KV_F16, err)) != TENON_OK ||
        (status = check_program(program, TENON_OP_DELTA_RULE, err)) != TENON_OK)
        return status;

    struct tenon_instance *instance = *out = calloc(1, sizeof(*instance));
    if (!instance)
        return fail_memory(err);

    instance->device = device;
    if ((status = bounds_init(&instance->bounds, program, limits, PAGE_TOKENS, err)) != TENON_OK)
        return status;
    return plan_init(&instance->plan, program, &instance->bounds, err);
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
        memory->weight_bytes = instance->plan.region_bytes[REGION_WEIGHTS];
        memory->scratch_bytes = instance->plan.region_bytes[REGION_SCRATCH];
        for (size_t i = 0; memory->page_bytes && i < instance->bounds.n_groups; i++)
            memory->page_bytes[i] = instance->plan.page_bytes[i];
    }

    instance_unload(instance);
    return status;
}

static int claim_memory(struct tenon_instance *instance, struct tenon_error *err)
{
    static const char *const names[] = {"the weights", "a batch's values"};
    int status = device_status(gpu_stream_new(&instance->stream), "making a stream", err);

    for (size_t i = 0; status == TENON_OK && i < N_REGIONS; i++)
        status =
            device_memory_new(&instance->regions[i], instance->plan.region_bytes[i], names[i], err);
    if (status != TENON_OK)
        return status;

    plan_resolve(&instance->plan, instance->regions);
    instance->adapters = calloc(instance->bounds.n_slots + 1, sizeof(*instance->adapters));
    return instance->adapters ? TENON_OK : fail_memory(err);
}

int32_t instance_load(struct tenon_device *device, const struct tenon_program *program,
                      const struct tenon_limits *limits, struct tenon_instance **out,
                      struct tenon_error *err)
{
    struct tenon_instance *instance = NULL;
    int status;

    if ((status = design(device, program, limits, &instance, err)) != TENON_OK ||
        (status = bounds_set_pages(&instance->bounds, limits->n_pages, err)) != TENON_OK ||
        (status = instance_enter(instance, err)) != TENON_OK ||
        (status = claim_memory(instance, err)) != TENON_OK ||
        (status = pages_init(instance, err)) != TENON_OK ||
        (status = flights_init(instance, err)) != TENON_OK ||
        (status = weights_load(instance, err)) != TENON_OK ||
        (status = steps_record(instance, err)) != TENON_OK) {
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

    if (instance->stream) {
        gpu_use_card(instance->device->index);
        gpu_stream_wait(instance->stream);
    }

    for (size_t i = 0; i < N_BUCKETS; i++) {
        gpu_graph_free(instance->graphs[i][false]);
        gpu_graph_free(instance->graphs[i][true]);
    }
    for (size_t i = 0; instance->pages && i < instance->bounds.n_groups; i++)
        gpu_memory_free(instance->pages[i]);
    for (size_t i = 0; instance->adapters && i < instance->bounds.n_slots; i++)
        gpu_memory_free(instance->adapters[i]);
    for (size_t i = 0; i < N_REGIONS; i++)
        gpu_memory_free(instance->regions[i]);

    flights_destroy(instance);
    gpu_pinned_free(instance->page_copy);
    gpu_stream_free(instance->stream);
    plan_destroy(&instance->plan);
    bounds_destroy(&instance->bounds);
    free(instance->pages);
    free(instance->adapters);
    free(instance);
}
