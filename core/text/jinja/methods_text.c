/* methods_text.c: the methods of strings. Those of markup give markup, and escape what they add. */
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

static struct value like(struct value self, struct value result)
{
    result.is_markup = self.is_markup;
    return result;
}

static struct value addable(struct vm *vm, struct value self, struct value text)
{
    return self.is_markup ? print_escaped(vm, text) : value_need_string(vm, text);
}

static struct value method_case(struct vm *vm, const struct call *call)
{
    return unicode_change_case(vm, call->self, call->variant);
}

static struct value method_has_case(struct vm *vm, const struct call *call)
{
    return value_bool(unicode_has_case(vm, call->self, call->variant));
}

enum char_class { ALNUM, ALPHA, DECIMAL, DIGIT, NUMERIC, SPACE, IDENTIFIER, ASCII, PRINTABLE };

static bool is_ascii(int32_t c)
{
    return c < 0x80;
}

static struct value method_is_class(struct vm *vm, const struct call *call)
{
    static bool (*const classes[])(int32_t) = {
        [ALNUM] = unicode_is_alnum,         [ALPHA] = unicode_is_alpha,
        [DECIMAL] = unicode_is_decimal,     [DIGIT] = unicode_is_digit,
        [NUMERIC] = unicode_is_numeric,     [SPACE] = unicode_is_space,
        [IDENTIFIER] = unicode_is_word,     [ASCII] = is_ascii,
        [PRINTABLE] = unicode_is_printable,
    };

    for (size_t offset = 0; offset < call->self.len;) {
        bool is_first = offset == 0;
        int32_t c = str_next(call->self, &offset);

        vm_step(vm, 1);
        if (!classes[call->variant](c) ||
            (call->variant == IDENTIFIER && is_first && unicode_is_numeric(c)))
            return value_bool(false);
    }
    return value_bool(call->self.len > 0 || call->variant == ASCII || call->variant == PRINTABLE);
}

static struct value method_strip(struct vm *vm, const struct call *call)
{
    if (value_is_given(call->args[0]))
        value_need_string(vm, call->args[0]);
    return str_strip(vm, call->self, call->args[0], call->variant);
}

/* The part of self between the arguments `start` and `end`, or VALUE_ABSENT if they cross. */
static struct value searched_part(struct vm *vm, const struct call *call)
{
    int64_t start = value_integer_or(vm, call->args[1], 0);
    size_t from = str_offset(vm, call->self, start);
    size_t to = str_offset(vm, call->self, value_integer_or(vm, call->args[2], INT64_MAX));

    if (from > to || (from == call->self.len && start > (int64_t)str_count_chars(vm, call->self)))
        return ABSENT;
    return str_slice(call->self, from, to);
}

static bool has_affix(struct vm *vm, struct value string, struct value affix, enum sides side)
{
    value_need_string(vm, affix);
    if (string.type == VALUE_ABSENT || affix.len > string.len)
        return false;

    size_t from = side == SIDE_LEFT ? 0 : string.len - affix.len;
    return value_equal(vm, str_slice(string, from, from + affix.len), affix);
}

static struct value method_has_affix(struct vm *vm, const struct call *call)
{
    struct value part = searched_part(vm, call);
    struct value affixes = call->args[0];

    if (affixes.type != VALUE_TUPLE)
        return value_bool(has_affix(vm, part, affixes, call->variant));

    for (size_t i = 0; i < affixes.len; i++) {
        vm_step(vm, 1);
        if (has_affix(vm, part, list_at(affixes, i), call->variant))
            return value_bool(true);
    }
    return value_bool(false);
}

/* Without len bytes on one side. */
static struct value drop(struct value string, size_t len, enum sides side)
{
    return side == SIDE_LEFT ? str_slice(string, len, string.len)
                             : str_slice(string, 0, string.len - len);
}

static struct value method_remove_affix(struct vm *vm, const struct call *call)
{
    if (!has_affix(vm, call->self, call->args[0], call->variant))
        return call->self;
    return drop(call->self, call->args[0].len, call->variant);
}

static size_t find_from(struct vm *vm, struct value string, struct value needle, enum sides side)
{
    return side == SIDE_LEFT ? str_find(vm, string, needle, 0) : str_find_last(vm, string, needle);
}

