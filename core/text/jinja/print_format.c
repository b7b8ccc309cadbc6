/* print_format.c: the % operator and str.format(), which lay out a field in the same way. */
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct field {
    struct value fill;
    char align; /* one of < > ^ =, or 0 for the type's own */
    char sign;  /* + or a space, or 0 */
    char group; /* , or _, or 0 */
    char type;  /* a letter or %, or 0 */
    bool alternate;
    int64_t width;
    int64_t precision; /* or -1 */
};

struct reader {
    struct vm *vm;
    struct value text;
    size_t at;
};

/* Takes the next byte if it is in set. Otherwise returns 0. */
static char take(struct reader *reader, const char *set)
{
    if (reader->at == reader->text.len ||
        !unicode_is_among(str_bytes(reader->text)[reader->at], set))
        return 0;
    return str_bytes(reader->text)[reader->at++];
}

static struct value take_until(struct reader *reader, const char *set)
{
    size_t start = reader->at;

    while (reader->at < reader->text.len &&
           !unicode_is_among(str_bytes(reader->text)[reader->at], set))
        reader->at++;
    return str_slice(reader->text, start, reader->at);
}

/* Returns -1 if there are no digits. */
static int64_t take_number(struct reader *reader)
{
    int64_t number = -1;
    char digit;

    while ((digit = take(reader, "0123456789"))) {
        number = (number < 0 ? 0 : 10 * number) + digit - '0';
        if (number > INT32_MAX)
            vm_raise(reader->vm, "a number in a format is too large");
    }
    return number;
}

static void append_padded(struct vm *vm, struct value *out, struct value prefix, struct value body,
                          const struct field *field)
{
    int64_t padding = field->width - (int64_t)(prefix.len + str_count_chars(vm, body));
    int64_t before = field->align == '>' ? padding : field->align == '^' ? padding / 2 : 0;
    int64_t inside = field->align == '=' ? padding : 0;

    str_append_repeated(vm, out, field->fill, before);
    str_append(vm, out, prefix);
    str_append_repeated(vm, out, field->fill, inside);
    str_append(vm, out, body);
    str_append_repeated(vm, out, field->fill, padding - before - inside);
}

static void append_text(struct vm *vm, struct value *out, struct value text, struct field field)
{
    if (field.precision >= 0)
        text = str_slice(text, 0, str_offset(vm, text, field.precision));
    append_padded(vm, out, STR_EMPTY, text, &field);
}

static struct value integer_digits(struct vm *vm, struct value number, const struct field *field)
{
    const char *digits = field->type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef";
    uint64_t rest = number.integer < 0 ? 0 - (uint64_t)number.integer : (uint64_t)number.integer;
    unsigned base = unicode_is_among(field->type, "xX") ? 16 : field->type == 'o' ? 8 : 10;
    struct value out = STR_EMPTY;
    char text[64];
    size_t len = 0;

    base = field->type == 'b' ? 2 : base;
    do {
        text[sizeof text - ++len] = digits[rest % base];
        rest /= base;
    } while (rest > 0);

    str_append_repeated(vm, &out, str_new(vm, "0", 1, number.origin),
                        field->precision - (int64_t)len);
    str_append_bytes(vm, &out, text + sizeof text - len, len, number.origin);
    return out;
}

static struct value float_digits(struct vm *vm, struct value number, const struct field *field)
{
    double real = fabs(value_real(number)) * (field->type == '%' ? 100 : 1);
    int precision = field->precision < 0 ? 6 : (int)field->precision;
    char letter = unicode_is_among(field->type, "eEfFgG") ? field->type
                  : field->type == '%'                    ? 'f'
                                                          : 'g';
    char format[] = {'%', field->alternate ? '#' : '-', '.', '*', letter, '\0'};
    struct value out = STR_EMPTY;

    if (field->type == 0 && field->precision < 0)
        return print_str(vm, value_float(real));
    if (precision > 500)
        vm_raise_as(vm, TENON_ELIMIT, "a format asks for more than 500 digits");

