/* operators.c: arithmetic and comparison. */
#include "text/jinja/operators.h"

#include "text/jinja/print.h"

#include <math.h>

const char *operator_spelling(enum op op)
{
    static const char *const spellings[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                            "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

    return spellings[op];
}

static _Noreturn void raise_overflow(struct vm *vm)
{
    vm_raise_as(vm, TENON_ELIMIT, "an integer needs more than 64 bits");
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Division rounds down, so a remainder has the sign of the divisor. */
static int64_t integer_arithmetic(struct vm *vm, enum op op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow = false;

    if (op == OP_ADD)
        overflow = __builtin_add_overflow(a, b, &result);
    else if (op == OP_SUBTRACT)
        overflow = __builtin_sub_overflow(a, b, &result);
    else if (op == OP_MULTIPLY || (op == OP_FLOOR_DIVIDE && b == -1))
        overflow = __builtin_mul_overflow(a, b, &result);
    else if (op == OP_POWER)
        overflow = power_overflows(a, b, &result);
    else if (b == 0)
        vm_raise(vm, "division by zero");
    else if (op == OP_FLOOR_DIVIDE)
        result = a / b - (a % b != 0 && (a < 0) != (b < 0));
    else if (b != -1)
        result = a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);

    if (overflow)
        raise_overflow(vm);
    return result;
}

static double float_arithmetic(struct vm *vm, enum op op, double a, double b)
{
    if (op == OP_ADD)
        return a + b;
    if (op == OP_SUBTRACT)
        return a - b;
    if (op == OP_MULTIPLY)
        return a * b;
    if (op == OP_POWER) {
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            vm_raise(vm, "the power is not a finite number");
        return pow(a, b);
    }

    if (b == 0)
        vm_raise(vm, "division by zero");
    if (op == OP_DIVIDE)
        return a / b;

    double remainder = fmod(a, b);
    bool wraps = remainder != 0 && (remainder < 0) != (b < 0);
    double quotient = round((a - remainder) / b - wraps);

    if (op == OP_MODULO)
        return copysign(wraps ? remainder + b : remainder, b);
    return quotient != 0 ? quotient : copysign(0, a / b);
}

static struct value arithmetic(struct vm *vm, enum op op, struct value left, struct value right)
{
    struct value result;

    if (value_is_integer(left) && value_is_integer(right) && op != OP_DIVIDE &&
        !(op == OP_POWER && right.integer < 0))
        result = value_int(integer_arithmetic(vm, op, left.integer, right.integer));
    else
        result = value_float(float_arithmetic(vm, op, value_real(left), value_real(right)));

    /* Origins are in order of trust. */
    result.origin = left.origin < right.origin ? left.origin : right.origin;
    return result;
}

static struct value add_strings(struct vm *vm, struct value left, struct value right)
{
    if (!left.is_markup && !right.is_markup)
        return str_concat(vm, left, right);

    struct value sum = str_concat(vm, print_escaped(vm, left), print_escaped(vm, right));
    sum.is_markup = true;
    return sum;
}

static bool is_repeatable(struct value value)
{
    return value.type == VALUE_STRING || value_is_list_or_tuple(value);
}

static struct value repeat(struct vm *vm, struct value value, int64_t count)
{
    struct value out = {.type = value.type, .is_markup = value.is_markup};

    if (value.type == VALUE_STRING) {
        str_append_repeated(vm, &out, value, count);
        return out;
    }
    for (int64_t i = 0; i < count && value.len > 0; i++)
        list_extend(vm, &out, value);
    return out;
}

static bool compare(struct vm *vm, enum op op, struct value left, struct value right)
{
    if (op == OP_EQUAL || op == OP_NOT_EQUAL)
        return value_equal(vm, left, right) == (op == OP_EQUAL);
    if (op == OP_IN || op == OP_NOT_IN)
        return value_contains(vm, right, left) == (op == OP_IN);

    enum order order = value_order(vm, left, right);
    if (order == ORDER_EQUAL)
        return op == OP_LESS_EQUAL || op == OP_GREATER_EQUAL;
    return order == (op == OP_LESS || op == OP_LESS_EQUAL ? ORDER_LESS : ORDER_GREATER);
}

struct value operator_binary(struct vm *vm, enum op op, struct value left, struct value right)
{
    if (op >= OP_EQUAL)
        return value_bool(compare(vm, op, left, right));
    if (op == OP_CONCAT)
        return str_concat(vm, print_str(vm, left), print_str(vm, right));
    if (value_is_number(left) && value_is_number(right))
        return arithmetic(vm, op, left, right);

    if (op == OP_ADD && left.type == VALUE_STRING && right.type == VALUE_STRING)
        return add_strings(vm, left, right);
    if (op == OP_ADD && value_is_list_or_tuple(left) && left.type == right.type) {
        list_extend(vm, &left, right);
        return list_as(vm, left, left.type);
    }

    if (op == OP_MULTIPLY && is_repeatable(left) && value_is_integer(right))
        return repeat(vm, left, right.integer);
    if (op == OP_MULTIPLY && value_is_integer(left) && is_repeatable(right))
        return repeat(vm, right, left.integer);
    if (op == OP_MODULO && left.type == VALUE_STRING)
        return print_percent(vm, left, right);

    value_need_defined(vm, left);
    value_need_defined(vm, right);
    vm_raise(vm, "cannot apply %s to %s and %s", operator_spelling(op), value_type_name(left),
             value_type_name(right));
}

struct value operator_unary(struct vm *vm, enum op op, struct value operand)
{
    struct value sign = value_int(op == OP_SUBTRACT ? -1 : 1);

    value_need_defined(vm, operand);
    if (!value_is_number(operand))
        vm_raise(vm, "cannot apply %s to %s", operator_spelling(op), value_type_name(operand));

    sign.origin = operand.origin;
    return arithmetic(vm, OP_MULTIPLY, sign, operand);
}

struct value operator_truncate(struct vm *vm, struct value number)
{
    if (!(number.real >= -0x1p63 && number.real < 0x1p63))
        raise_overflow(vm);

    number.type = VALUE_INT;
    number.integer = (int64_t)number.real;
    return number;
}
