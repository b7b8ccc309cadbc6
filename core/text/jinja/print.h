/* print.h: values as text, in each of Python's ways. Text keeps its origins through all of them. */
#ifndef TEXT_JINJA_PRINT_H
#define TEXT_JINJA_PRINT_H

#include "text/jinja/value.h"

/* str(), except that markup stays markup. */
struct value print_str(struct vm *vm, struct value value);

void print_repr(struct vm *vm, struct value *out, struct value value);

/* Markup with HTML's five characters escaped. Markup comes back as it is. */
struct value print_escaped(struct vm *vm, struct value value);

struct json_style {
    struct value indent; /* a string, or VALUE_ABSENT for one line */
    struct value item_separator;
    struct value key_separator;
    bool ensure_ascii;
    bool sort_keys;
};

/* json.dumps() */
void print_json(struct vm *vm, struct value *out, struct value value,
                const struct json_style *style);

/* `format % arguments` */
struct value print_percent(struct vm *vm, struct value format, struct value arguments);

/* `format.format(*positional, **keywords)` */
struct value print_braces(struct vm *vm, struct value format, struct value positional,
                          struct value keywords);

#endif