static struct value method_find(struct vm *vm, const struct call *call)
{
    struct value needle = value_need_string(vm, call->args[0]);
    struct value part = searched_part(vm, call);

    if (part.type == VALUE_ABSENT)
        return value_int(-1);

    size_t found = find_from(vm, part, needle, call->variant);
    if (found == STR_NOT_FOUND)
        return value_int(-1);

    struct value before = str_slice(call->self, 0, part.start - call->self.start + found);
    return value_int((int64_t)str_count_chars(vm, before));
}

static struct value method_index(struct vm *vm, const struct call *call)
{
    struct value index = method_find(vm, call);

    if (index.integer < 0)
        vm_raise(vm, "index() did not find the text");
    return index;
}

static struct value method_count(struct vm *vm, const struct call *call)
{
    struct value needle = value_need_string(vm, call->args[0]);
    struct value part = searched_part(vm, call);
    int64_t count = 0;

    if (part.type == VALUE_ABSENT)
        return value_int(0);
    if (needle.len == 0)
        return value_int((int64_t)str_count_chars(vm, part) + 1);

    for (size_t at = 0; (at = str_find(vm, part, needle, at)) != STR_NOT_FOUND; at += needle.len)
        count++;
    return value_int(count);
}

/* Takes from *rest what lies on one side of the separator, or VALUE_ABSENT if there is none. */
static struct value take_field(struct vm *vm, struct value *rest, struct value separator,
                               enum sides side)
{
    if (value_need_string(vm, separator).len == 0)
        vm_raise(vm, "the separator is empty");

    size_t found = find_from(vm, *rest, separator, side);
    if (found == STR_NOT_FOUND)
        return ABSENT;

    struct value before = str_slice(*rest, 0, found);
    struct value after = str_slice(*rest, found + separator.len, rest->len);

    *rest = side == SIDE_LEFT ? after : before;
    return side == SIDE_LEFT ? before : after;
}

/* The same for white space, which *rest must not begin with on that side. */
static struct value take_word(struct vm *vm, struct value *rest, enum sides side)
{
    size_t at = side == SIDE_LEFT ? 0 : rest->len;
    size_t len = 0;

    while (len < rest->len &&
           !unicode_is_space(side == SIDE_LEFT ? str_next(*rest, &at) : str_previous(*rest, &at)))
        len = side == SIDE_LEFT ? at : rest->len - at;
    vm_step(vm, len / 4);

    struct value word = drop(*rest, rest->len - len, SIDE_BOTH - side);
    *rest = str_strip(vm, drop(*rest, len, side), ABSENT, side);
    return len > 0 ? word : ABSENT;
}

static struct value reversed(struct vm *vm, struct value list)
{
    struct value out = {.type = list.type};

    for (size_t i = list.len; i > 0; i--)
        list_push(vm, &out, list_at(list, i - 1));
    return out;
}

static struct value method_split(struct vm *vm, const struct call *call)
{
    enum sides side = call->variant;
    bool on_spaces = !value_is_given(call->args[0]);
    int64_t limit = value_integer_or(vm, call->args[1], -1);
    struct value rest = on_spaces ? str_strip(vm, call->self, ABSENT, side) : call->self;
    struct value fields = LIST_EMPTY;

    while (fields.len != limit) {
        struct value field =
            on_spaces ? take_word(vm, &rest, side) : take_field(vm, &rest, call->args[0], side);

        if (field.type == VALUE_ABSENT)
            break;
        list_push(vm, &fields, field);
    }

    if (!on_spaces || rest.len > 0)
        list_push(vm, &fields, rest);
    return side == SIDE_LEFT ? fields : reversed(vm, fields);
}

static struct value method_partition(struct vm *vm, const struct call *call)
{
    enum sides side = call->variant;
    struct value rest = call->self;
    struct value field = take_field(vm, &rest, call->args[0], side);

    if (field.type == VALUE_ABSENT) {
        field = rest;
        rest = str_slice(rest, 0, 0);
    }

    /* The separator is cut from self, so that it keeps the origin that it had there. */
    struct value separator = drop(drop(call->self, field.len, side), rest.len, SIDE_BOTH - side);
    struct value parts = list_pair(vm, field, separator);

