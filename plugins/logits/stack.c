#include "stack.h"

#include <stdlib.h>
#include <string.h>

bool stack_push(struct stack *stack, const void *items, uint32_t count, size_t item_bytes)
{
    uint64_t needed = (uint64_t)stack->len + count;

    if (count == 0)
        return true;

    if (needed > stack->capacity) {
        uint64_t capacity = needed + needed / 2 + 16;
        void *grown = capacity <= UINT32_MAX ? realloc(stack->items, capacity * item_bytes) : NULL;

        if (!grown)
            return false;
        stack->items = grown;
        stack->capacity = (uint32_t)capacity;
    }

    memcpy((char *)stack->items + stack->len * item_bytes, items, count * item_bytes);
    stack->len += count;
    return true;
}

bool stack_copy(struct stack *copy, const struct stack *stack, size_t item_bytes)
{
    *copy = (struct stack){0};
    return stack_push(copy, stack->items, stack->len, item_bytes);
}

void stack_clear(struct stack *stack)
{
    free(stack->items);
    *stack = (struct stack){0};
}
