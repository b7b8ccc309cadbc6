/* array.h: fixed and growing arrays. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Grows a malloc'd array so that it holds `count` items. On failure it is left as it was. */
#define array_reserve(items, capacity, count)                                                      \
    ((size_t)(count) <= (capacity) ||                                                              \
     array_grow(&(items), &(capacity), (count), sizeof(__typeof__(*(items)))))

bool array_grow(void *items_pointer, size_t *capacity, size_t count, size_t item_bytes);

#endif
