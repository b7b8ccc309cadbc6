/* pages.c: where pages lie in the pool, and how they are copied.
 *
 * Pages are interleaved in runs of 8, head by head. Attention reads one head of many pages, and
 * memory serves that faster from one place than from eight. An exported page is in one piece, and
 * so is every state slot.
 */
#include "instance.h"

#include <string.h>

#define RUN_PAGES 8

/* Each side is a page of the pool or, if it has bytes, an exported one. */
struct transfer {
    uint32_t group;
    uint32_t from_page;
    uint32_t to_page;
    const uint8_t *from_bytes;
    uint8_t *to_bytes;
};

static size_t offset_in_page(const struct attend_step *step, size_t kv_head)
{
    return step->page_offset + kv_head * step->head.n_bytes;
}

uint8_t *pages_head(const struct tenon_instance *instance, const struct attend_step *step,
                    size_t page, size_t kv_head)
{
    size_t group = step->op.cache_group;
    size_t first = page / RUN_PAGES * RUN_PAGES;
    size_t run_pages = smaller(RUN_PAGES, instance->bounds.groups[group].n_pages - first);

    return instance->pages[group].data + first * instance->plan.groups[group].page_bytes +
           run_pages * offset_in_page(step, kv_head) + (page - first) * step->head.n_bytes;
}

uint8_t *pages_slot(const struct tenon_instance *instance, size_t group, size_t slot)
{
    return instance->pages[group].data + slot * instance->plan.groups[group].page_bytes;
}

static void transfer(const struct tenon_instance *instance, struct transfer t)
{
    size_t n_bytes = instance->plan.groups[t.group].page_bytes;

    if (instance->bounds.groups[t.group].is_recurrent && n_bytes > 0) {
        memcpy(t.to_bytes ? t.to_bytes : pages_slot(instance, t.group, t.to_page),
               t.from_bytes ? t.from_bytes : pages_slot(instance, t.group, t.from_page), n_bytes);
        return;
    }

    for (size_t i = 0; i < instance->plan.n_steps; i++) {
        const struct attend_step *step = &instance->plan.steps[i].attend;

        if (instance->plan.steps[i].kind != STEP_ATTEND || step->op.cache_group != t.group)
            continue;

        for (size_t head = 0; head < step->op.n_kv_heads; head++) {
            size_t offset = offset_in_page(step, head);

            memcpy(t.to_bytes ? t.to_bytes + offset : pages_head(instance, step, t.to_page, head),
                   t.from_bytes ? t.from_bytes + offset
                                : pages_head(instance, step, t.from_page, head),
                   step->head.n_bytes);
        }
    }
}

int32_t instance_copy_page(struct tenon_instance *instance, uint32_t group, uint32_t from,
                           uint32_t to, struct tenon_error *err)
{
    int status;

    if ((status = bounds_check_page(&instance->bounds, group, from, err)) == TENON_OK &&
        (status = bounds_check_page(&instance->bounds, group, to, err)) == TENON_OK && from != to)
        transfer(instance, (struct transfer){group, .from_page = from, .to_page = to});
    return status;
}

int32_t instance_export_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                             void *out, struct tenon_error *err)
{
    int status = bounds_check_page(&instance->bounds, group, page, err);

    if (status == TENON_OK)
        transfer(instance, (struct transfer){group, .from_page = page, .to_bytes = out});
    return status;
}

int32_t instance_import_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                             const void *bytes, struct tenon_error *err)
{
    int status = bounds_check_page(&instance->bounds, group, page, err);

    if (status == TENON_OK)
        transfer(instance, (struct transfer){group, .from_bytes = bytes, .to_page = page});
    return status;
}