    list_push(vm, &parts, rest);
    return side == SIDE_LEFT ? parts : reversed(vm, parts);
}

struct value builtin_split_lines(struct vm *vm, struct value string, bool keep_ends)
{
    struct value lines = LIST_EMPTY;
    size_t start = 0;

    vm_step(vm, string.len / 4);
    for (size_t at = 0; at < string.len;) {
        size_t end = at;
        int32_t c = str_next(string, &at);

        if (!unicode_is_line_break(c))
            continue;
        at += c == '\r' && at < string.len && str_bytes(string)[at] == '\n';
        list_push(vm, &lines, str_slice(string, start, keep_ends ? at : end));
        start = at;
    }

    if (start < string.len)
        list_push(vm, &lines, str_slice(string, start, string.len));
    return lines;
}

static struct value method_splitlines(struct vm *vm, const struct call *call)
{
    return builtin_split_lines(vm, call->self, value_is_true(call->args[0]));
}

struct value builtin_join(struct vm *vm, struct value separator, struct value items)
{
    struct value out = like(separator, STR_EMPTY);

    vm_step(vm, items.len);
    for (size_t i = 0; i < items.len; i++) {
        if (i > 0)
            str_append(vm, &out, separator);
        str_append(vm, &out, addable(vm, separator, list_at(items, i)));
    }
    return out;
}

static struct value method_join(struct vm *vm, const struct call *call)
{
    return builtin_join(vm, call->self, value_items(vm, call->args[0]));
}

static struct value method_replace(struct vm *vm, const struct call *call)
{
    struct value old = value_need_string(vm, call->args[0]);
    struct value new = addable(vm, call->self, call->args[1]);
    int64_t count = value_integer_or(vm, call->args[2], -1);

    return like(call->self, str_replace(vm, call->self, old, new, count));
}

struct value builtin_pad(struct vm *vm, struct value string, int64_t width, struct value fill,
                         int align)
{
    int64_t len = (int64_t)str_count_chars(vm, string);
    int64_t padding = width > len ? width - len : 0;
    int64_t before = align == '>' ? padding : 0;
    struct value out = like(string, STR_EMPTY);

    /* Python puts the odd one on the left when the width is odd. */
    if (align == '^')
        before = padding / 2 + (padding & width & 1);

    str_append_repeated(vm, &out, fill, before);
    str_append(vm, &out, string);
    str_append_repeated(vm, &out, fill, padding - before);
    return out;
}

static struct value method_pad(struct vm *vm, const struct call *call)
{
    struct value fill = call->args[1].type == VALUE_ABSENT ? str_from(vm, " ") : call->args[1];

    if (str_count_chars(vm, value_need_string(vm, fill)) != 1)
        vm_raise(vm, "the fill must be one character");
    return builtin_pad(vm, call->self, value_need_integer(vm, call->args[0]), fill, call->variant);
}

static struct value method_zfill(struct vm *vm, const struct call *call)
{
    const char *bytes = str_bytes(call->self);
    size_t sign_len = call->self.len > 0 && (*bytes == '-' || *bytes == '+');
    int64_t width = value_need_integer(vm, call->args[0]);
    struct value out = str_slice(call->self, 0, sign_len);
    struct value digits = drop(call->self, sign_len, SIDE_LEFT);

    width = width > 0 ? width - (int64_t)sign_len : 0;
    str_append(vm, &out, builtin_pad(vm, digits, width, str_from(vm, "0"), '>'));
    return out;
}

static struct value method_expandtabs(struct vm *vm, const struct call *call)
{
    int64_t tab_width = value_integer_or(vm, call->args[0], 8);
    struct value space = str_from(vm, " ");
    struct value out = like(call->self, STR_EMPTY);
    int64_t column = 0;

    for (size_t at = 0; at < call->self.len;) {
        enum origin origin = str_origins(call->self)[at];
        int32_t c = str_next(call->self, &at);

        if (c != '\t')
            str_append_char(vm, &out, c, origin);
        else if (tab_width > 0)
            str_append_repeated(vm, &out, space, tab_width - column % tab_width);
        column = c == '\t' || c == '\n' || c == '\r' ? 0 : column + 1;
    }
    vm_step(vm, call->self.len);
    return out;
}

