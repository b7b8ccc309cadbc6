/* filters_text.c: filters on text. Most first turn any value into a string. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

#include <ctype.h>
#include <string.h>

static struct value filter_string(struct vm *vm, const struct call *call)
{
    return print_str(vm, call->self);
}

static struct value filter_safe(struct vm *vm, const struct call *call)
{
    struct value text = print_str(vm, call->self);

    text.is_markup = true;
    return text;
}

static struct value filter_escape(struct vm *vm, const struct call *call)
{
    return print_escaped(vm, call->self);
}

static struct value filter_forceescape(struct vm *vm, const struct call *call)
{
    struct value value = call->self;

    value.is_markup = false;
    return print_escaped(vm, value);
}

static struct value filter_case(struct vm *vm, const struct call *call)
{
    return unicode_change_case(vm, print_str(vm, call->self), call->variant);
}

static bool begins_word(int32_t previous)
{
    return unicode_is_space(previous) || unicode_is_among(previous, "-({[<");
}

/* Unlike str.title(), this leaves the s of "it's" alone. */
static struct value filter_title(struct vm *vm, const struct call *call)
{
    struct value text = print_str(vm, call->self);
    struct value out = STR_EMPTY;

    for (size_t at = 0; at < text.len;) {
        size_t start = at;
        int32_t c = str_next(text, &at);
        size_t second = at;

        while (!begins_word(c) && at < text.len)
            c = str_next(text, &at);
        str_append(vm, &out, unicode_change_case(vm, str_slice(text, start, second), CASE_UPPER));
        str_append(vm, &out, unicode_change_case(vm, str_slice(text, second, at), CASE_LOWER));
    }
    return out;
}

static struct value filter_trim(struct vm *vm, const struct call *call)
{
    if (value_is_given(call->args[0]))
        value_need_string(vm, call->args[0]);
    return str_strip(vm, print_str(vm, call->self), call->args[0], SIDE_BOTH);
}

static struct value filter_replace(struct vm *vm, const struct call *call)
{
    return str_replace(vm, print_str(vm, call->self), print_str(vm, call->args[0]),
                       print_str(vm, call->args[1]), value_integer_or(vm, call->args[2], -1));
}

static struct value filter_center(struct vm *vm, const struct call *call)
{
    return builtin_pad(vm, print_str(vm, call->self), value_integer_or(vm, call->args[0], 80),
                       str_from(vm, " "), '^');
}

static struct value filter_format(struct vm *vm, const struct call *call)
{
    bool by_name = dict_len(call->keywords) > 0;

    if (by_name && call->rest.len > 0)
        vm_raise(vm, "format takes positional arguments or keywords, not both");
    return print_percent(vm, print_str(vm, call->self),
                         by_name ? call->keywords : list_as(vm, call->rest, VALUE_TUPLE));
}

static struct value filter_indent(struct vm *vm, const struct call *call)
{
    struct value text = value_need_string(vm, call->self);
    struct value out = {.type = VALUE_STRING, .is_markup = text.is_markup};
    struct value indent = call->args[0];

    if (indent.type != VALUE_STRING) {
        indent = STR_EMPTY;
        str_append_repeated(vm, &indent, str_from(vm, " "), value_integer_or(vm, call->args[0], 4));
    }

    /* So that a final line break is kept. */
    str_append_text(vm, &text, "\n");

    struct value lines = builtin_split_lines(vm, text, false);
    for (size_t i = 0; i < lines.len; i++) {
        struct value line = list_at(lines, i);

        str_append_text(vm, &out, i > 0 ? "\n" : "");
        if (i == 0 ? value_is_true(call->args[1]) : line.len > 0 || value_is_true(call->args[2]))
            str_append(vm, &out, indent);
        str_append(vm, &out, line);
    }
    return out;
}

static struct value filter_truncate(struct vm *vm, const struct call *call)
{
    int64_t length = value_integer_or(vm, call->args[0], 255);
    int64_t leeway = value_integer_or(vm, call->args[3], 5);
    struct value end = call->args[2].type == VALUE_ABSENT ? str_from(vm, "...") : call->args[2];
    int64_t end_len = (int64_t)value_len(vm, end);

    if (length < end_len || leeway < 0)
        vm_raise(vm, "truncate needs room for its ending, and a leeway of zero or more");
    if ((int64_t)value_len(vm, call->self) - length <= leeway)
        return call->self;

    struct value text = value_need_string(vm, call->self);
    text = str_slice(text, 0, str_offset(vm, text, length - end_len));

