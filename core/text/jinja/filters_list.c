/* filters_list.c: filters on sequences and dicts.
 *
 * Where Jinja2 gives a generator, so do these: it is always true, has no length and is used up as
 * it is read. Its items, though, are worked out at once.
 */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#include <stdlib.h>
#include <string.h>

static struct value generator(struct vm *vm, struct value items)
{
    return list_cursor(vm, list_as(vm, items, VALUE_LIST), VALUE_GENERATOR);
}

static struct value split(struct vm *vm, struct value text, const char *separator)
{
    struct value needle = str_from(vm, separator);
    struct value parts = LIST_EMPTY;
    size_t start = 0;

    for (size_t at; (at = str_find(vm, text, needle, start)) != STR_NOT_FOUND; start = at + 1)
        list_push(vm, &parts, str_slice(text, start, at));
    list_push(vm, &parts, str_slice(text, start, text.len));
    return parts;
}

/* The keys in an `attribute` argument such as "function.name" or "0". None has no keys. */
static struct value parse_path(struct vm *vm, struct value attribute)
{
    struct value path = LIST_EMPTY;

    if (attribute.type != VALUE_STRING) {
        if (value_is_given(attribute))
            list_push(vm, &path, attribute);
        return path;
    }

    struct value parts = split(vm, attribute, ".");
    for (size_t i = 0; i < parts.len; i++) {
        struct value part = list_at(parts, i);
        const char *text = str_terminated(vm, part);
        bool is_index = part.len > 0 && strspn(text, "0123456789") == part.len;

        list_push(vm, &path, is_index ? value_int(strtoll(text, NULL, 10)) : part);
    }
    return path;
}

/* That attribute of each item, with `fallback`, if given, for what is undefined. */
static struct value pluck(struct vm *vm, struct value items, struct value attribute,
                          struct value fallback)
{
    struct value path = parse_path(vm, attribute);
    struct value out = LIST_EMPTY;

    for (size_t i = 0; i < items.len; i++) {
        struct value item = list_at(items, i);

        vm_step(vm, path.len);
        for (size_t j = 0; j < path.len; j++) {
            item = operator_item(vm, item, list_at(path, j));
            if (item.type == VALUE_UNDEFINED && value_is_given(fallback))
                item = fallback;
        }
        list_push(vm, &out, item);
    }
    return out;
}

/* What items are compared by: strings ignore their case unless asked not to. */
static struct value comparable(struct vm *vm, struct value keys, struct value case_sensitive)
{
    struct value out = LIST_EMPTY;

    if (value_is_true(case_sensitive))
        return keys;

    for (size_t i = 0; i < keys.len; i++) {
        struct value key = list_at(keys, i);

        list_push(vm, &out,
                  key.type == VALUE_STRING ? unicode_change_case(vm, key, CASE_LOWER) : key);
    }
    return out;
}

static struct value filter_length(struct vm *vm, const struct call *call)
{
    return value_int((int64_t)value_len(vm, call->self));
}

static struct value filter_list(struct vm *vm, const struct call *call)
{
    return list_as(vm, value_items(vm, call->self), VALUE_LIST);
}

static struct value filter_first(struct vm *vm, const struct call *call)
{
    if (call->self.type == VALUE_STRING && !call->self.is_markup)
        return operator_item(vm, call->self, value_int(0));

    struct value items = value_items(vm, call->self);
    if (items.len == 0)
        return value_undefined(ABSENT);

    /* A generator keeps the rest. */
    if (call->self.type == VALUE_GENERATOR)
        ((struct cursor *)call->self.object)->position -= items.len - 1;
    return list_at(items, 0);
}

static struct value filter_last(struct vm *vm, const struct call *call)
{
    if (call->self.type == VALUE_STRING)
        return operator_item(vm, call->self, value_int(-1));
    if (call->self.type == VALUE_GENERATOR)
        vm_raise(vm, "a generator has no last item: put |list before |last");