    str_printf(vm, &out, number.origin, format, precision, real);
    if (field->type == '%')
        str_append_text(vm, &out, "%");

    /* With no type a float still looks like one, and the ".0" counts as a digit. */
    if (field->type == 0 && strspn(str_terminated(vm, out), "0123456789") == out.len) {
        if ((int)out.len >= precision) {
            struct field scientific = {.type = 'e', .precision = precision ? precision - 1 : 0};

            out = float_digits(vm, number, &scientific);
            size_t e = str_find(vm, out, str_from(vm, "e"), 0);
            struct value digits =
                str_strip(vm, str_slice(out, 0, e), str_from(vm, "0"), SIDE_RIGHT);

            digits = str_strip(vm, digits, str_from(vm, "."), SIDE_RIGHT);
            return str_concat(vm, digits.len ? digits : str_slice(out, 0, 1),
                              str_slice(out, e, out.len));
        }
        str_append_text(vm, &out, ".0");
    }
    return out;
}

static struct value group_digits(struct vm *vm, struct value digits, const struct field *field)
{
    bool is_decimal = !unicode_is_among(field->type, "boxX");
    size_t whole = is_decimal ? strspn(str_terminated(vm, digits), "0123456789") : digits.len;
    struct value out = STR_EMPTY;

    for (size_t i = 0; i < whole; i++) {
        if (i > 0 && (whole - i) % (is_decimal ? 3 : 4) == 0)
            str_append_char(vm, &out, field->group, ORIGIN_USER);
        str_append(vm, &out, str_slice(digits, i, i + 1));
    }
    str_append(vm, &out, str_slice(digits, whole, digits.len));
    return out;
}

static void append_number(struct vm *vm, struct value *out, struct value number, struct field field)
{
    bool as_integer = value_is_integer(number) && !unicode_is_among(field.type, "eEfFgG%");
    struct value prefix = STR_EMPTY;

    value_need_defined(vm, number);
    if (!value_is_number(number) || field.type == 's' ||
        (!as_integer && unicode_is_among(field.type, "bcdoxX")))
        vm_raise(vm, "the format '%c' does not fit %s", field.type, value_type_name(number));

    if (field.type == 'c') {
        if (number.integer < 0 || number.integer > 0x10FFFF)
            vm_raise(vm, "there is no character number %" PRId64, number.integer);
        str_append_char(vm, &prefix, (int32_t)number.integer, number.origin);
        append_padded(vm, out, STR_EMPTY, prefix, &field);
        return;
    }

    if (signbit(value_real(number)) && !isnan(value_real(number)))
        str_append_text(vm, &prefix, "-");
    else if (field.sign)
        str_append_char(vm, &prefix, field.sign, ORIGIN_USER);
    if (field.alternate && unicode_is_among(field.type, "boxX"))
        str_printf(vm, &prefix, ORIGIN_USER, "0%c", field.type);

    struct value digits = (as_integer ? integer_digits : float_digits)(vm, number, &field);
    append_padded(vm, out, prefix, field.group ? group_digits(vm, digits, &field) : digits, &field);
}

static struct value convert(struct vm *vm, struct value value, char conversion)
{
    struct value out = STR_EMPTY;

    if (conversion == 's')
        return print_str(vm, value);
    print_repr(vm, &out, value);
    return out;
}

/* The % operator. */

static struct value take_argument(struct vm *vm, struct value *arguments)
{
    if (arguments->len == 0)
        vm_raise(vm, "the format needs more arguments");

    return list_shift(arguments);
}

static int64_t take_size(struct reader *reader, struct value *arguments)
{
    if (!take(reader, "*"))
        return take_number(reader);

    int64_t size = value_need_integer(reader->vm, take_argument(reader->vm, arguments));
    if (size < 0 || size > INT32_MAX)
        vm_raise(reader->vm, "a size in a format is out of range");
    return size;
}

static struct field read_percent_field(struct reader *reader, struct value *arguments)
{
    struct field field = {.align = '>', .precision = -1};
    bool zeros = false;
    char flag;

