/* filters_layout.c: filters that fit text into lines, as Python's textwrap and pprint do. */
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

enum { PPRINT_WIDTH = 80 };

static int64_t width_of(struct vm *vm, struct value text)
{
    return (int64_t)str_count_chars(vm, text);
}

/* The character that is `distance` after the one at offset, or 0 outside the text. */
static int32_t peek(struct value text, size_t offset, int distance)
{
    for (; distance < 0 && offset > 0; distance++)
        str_previous(text, &offset);
    for (; distance > 0 && offset < text.len; distance--)
        str_next(text, &offset);
    return distance == 0 && offset < text.len ? str_next(text, &offset) : 0;
}

static bool is_gap(int32_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_letter(struct value text, size_t offset, int distance)
{
    int32_t c = peek(text, offset, distance);

    return unicode_is_word(c) && !unicode_is_decimal(c);
}

/* The length of a dash of two or more hyphens that stands between words, or 0. */
static size_t dash_len(struct value text, size_t offset)
{
    int32_t before = peek(text, offset, -1);
    size_t end = offset;

    if (!unicode_is_word(before) && !unicode_is_among(before, "!\"'&.,?"))
        return 0;
    while (peek(text, end, 0) == '-')
        end++;
    return end - offset >= 2 && unicode_is_word(peek(text, end, 0)) ? end - offset : 0;
}

/* Whether a hyphen with two letters on each side comes just before offset. */
static bool follows_hyphen(struct value text, size_t offset)
{
    return peek(text, offset, -1) == '-' && is_letter(text, offset, -2) &&
           is_letter(text, offset, peek(text, offset, -3) == '-' ? -4 : -3) &&
           is_letter(text, offset, 0) &&
           is_letter(text, offset, peek(text, offset, 1) == '-' ? 2 : 1);
}

/* The end of the run of spaces, or the piece of a word, that begins at offset. */
static size_t chunk_end(struct vm *vm, struct value text, size_t offset, bool at_hyphens)
{
    if (at_hyphens && dash_len(text, offset) > 0)
        return offset + dash_len(text, offset);

    bool in_gap = is_gap(str_next(text, &offset));
    while (offset < text.len && is_gap(peek(text, offset, 0)) == in_gap &&
           !(at_hyphens && (follows_hyphen(text, offset) || dash_len(text, offset) > 0))) {
        vm_step(vm, 4);
        str_next(text, &offset);
    }
    return offset;
}

struct wrap {
    struct value text;
    size_t at;
    size_t chunk_end; /* of the chunk that `at` is in */
    int64_t width;
    bool breaks_words;
    bool breaks_at_hyphens;
};

/* What is left of the current chunk. */
static struct value next_chunk(struct vm *vm, struct wrap *wrap)
{
    if (wrap->at == wrap->chunk_end && wrap->at < wrap->text.len)
        wrap->chunk_end = chunk_end(vm, wrap->text, wrap->at, wrap->breaks_at_hyphens);
    return str_slice(wrap->text, wrap->at, wrap->chunk_end);
}

static bool is_blank(struct vm *vm, struct value text)
{
    return str_strip(vm, text, ABSENT, SIDE_LEFT).len == 0;
}

/* As much of a chunk that no line can hold as goes into this one. */
static struct value break_word(struct vm *vm, const struct wrap *wrap, struct value word,
                               int64_t room)
{
    struct value hyphen = str_from(vm, "-");
    struct value part = str_slice(word, 0, str_offset(vm, word, room));
    size_t last = str_find_last(vm, part, hyphen);

    if (wrap->breaks_at_hyphens && last != STR_NOT_FOUND &&
        str_strip(vm, str_slice(part, 0, last), hyphen, SIDE_LEFT).len > 0)
        return str_slice(part, 0, last + 1);
    return part;
}

static struct value take_line(struct vm *vm, struct wrap *wrap)
{
    size_t start = wrap->at;
    int64_t room = wrap->width;
    struct value last = STR_EMPTY;
    struct value chunk;

    while ((chunk = next_chunk(vm, wrap)).len > 0 && str_offset(vm, chunk, room) == chunk.len) {
        room -= width_of(vm, chunk);
        wrap->at += chunk.len;
        last = chunk;
    }

    if (str_offset(vm, chunk, wrap->width) < chunk.len &&
        (wrap->breaks_words || wrap->at == start)) {
        last = wrap->breaks_words ? break_word(vm, wrap, chunk, room) : chunk;
        wrap->at += last.len;
    }
    return str_slice(wrap->text, start, wrap->at - (is_blank(vm, last) ? last.len : 0));
}

static struct value filter_wordwrap(struct vm *vm, const struct call *call)
{
    struct value paragraphs = builtin_split_lines(vm, value_need_string(vm, call->self), false);
    struct value newline = value_is_given(call->args[2]) ? call->args[2] : str_from(vm, "\n");
    struct value lines = LIST_EMPTY;

    for (size_t i = 0; i < paragraphs.len; i++) {
        size_t n_before = lines.len;
        struct wrap wrap = {
            .text = list_at(paragraphs, i),
            .width = value_integer_or(vm, call->args[0], 79),
            .breaks_words = call->args[1].type == VALUE_ABSENT || value_is_true(call->args[1]),
            .breaks_at_hyphens = call->args[3].type == VALUE_ABSENT || value_is_true(call->args[3]),
        };

        if (wrap.width < 1)
            vm_raise(vm, "the width for wordwrap must be at least 1");

        while (wrap.at < wrap.text.len) {
            if (lines.len > n_before && is_blank(vm, next_chunk(vm, &wrap)))
                wrap.at = wrap.chunk_end;

            struct value line = take_line(vm, &wrap);
            if (line.len > 0)
                list_push(vm, &lines, line);
        }
        if (lines.len == n_before)
            list_push(vm, &lines, STR_EMPTY);
    }
    return builtin_join(vm, value_need_string(vm, newline), lines);
}

static struct value repr(struct vm *vm, struct value value)
{
    struct value out = STR_EMPTY;

    print_repr(vm, &out, value);
    return out;
}

/* A copy in which every dict is in the order of its keys. */
static struct value with_sorted_keys(struct vm *vm, struct value value)
{
    bool is_dict = value.type == VALUE_DICT;

    if (!is_dict && !value_is_list_or_tuple(value))
        return value;

    struct value items = value_items(vm, value);
    struct value copy = is_dict ? dict_new(vm) : (struct value){.type = value.type};

    vm_enter(vm);
    items = is_dict ? list_sort(vm, items, items, false) : items;
    for (size_t i = 0; i < items.len; i++) {
        struct value item = list_at(items, i);

        if (is_dict)
            dict_set(vm, copy, item, with_sorted_keys(vm, dict_get(vm, value, item)));
        else
            list_push(vm, &copy, with_sorted_keys(vm, item));
    }
    vm_leave(vm);
    return copy;
}

static void break_line(struct vm *vm, struct value *out, int64_t column)
{
    str_append_text(vm, out, "\n");
    str_append_repeated(vm, out, str_from(vm, " "), column);
}

/* A string in pieces that end at its line breaks, and after a space where the room runs out. The
 * last piece has `closing` columns less. */
static struct value split_string(struct vm *vm, struct value text, int64_t room, int64_t closing)
{
    struct value pieces = LIST_EMPTY;
    size_t start = 0;

    for (size_t word = 0, end = 0; end < text.len; word = end) {
        int32_t c = 0;

        while (end < text.len && !unicode_is_line_break(c) &&
               (!unicode_is_space(c) || unicode_is_space(peek(text, end, 0))))
            c = str_next(text, &end);
        end += c == '\r' && peek(text, end, 0) == '\n';

        int64_t width = width_of(vm, repr(vm, str_slice(text, start, end)));
        if (word > start && width > room - (end == text.len ? closing : 0)) {
            list_push(vm, &pieces, str_slice(text, start, word));
            start = word;
        }
        if (unicode_is_line_break(c) || end == text.len) {
            list_push(vm, &pieces, str_slice(text, start, end));
            start = end;
        }
    }
    return pieces;
}

static void pprint_string(struct vm *vm, struct value *out, struct value text, int64_t column,
                          int64_t closing)
{
    bool is_top = column == 0;
    struct value pieces = split_string(vm, text, PPRINT_WIDTH - column - is_top, closing + is_top);

    str_append_text(vm, out, is_top && pieces.len > 1 ? "(" : "");
    for (size_t i = 0; i < pieces.len; i++) {
        if (i > 0)
            break_line(vm, out, column + is_top);
        print_repr(vm, out, list_at(pieces, i));
    }
    str_append_text(vm, out, is_top && pieces.len > 1 ? ")" : "");
}

/* Writes a value that begins at `column`, and after which come `closing` brackets or commas. */
static void pprint(struct vm *vm, struct value *out, struct value value, int64_t column,
                   int64_t closing)
{
    struct value flat = repr(vm, value);
    bool is_dict = value.type == VALUE_DICT;
    bool fits = column + width_of(vm, flat) + closing <= PPRINT_WIDTH;

    if (!fits && value.type == VALUE_STRING && value.len > 0 && !value.is_markup) {
        pprint_string(vm, out, value, column, closing);
        return;
    }
    if (fits || (!is_dict && !value_is_list_or_tuple(value))) {
        str_append(vm, out, flat);
        return;
    }

    struct value items = value_items(vm, value);
    size_t end_len = value.type == VALUE_TUPLE && items.len == 1 ? 2 : 1;

    vm_enter(vm);
    str_append(vm, out, str_slice(flat, 0, 1));
    for (size_t i = 0; i < items.len; i++) {
        struct value item = list_at(items, i);
        struct value label = STR_EMPTY;

        if (is_dict) {
            label = str_concat(vm, repr(vm, item), str_from(vm, ": "));
            item = dict_get(vm, value, item);
        }
        if (i > 0) {
            str_append_text(vm, out, ",");
            break_line(vm, out, column + 1);
        }

        str_append(vm, out, label);
        pprint(vm, out, item, column + 1 + width_of(vm, label),
               i + 1 == items.len ? closing + (int64_t)end_len : 1);
    }
    str_append(vm, out, str_slice(flat, flat.len - end_len, flat.len));
    vm_leave(vm);
}

static struct value filter_pprint(struct vm *vm, const struct call *call)
{
    struct value out = STR_EMPTY;

    pprint(vm, &out, with_sorted_keys(vm, call->self), 0, 0);
    return out;
}

const struct builtin layout_filters[] = {
    {"pprint", .run = filter_pprint},
    {"wordwrap",
     filter_wordwrap,
     {"width", "break_long_words", "wrapstring", "break_on_hyphens"},
     .n_required = 0},
    {0},
};
