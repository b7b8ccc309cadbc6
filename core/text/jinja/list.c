#include "text/jinja/list.h"

#include "text/jinja/value.h"

#include <sys/param.h>

enum {
    MIN_ROOM_ITEMS = 4,
    MAX_RANGE_ITEMS = 100000, /* as in Jinja2's sandbox */
};

struct store {
    struct object object;
    size_t capacity;
    struct value items[];
};

struct value list_at(struct value list, size_t index)
{
    ASSERT(index < list.len && list.object);
    if (list.type == VALUE_RANGE) {
        const struct range *range = (const struct range *)list.object;
        struct value item = value_int((int64_t)(range->start + index * (uint64_t)range->step));

        item.origin = list.origin;
        return item;
    }
    return list.object->held[list.start + index];
}

struct value list_shift(struct value *list)
{
    struct value first = list_at(*list, 0);

    list->start++;
    list->len--;
    return first;
}

static void store_push(struct store *store, struct value item)
{
    vm_retain(item);
    store->items[store->object.n_held++] = item;
}

static struct store *make_room(struct vm *vm, struct value *list, size_t more)
{
    struct store *store = (struct store *)list->object;

    vm_step(vm, 1 + more / 4);
    if (store && store->object.n_refs > 0 && list->start + list->len == store->object.n_held &&
        more <= store->capacity - store->object.n_held)
        return store;

    size_t capacity = list->len + more + list->len / 2 + MIN_ROOM_ITEMS;

    vm_step(vm, list->len / 4);
    store = vm_new(vm, sizeof *store, capacity * sizeof(struct value));
    store->object.held = store->items;
    store->capacity = capacity;
    for (size_t i = 0; i < list->len; i++)
        store_push(store, list_at(*list, i));

    list->object = &store->object;
    list->start = 0;
    return store;
}

void list_push(struct vm *vm, struct value *list, struct value item)
{
    store_push(make_room(vm, list, 1), item);
    list->len++;
}

void list_extend(struct vm *vm, struct value *list, struct value more)
{
    if (more.len == 0)
        return;

    struct store *store = make_room(vm, list, more.len);
    for (size_t i = 0; i < more.len; i++)
        store_push(store, list_at(more, i));
    list->len += more.len;
}

void list_push_held(struct vm *vm, struct value *slot, struct value item)
{
    struct value list = *slot;

    list_push(vm, &list, item);
    vm_store(vm, slot, list);
}

void list_set(struct vm *vm, struct value list, size_t index, struct value item)
{
    ASSERT(index < list.len);
    vm_store(vm, &list.object->held[list.start + index], item);
}

struct value list_pair(struct vm *vm, struct value first, struct value second)
{
    struct value pair = {.type = VALUE_TUPLE};

    list_push(vm, &pair, first);
    list_push(vm, &pair, second);
    return pair;
}

struct value list_as(struct vm *vm, struct value list, enum value_type type)
{
    struct value out = LIST_EMPTY;

    if (list.type == VALUE_RANGE)
        list_extend(vm, &out, list);
    else
        out = list;

    out.type = type;
    out.is_group = false;
    return out;
}

struct sort {
    struct object object;
    struct value keys;
    bool reverse;
    uint32_t indexes[];
};

/* Merges from[low..middle] and from[middle..high] into the same place in `to`. */
static void merge(struct vm *vm, const struct sort *sort, const uint32_t *from, uint32_t *to,
                  size_t low, size_t middle, size_t high)
{
    enum order ahead = sort->reverse ? ORDER_GREATER : ORDER_LESS;
    size_t left = low;
    size_t right = middle;

    for (size_t i = low; i < high; i++) {
        bool take_right = left == middle;

        if (left < middle && right < high)
            take_right = value_order(vm, list_at(sort->keys, from[right]),
                                     list_at(sort->keys, from[left])) == ahead;
        to[i] = from[take_right ? right++ : left++];
    }
}

struct value list_sort(struct vm *vm, struct value items, struct value keys, bool reverse)
{
    size_t len = items.len;
    struct sort *sort = vm_new(vm, sizeof *sort, 2 * len * sizeof(uint32_t));
    uint32_t *from = sort->indexes;
    uint32_t *to = from + len;
    struct value sorted = LIST_EMPTY;

    sort->keys = keys;
    sort->reverse = reverse;
    for (uint32_t i = 0; i < len; i++)
        from[i] = i;

    for (size_t width = 1; width < len; width *= 2) {
        uint32_t *merged = to;

        for (size_t low = 0; low < len; low += 2 * width)
            merge(vm, sort, from, to, low, MIN(low + width, len), MIN(low + 2 * width, len));
        to = from;
        from = merged;
    }

    for (size_t i = 0; i < len; i++)
        list_push(vm, &sorted, list_at(items, from[i]));
    return sorted;
}

struct value list_range(struct vm *vm, int64_t start, int64_t stop, int64_t step)
{
    uint64_t len = 0;

    if (step == 0)
        vm_raise(vm, "the step of a range cannot be zero");
    if (step > 0 && start < stop)
        len = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop)
        len = ((uint64_t)start - (uint64_t)stop - 1) / (0 - (uint64_t)step) + 1;
    if (len > MAX_RANGE_ITEMS)
        vm_raise_as(vm, TENON_ELIMIT, "a range has more than %d items", MAX_RANGE_ITEMS);

    struct range *range = vm_new(vm, sizeof *range, 0);
    range->start = start;
    range->stop = stop;
    range->step = step;
    return (struct value){.type = VALUE_RANGE, .len = (uint32_t)len, .object = &range->object};
}

struct value list_cursor(struct vm *vm, struct value items, enum value_type type)
{
    struct cursor *cursor = vm_new(vm, sizeof *cursor, 0);

    cursor->object.held = &cursor->items;
    cursor->object.n_held = 1;
    vm_store(vm, &cursor->items, items);
    return (struct value){.type = type, .object = &cursor->object};
}
