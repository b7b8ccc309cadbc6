/* print.c: str(), repr() and HTML escapes. */
#include "text/jinja/print.h"

#include "text/jinja/unicode.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS_PER_FLOAT = 64 };

/* The fewest digits that read back as the same number. Returns the exponent of the first. */
static int shortest_digits(double real, char digits[static 32])
{
    /* DBL_DIG digits always survive, so any shorter form shows there as trailing zeros. */
    for (int n_digits = isnormal(real) ? DBL_DIG : 1; n_digits <= DBL_DECIMAL_DIG; n_digits++) {
        snprintf(digits, 32, "%#.*e", n_digits - 1, real);
        if (strtod(digits, NULL) == real)
            break;

        /* Doubles lie closer together below a power of two than above it, so the decimal above may
         * read back where the nearer one below does not. */
        if (strtod(digits, NULL) < real && n_digits > 1 && digits[n_digits]++ != '9' &&
            strtod(digits, NULL) == real)
            break;
    }

    size_t len = strcspn(digits, "e");
    int exponent = (int)strtol(digits + len + 1, NULL, 10);

    memmove(digits + 1, digits + 2, len - 2);
    len--;
    while (len > 1 && digits[len - 1] == '0')
        len--;
    digits[len] = '\0';
    return exponent;
}

static void print_float(struct vm *vm, struct value *out, double real, enum origin origin)
{
    static const char zeros[] = "0000000000000000";
    const char *sign = signbit(real) && !isnan(real) ? "-" : "";
    char digits[32];

    if (!isfinite(real)) {
        str_printf(vm, out, origin, "%s%s", sign, isnan(real) ? "nan" : "inf");
        return;
    }

    vm_step(vm, STEPS_PER_FLOAT);
    int exponent = shortest_digits(fabs(real), digits);
    int len = (int)strlen(digits);
    int whole = exponent + 1;

    if (exponent < -4 || exponent >= 16)
        str_printf(vm, out, origin, "%s%c%s%se%+03d", sign, digits[0], len > 1 ? "." : "",
                   digits + 1, exponent);
    else if (whole <= 0)
        str_printf(vm, out, origin, "%s0.%.*s%s", sign, -whole, zeros, digits);
    else if (whole >= len)
        str_printf(vm, out, origin, "%s%s%.*s.0", sign, digits, whole - len, zeros);
    else
        str_printf(vm, out, origin, "%s%.*s.%s", sign, whole, digits, digits + whole);
}

static void print_string(struct vm *vm, struct value *out, struct value string)
{
    const char *bytes = str_bytes(string);
    bool doubled = memchr(bytes, '\'', string.len) && !memchr(bytes, '"', string.len);
    const char *quote = doubled ? "\"" : "'";

    str_append_text(vm, out, quote);
    for (size_t offset = 0; offset < string.len;) {
        enum origin origin = str_origins(string)[offset];
        int32_t c = str_next(string, &offset);

        if (c == *quote || c == '\\')
            str_printf(vm, out, origin, "\\%c", c);
        else if (unicode_is_printable(c))
            str_append_char(vm, out, c, origin);
        else if (c == '\n' || c == '\r' || c == '\t')
            str_printf(vm, out, origin, "\\%c", "tn..r"[c - '\t']);
        else if (c <= 0xFF)
            str_printf(vm, out, origin, "\\x%02x", c);
        else
            str_printf(vm, out, origin, c <= 0xFFFF ? "\\u%04x" : "\\U%08x", c);
    }
    str_append_text(vm, out, quote);
}

static void print_list(struct vm *vm, struct value *out, struct value list)
{
    bool is_tuple = list.type == VALUE_TUPLE;

    str_append_text(vm, out, is_tuple ? "(" : "[");
    for (size_t i = 0; i < list.len; i++) {
        str_append_text(vm, out, i > 0 ? ", " : "");
        print_repr(vm, out, list_at(list, i));
    }
    str_append_text(vm, out, is_tuple && list.len == 1 ? "," : "");
    str_append_text(vm, out, is_tuple ? ")" : "]");
}

static void print_dict(struct vm *vm, struct value *out, struct value dict)
{
    str_append_text(vm, out, "{");
    for (size_t i = 0; i < dict_len(dict); i++) {
        str_append_text(vm, out, i > 0 ? ", " : "");
        print_repr(vm, out, dict_key_at(dict, i));
        str_append_text(vm, out, ": ");
        print_repr(vm, out, dict_value_at(dict, i));
    }
    str_append_text(vm, out, "}");
}

static void print_range(struct vm *vm, struct value *out, const struct range *range)
{
    str_printf(vm, out, ORIGIN_USER, "range(%" PRId64 ", %" PRId64, range->start, range->stop);
    if (range->step != 1)
        str_printf(vm, out, ORIGIN_USER, ", %" PRId64, range->step);
    str_append_text(vm, out, ")");
}

void print_repr(struct vm *vm, struct value *out, struct value value)
{
    vm_enter(vm);
    switch (value.type) {
    case VALUE_NONE:
        str_append_text(vm, out, "None");
        break;
    case VALUE_BOOL:
        str_append_text(vm, out, value.integer ? "True" : "False");
        break;
    case VALUE_INT:
        str_printf(vm, out, value.origin, "%" PRId64, value.integer);
        break;
    case VALUE_FLOAT:
        print_float(vm, out, value.real, value.origin);
        break;
    case VALUE_UNDEFINED:
        str_append_text(vm, out, "Undefined");
        break;
    case VALUE_STRING:
        str_append_text(vm, out, value.is_markup ? "Markup(" : "");
        print_string(vm, out, value);
        str_append_text(vm, out, value.is_markup ? ")" : "");
        break;
    case VALUE_LIST:
    case VALUE_TUPLE:
        print_list(vm, out, value);
        break;
    case VALUE_KEYS:
    case VALUE_VALUES:
    case VALUE_ITEMS:
        str_printf(vm, out, ORIGIN_USER, "%s(", value_type_name(value));
        print_list(vm, out, value);
        str_append_text(vm, out, ")");
        break;
    case VALUE_RANGE:
        print_range(vm, out, (const struct range *)value.object);
        break;
    case VALUE_DICT:
        print_dict(vm, out, value);
        break;
    case VALUE_NAMESPACE:
        str_append_text(vm, out, "<Namespace ");
        print_dict(vm, out, value);
        str_append_text(vm, out, ">");
        break;
    default:
        /* Python prints an address here. */
        str_printf(vm, out, ORIGIN_USER, "<%s>", value_type_name(value));
    }
    vm_leave(vm);
}

struct value print_str(struct vm *vm, struct value value)
{
    struct value out = STR_EMPTY;

    if (value.type == VALUE_STRING)
        return value;
    if (value.type != VALUE_UNDEFINED)
        print_repr(vm, &out, value);
    return out;
}

struct value print_escaped(struct vm *vm, struct value value)
{
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;",
    };
    struct value string = print_str(vm, value);
    const char *bytes = str_bytes(string);
    struct value out = STR_EMPTY;
    size_t copied = 0;

    if (string.is_markup)
        return string;

    vm_step(vm, string.len / 16);
    for (size_t i = 0; i < string.len; i++) {
        const char *entity = entities[(uint8_t)bytes[i]];

        if (entity) {
            str_append(vm, &out, str_slice(string, copied, i));
            str_append_bytes(vm, &out, entity, strlen(entity), str_origins(string)[i]);
            copied = i + 1;
        }
    }

    str_append(vm, &out, str_slice(string, copied, string.len));
    out.is_markup = true;
    return out;
}
