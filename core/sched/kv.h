/* kv.h: who holds each KV page. A page is free, cached or held, never two.
 *
 * The backend has the pages' bytes; this has their numbers. A full page is published under a key
 * that names all tokens up to its end, and from then on it is shared and never written. When its
 * last holder lets go it is cached, until it is the least recently used and a page is needed.
 */
#ifndef SCHED_KV_H
#define SCHED_KV_H

#include "base/digest.h"

#define KV_NONE UINT32_MAX

/* What a full page holds. */
struct kv_name {
    struct digest key;
    const uint32_t *tokens; /* [page_tokens]: a hit compares these too */
};

/* Links are page numbers plus one, so that zeroed memory needs no setting up. */
struct kv_page {
    struct digest key;
    uint32_t n_holders;
    uint32_t older; /* among cached pages; for a free one, the next free one */
    uint32_t newer;
    bool published;
};

/* Published pages are found by open addressing, so that a miss touches no page. */
struct kv_slot {
    uint32_t tag; /* the low bits of the key, which also say where the search begins */
    uint32_t link;
};

struct kv_pool {
    uint32_t page_tokens;
    uint32_t n_pages;
    uint32_t n_free;
    uint32_t n_cached;
    bool caches; /* if not, a page is freed with its last holder */

    /* Optional. The page's bytes are still there during the call. */
    void (*on_evict)(void *context, const struct kv_name *name, uint32_t page);

    /* Optional: a page that was published can no longer be found. */
    void (*on_unpublish)(void *context, struct digest key);
    void *context; /* of both */

    struct kv_page *pages;
    uint32_t *tokens; /* [n_pages, page_tokens] */
    struct kv_slot *slots;
    uint32_t slot_mask; /* their number less one; at most half are in use */
    uint32_t n_touched; /* pages from here on were never used, and are used last */
    uint32_t last_freed;
    uint32_t oldest;
    uint32_t newest;
};

bool kv_init(struct kv_pool *pool, uint32_t n_pages, uint32_t page_tokens);
void kv_clear(struct kv_pool *pool);

static inline uint32_t kv_pages_needed(const struct kv_pool *pool, uint32_t n_tokens)
{
    return n_tokens / pool->page_tokens + (n_tokens % pool->page_tokens != 0);
}

/* A page of the caller's own, evicting one if none is free. One must be free or cached. */
uint32_t kv_take(struct kv_pool *pool);

/* The page with that content, or KV_NONE. */
uint32_t kv_find(const struct kv_pool *pool, const struct kv_name *name);

/* For a key that will be looked up soon. */
static inline void kv_prefetch(const struct kv_pool *pool, struct digest key)
{
    __builtin_prefetch(&pool->slots[key.low & pool->slot_mask]);
}

/* Let go of a sequence's pages from the last to the first, and the leaves are evicted first. */
void kv_ref(struct kv_pool *pool, uint32_t page);
void kv_unref(struct kv_pool *pool, uint32_t page);

/* Returns the page that the caller now holds: this one, or in its place one that already had the
 * same content, and so the same bits. */
uint32_t kv_publish(struct kv_pool *pool, uint32_t page, const struct kv_name *name);

/* Frees a cached page, or all of them. */
void kv_discard(struct kv_pool *pool, uint32_t page);
void kv_discard_cached(struct kv_pool *pool);

/* For an owner with its own order of eviction. Each takes a cached page. */
void kv_evict(struct kv_pool *pool, uint32_t page);
void kv_make_oldest(struct kv_pool *pool, uint32_t page);

/* Visits the cached pages, most recently used first, for as long as `visit` returns true. */
void kv_visit_cached(const struct kv_pool *pool,
                     bool (*visit)(void *context, const struct kv_name *name, uint32_t page),
                     void *context);

#endif
