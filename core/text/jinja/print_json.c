/* print_json.c: JSON as Python's json.dumps() writes it. */
#include "text/jinja/print.h"

#include <math.h>

struct writer {
    struct vm *vm;
    struct value *out;
    const struct json_style *style;
    int64_t level;
};

static void write_value(struct writer *writer, struct value value);

static void write_escape(struct writer *writer, int32_t c, enum origin origin)
{
    static const char letters[] = {
        ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n',  ['\r'] = 'r',
        ['\t'] = 't', ['"'] = '"',  ['\\'] = '\\',
    };

    if ((size_t)c < sizeof letters && letters[c])
        str_append_bytes(writer->vm, writer->out, (char[]){'\\', letters[c]}, 2, origin);
    else if (c <= 0xFFFF)
        str_printf(writer->vm, writer->out, origin, "\\u%04x", c);
    else
        str_printf(writer->vm, writer->out, origin, "\\u%04x\\u%04x",
                   0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
}

static void write_string(struct writer *writer, struct value string)
{
    const uint8_t *bytes = (const uint8_t *)str_bytes(string);
    uint8_t last_plain = writer->style->ensure_ascii ? '~' : UINT8_MAX;
    size_t copied = 0;

    vm_step(writer->vm, string.len / 16);
    str_append_text(writer->vm, writer->out, "\"");

    for (size_t i = 0; i < string.len;) {
        if (bytes[i] >= ' ' && bytes[i] <= last_plain && bytes[i] != '"' && bytes[i] != '\\') {
            i++;
            continue;
        }

        enum origin origin = str_origins(string)[i];
        str_append(writer->vm, writer->out, str_slice(string, copied, i));
        write_escape(writer, str_next(string, &i), origin);
        copied = i;
    }

    str_append(writer->vm, writer->out, str_slice(string, copied, string.len));
    str_append_text(writer->vm, writer->out, "\"");
}

static void write_scalar(struct writer *writer, struct value value)
{
    if (value.type == VALUE_NONE)
        str_append_text(writer->vm, writer->out, "null");
    else if (value.type == VALUE_BOOL)
        str_append_text(writer->vm, writer->out, value.integer ? "true" : "false");
    else if (value.type == VALUE_FLOAT && isnan(value.real))
        str_append_text(writer->vm, writer->out, "NaN");
    else if (value.type == VALUE_FLOAT && isinf(value.real))
        str_append_text(writer->vm, writer->out, value.real < 0 ? "-Infinity" : "Infinity");
    else if (value_is_number(value))
        print_repr(writer->vm, writer->out, value);
    else {
        value_need_defined(writer->vm, value);
        vm_raise(writer->vm, "%s cannot be written as JSON", value_type_name(value));
    }
}

static void write_key(struct writer *writer, struct value key)
{
    if (key.type == VALUE_STRING) {
        write_string(writer, key);
    } else {
        str_append_text(writer->vm, writer->out, "\"");
        write_scalar(writer, key);
        str_append_text(writer->vm, writer->out, "\"");
    }
    str_append(writer->vm, writer->out, writer->style->key_separator);
}

static void break_line(struct writer *writer)
{
    if (writer->style->indent.type != VALUE_ABSENT) {
        str_append_text(writer->vm, writer->out, "\n");
        str_append_repeated(writer->vm, writer->out, writer->style->indent, writer->level);
    }
}

static void write_container(struct writer *writer, struct value container)
{
    bool is_dict = container.type == VALUE_DICT;
    struct value items = value_items(writer->vm, container);

    if (is_dict && writer->style->sort_keys)
        items = list_sort(writer->vm, items, items, false);

    str_append_text(writer->vm, writer->out, is_dict ? "{" : "[");
    writer->level++;

    for (size_t i = 0; i < items.len; i++) {
        struct value item = list_at(items, i);

        if (i > 0)
            str_append(writer->vm, writer->out, writer->style->item_separator);
        break_line(writer);

        if (is_dict)
            write_key(writer, item);
        write_value(writer, is_dict ? dict_get(writer->vm, container, item) : item);
    }

    writer->level--;
    if (items.len > 0)
        break_line(writer);
    str_append_text(writer->vm, writer->out, is_dict ? "}" : "]");
}

static void write_value(struct writer *writer, struct value value)
{
    vm_enter(writer->vm);
    if (value.type == VALUE_STRING)
        write_string(writer, value);
    else if (value.type == VALUE_DICT || value_is_list_or_tuple(value))
        write_container(writer, value);
    else
        write_scalar(writer, value);
    vm_leave(writer->vm);
}

void print_json(struct vm *vm, struct value *out, struct value value,
                const struct json_style *style)
{
    write_value(&(struct writer){.vm = vm, .out = out, .style = style}, value);
}
