/* check.h: refuses programs that are malformed, or that ask for what this backend does not do. The
 * rest of the backend trusts what has passed. */
#ifndef COMMON_CHECK_H
#define COMMON_CHECK_H

#include "common.h"

/* Far past any model, and small enough that no product of them overflows 64 bits. */
#define MAX_WIDTH (1U << 24) /* of a value, and of either side of a tensor */
#define MAX_HEAD_WIDTH 1024U
#define MAX_EXPERTS 4096U
#define MAX_CHOSEN 64U /* experts of one row */
#define MAX_TAPS 16U
#define MAX_LIST_LENGTH (1U << 16) /* ops, values, operands and cache groups */
#define MAX_BATCH_ROWS (1U << 20)
#define MAX_CONTEXT (1U << 24) /* the last position that a float holds exactly */

/* That a struct is there, has all the fields that we know, and sets no others. */
int check_struct(const void *sized, uint32_t known_size, const char *name, struct tenon_error *err);

/* It names the last field that we know, so one that the headers gain is refused until we do. */
#define CHECK_STRUCT(pointer, type, last_field, err)                                               \
    check_struct((pointer), TENON_SIZE(struct type, last_field), #type, (err))

/* The backend knows the KV types up to last_kv_type. */
int check_limits(const struct tenon_limits *limits, uint32_t last_kv_type, struct tenon_error *err);

/* It runs the ops up to last_op_kind, and has recurrent groups if some of those ops need them. */
int check_program(const struct tenon_program *program, uint32_t last_op_kind,
                  struct tenon_error *err);

#endif
