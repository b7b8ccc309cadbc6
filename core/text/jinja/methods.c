/* methods.c: the methods of lists and dicts. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

static struct value method_count(struct vm *vm, const struct call *call)
{
    int64_t count = 0;

    for (size_t i = 0; i < call->self.len; i++)
        count += value_equal(vm, list_at(call->self, i), call->args[0]);
    return value_int(count);
}

static struct value method_index(struct vm *vm, const struct call *call)
{
    struct value list = list_as(vm, call->self, VALUE_LIST);
    struct value part = operator_slice(vm, list, call->args[1], call->args[2], ABSENT);

    for (size_t i = 0; i < part.len; i++) {
        if (value_equal(vm, list_at(part, i), call->args[0]))
            return value_int((int64_t)(part.start - list.start + i));
    }
    vm_raise(vm, "index() did not find the value");
}

/* Nothing can change a list or a dict, so each is its own copy. */
static struct value method_copy(struct vm *vm, const struct call *call)
{
    (void)vm;
    return call->self;
}

const struct builtin list_methods[] = {
    {"copy", .run = method_copy},
    {"count", method_count, {"value"}, .n_required = 1},
    {"index", method_index, {"value", "start", "stop"}, .n_required = 1},
    {.name = "append"},
    {.name = "clear"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "pop"},
    {.name = "remove"},
    {.name = "reverse"},
    {.name = "sort"},
    {0},
};

static struct value method_get(struct vm *vm, const struct call *call)
{
    value_need_hashable(vm, call->args[0]);

    struct value found = dict_get(vm, call->self, call->args[0]);
    if (found.type != VALUE_ABSENT)
        return found;
    return call->args[1].type == VALUE_ABSENT ? NONE : call->args[1];
}

static struct value method_view(struct vm *vm, const struct call *call)
{
    return dict_view(vm, call->self, call->variant);
}

static struct value method_fromkeys(struct vm *vm, const struct call *call)
{
    struct value keys = value_items(vm, call->args[0]);
    struct value dict = dict_new(vm);

    for (size_t i = 0; i < keys.len; i++)
        dict_set(vm, dict, list_at(keys, i), value_is_given(call->args[1]) ? call->args[1] : NONE);
    return dict;
}

const struct builtin dict_methods[] = {
    {"copy", .run = method_copy},
    {"fromkeys", method_fromkeys, {"iterable", "value"}, .n_required = 1},
    {"get", method_get, {"key", "default"}, .n_required = 1},
    {"items", method_view, .variant = VALUE_ITEMS},
    {"keys", method_view, .variant = VALUE_KEYS},
    {"values", method_view, .variant = VALUE_VALUES},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
