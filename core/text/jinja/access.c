/* access.c: attributes, items and slices. */
#include "text/jinja/builtins.h"
#include "text/jinja/eval.h"
#include "text/jinja/operators.h"

struct value operator_getattr(struct vm *vm, struct value object, struct value name)
{
    value_need_defined(vm, object);

    /* A macro that runs later in this statement may overwrite the attribute. */
    if (object.type == VALUE_NAMESPACE)
        return vm_keep(vm, dict_get(vm, object, name));

    const struct builtin *method = builtin_find_method(object, name);
    if (method)
        return method->run ? function_bind(vm, method, object) : value_undefined(name);

    if (object.type == VALUE_LOOP)
        return loop_attribute(vm, object, name);
    if (object.is_group && (str_is(name, "grouper") || str_is(name, "list")))
        return list_at(object, str_is(name, "list"));
    if (object.type == VALUE_CYCLER && str_is(name, "current")) {
        const struct cursor *cursor = (const struct cursor *)object.object;

        return list_at(cursor->items, cursor->position);
    }
    return ABSENT;
}

static struct value char_at(struct vm *vm, struct value string, int64_t index)
{
    size_t start = str_offset(vm, string, index);
    size_t end = start;

    if (start == string.len ||
        (start == 0 && index < 0 && (int64_t)str_count_chars(vm, string) + index < 0))
        return ABSENT;

    str_next(string, &end);
    return str_slice(string, start, end);
}

static bool is_indexed(struct value value)
{
    return value.type == VALUE_STRING || value.type == VALUE_RANGE || value_is_list_or_tuple(value);
}

static struct value find_item(struct vm *vm, struct value object, struct value key)
{
    if (object.type == VALUE_DICT)
        return dict_get(vm, object, key);
    if (!is_indexed(object) || !value_is_integer(key))
        return ABSENT;
    if (object.type == VALUE_STRING)
        return char_at(vm, object, key.integer);

    int64_t index = key.integer < 0 ? key.integer + object.len : key.integer;
    return index >= 0 && index < object.len ? list_at(object, (size_t)index) : ABSENT;
}

struct value operator_attribute(struct vm *vm, struct value object, struct value name)
{
    struct value found = operator_getattr(vm, object, name);

    if (found.type == VALUE_ABSENT)
        found = find_item(vm, object, name);
    return found.type == VALUE_ABSENT ? value_undefined(name) : found;
}

struct value operator_item(struct vm *vm, struct value object, struct value key)
{
    value_need_defined(vm, object);

    struct value found = find_item(vm, object, key);
    if (found.type == VALUE_ABSENT && key.type == VALUE_STRING)
        found = operator_getattr(vm, object, key);
    return found.type == VALUE_ABSENT ? value_undefined(key) : found;
}

/* An end of a slice, brought into 0 to len, or into -1 to len - 1 when going backwards. */
static int64_t clamp_index(int64_t index, int64_t len, bool backwards)
{
    if (index < 0)
        return index + len < 0 ? -backwards : index + len;
    return index >= len ? len - backwards : index;
}

static struct value slice_list(struct vm *vm, struct value list, int64_t start, int64_t stop,
                               int64_t step)
{
    struct value out = {.type = list.type};

    start = clamp_index(start, list.len, step < 0);
    stop = clamp_index(stop, list.len, step < 0);

    if (step == 1) {
        list.start += (uint32_t)start;
        list.len = stop > start ? (uint32_t)(stop - start) : 0;
        return list;
    }

    /* A longer step takes one item all the same, and this one cannot overflow. */
    step = step > UINT32_MAX             ? UINT32_MAX
           : step < -(int64_t)UINT32_MAX ? -(int64_t)UINT32_MAX
                                         : step;
    for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step)
        list_push(vm, &out, list_at(list, (size_t)i));
    return out;
}

static struct value slice_string(struct vm *vm, struct value string, int64_t start, int64_t stop,
                                 int64_t step)
{
    struct value out = {.type = VALUE_STRING, .is_markup = string.is_markup};

    if (step == 1) {
        size_t from = str_offset(vm, string, start);
        size_t to = str_offset(vm, string, stop);

        return str_slice(string, from, to > from ? to : from);
    }

    struct value chars = slice_list(vm, value_items(vm, string), start, stop, step);
    for (size_t i = 0; i < chars.len; i++)
        str_append(vm, &out, list_at(chars, i));
    return out;
}

struct value operator_slice(struct vm *vm, struct value object, struct value start,
                            struct value stop, struct value step)
{
    value_need_defined(vm, object);
    if (!is_indexed(object))
        vm_raise(vm, "%s cannot be sliced", value_type_name(object));

    int64_t by = value_integer_or(vm, step, 1);
    int64_t from = value_integer_or(vm, start, by < 0 ? INT64_MAX : 0);
    int64_t to = value_integer_or(vm, stop, by < 0 ? INT64_MIN : INT64_MAX);

    if (by == 0)
        vm_raise(vm, "the step of a slice cannot be zero");
    if (object.type == VALUE_STRING)
        return slice_string(vm, object, from, to, by);

    enum value_type type = object.type == VALUE_TUPLE ? VALUE_TUPLE : VALUE_LIST;
    return slice_list(vm, list_as(vm, object, type), from, to, by);
}
