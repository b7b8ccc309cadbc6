#include "sched/kv.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

bool kv_init(struct kv_pool *pool, uint32_t n_pages, uint32_t page_tokens)
{
    *pool = (struct kv_pool){.page_tokens = page_tokens, .n_pages = n_pages, .n_free = n_pages};

    while (pool->slot_mask / 2 < n_pages && pool->slot_mask < UINT32_MAX)
        pool->slot_mask = 2 * pool->slot_mask + 1;

    pool->pages = calloc(n_pages, sizeof *pool->pages);
    pool->tokens = calloc(n_pages, page_tokens * sizeof *pool->tokens);
    pool->slots = calloc((size_t)pool->slot_mask + 1, sizeof *pool->slots);
    return pool->pages && pool->tokens && pool->slots;
}

void kv_clear(struct kv_pool *pool)
{
    free(pool->pages);
    free(pool->tokens);
    free(pool->slots);
    *pool = (struct kv_pool){0};
}

static uint32_t *tokens_of(const struct kv_pool *pool, uint32_t page)
{
    return pool->tokens + (size_t)page * pool->page_tokens;
}

static struct kv_name name_of(const struct kv_pool *pool, uint32_t page)
{
    return (struct kv_name){pool->pages[page].key, tokens_of(pool, page)};
}

/* Later slots move up into the hole, if that does not put them before their starts. */
static void free_slot(struct kv_pool *pool, uint32_t hole)
{
    uint32_t mask = pool->slot_mask;

    for (uint32_t at = (hole + 1) & mask; pool->slots[at].link; at = (at + 1) & mask) {
        if (((at - pool->slots[at].tag) & mask) >= ((at - hole) & mask)) {
            pool->slots[hole] = pool->slots[at];
            hole = at;
        }
    }
    pool->slots[hole].link = 0;
}

static void unpublish(struct kv_pool *pool, uint32_t page)
{
    struct kv_page *entry = &pool->pages[page];
    uint32_t at = entry->key.low & pool->slot_mask;

    while (pool->slots[at].link != page + 1)
        at = (at + 1) & pool->slot_mask;
    free_slot(pool, at);
    entry->published = false;

    if (pool->on_unpublish)
        pool->on_unpublish(pool->context, entry->key);
}

static void leave_cache(struct kv_pool *pool, uint32_t page)
{
    const struct kv_page *entry = &pool->pages[page];

    *(entry->older ? &pool->pages[entry->older - 1].newer : &pool->oldest) = entry->newer;
    *(entry->newer ? &pool->pages[entry->newer - 1].older : &pool->newest) = entry->older;
    pool->n_cached--;
}

static void join_cache(struct kv_pool *pool, uint32_t page)
{
    pool->pages[page].older = pool->newest;
    pool->pages[page].newer = 0;
    *(pool->newest ? &pool->pages[pool->newest - 1].newer : &pool->oldest) = page + 1;
    pool->newest = page + 1;
    pool->n_cached++;
}

static uint32_t take_free(struct kv_pool *pool)
{
    uint32_t page = pool->last_freed ? pool->last_freed - 1 : pool->n_touched++;

    pool->last_freed = pool->pages[page].older;
    pool->n_free--;
    return page;
}

static void make_free(struct kv_pool *pool, uint32_t page)
{
    pool->pages[page].older = pool->last_freed;
    pool->last_freed = page + 1;
    pool->n_free++;
}

static uint32_t evict(struct kv_pool *pool)
{
    ASSERT(pool->n_cached > 0);

    uint32_t page = pool->oldest - 1;
    struct kv_name name = name_of(pool, page);

    if (pool->on_evict)
        pool->on_evict(pool->context, &name, page);
    leave_cache(pool, page);

    /* Pages are mostly taken in runs. */
    if (pool->oldest)
        kv_prefetch(pool, pool->pages[pool->oldest - 1].key);
    unpublish(pool, page);
    return page;
}

uint32_t kv_take(struct kv_pool *pool)
{
    uint32_t page = pool->n_free > 0 ? take_free(pool) : evict(pool);

    ASSERT(pool->pages[page].n_holders == 0);
    pool->pages[page].n_holders = 1;
    return page;
}

/* That of the page with that content, or else the free one where it would go. */
static struct kv_slot *find_slot(const struct kv_pool *pool, const struct kv_name *name)
{
    uint32_t tag = (uint32_t)name->key.low;

    for (uint32_t at = tag;; at++) {
        struct kv_slot *slot = &pool->slots[at & pool->slot_mask];

        if (!slot->link ||
            (slot->tag == tag && digest_equal(pool->pages[slot->link - 1].key, name->key) &&
             memcmp(tokens_of(pool, slot->link - 1), name->tokens,
                    pool->page_tokens * sizeof(uint32_t)) == 0))
            return slot;
    }
}

uint32_t kv_find(const struct kv_pool *pool, const struct kv_name *name)
{
    uint32_t link = find_slot(pool, name)->link;

    return link ? link - 1 : KV_NONE;
}

void kv_ref(struct kv_pool *pool, uint32_t page)
{
    ASSERT(pool->pages[page].published);

    if (pool->pages[page].n_holders++ == 0)
        leave_cache(pool, page);
}

void kv_unref(struct kv_pool *pool, uint32_t page)
{
    struct kv_page *entry = &pool->pages[page];

    ASSERT(entry->n_holders > 0);
    if (--entry->n_holders > 0)
        return;

    if (entry->published && pool->caches) {
        join_cache(pool, page);
        return;
    }

    if (entry->published)
        unpublish(pool, page);
    make_free(pool, page);
}

uint32_t kv_publish(struct kv_pool *pool, uint32_t page, const struct kv_name *name)
{
    struct kv_page *entry = &pool->pages[page];
    struct kv_slot *slot = find_slot(pool, name);

    ASSERT(entry->n_holders == 1 && !entry->published);
    if (slot->link) {
        uint32_t twin = slot->link - 1;

        kv_ref(pool, twin);
        kv_unref(pool, page);
        return twin;
    }

    memcpy(tokens_of(pool, page), name->tokens, pool->page_tokens * sizeof(uint32_t));
    entry->key = name->key;
    entry->published = true;
    *slot = (struct kv_slot){(uint32_t)name->key.low, page + 1};
    return page;
}

void kv_discard(struct kv_pool *pool, uint32_t page)
{
    ASSERT(pool->pages[page].n_holders == 0);
    kv_ref(pool, page);
    unpublish(pool, page);
    kv_unref(pool, page);
}

void kv_discard_cached(struct kv_pool *pool)
{
    while (pool->oldest)
        kv_discard(pool, pool->oldest - 1);
}

void kv_evict(struct kv_pool *pool, uint32_t page)
{
    kv_make_oldest(pool, page);
    evict(pool);
    make_free(pool, page);
}

void kv_make_oldest(struct kv_pool *pool, uint32_t page)
{
    leave_cache(pool, page);
    pool->pages[page].older = 0;
    pool->pages[page].newer = pool->oldest;
    *(pool->oldest ? &pool->pages[pool->oldest - 1].older : &pool->newest) = page + 1;
    pool->oldest = page + 1;
    pool->n_cached++;
}

void kv_visit_cached(const struct kv_pool *pool,
                     bool (*visit)(void *context, const struct kv_name *name, uint32_t page),
                     void *context)
{
    for (uint32_t link = pool->newest; link; link = pool->pages[link - 1].older) {
        struct kv_name name = name_of(pool, link - 1);

        if (!visit(context, &name, link - 1))
            return;
    }
}