static struct value method_format(struct vm *vm, const struct call *call)
{
    return print_braces(vm, call->self, call->rest, call->keywords);
}

static struct value method_format_map(struct vm *vm, const struct call *call)
{
    if (call->args[0].type != VALUE_DICT)
        vm_raise(vm, "format_map() needs a dict, not %s", value_type_name(call->args[0]));
    return print_braces(vm, call->self, LIST_EMPTY, call->args[0]);
}

const struct builtin text_methods[] = {
    {"capitalize", method_case, .variant = CASE_CAPITALIZE},
    {"casefold", method_case, .variant = CASE_FOLD},
    {"center", method_pad, {"width", "fillchar"}, 1, .variant = '^'},
    {"count", method_count, {"sub", "start", "end"}, .n_required = 1},
    {"endswith", method_has_affix, {"suffix", "start", "end"}, 1, .variant = SIDE_RIGHT},
    {"expandtabs", method_expandtabs, {"tabsize"}, .n_required = 0},
    {"find", method_find, {"sub", "start", "end"}, 1, .variant = SIDE_LEFT},
    {"format", method_format, .takes_rest = true, .takes_keywords = true},
    {"format_map", method_format_map, {"mapping"}, .n_required = 1},
    {"index", method_index, {"sub", "start", "end"}, 1, .variant = SIDE_LEFT},
    {"isalnum", method_is_class, .variant = ALNUM},
    {"isalpha", method_is_class, .variant = ALPHA},
    {"isascii", method_is_class, .variant = ASCII},
    {"isdecimal", method_is_class, .variant = DECIMAL},
    {"isdigit", method_is_class, .variant = DIGIT},
    {"isidentifier", method_is_class, .variant = IDENTIFIER},
    {"islower", method_has_case, .variant = CASE_LOWER},
    {"isnumeric", method_is_class, .variant = NUMERIC},
    {"isprintable", method_is_class, .variant = PRINTABLE},
    {"isspace", method_is_class, .variant = SPACE},
    {"istitle", method_has_case, .variant = CASE_TITLE},
    {"isupper", method_has_case, .variant = CASE_UPPER},
    {"join", method_join, {"iterable"}, .n_required = 1},
    {"ljust", method_pad, {"width", "fillchar"}, 1, .variant = '<'},
    {"lower", method_case, .variant = CASE_LOWER},
    {"lstrip", method_strip, {"chars"}, .variant = SIDE_LEFT},
    {"partition", method_partition, {"sep"}, 1, .variant = SIDE_LEFT},
    {"removeprefix", method_remove_affix, {"prefix"}, 1, .variant = SIDE_LEFT},
    {"removesuffix", method_remove_affix, {"suffix"}, 1, .variant = SIDE_RIGHT},
    {"replace", method_replace, {"old", "new", "count"}, .n_required = 2},
    {"rfind", method_find, {"sub", "start", "end"}, 1, .variant = SIDE_RIGHT},
    {"rindex", method_index, {"sub", "start", "end"}, 1, .variant = SIDE_RIGHT},
    {"rjust", method_pad, {"width", "fillchar"}, 1, .variant = '>'},
    {"rpartition", method_partition, {"sep"}, 1, .variant = SIDE_RIGHT},
    {"rsplit", method_split, {"sep", "maxsplit"}, .variant = SIDE_RIGHT},
    {"rstrip", method_strip, {"chars"}, .variant = SIDE_RIGHT},
    {"split", method_split, {"sep", "maxsplit"}, .variant = SIDE_LEFT},
    {"splitlines", method_splitlines, {"keepends"}, .n_required = 0},
    {"startswith", method_has_affix, {"prefix", "start", "end"}, 1, .variant = SIDE_LEFT},
    {"strip", method_strip, {"chars"}, .variant = SIDE_BOTH},
    {"swapcase", method_case, .variant = CASE_SWAP},
    {"title", method_case, .variant = CASE_TITLE},
    {"upper", method_case, .variant = CASE_UPPER},
    {"zfill", method_zfill, {"width"}, .n_required = 1},
    {0},
};
