#include "base/array.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_CAPACITY = 8 };

bool array_grow(void *items_pointer, size_t *capacity, size_t count, size_t item_bytes)
{
    size_t wanted = *capacity < SIZE_MAX / 2 ? *capacity * 2 : count;
    void *items;

    if (wanted < count)
        wanted = count;
    if (wanted < MIN_CAPACITY)
        wanted = MIN_CAPACITY;

    memcpy(&items, items_pointer, sizeof items);
    items = reallocarray(items, wanted, item_bytes);
    if (!items)
        return false;

    memcpy(items_pointer, &items, sizeof items);
    *capacity = wanted;
    return true;
}
