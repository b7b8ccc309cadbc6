#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 16384 };

struct arena_block {
    struct arena_block *next;
    size_t used;
    size_t capacity;
    alignas(max_align_t) char bytes[];
};

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;

        free(arena->blocks);
        arena->blocks = next;
    }
    arena->n_bytes = 0;
}

/* A large request gets a block of its own, behind the one that is being filled. */
static struct arena_block *add_block(struct arena *arena, size_t len)
{
    bool large = len > BLOCK_BYTES / 4;
    size_t capacity = large ? len : BLOCK_BYTES;
    struct arena_block *block = calloc(1, sizeof *block + capacity);

    if (!block)
        return NULL;

    struct arena_block **link = large && arena->blocks ? &arena->blocks->next : &arena->blocks;
    block->capacity = capacity;
    block->next = *link;
    *link = block;
    arena->n_bytes += capacity;
    return block;
}

void *arena_alloc(struct arena *arena, size_t count, size_t item_bytes)
{
    struct arena_block *block = arena->blocks;
    size_t len;

    if (__builtin_mul_overflow(count, item_bytes, &len) || len > SIZE_MAX / 2)
        return NULL;
    len = (len + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);

    if (!block || len > block->capacity - block->used)
        block = add_block(arena, len);
    if (!block)
        return NULL;

    block->used += len;
    return block->bytes + block->used - len;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t len)
{
    void *copy = arena_alloc(arena, len + 1, 1);

    if (copy && len > 0)
        memcpy(copy, bytes, len);
    return copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *text = len < 0 ? NULL : arena_alloc(arena, (size_t)len + 1, 1);
    if (!text)
        return NULL;

    va_start(args, format);
    vsnprintf(text, (size_t)len + 1, format, args);
    va_end(args);
    return text;
}
