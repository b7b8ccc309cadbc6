/* check_op.h: what each kind of op asks of its operands and attributes. */
#ifndef COMMON_CHECK_OP_H
#define COMMON_CHECK_OP_H

#include "common.h"

/* What is known of a value at some point in a program. */
struct origin {
    bool is_assigned;
    const struct tenon_op *op; /* NULL for an input */
};

/* An op whose operands are known to exist. */
struct subject {
    const struct tenon_program *program;
    const struct origin *origins;
    const struct tenon_op *op;
    uint32_t width; /* of its output */
    struct tenon_error *err;
};

struct op_rule {
    const char *name;
    uint32_t min_inputs;
    uint32_t max_inputs;
    const char *attributes;
    uint32_t attributes_size;
    bool (*is_bad)(const struct subject *s);
};

/* NULL if there is no such kind. */
const struct op_rule *check_op_rule(uint32_t kind);

#endif
