/* list.h: lists, tuples, ranges and generators.
 *
 * Like strings, lists are windows on a shared store, and grow in place at its end.
 */
#ifndef TEXT_JINJA_LIST_H
#define TEXT_JINJA_LIST_H

#include "text/jinja/vm.h"

#define LIST_EMPTY ((struct value){.type = VALUE_LIST})

struct range {
    struct object object;
    int64_t start;
    int64_t stop;
    int64_t step;
};

/* A place in a list: the state of a generator, a cycler or a joiner. */
struct cursor {
    struct object object;
    struct value items;
    uint32_t position;
};

/* The functions that only read also take ranges and a dict's views. */
struct value list_at(struct value list, size_t index);
/* Takes the first item out of the window, of a list or a tuple that is not empty. */
struct value list_shift(struct value *list);

void list_push(struct vm *vm, struct value *list, struct value item);
void list_extend(struct vm *vm, struct value *list, struct value more);

/* For a list in a slot that holds a reference. */
void list_push_held(struct vm *vm, struct value *slot, struct value item);

/* Only for a list whose store nothing shares. */
void list_set(struct vm *vm, struct value list, size_t index, struct value item);

struct value list_pair(struct vm *vm, struct value first, struct value second);

/* The same items as another type. A range is written out. */
struct value list_as(struct vm *vm, struct value list, enum value_type type);

/* The items in the order of their keys, which is a list as long. The sort is stable. */
struct value list_sort(struct vm *vm, struct value items, struct value keys, bool reverse);

struct value list_range(struct vm *vm, int64_t start, int64_t stop, int64_t step);
struct value list_cursor(struct vm *vm, struct value items, enum value_type type);

#endif
