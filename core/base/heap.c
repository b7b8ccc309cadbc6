#include "base/heap.h"

#include "base/array.h"
#include "base/error.h"

#include <stdlib.h>

void heap_clear(struct heap *heap)
{
    free(heap->nodes);
    *heap = (struct heap){0};
}

bool heap_reserve(struct heap *heap, size_t count)
{
    return array_reserve(heap->nodes, heap->capacity, count);
}

static bool is_above(const struct heap_node *a, const struct heap_node *b)
{
    return a->major != b->major ? a->major < b->major : a->minor < b->minor;
}

static void put(struct heap *heap, size_t at, struct heap_node *node)
{
    heap->nodes[at] = node;
    node->place = at + 1;
}

/* Moves the hole at `at` up or down to where the node belongs. */
static void settle(struct heap *heap, size_t at, struct heap_node *node)
{
    for (; at > 0 && is_above(node, heap->nodes[(at - 1) / 2]); at = (at - 1) / 2)
        put(heap, at, heap->nodes[(at - 1) / 2]);

    for (size_t child; (child = 2 * at + 1) < heap->len; at = child) {
        if (child + 1 < heap->len && is_above(heap->nodes[child + 1], heap->nodes[child]))
            child++;
        if (!is_above(heap->nodes[child], node))
            break;
        put(heap, at, heap->nodes[child]);
    }
    put(heap, at, node);
}

void heap_push(struct heap *heap, struct heap_node *node)
{
    if (node->place != 0)
        return;

    ASSERT(heap->len < heap->capacity);
    settle(heap, heap->len++, node);
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (node->place == 0)
        return;

    struct heap_node *last = heap->nodes[--heap->len];
    if (last != node)
        settle(heap, node->place - 1, last);
    node->place = 0;
}

void *heap_top(const struct heap *heap)
{
    return heap->len > 0 ? heap->nodes[0]->item : NULL;
}
