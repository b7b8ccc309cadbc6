/* kv.h: which KV pages are free. The backend has their bytes; this has only their numbers. */
#ifndef SCHED_KV_H
#define SCHED_KV_H

#include <stdbool.h>
#include <stdint.h>

struct kv_pool {
    uint32_t page_tokens;
    uint32_t n_pages;
    uint32_t n_free;
    uint32_t *free_pages; /* a stack, so that pages which were used before are used again first */
};

/* One sequence's pages, in order of position. */
struct kv_table {
    uint32_t *pages; /* its owner gives it room for the longest that the sequence may get */
    uint32_t n_pages;
};

bool kv_init(struct kv_pool *pool, uint32_t n_pages, uint32_t page_tokens);
void kv_clear(struct kv_pool *pool);

uint32_t kv_pages_needed(const struct kv_pool *pool, uint32_t n_tokens);

/* Makes the table cover n_tokens. False, with nothing changed, if too few pages are free. */
bool kv_grow(struct kv_pool *pool, struct kv_table *table, uint32_t n_tokens);
void kv_release(struct kv_pool *pool, struct kv_table *table);

#endif