    struct value items = value_items(vm, call->self);
    return items.len > 0 ? list_at(items, items.len - 1) : value_undefined(ABSENT);
}

static struct value filter_reverse(struct vm *vm, const struct call *call)
{
    if (call->self.type == VALUE_STRING)
        return operator_slice(vm, call->self, ABSENT, ABSENT, value_int(-1));

    struct value items = operator_slice(vm, filter_list(vm, call), ABSENT, ABSENT, value_int(-1));
    return call->self.type == VALUE_GENERATOR ? items : generator(vm, items);
}

static struct value filter_items(struct vm *vm, const struct call *call)
{
    if (call->self.type == VALUE_UNDEFINED)
        return generator(vm, LIST_EMPTY);
    if (call->self.type != VALUE_DICT)
        vm_raise(vm, "items needs a dict, not %s", value_type_name(call->self));
    return generator(vm, dict_view(vm, call->self, VALUE_ITEMS));
}

static struct value filter_join(struct vm *vm, const struct call *call)
{
    struct value items = pluck(vm, value_items(vm, call->self), call->args[1], ABSENT);
    struct value separator =
        call->args[0].type == VALUE_ABSENT ? STR_EMPTY : print_str(vm, call->args[0]);
    struct value texts = LIST_EMPTY;

    for (size_t i = 0; i < items.len; i++)
        list_push(vm, &texts, print_str(vm, list_at(items, i)));

    separator.is_markup = false;
    return builtin_join(vm, separator, texts);
}

static struct value filter_sum(struct vm *vm, const struct call *call)
{
    struct value items = pluck(vm, value_items(vm, call->self), call->args[0], ABSENT);
    struct value sum = call->args[1].type == VALUE_ABSENT ? value_int(0) : call->args[1];

    if (sum.type == VALUE_STRING)
        vm_raise(vm, "sum cannot add strings: use join");
    for (size_t i = 0; i < items.len; i++)
        sum = operator_binary(vm, OP_ADD, sum, list_at(items, i));
    return sum;
}

/* min and max */
static struct value filter_extreme(struct vm *vm, const struct call *call)
{
    struct value items = value_items(vm, call->self);
    struct value keys = comparable(vm, pluck(vm, items, call->args[1], ABSENT), call->args[0]);
    size_t best = 0;

    for (size_t i = 1; i < items.len; i++) {
        if (value_order(vm, list_at(keys, i), list_at(keys, best)) == (enum order)call->variant)
            best = i;
    }
    return items.len > 0 ? list_at(items, best) : value_undefined(ABSENT);
}

static struct value filter_unique(struct vm *vm, const struct call *call)
{
    struct value items = value_items(vm, call->self);
    struct value keys = comparable(vm, pluck(vm, items, call->args[1], ABSENT), call->args[0]);
    struct value seen = dict_new(vm);

    for (size_t i = 0; i < items.len; i++) {
        if (!value_contains(vm, seen, list_at(keys, i)))
            dict_set(vm, seen, list_at(keys, i), list_at(items, i));
    }
    return generator(vm, dict_view(vm, seen, VALUE_VALUES));
}

/* The attribute may be several, with commas, so each key is a list. */
static struct value filter_sort(struct vm *vm, const struct call *call)
{
    struct value items = value_items(vm, call->self);
    struct value attributes = LIST_EMPTY;
    struct value columns = LIST_EMPTY;
    struct value keys = LIST_EMPTY;

    if (call->args[2].type == VALUE_STRING)
        attributes = split(vm, call->args[2], ",");
    else
        list_push(vm, &attributes, call->args[2]);

    for (size_t j = 0; j < attributes.len; j++) {
        struct value column = pluck(vm, items, list_at(attributes, j), ABSENT);

        list_push(vm, &columns, comparable(vm, column, call->args[1]));
    }

