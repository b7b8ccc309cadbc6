/* filters_scalar.c: filters on numbers, and on any one value. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct value filter_default(struct vm *vm, const struct call *call)
{
    (void)vm;
    if (call->self.type != VALUE_UNDEFINED &&
        (value_is_true(call->self) || !value_is_true(call->args[1])))
        return call->self;
    return call->args[0].type == VALUE_ABSENT ? STR_EMPTY : call->args[0];
}

static struct value filter_attr(struct vm *vm, const struct call *call)
{
    struct value found = operator_getattr(vm, call->self, value_need_string(vm, call->args[0]));

    return found.type == VALUE_ABSENT ? value_undefined(call->args[0]) : found;
}

static struct value filter_abs(struct vm *vm, const struct call *call)
{
    bool negative = value_is_number(call->self) && signbit(value_real(call->self));

    return operator_unary(vm, negative ? OP_SUBTRACT : OP_ADD, call->self);
}

/* The text for strtod() or strtoll(), without the spaces and underscores that Python allows, or
 * NULL if it has a character that Python does not. */
static const char *number_text(struct vm *vm, struct value string)
{
    struct value text = str_strip(vm, string, ABSENT, SIDE_BOTH);
    const unsigned char *bytes = (const unsigned char *)str_terminated(vm, text);

    vm_step(vm, text.len);
    for (size_t i = 0; i < text.len; i++) {
        bool is_separator =
            bytes[i] == '_' && i > 0 && isxdigit(bytes[i - 1]) && isxdigit(bytes[i + 1]);

        if (!is_separator && !isalnum(bytes[i]) && !unicode_is_among(bytes[i], "+-."))
            return NULL;
    }
    if (text.len == 0)
        return NULL;
    return str_terminated(vm, str_replace(vm, text, str_from(vm, "_"), STR_EMPTY, -1));
}

/* float(), or VALUE_ABSENT. */
static struct value to_float(struct vm *vm, struct value value)
{
    char *end;

    value_need_defined(vm, value);
    if (value_is_number(value))
        return value_float(value_real(value));

    const char *text = value.type == VALUE_STRING ? number_text(vm, value) : NULL;
    if (!text || strpbrk(text, "xX"))
        return ABSENT;

    double real = strtod(text, &end);
    return *end ? ABSENT : value_float(real);
}

/* int() of a string, or VALUE_ABSENT. */
static struct value parse_integer(struct vm *vm, struct value string, int64_t base)
{
    const char *text = number_text(vm, string);
    char *end;

    if (!text || base < 0 || base == 1 || base > 36)
        return ABSENT;

    bool negative = *text == '-';
    text += negative || *text == '+';

    int letter = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    int prefixed_base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (prefixed_base && (base == 0 || base == prefixed_base)) {
        base = prefixed_base;
        text += 2;
    }

    errno = 0;
    int64_t integer = strtoll(text, &end, base == 0 ? 10 : (int)base);
    if (!isalnum((unsigned char)*text) || *end || errno == ERANGE)
        return ABSENT;
    return value_int(negative ? -integer : integer);
}

static struct value filter_float(struct vm *vm, const struct call *call)
{
    struct value real = to_float(vm, call->self);

    if (real.type != VALUE_ABSENT)
        return real;
    return call->args[0].type == VALUE_ABSENT ? value_float(0) : call->args[0];
}

static struct value filter_int(struct vm *vm, const struct call *call)
{
    struct value number = ABSENT;

    if (value_is_integer(call->self))
        return operator_unary(vm, OP_ADD, call->self);
    if (call->self.type == VALUE_STRING)
        number = parse_integer(vm, call->self, value_integer_or(vm, call->args[1], 10));
    if (number.type != VALUE_ABSENT)
        return number;

    number = to_float(vm, call->self);
    if (number.type != VALUE_ABSENT && isfinite(number.real))
        return operator_truncate(vm, number);
    return call->args[0].type == VALUE_ABSENT ? value_int(0) : call->args[0];
}

/* round(): to the nearest decimal, and to the even one from halfway. */
static struct value round_nearest(struct vm *vm, struct value number, int64_t n_digits)
{
    enum { MAX_DIGITS = 330 }; /* past any double's */
    struct value text = STR_EMPTY;