    while ((flag = take(reader, "-+ #0"))) {
        field.align = flag == '-' ? '<' : field.align;
        field.sign = flag == '+' || (flag == ' ' && !field.sign) ? flag : field.sign;
        field.alternate |= flag == '#';
        zeros |= flag == '0';
    }

    field.width = take_size(reader, arguments);
    if (take(reader, ".") && (field.precision = take_size(reader, arguments)) < 0)
        field.precision = 0;

    take(reader, "hlL");
    field.type = take(reader, "srcdiuoxXeEfFgG");
    if (!field.type)
        vm_raise(reader->vm, "a %% in the format has no valid letter");

    zeros &= field.align == '>' && !unicode_is_among(field.type, "src");
    field.align = zeros ? '=' : field.align;
    field.fill = str_from(reader->vm, zeros ? "0" : " ");
    return field;
}

static void append_percent_field(struct vm *vm, struct value *out, struct value value,
                                 struct field field)
{
    if (field.type == 'c' && value.type == VALUE_STRING && str_count_chars(vm, value) == 1)
        field.type = 's';

    if (unicode_is_among(field.type, "sr")) {
        value = convert(vm, value, field.type);
        append_text(vm, out, out->is_markup ? print_escaped(vm, value) : value, field);
        return;
    }

    if (unicode_is_among(field.type, "diu")) {
        field.type = 'd';
        value = value.type == VALUE_FLOAT ? operator_truncate(vm, value) : value;
    }
    append_number(vm, out, value, field);
}

struct value print_percent(struct vm *vm, struct value format, struct value arguments)
{
    struct reader reader = {.vm = vm, .text = format};
    struct value out = {.type = VALUE_STRING, .is_markup = format.is_markup};
    struct value unused = LIST_EMPTY;

    if (arguments.type == VALUE_TUPLE)
        unused = arguments;
    else
        list_push(vm, &unused, arguments);

    vm_step(vm, format.len);
    for (;;) {
        str_append(vm, &out, take_until(&reader, "%"));
        if (!take(&reader, "%"))
            break;
        if (take(&reader, "%")) {
            str_append(vm, &out, str_slice(format, reader.at - 1, reader.at));
            continue;
        }

        if (take(&reader, "(")) {
            struct value key = take_until(&reader, ")");

            if (!take(&reader, ")") || arguments.type != VALUE_DICT ||
                !value_contains(vm, arguments, key))
                vm_raise(vm, "the format needs a dict with the key '%.*s'", STR_FORMAT(key));
            unused = LIST_EMPTY;
            list_push(vm, &unused, dict_get(vm, arguments, key));
        }

        struct field field = read_percent_field(&reader, &unused);
        append_percent_field(vm, &out, take_argument(vm, &unused), field);
    }

    /* Python lets whatever might be a mapping go unused. */
    if (unused.len > 0 && arguments.type != VALUE_DICT && arguments.type != VALUE_LIST &&
        arguments.type != VALUE_UNDEFINED)
        vm_raise(vm, "the format has too many arguments");
    return out;
}

/* str.format() */

struct braces {
    struct value positional;
    struct value keywords;
    size_t next_index;
    bool numbered; /* some field gave its own index */
};

static struct field read_spec(struct vm *vm, struct value spec, bool is_number)
{
    struct reader reader = {.vm = vm, .text = spec, .at = str_offset(vm, spec, 1)};
    struct field field = {.fill = str_slice(spec, 0, reader.at), .precision = -1};

    if (!(field.align = take(&reader, "<>^="))) {
        reader.at = 0;
        field.fill = STR_EMPTY;
        field.align = take(&reader, "<>^=");
    }

    field.sign = take(&reader, "+- ");
    field.sign = field.sign == '-' ? 0 : field.sign;
    field.alternate = take(&reader, "#");

    bool zeros = take(&reader, "0");
    if (field.fill.len == 0)
        field.fill = str_from(vm, zeros ? "0" : " ");
    if (!field.align)
        field.align = !is_number ? '<' : zeros ? '=' : '>';