    for (size_t i = 0; i < items.len; i++) {
        struct value key = LIST_EMPTY;

        for (size_t j = 0; j < columns.len; j++)
            list_push(vm, &key, list_at(list_at(columns, j), i));
        list_push(vm, &keys, key);
    }
    return list_sort(vm, items, keys, value_is_true(call->args[0]));
}

static struct value filter_dictsort(struct vm *vm, const struct call *call)
{
    struct value by = call->args[1];

    value_need_defined(vm, call->self);
    if (call->self.type != VALUE_DICT)
        vm_raise(vm, "dictsort needs a dict, not %s", value_type_name(call->self));
    if (by.type != VALUE_ABSENT && !str_is(by, "key") && !str_is(by, "value"))
        vm_raise(vm, "dictsort sorts by 'key' or by 'value'");

    struct value keys = dict_view(vm, call->self, str_is(by, "value") ? VALUE_VALUES : VALUE_KEYS);
    return list_sort(vm, dict_view(vm, call->self, VALUE_ITEMS),
                     comparable(vm, keys, call->args[0]), value_is_true(call->args[2]));
}

static struct value window(struct vm *vm, struct value list, int64_t start, int64_t stop)
{
    return operator_slice(vm, list, value_int(start), value_int(stop), ABSENT);
}

static struct value filter_groupby(struct vm *vm, const struct call *call)
{
    struct value items = value_items(vm, call->self);
    struct value names = pluck(vm, items, call->args[0], call->args[1]);
    struct value keys = comparable(vm, names, call->args[2]);
    struct value groups = LIST_EMPTY;

    items = list_sort(vm, items, keys, false);
    names = list_sort(vm, names, keys, false);
    keys = list_sort(vm, keys, keys, false);

    for (uint32_t start = 0, end = 1; start < items.len; start = end++) {
        while (end < items.len && value_equal(vm, list_at(keys, start), list_at(keys, end)))
            end++;

        struct value group = list_pair(vm, list_at(names, start), window(vm, items, start, end));
        group.is_group = true;
        list_push(vm, &groups, group);
    }
    return groups;
}

/* Rows of a given length. */
static struct value filter_batch(struct vm *vm, const struct call *call)
{
    struct value items = filter_list(vm, call);
    int64_t row_len = value_need_integer(vm, call->args[0]);
    struct value rows = LIST_EMPTY;

    if (row_len < 1 || row_len > UINT32_MAX)
        vm_raise(vm, "the length of a batch is out of range");

    for (int64_t start = 0; start < items.len; start += row_len) {
        struct value row = window(vm, items, start, start + row_len);

        while (value_is_given(call->args[1]) && row.len < row_len)
            list_push(vm, &row, call->args[1]);
        list_push(vm, &rows, row);
    }
    return generator(vm, rows);
}

/* A given number of columns, the longer ones first. */
static struct value filter_slice(struct vm *vm, const struct call *call)
{
    struct value items = filter_list(vm, call);
    int64_t n_columns = value_need_integer(vm, call->args[0]);
    struct value columns = LIST_EMPTY;
    int64_t start = 0;

    if (n_columns == 0)
        vm_raise(vm, "slice needs at least one column");

    for (int64_t i = 0; i < n_columns; i++) {
        bool is_longer = i < items.len % n_columns;
        int64_t stop = start + items.len / n_columns + is_longer;
        struct value column = window(vm, items, start, stop);

        if (!is_longer && value_is_given(call->args[1]))
            list_push(vm, &column, call->args[1]);
        list_push(vm, &columns, column);
        start = stop;
    }
    return generator(vm, columns);
}

static struct value take_first(struct vm *vm, struct arguments *arguments, const char *what)
{
    if (arguments->positional.len == 0)
        vm_raise(vm, "the name of %s is missing", what);

    return list_shift(&arguments->positional);
}