    if (n_digits < 0) {
        double scale = pow(10, n_digits < -308 ? 308 : (double)-n_digits);
        struct value rounded = value_float(nearbyint(value_real(number) / scale) * scale);

        return number.type == VALUE_FLOAT ? rounded : operator_truncate(vm, rounded);
    }
    if (number.type != VALUE_FLOAT || n_digits > MAX_DIGITS)
        return number;

    /* printf rounds the exact value, where scaling by ten would round twice. */
    str_printf(vm, &text, ORIGIN_USER, "%.*f", (int)n_digits, number.real);
    return value_float(strtod(str_terminated(vm, text), NULL));
}

static struct value filter_round(struct vm *vm, const struct call *call)
{
    struct value number = operator_unary(vm, OP_ADD, call->self);
    int64_t n_digits = value_integer_or(vm, call->args[0], 0);
    struct value method = call->args[1];

    if (method.type == VALUE_ABSENT || str_is(method, "common"))
        return round_nearest(vm, number, n_digits);
    if (!str_is(method, "ceil") && !str_is(method, "floor"))
        vm_raise(vm, "the method of rounding must be common, ceil or floor");

    double scale = pow(10, (double)n_digits);
    double scaled = value_real(number) * scale;

    /* Python goes through an integer, which has no negative zero. */
    return value_float(((str_is(method, "ceil") ? ceil(scaled) : floor(scaled)) + 0.0) / scale);
}

static struct value filter_filesizeformat(struct vm *vm, const struct call *call)
{
    struct value size = to_float(vm, call->self);
    bool binary = value_is_true(call->args[0]);
    double base = binary ? 1024 : 1000;
    const char *prefix = binary ? "KMGTPEZY" : "kMGTPEZY";
    struct value out = STR_EMPTY;

    if (size.type == VALUE_ABSENT)
        vm_raise(vm, "filesizeformat needs a number");

    if (size.real < base) {
        print_repr(vm, &out, operator_truncate(vm, size));
        str_append_text(vm, &out, size.real == 1 ? " Byte" : " Bytes");
        return out;
    }

    double unit = base * base;
    for (; size.real >= unit && prefix[1]; prefix++)
        unit *= base;
    str_printf(vm, &out, ORIGIN_USER, "%.1f %c%s", base * size.real / unit, *prefix,
               binary ? "iB" : "B");
    return out;
}

/* transformers' own, which is json.dumps() and escapes no HTML. */
static struct value filter_tojson(struct vm *vm, const struct call *call)
{
    struct value indent = call->args[1];
    struct value out = STR_EMPTY;
    struct json_style style = {
        .ensure_ascii = value_is_true(call->args[0]),
        .sort_keys = value_is_true(call->args[3]),
        .item_separator = str_from(vm, value_is_given(indent) ? "," : ", "),
        .key_separator = str_from(vm, ": "),
    };

    if (indent.type == VALUE_STRING) {
        style.indent = indent;
    } else if (value_is_given(indent)) {
        style.indent = STR_EMPTY;
        str_append_repeated(vm, &style.indent, str_from(vm, " "), value_need_integer(vm, indent));
    }

    if (value_is_given(call->args[2])) {
        struct value separators = value_items(vm, call->args[2]);

        if (separators.len != 2)
            vm_raise(vm, "tojson needs two separators");
        style.item_separator = value_need_string(vm, list_at(separators, 0));
        style.key_separator = value_need_string(vm, list_at(separators, 1));
    }

    print_json(vm, &out, call->self, &style);
    return out;
}

const struct builtin scalar_filters[] = {
    {"abs", .run = filter_abs},
    {"attr", filter_attr, {"name"}, .n_required = 1},
    {"d", filter_default, {"default_value", "boolean"}, .n_required = 0},
    {"default", filter_default, {"default_value", "boolean"}, .n_required = 0},
    {"filesizeformat", filter_filesizeformat, {"binary"}, .n_required = 0},
    {"float", filter_float, {"default"}, .n_required = 0},
    {"int", filter_int, {"default", "base"}, .n_required = 0},
    {"round", filter_round, {"precision", "method"}, .n_required = 0},
    {"tojson",
     filter_tojson,
     {"ensure_ascii", "indent", "separators", "sort_keys"},
     .n_required = 0},
    {0},
};
