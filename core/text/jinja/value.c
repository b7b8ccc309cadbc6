#include "text/jinja/value.h"

#include <math.h>
#include <string.h>

static const char *const type_names[] = {
    [VALUE_ABSENT] = "nothing",     [VALUE_NONE] = "NoneType",
    [VALUE_BOOL] = "bool",          [VALUE_INT] = "int",
    [VALUE_FLOAT] = "float",        [VALUE_UNDEFINED] = "Undefined",
    [VALUE_STRING] = "str",         [VALUE_LIST] = "list",
    [VALUE_TUPLE] = "tuple",        [VALUE_KEYS] = "dict_keys",
    [VALUE_VALUES] = "dict_values", [VALUE_ITEMS] = "dict_items",
    [VALUE_RANGE] = "range",        [VALUE_GENERATOR] = "generator",
    [VALUE_DICT] = "dict",          [VALUE_NAMESPACE] = "Namespace",
    [VALUE_FUNCTION] = "function",  [VALUE_LOOP] = "LoopContext",
    [VALUE_CYCLER] = "Cycler",      [VALUE_INTERNAL] = "object",
};

const char *value_type_name(struct value value)
{
    return type_names[value.type];
}

struct value value_undefined(struct value name)
{
    struct value undefined = name.type == VALUE_STRING ? name : STR_EMPTY;

    undefined.type = VALUE_UNDEFINED;
    undefined.is_markup = false;
    return undefined;
}

void value_need_defined(struct vm *vm, struct value value)
{
    if (value.type == VALUE_UNDEFINED && value.len > 0)
        vm_raise(vm, "'%.*s' is undefined", STR_FORMAT(value));
    if (value.type == VALUE_UNDEFINED)
        vm_raise(vm, "the value is undefined");
}

void value_need_hashable(struct vm *vm, struct value value)
{
    if (value.type == VALUE_LIST || value.type == VALUE_DICT || value.type == VALUE_KEYS ||
        value.type == VALUE_ITEMS)
        vm_raise(vm, "a %s cannot be a key", value_type_name(value));

    if (value.type == VALUE_TUPLE) {
        vm_enter(vm);
        vm_step(vm, value.len);
        for (size_t i = 0; i < value.len; i++)
            value_need_hashable(vm, list_at(value, i));
        vm_leave(vm);
    }
}

int64_t value_need_integer(struct vm *vm, struct value value)
{
    value_need_defined(vm, value);
    if (!value_is_integer(value))
        vm_raise(vm, "expected an integer, not %s", value_type_name(value));
    return value.integer;
}

struct value value_need_string(struct vm *vm, struct value value)
{
    value_need_defined(vm, value);
    if (value.type != VALUE_STRING)
        vm_raise(vm, "expected a string, not %s", value_type_name(value));
    return value;
}

int64_t value_integer_or(struct vm *vm, struct value value, int64_t fallback)
{
    return value_is_given(value) ? value_need_integer(vm, value) : fallback;
}

/* Whether list_at() reads it. */
static bool is_listed(struct value value)
{
    return value.type >= VALUE_LIST && value.type <= VALUE_RANGE;
}

bool value_is_true(struct value value)
{
    if (value_is_number(value))
        return value_real(value) != 0;
    if (value.type == VALUE_STRING || is_listed(value))
        return value.len > 0;
    if (value.type == VALUE_DICT)
        return dict_len(value) > 0;
    return value_is_given(value) && value.type != VALUE_UNDEFINED;
}

bool value_is_iterable(struct value value)
{
    return value.type >= VALUE_UNDEFINED && value.type <= VALUE_DICT;
}

static enum order order_numbers(struct value left, struct value right)
{
    if (value_is_integer(left) && value_is_integer(right)) {
        if (left.integer == right.integer)
            return ORDER_EQUAL;
        return left.integer < right.integer ? ORDER_LESS : ORDER_GREATER;
    }

    /* A long double holds either kind exactly. */
    long double a = left.type == VALUE_FLOAT ? left.real : (long double)left.integer;
    long double b = right.type == VALUE_FLOAT ? right.real : (long double)right.integer;

    if (isunordered(a, b))
        return ORDER_NONE;
    if (a == b)
        return ORDER_EQUAL;
    return a < b ? ORDER_LESS : ORDER_GREATER;
}

/* How many items at the start of two lists are equal. */
static size_t count_equal(struct vm *vm, struct value left, struct value right)
{
    size_t i = 0;

    vm_enter(vm);
    while (i < left.len && i < right.len && value_equal(vm, list_at(left, i), list_at(right, i)))
        i++;
    vm_leave(vm);
    return i;
}