/* Each item through the filter or test that the first argument names. */
static struct value apply_named(struct vm *vm, struct value items, struct arguments arguments,
                                bool is_test)
{
    struct value name = print_str(vm, take_first(vm, &arguments, "a filter"));
    const struct builtin *builtin = is_test ? builtin_find_test(name) : builtin_find_filter(name);
    struct value out = LIST_EMPTY;

    if (!builtin && items.len > 0)
        builtin_raise_unknown(vm, name, is_test);
    for (size_t i = 0; i < items.len; i++)
        list_push(vm, &out, builtin_call(vm, builtin, list_at(items, i), &arguments));
    return out;
}

static struct value filter_map(struct vm *vm, const struct call *call)
{
    if (!value_is_true(call->self))
        return generator(vm, LIST_EMPTY);

    struct value items = value_items(vm, call->self);
    struct value attribute = dict_get(vm, call->keywords, str_from(vm, "attribute"));
    struct value fallback = dict_get(vm, call->keywords, str_from(vm, "default"));

    if (call->rest.len > 0 || attribute.type == VALUE_ABSENT)
        return generator(
            vm, apply_named(vm, items, (struct arguments){call->rest, call->keywords}, false));

    if (dict_len(call->keywords) > (fallback.type == VALUE_ABSENT ? 1 : 2))
        vm_raise(vm, "beside 'attribute', map takes only 'default'");
    return generator(vm, pluck(vm, items, attribute, fallback));
}

enum { SELECT = 0, REJECT = 1, BY_ATTRIBUTE = 2 };

static struct value filter_select(struct vm *vm, const struct call *call)
{
    struct arguments arguments = {call->rest, call->keywords};
    struct value out = LIST_EMPTY;

    if (!value_is_true(call->self))
        return generator(vm, out);

    struct value items = value_items(vm, call->self);
    struct value verdicts = items;

    if (call->variant & BY_ATTRIBUTE)
        verdicts = pluck(vm, items, take_first(vm, &arguments, "an attribute"), ABSENT);
    if (arguments.positional.len > 0)
        verdicts = apply_named(vm, verdicts, arguments, true);

    vm_step(vm, items.len);
    for (size_t i = 0; i < items.len; i++) {
        if (value_is_true(list_at(verdicts, i)) != (call->variant & REJECT))
            list_push(vm, &out, list_at(items, i));
    }
    return generator(vm, out);
}

#define ANY_ARGUMENTS .takes_rest = true, .takes_keywords = true

const struct builtin list_filters[] = {
    {"batch", filter_batch, {"linecount", "fill_with"}, .n_required = 1},
    {"count", .run = filter_length},
    {"dictsort", filter_dictsort, {"case_sensitive", "by", "reverse"}, .n_required = 0},
    {"first", .run = filter_first},
    {"groupby", filter_groupby, {"attribute", "default", "case_sensitive"}, .n_required = 1},
    {"items", .run = filter_items},
    {"join", filter_join, {"d", "attribute"}, .n_required = 0},
    {"last", .run = filter_last},
    {"length", .run = filter_length},
    {"list", .run = filter_list},
    {"map", filter_map, ANY_ARGUMENTS},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = ORDER_GREATER},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = ORDER_LESS},
    {"reject", filter_select, ANY_ARGUMENTS, .variant = REJECT},
    {"rejectattr", filter_select, ANY_ARGUMENTS, .variant = REJECT | BY_ATTRIBUTE},
    {"reverse", .run = filter_reverse},
    {"select", filter_select, ANY_ARGUMENTS, .variant = SELECT},
    {"selectattr", filter_select, ANY_ARGUMENTS, .variant = SELECT | BY_ATTRIBUTE},
    {"slice", filter_slice, {"slices", "fill_with"}, .n_required = 1},
    {"sort", filter_sort, {"reverse", "case_sensitive", "attribute"}, .n_required = 0},
    {"sum", filter_sum, {"attribute", "start"}, .n_required = 0},
    {"unique", filter_unique, {"case_sensitive", "attribute"}, .n_required = 0},
    {0},
};
