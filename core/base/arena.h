/* arena.h: many allocations that are freed together. A zeroed arena is empty. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/error.h"

#include <stddef.h>

struct arena {
    struct arena_block *blocks;
    size_t n_bytes; /* taken from malloc so far, for callers that cap it */
};

void arena_free(struct arena *arena);

/* Zeroed, and aligned for any type. Like the rest, NULL only when memory runs out. */
void *arena_alloc(struct arena *arena, size_t count, size_t item_bytes);

/* A copy with a NUL after it. */
void *arena_copy(struct arena *arena, const void *bytes, size_t len);

char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

#endif