static bool dicts_equal(struct vm *vm, struct value left, struct value right)
{
    bool equal = dict_len(left) == dict_len(right);

    vm_enter(vm);
    for (size_t i = 0; equal && i < dict_len(left); i++)
        equal = value_equal(vm, dict_value_at(left, i), dict_get(vm, right, dict_key_at(left, i)));
    vm_leave(vm);
    return equal;
}

static bool sets_equal(struct vm *vm, struct value left, struct value right)
{
    bool equal = left.len == right.len;

    vm_enter(vm);
    for (size_t i = 0; equal && i < left.len; i++)
        equal = value_contains(vm, right, list_at(left, i));
    vm_leave(vm);
    return equal;
}

bool value_equal(struct vm *vm, struct value left, struct value right)
{
    vm_step(vm, 1);
    if (value_is_number(left) && value_is_number(right))
        return order_numbers(left, right) == ORDER_EQUAL;
    if (left.type != right.type)
        return false;

    switch (left.type) {
    case VALUE_NONE:
    case VALUE_UNDEFINED:
        return true;
    case VALUE_STRING:
        if (left.len != right.len)
            return false;
        vm_step(vm, left.len / VM_BYTES_PER_STEP);
        return memcmp(str_bytes(left), str_bytes(right), left.len) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return left.len == right.len && count_equal(vm, left, right) == left.len;
    case VALUE_KEYS:
    case VALUE_ITEMS:
        return sets_equal(vm, left, right);
    case VALUE_DICT:
        return left.object == right.object || dicts_equal(vm, left, right);
    default:
        return left.object == right.object;
    }
}

enum order value_order(struct vm *vm, struct value left, struct value right)
{
    vm_step(vm, 1);
    if (value_is_number(left) && value_is_number(right))
        return order_numbers(left, right);

    if (left.type == VALUE_STRING && right.type == VALUE_STRING) {
        /* UTF-8 sorts as its code points do. */
        size_t len = left.len < right.len ? left.len : right.len;
        int difference = memcmp(str_bytes(left), str_bytes(right), len);

        vm_step_bytes(vm, len);
        if (difference != 0)
            return difference < 0 ? ORDER_LESS : ORDER_GREATER;
    } else if (value_is_list_or_tuple(left) && left.type == right.type) {
        size_t i = count_equal(vm, left, right);

        if (i < left.len && i < right.len) {
            vm_enter(vm);
            enum order order = value_order(vm, list_at(left, i), list_at(right, i));
            vm_leave(vm);
            return order;
        }
    } else {
        value_need_defined(vm, left);
        value_need_defined(vm, right);
        vm_raise(vm, "cannot order %s and %s", value_type_name(left), value_type_name(right));
    }
    return order_numbers(value_int(left.len), value_int(right.len));
}

bool value_contains(struct vm *vm, struct value container, struct value item)
{
    if (container.type == VALUE_STRING)
        return str_find(vm, container, value_need_string(vm, item), 0) != STR_NOT_FOUND;

    if (container.type == VALUE_DICT) {
        value_need_hashable(vm, item);
        return dict_get(vm, container, item).type != VALUE_ABSENT;
    }

    struct value items = value_items(vm, container);
    for (uint32_t i = 0; i < items.len; i++) {
        if (!value_equal(vm, list_at(items, i), item))
            continue;

        /* A generator is used up only as far as the match. */
        if (container.type == VALUE_GENERATOR)
            ((struct cursor *)container.object)->position -= items.len - i - 1;
        return true;
    }
    return false;
}

size_t value_len(struct vm *vm, struct value value)
{
    if (value.type == VALUE_STRING)
        return str_count_chars(vm, value);
    if (value.type == VALUE_DICT)
        return dict_len(value);
    if (value.type == VALUE_UNDEFINED)
        return 0;
    if (!is_listed(value))
        vm_raise(vm, "%s has no length", value_type_name(value));
    return value.len;
}

struct value value_items(struct vm *vm, struct value value)
{
    struct value items = LIST_EMPTY;

    if (is_listed(value))
        return value;
    if (value.type == VALUE_DICT)
        return dict_view(vm, value, VALUE_KEYS);

    if (value.type == VALUE_STRING) {
        value.is_markup = false;
        for (size_t offset = 0; offset < value.len;) {
            size_t start = offset;

            str_next(value, &offset);
            list_push(vm, &items, str_slice(value, start, offset));
        }
    } else if (value.type == VALUE_GENERATOR) {
        struct cursor *cursor = (struct cursor *)value.object;

        items = cursor->items;
        items.start += cursor->position;
        items.len -= cursor->position;
        cursor->position = cursor->items.len;
    } else if (value.type != VALUE_UNDEFINED) {
        vm_raise(vm, "%s is not iterable", value_type_name(value));
    }
    return items;
}