    field.width = take_number(&reader);
    field.group = take(&reader, ",_");
    if (take(&reader, ".") && (field.precision = take_number(&reader)) < 0)
        vm_raise(vm, "the format '%.*s' lacks its precision", STR_FORMAT(spec));

    field.type = take(&reader, is_number ? "bcdoxXeEfFgGn%" : "s");
    if (reader.at < spec.len || (!is_number && (field.sign || field.group || field.align == '=')))
        vm_raise(vm, "the format '%.*s' does not fit the value", STR_FORMAT(spec));
    return field;
}

/* A name, or an integer if it is all digits. */
static struct value read_key(struct reader *reader, const char *ends)
{
    struct reader key = {.vm = reader->vm, .text = take_until(reader, ends)};
    int64_t index = take_number(&key);

    return index >= 0 && key.at == key.text.len ? value_int(index) : key.text;
}

static struct value read_argument(struct reader *reader, struct braces *braces)
{
    struct vm *vm = reader->vm;
    struct value key = read_key(reader, ".[!:}");
    struct value value = ABSENT;
    char accessor;

    braces->numbered |= key.type == VALUE_INT;
    if (str_is(key, ""))
        key = value_int((int64_t)braces->next_index++);
    if (braces->numbered && braces->next_index > 0)
        vm_raise(vm, "the format mixes {} with numbered fields");

    if (key.type == VALUE_STRING)
        value = dict_get(vm, braces->keywords, key);
    else if (key.integer < braces->positional.len)
        value = list_at(braces->positional, (size_t)key.integer);
    if (value.type == VALUE_ABSENT)
        vm_raise(vm, "the format needs the argument %s", str_terminated(vm, print_str(vm, key)));

    while ((accessor = take(reader, ".["))) {
        if (accessor == '.') {
            value = operator_attribute(vm, value, take_until(reader, ".[!:}"));
        } else {
            value = operator_item(vm, value, read_key(reader, "]"));
            take(reader, "]");
        }
    }
    return value;
}

static void append_brace_field(struct reader *reader, struct braces *braces, struct value *out)
{
    struct vm *vm = reader->vm;
    struct value value = read_argument(reader, braces);
    struct value spec = STR_EMPTY;
    struct value text = STR_EMPTY;

    vm_enter(vm);
    if (take(reader, "!")) {
        char conversion = take(reader, "sr");

        if (!conversion)
            vm_raise(vm, "the format has an unknown conversion");
        value = convert(vm, value, conversion);
    }

    if (take(reader, ":")) {
        str_append(vm, &spec, take_until(reader, "{}"));
        while (take(reader, "{")) {
            append_brace_field(reader, braces, &spec);
            str_append(vm, &spec, take_until(reader, "{}"));
        }
    }
    if (!take(reader, "}"))
        vm_raise(vm, "a { in the format is not closed");

    if (spec.len == 0)
        text = print_str(vm, value);
    else if (value.type == VALUE_STRING)
        append_text(vm, &text, value, read_spec(vm, spec, false));
    else if (value_is_number(value))
        append_number(vm, &text, value, read_spec(vm, spec, true));
    else
        vm_raise(vm, "%s takes no format", value_type_name(value));

    str_append(vm, out, out->is_markup ? print_escaped(vm, text) : text);
    vm_leave(vm);
}

struct value print_braces(struct vm *vm, struct value format, struct value positional,
                          struct value keywords)
{
    struct reader reader = {.vm = vm, .text = format};
    struct braces braces = {.positional = positional, .keywords = keywords};
    struct value out = {.type = VALUE_STRING, .is_markup = format.is_markup};

    vm_step(vm, format.len);
    for (;;) {
        str_append(vm, &out, take_until(&reader, "{}"));

        char brace = take(&reader, "{}");
        if (!brace)
            return out;

        if (take(&reader, brace == '{' ? "{" : "}"))
            str_append(vm, &out, str_slice(format, reader.at - 1, reader.at));
        else if (brace == '{')
            append_brace_field(&reader, &braces, &out);
        else
            vm_raise(vm, "the format has a single }");
    }
}
