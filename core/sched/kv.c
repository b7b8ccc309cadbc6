#include "sched/kv.h"

#include "base/error.h"

#include <stdlib.h>

bool kv_init(struct kv_pool *pool, uint32_t n_pages, uint32_t page_tokens)
{
    *pool = (struct kv_pool){.page_tokens = page_tokens, .n_pages = n_pages, .n_free = n_pages};

    pool->free_pages = calloc(n_pages, sizeof(uint32_t));
    if (!pool->free_pages)
        return false;

    for (uint32_t i = 0; i < n_pages; i++)
        pool->free_pages[i] = n_pages - 1 - i;
    return true;
}

void kv_clear(struct kv_pool *pool)
{
    free(pool->free_pages);
    *pool = (struct kv_pool){0};
}

uint32_t kv_pages_needed(const struct kv_pool *pool, uint32_t n_tokens)
{
    return n_tokens / pool->page_tokens + (n_tokens % pool->page_tokens != 0);
}

bool kv_grow(struct kv_pool *pool, struct kv_table *table, uint32_t n_tokens)
{
    uint32_t needed = kv_pages_needed(pool, n_tokens);

    if (needed > table->n_pages + pool->n_free)
        return false;

    while (table->n_pages < needed)
        table->pages[table->n_pages++] = pool->free_pages[--pool->n_free];
    return true;
}

void kv_release(struct kv_pool *pool, struct kv_table *table)
{
    ASSERT(pool->n_free + table->n_pages <= pool->n_pages);

    while (table->n_pages > 0)
        pool->free_pages[pool->n_free++] = table->pages[--table->n_pages];
}