    size_t space = str_find_last(vm, text, str_from(vm, " "));
    if (!value_is_true(call->args[1]) && space != STR_NOT_FOUND)
        text = str_slice(text, 0, space);
    return operator_binary(vm, OP_ADD, text, end);
}

static struct value filter_wordcount(struct vm *vm, const struct call *call)
{
    struct value text = print_str(vm, call->self);
    int64_t count = 0;
    bool in_word = false;

    vm_step(vm, text.len);
    for (size_t at = 0; at < text.len;) {
        bool is_word = unicode_is_word(str_next(text, &at));

        count += is_word && !in_word;
        in_word = is_word;
    }
    return value_int(count);
}

static void append_url_quoted(struct vm *vm, struct value *out, struct value value, bool in_query)
{
    struct value text = print_str(vm, value);

    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = (unsigned char)str_bytes(text)[i];
        enum origin origin = str_origins(text)[i];

        if ((c < 0x80 && isalnum(c)) || unicode_is_among(c, "_.-~") || (c == '/' && !in_query))
            str_append_char(vm, out, c, origin);
        else if (c == ' ' && in_query)
            str_append_char(vm, out, '+', origin);
        else
            str_printf(vm, out, origin, "%%%02X", c);
    }
}

static struct value filter_urlencode(struct vm *vm, const struct call *call)
{
    struct value out = STR_EMPTY;

    if (call->self.type == VALUE_STRING || !value_is_iterable(call->self)) {
        append_url_quoted(vm, &out, call->self, false);
        return out;
    }

    struct value pairs = call->self.type == VALUE_DICT ? dict_view(vm, call->self, VALUE_ITEMS)
                                                       : value_items(vm, call->self);
    for (size_t i = 0; i < pairs.len; i++) {
        struct value pair = value_items(vm, list_at(pairs, i));

        if (pair.len != 2)
            vm_raise(vm, "urlencode needs text, a dict or pairs");
        str_append_text(vm, &out, i > 0 ? "&" : "");
        append_url_quoted(vm, &out, list_at(pair, 0), true);
        str_append_text(vm, &out, "=");
        append_url_quoted(vm, &out, list_at(pair, 1), true);
    }
    return out;
}

static struct value filter_xmlattr(struct vm *vm, const struct call *call)
{
    bool space_first = call->args[0].type == VALUE_ABSENT || value_is_true(call->args[0]);
    struct value out = STR_EMPTY;

    if (call->self.type != VALUE_DICT)
        vm_raise(vm, "xmlattr needs a dict, not %s", value_type_name(call->self));

    for (size_t i = 0; i < dict_len(call->self); i++) {
        struct value key = dict_key_at(call->self, i);
        struct value value = dict_value_at(call->self, i);

        if (value.type == VALUE_NONE || value.type == VALUE_UNDEFINED)
            continue;
        if (strpbrk(str_terminated(vm, value_need_string(vm, key)), " \t\n\r\f\v/>="))
            vm_raise(vm, "'%.*s' cannot name an XML attribute", STR_FORMAT(key));

        str_append_text(vm, &out, space_first || out.len > 0 ? " " : "");
        str_append(vm, &out, print_escaped(vm, key));
        str_append_text(vm, &out, "=\"");
        str_append(vm, &out, print_escaped(vm, value));
        str_append_text(vm, &out, "\"");
    }
    return out;
}

const struct builtin text_filters[] = {
    {"capitalize", filter_case, .variant = CASE_CAPITALIZE},
    {"center", filter_center, {"width"}, .n_required = 0},
    {"e", .run = filter_escape},
    {"escape", .run = filter_escape},
    {"forceescape", .run = filter_forceescape},
    {"format", filter_format, .takes_rest = true, .takes_keywords = true},
    {"indent", filter_indent, {"width", "first", "blank"}, .n_required = 0},
    {"lower", filter_case, .variant = CASE_LOWER},
    {"replace", filter_replace, {"old", "new", "count"}, .n_required = 2},
    {"safe", .run = filter_safe},
    {"string", .run = filter_string},
    {"title", .run = filter_title},
    {"trim", filter_trim, {"chars"}, .n_required = 0},
    {"truncate", filter_truncate, {"length", "killwords", "end", "leeway"}, .n_required = 0},
    {"upper", filter_case, .variant = CASE_UPPER},
    {"urlencode", .run = filter_urlencode},
    {"wordcount", .run = filter_wordcount},
    {"xmlattr", filter_xmlattr, {"autospace"}, .n_required = 0},
    {0},
};
