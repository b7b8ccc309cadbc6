/* work.h: one call's allowance of steps, its memory, and its way out.
 *
 * Nearly every function here builds terms, so nearly every one can run out of memory or of steps.
 * They leave through work_fail(), which returns to work_run(). So nothing is held in a local
 * variable alone, and a cache entry is published only once it is whole.
 */
#ifndef GRAMMAR_WORK_H
#define GRAMMAR_WORK_H

#include "common/error.h"

#include <setjmp.h>
#include <stdbool.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define UNBOUNDED UINT32_MAX

struct work {
    jmp_buf escape;
    struct tenon_error *err;
    int64_t steps_left;
    uint32_t depth;
    struct scrap *scraps;
};

/* Calls job(context), and returns TENON_OK or what it failed with. */
int32_t work_run(struct work *work, int64_t steps, void (*job)(void *), void *context,
                 struct tenon_error *err);

_Noreturn void work_fail(struct work *work, int32_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline void work_spend(struct work *work, int64_t steps)
{
    work->steps_left -= steps;
    if (work->steps_left < 0)
        work_fail(work, TENON_ELIMIT, "the constraint is too complex: it passed the limit on work");
}

/* These bracket any recursion whose depth the input decides. */
void work_descend(struct work *work);
void work_ascend(struct work *work);

/* Zeroed memory that lasts until work_run() returns. */
void *work_scrap(struct work *work, size_t size);

void *work_resize(struct work *work, void *memory, size_t size);

/* A growing array. A zeroed one is empty; free `at`, unless it grew by PUSH_SCRAP. */
#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        type *at; /* NOLINT(bugprone-macro-parentheses) */                                         \
        uint32_t len;                                                                              \
        uint32_t capacity;                                                                         \
    }

void *work_grow(struct work *work, void *items, size_t item_size, uint32_t *capacity,
                size_t needed);
void *work_grow_scrap(struct work *work, void *items, size_t item_size, uint32_t *capacity,
                      size_t needed);

#define RESERVE_BY(grow, work, vector, n)                                                          \
    ((size_t)(vector).len + (n) > (vector).capacity                                                \
         ? (void)((vector).at = grow(work, (vector).at, sizeof *(vector).at, &(vector).capacity,   \
                                     (size_t)(vector).len + (n)))                                  \
         : (void)0)

/* The item is computed first, since that may move the vector. */
#define PUSH_BY(grow, work, vector, ...)                                                           \
    do {                                                                                           \
        __typeof__(*(vector).at) pushed = __VA_ARGS__;                                             \
        RESERVE_BY(grow, work, vector, 1);                                                         \
        (vector).at[(vector).len++] = pushed;                                                      \
    } while (0)

#define RESERVE(work, vector, n) RESERVE_BY(work_grow, work, vector, n)
#define PUSH(work, vector, ...) PUSH_BY(work_grow, work, vector, __VA_ARGS__)
#define PUSH_SCRAP(work, vector, ...) PUSH_BY(work_grow_scrap, work, vector, __VA_ARGS__)

typedef VECTOR(uint32_t) id_vector;

/* A heap of ids, with the lowest priority first. */
typedef VECTOR(uint64_t) id_heap;

void heap_push(struct work *work, id_heap *heap, uint32_t priority, uint32_t id);
uint32_t heap_pop(id_heap *heap);

static inline uint32_t lesser(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t greater(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* What is left of a bound on a count, after n. */
static inline uint32_t bound_after(uint32_t bound, uint32_t n)
{
    return bound == UNBOUNDED ? UNBOUNDED : bound - lesser(bound, n);
}

#endif
