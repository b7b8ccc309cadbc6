/* value.h: what every value can do, with Python's meaning: be tested, compared and iterated. */
#ifndef TEXT_JINJA_VALUE_H
#define TEXT_JINJA_VALUE_H

#include "text/jinja/dict.h"
#include "text/jinja/list.h"
#include "text/jinja/str.h"

#define ABSENT ((struct value){.type = VALUE_ABSENT})
#define NONE ((struct value){.type = VALUE_NONE})

enum order { ORDER_LESS, ORDER_EQUAL, ORDER_GREATER, ORDER_NONE /* NaN */ };

static inline struct value value_bool(bool truth)
{
    return (struct value){.type = VALUE_BOOL, .integer = truth};
}

static inline struct value value_int(int64_t integer)
{
    return (struct value){.type = VALUE_INT, .integer = integer};
}

static inline struct value value_float(double real)
{
    return (struct value){.type = VALUE_FLOAT, .real = real};
}

/* As in Python, a bool is an integer. */
static inline bool value_is_integer(struct value value)
{
    return value.type == VALUE_INT || value.type == VALUE_BOOL;
}

static inline bool value_is_number(struct value value)
{
    return value_is_integer(value) || value.type == VALUE_FLOAT;
}

static inline double value_real(struct value number)
{
    return number.type == VALUE_FLOAT ? number.real : (double)number.integer;
}

static inline bool value_is_list_or_tuple(struct value value)
{
    return value.type == VALUE_LIST || value.type == VALUE_TUPLE;
}

/* Whether an optional argument was given as something other than none. */
static inline bool value_is_given(struct value value)
{
    return value.type != VALUE_ABSENT && value.type != VALUE_NONE;
}

/* The result of looking for a variable, an attribute or an item that is not there. */
struct value value_undefined(struct value name);

const char *value_type_name(struct value value);

/* Each raises unless the value is of that kind. */
void value_need_defined(struct vm *vm, struct value value);
void value_need_hashable(struct vm *vm, struct value value);
int64_t value_need_integer(struct vm *vm, struct value value);
struct value value_need_string(struct vm *vm, struct value value);

/* An integer argument, or the fallback if it was not given. */
int64_t value_integer_or(struct vm *vm, struct value value, int64_t fallback);

bool value_is_true(struct value value);
bool value_is_iterable(struct value value);
bool value_equal(struct vm *vm, struct value left, struct value right);
enum order value_order(struct vm *vm, struct value left, struct value right);
bool value_contains(struct vm *vm, struct value container, struct value item);
size_t value_len(struct vm *vm, struct value value);

/* What a for loop would visit, in a form that list_at() reads. It uses a generator up. */
struct value value_items(struct vm *vm, struct value value);

#endif
