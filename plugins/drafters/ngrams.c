#include "ngrams.h"

#include <stdlib.h>

enum { N_ORDERS = 3, MAX_CANDIDATES = 16, MIN_CAPACITY = 256 };

static const uint32_t ORDERS[N_ORDERS] = {8, 4, 2};

/* A head or a link is the position after a run, so 0 is none. */
static uint32_t *heads(const struct ngrams *index, int order)
{
    return index->cells + (size_t)2 * order * index->capacity;
}

static uint32_t *links(const struct ngrams *index, int order)
{
    return heads(index, order) + index->capacity;
}

static uint32_t *head_of(const struct ngrams *index, int order, const uint32_t *end)
{
    uint64_t hash = 0;

    for (const uint32_t *token = end - ORDERS[order]; token < end; token++)
        hash = (hash + *token + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return &heads(index, order)[(hash >> 32) * index->capacity >> 32];
}

void ngrams_clear(struct ngrams *index)
{
    free(index->cells);
    *index = (struct ngrams){0};
}

/* Each time it doubles, so indexing everything again is O(1) for a token. */
static bool grow(struct ngrams *index, uint32_t len)
{
    size_t capacity = MIN_CAPACITY;

    while (capacity < len)
        capacity *= 2;

    ngrams_clear(index);
    if (capacity > UINT32_MAX || !(index->cells = calloc(capacity * 2 * N_ORDERS, sizeof len)))
        return false;

    index->capacity = (uint32_t)capacity;
    return true;
}

bool ngrams_extend(struct ngrams *index, struct text text)
{
    if (text.len > index->capacity && !grow(index, text.len))
        return false;

    for (int order = 0; order < N_ORDERS; order++) {
        uint32_t first = index->len > ORDERS[order] ? index->len : ORDERS[order];

        for (uint32_t next = first; next < text.len; next++) {
            uint32_t *head = head_of(index, order, text.tokens + next);

            links(index, order)[next] = *head;
            *head = next;
        }
    }
    index->len = text.len;
    return true;
}

void ngrams_truncate(struct ngrams *index, uint32_t len)
{
    if (len >= index->len)
        return;

    for (int order = 0; order < N_ORDERS; order++) {
        for (uint32_t *head = heads(index, order); head < links(index, order); head++) {
            while (*head != 0 && *head >= len)
                *head = links(index, order)[*head];
        }
    }
    index->len = len;
}

uint32_t ngrams_measure(struct text text, uint32_t next, struct text query)
{
    uint32_t len = 0;

    while (len < NGRAMS_MAX_MATCH && len < next && len < query.len &&
           text.tokens[next - 1 - len] == query.tokens[query.len - 1 - len])
        len++;
    return len;
}

struct match ngrams_find(const struct ngrams *index, struct text text, struct text query)
{
    struct match best = {0};

    for (int order = 0; index->len > 0 && order < N_ORDERS && best.len == 0; order++) {
        if (query.len < ORDERS[order])
            continue;

        uint32_t next = *head_of(index, order, query.tokens + query.len);
        for (int i = 0; next != 0 && i < MAX_CANDIDATES && best.len < NGRAMS_MAX_MATCH; i++) {
            uint32_t len = ngrams_measure(text, next, query);

            if (len >= ORDERS[order] && len > best.len)
                best = (struct match){next, len};
            next = links(index, order)[next];
        }
    }
    return best;
}
