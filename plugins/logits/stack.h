/* stack.h: a growing array of one type, which its user knows. */
#ifndef LOGITS_STACK_H
#define LOGITS_STACK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed one is empty. */
struct stack {
    void *items;
    uint32_t len;
    uint32_t capacity;
};

/* False when memory runs out. */
bool stack_push(struct stack *stack, const void *items, uint32_t count, size_t item_bytes);

/* Overwrites *copy, which can be cleared either way. */
bool stack_copy(struct stack *copy, const struct stack *stack, size_t item_bytes);
void stack_clear(struct stack *stack);

#endif
