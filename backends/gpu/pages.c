/* pages.c: the pools of KV pages and state slots. Each is one run of bytes, with each op's room in
 * turn. */
#include "instance.h"

#include <stdlib.h>
#include <string.h>

#define MAX_POOL_BYTES ((size_t)1 << 60)

int pages_init(struct tenon_instance *instance, struct tenon_error *err)
{
    struct plan *plan = &instance->plan;
    size_t largest = 0;

    if (!(instance->pages = calloc(instance->bounds.n_groups + 1, sizeof(*instance->pages))))
        return fail_memory(err);

    for (size_t i = 0; i < instance->bounds.n_groups; i++) {
        size_t n_bytes;

        if (__builtin_mul_overflow(instance->bounds.groups[i].n_pages, plan->page_bytes[i],
                                   &n_bytes))
            n_bytes = MAX_POOL_BYTES;

        int status = device_memory_new(
            &instance->pages[i], smaller(n_bytes, MAX_POOL_BYTES),
            instance->bounds.groups[i].is_recurrent ? "the recurrent states" : "the KV cache", err);
        if (status != TENON_OK)
            return status;
        largest = larger(largest, plan->page_bytes[i]);
    }

    for (struct step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        if (step->room)
            *step->room = (struct room){instance->pages[step->cache_group] + step->page_offset,
                                        plan->page_bytes[step->cache_group]};
    }
    return device_pinned_new(&instance->page_copy, largest, "a page", err);
}

static int find_page(const struct tenon_instance *instance, uint32_t group, uint32_t page,
                     uint8_t **out, struct tenon_error *err)
{
    int status = bounds_check_page(&instance->bounds, group, page, err);

    if (status != TENON_OK)
        return status;

    *out = instance->pages[group] + page * instance->plan.page_bytes[group];
    return instance_enter(instance, err);
}

int32_t pages_copy(struct tenon_instance *instance, uint32_t group, uint32_t from, uint32_t to,
                   struct tenon_error *err)
{
    uint8_t *source;
    uint8_t *target;
    int status;

    if ((status = find_page(instance, group, from, &source, err)) != TENON_OK ||
        (status = find_page(instance, group, to, &target, err)) != TENON_OK || from == to)
        return status;

    status = gpu_copy(instance->stream, target, source, instance->plan.page_bytes[group]);
    return device_status(status, "copying a page", err);
}

static int move_page(const struct tenon_instance *instance, uint32_t group, void *to,
                     const void *from, struct tenon_error *err)
{
    int status = gpu_copy(instance->stream, to, from, instance->plan.page_bytes[group]);

    if (status == 0)
        status = gpu_stream_wait(instance->stream);
    return device_status(status, "moving a page", err);
}

int32_t pages_export(struct tenon_instance *instance, uint32_t group, uint32_t page, void *out,
                     struct tenon_error *err)
{
    uint8_t *source;
    int status;

    if ((status = find_page(instance, group, page, &source, err)) != TENON_OK ||
        instance->plan.page_bytes[group] == 0 ||
        (status = move_page(instance, group, instance->page_copy, source, err)) != TENON_OK)
        return status;

    memcpy(out, instance->page_copy, instance->plan.page_bytes[group]);
    return TENON_OK;
}

int32_t pages_import(struct tenon_instance *instance, uint32_t group, uint32_t page,
                     const void *bytes, struct tenon_error *err)
{
    uint8_t *target;
    int status = find_page(instance, group, page, &target, err);

    if (status != TENON_OK || instance->plan.page_bytes[group] == 0)
        return status;

    memcpy(instance->page_copy, bytes, instance->plan.page_bytes[group]);
    return move_page(instance, group, target, instance->page_copy, err);
}
