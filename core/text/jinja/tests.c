/* tests.c: what can follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#define TYPE(name) (1 << VALUE_##name)

/* An undefined value has a length and items, and can be called, if only to raise an error. */
enum {
    NUMBERS = TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT),
    SEQUENCES =
        TYPE(UNDEFINED) | TYPE(STRING) | TYPE(LIST) | TYPE(TUPLE) | TYPE(RANGE) | TYPE(DICT),
    ITERABLES = SEQUENCES | TYPE(KEYS) | TYPE(VALUES) | TYPE(ITEMS) | TYPE(GENERATOR) | TYPE(LOOP),
    CALLABLES = TYPE(UNDEFINED) | TYPE(FUNCTION) | TYPE(LOOP),
};

static struct value test_type(struct vm *vm, const struct call *call)
{
    (void)vm;
    return value_bool(call->variant & (1 << call->self.type));
}

static struct value test_bool(struct vm *vm, const struct call *call)
{
    (void)vm;
    return value_bool(call->self.type == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value test_escaped(struct vm *vm, const struct call *call)
{
    (void)vm;
    return value_bool(call->self.is_markup);
}

static struct value test_compare(struct vm *vm, const struct call *call)
{
    return operator_binary(vm, call->variant, call->self, call->args[0]);
}

static struct value test_remainder(struct vm *vm, const struct call *call)
{
    struct value divisor = call->args[0].type == VALUE_ABSENT ? value_int(2) : call->args[0];
    struct value remainder = operator_binary(vm, OP_MODULO, call->self, divisor);

    return value_bool(value_equal(vm, remainder, value_int(call->variant)));
}

static struct value test_case(struct vm *vm, const struct call *call)
{
    return value_bool(unicode_has_case(vm, print_str(vm, call->self), call->variant));
}

static struct value test_same(struct vm *vm, const struct call *call)
{
    struct value left = call->self;
    struct value right = call->args[0];

    if (left.type != right.type || left.type == VALUE_UNDEFINED)
        return value_bool(false);
    if (left.type <= VALUE_STRING)
        return value_bool(value_equal(vm, left, right));
    return value_bool(left.object == right.object && left.start == right.start &&
                      left.len == right.len);
}

static struct value test_filter(struct vm *vm, const struct call *call)
{
    value_need_hashable(vm, call->self);
    return value_bool(builtin_find_filter(call->self));
}

static struct value test_test(struct vm *vm, const struct call *call)
{
    value_need_hashable(vm, call->self);
    return value_bool(builtin_find_test(call->self));
}

const struct builtin value_tests[] = {
    {"defined", test_type, .variant = ~TYPE(UNDEFINED)},
    {"undefined", test_type, .variant = TYPE(UNDEFINED)},
    {"none", test_type, .variant = TYPE(NONE)},
    {"boolean", test_type, .variant = TYPE(BOOL)},
    {"integer", test_type, .variant = TYPE(INT)},
    {"float", test_type, .variant = TYPE(FLOAT)},
    {"number", test_type, .variant = NUMBERS},
    {"string", test_type, .variant = TYPE(STRING)},
    {"mapping", test_type, .variant = TYPE(DICT)},
    {"sequence", test_type, .variant = SEQUENCES},
    {"iterable", test_type, .variant = ITERABLES},
    {"callable", test_type, .variant = CALLABLES},
    {"true", test_bool, .variant = true},
    {"false", test_bool, .variant = false},
    {"escaped", .run = test_escaped},
    {"sameas", test_same, {"other"}, .n_required = 1},
    {"even", test_remainder, .variant = 0},
    {"odd", test_remainder, .variant = 1},
    {"divisibleby", test_remainder, {"num"}, .n_required = 1},
    {"lower", test_case, .variant = CASE_LOWER},
    {"upper", test_case, .variant = CASE_UPPER},
    {"filter", .run = test_filter},
    {"test", .run = test_test},
    {"in", test_compare, {"seq"}, 1, .variant = OP_IN},
    {"==", test_compare, {"other"}, 1, .variant = OP_EQUAL},
    {"eq", test_compare, {"other"}, 1, .variant = OP_EQUAL},
    {"equalto", test_compare, {"other"}, 1, .variant = OP_EQUAL},
    {"!=", test_compare, {"other"}, 1, .variant = OP_NOT_EQUAL},
    {"ne", test_compare, {"other"}, 1, .variant = OP_NOT_EQUAL},
    {"<", test_compare, {"other"}, 1, .variant = OP_LESS},
    {"lt", test_compare, {"other"}, 1, .variant = OP_LESS},
    {"lessthan", test_compare, {"other"}, 1, .variant = OP_LESS},
    {"<=", test_compare, {"other"}, 1, .variant = OP_LESS_EQUAL},
    {"le", test_compare, {"other"}, 1, .variant = OP_LESS_EQUAL},
    {">", test_compare, {"other"}, 1, .variant = OP_GREATER},
    {"gt", test_compare, {"other"}, 1, .variant = OP_GREATER},
    {"greaterthan", test_compare, {"other"}, 1, .variant = OP_GREATER},
    {">=", test_compare, {"other"}, 1, .variant = OP_GREATER_EQUAL},
    {"ge", test_compare, {"other"}, 1, .variant = OP_GREATER_EQUAL},
    {0},
};
