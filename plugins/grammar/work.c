#include "grammar/work.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 2000, SCRAP_BYTES = 16384, BYTES_PER_STEP = 16 };

struct scrap {
    struct scrap *next;
    size_t used;
    size_t size;
    max_align_t bytes[];
};

static void free_scraps(struct work *work)
{
    while (work->scraps) {
        struct scrap *next = work->scraps->next;

        free(work->scraps);
        work->scraps = next;
    }
}

int32_t work_run(struct work *work, int64_t steps, void (*job)(void *), void *context,
                 struct tenon_error *err)
{
    work->err = err;
    work->steps_left = steps;
    work->depth = 0;

    if (setjmp(work->escape) != 0) {
        free_scraps(work);
        return work->err->status;
    }

    job(context);
    free_scraps(work);
    return TENON_OK;
}

void work_fail(struct work *work, int32_t status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(work->err->message, sizeof work->err->message, format, arguments);
    va_end(arguments);

    work->err->status = status;
    longjmp(work->escape, 1);
}

void work_descend(struct work *work)
{
    if (++work->depth > MAX_DEPTH)
        work_fail(work, TENON_ELIMIT, "the constraint nests more than %d deep", MAX_DEPTH);
    work_spend(work, 1);
}

void work_ascend(struct work *work)
{
    work->depth--;
}

void *work_resize(struct work *work, void *memory, size_t size)
{
    void *resized = realloc(memory, size ? size : 1);

    if (!resized)
        work_fail(work, TENON_ENOMEM, "out of memory");
    return resized;
}

void *work_scrap(struct work *work, size_t size)
{
    size = (size + sizeof(max_align_t) - 1) / sizeof(max_align_t) * sizeof(max_align_t);
    work_spend(work, (int64_t)(size / BYTES_PER_STEP));

    if (!work->scraps || size > work->scraps->size - work->scraps->used) {
        size_t room = size > SCRAP_BYTES ? size : SCRAP_BYTES;
        struct scrap *scrap = work_resize(work, NULL, sizeof *scrap + room);

        *scrap = (struct scrap){.next = work->scraps, .size = room};
        work->scraps = scrap;
    }

    char *memory = (char *)work->scraps->bytes + work->scraps->used;
    work->scraps->used += size;
    return memset(memory, 0, size);
}

static uint32_t capacity_for(struct work *work, size_t needed)
{
    if (needed > UINT32_MAX / 4)
        work_fail(work, TENON_ENOMEM, "out of memory");
    return greater(8, 2 * (uint32_t)needed);
}

void *work_grow(struct work *work, void *items, size_t item_size, uint32_t *capacity, size_t needed)
{
    uint32_t larger = capacity_for(work, needed);

    items = work_resize(work, items, larger * item_size);
    *capacity = larger;
    return items;
}

void *work_grow_scrap(struct work *work, void *items, size_t item_size, uint32_t *capacity,
                      size_t needed)
{
    uint32_t larger = capacity_for(work, needed);
    void *moved = work_scrap(work, larger * item_size);

    if (items)
        memcpy(moved, items, *capacity * item_size);
    *capacity = larger;
    return moved;
}

void heap_push(struct work *work, id_heap *heap, uint32_t priority, uint32_t id)
{
    uint64_t entry = (uint64_t)priority << 32 | id;
    uint32_t at = heap->len;

    PUSH(work, *heap, entry);
    for (; at > 0 && heap->at[(at - 1) / 2] > entry; at = (at - 1) / 2)
        heap->at[at] = heap->at[(at - 1) / 2];
    heap->at[at] = entry;
}

uint32_t heap_pop(id_heap *heap)
{
    uint32_t id = (uint32_t)heap->at[0];
    uint64_t entry = heap->at[--heap->len];
    uint32_t at = 0;

    for (uint32_t child = 1; child < heap->len; child = 2 * at + 1) {
        if (child + 1 < heap->len && heap->at[child + 1] < heap->at[child])
            child++;
        if (heap->at[child] >= entry)
            break;

        heap->at[at] = heap->at[child];
        at = child;
    }
    heap->at[at] = entry;
    return id;
}
