/* heap.h: a binary heap of items that embed a heap_node, and so can leave from anywhere in it. */
#ifndef BASE_HEAP_H
#define BASE_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The lowest (major, minor) is at the top. Set them before a push. A zeroed node is in no heap. */
struct heap_node {
    uint64_t major;
    uint64_t minor;
    void *item;
    size_t place; /* its index plus one, or 0 */
};

/* A zeroed heap is empty. */
struct heap {
    struct heap_node **nodes;
    size_t len;
    size_t capacity;
};

void heap_clear(struct heap *heap);

/* Pushing cannot fail, because room is made ahead. False when memory runs out. */
bool heap_reserve(struct heap *heap, size_t count);

/* Each does nothing if the node is already where it is wanted. */
void heap_push(struct heap *heap, struct heap_node *node);
void heap_remove(struct heap *heap, struct heap_node *node);

/* The top node's item, or NULL. */
void *heap_top(const struct heap *heap);

#endif
