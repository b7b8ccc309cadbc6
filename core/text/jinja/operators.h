/* operators.h: arithmetic, comparison, and access to attributes, items and slices. */
#ifndef TEXT_JINJA_OPERATORS_H
#define TEXT_JINJA_OPERATORS_H

#include "text/jinja/value.h"

enum op {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCAT,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_IN,
    OP_NOT_IN,
};

const char *operator_spelling(enum op op);

struct value operator_binary(struct vm *vm, enum op op, struct value left, struct value right);

/* op is OP_ADD or OP_SUBTRACT. */
struct value operator_unary(struct vm *vm, enum op op, struct value operand);

/* int() of a float. */
struct value operator_truncate(struct vm *vm, struct value number);

/* `object.name` prefers a method to a key of the same name, and `object[key]` the key. Both give
 * VALUE_UNDEFINED for what is missing. */
struct value operator_attribute(struct vm *vm, struct value object, struct value name);
struct value operator_item(struct vm *vm, struct value object, struct value key);

/* Python's getattr(): never a key, and VALUE_ABSENT for what is missing. */
struct value operator_getattr(struct vm *vm, struct value object, struct value name);

struct value operator_slice(struct vm *vm, struct value object, struct value start,
                            struct value stop, struct value step);

#endif
