/* stored.h: the sizes of the weight types, as a file stores them. */
#ifndef COMMON_STORED_H
#define COMMON_STORED_H

#include "common.h"

struct stored_type {
    enum tenon_type type;
    uint32_t block_columns;
    uint32_t block_bytes;
};

/* NULL if the type is not one of ours. */
static inline const struct stored_type *stored_type_find(uint32_t type)
{
    static const struct stored_type types[] = {
        {TENON_TYPE_F32, 1, 4},      {TENON_TYPE_F16, 1, 2},      {TENON_TYPE_BF16, 1, 2},
        {TENON_TYPE_Q8_0, 32, 34},   {TENON_TYPE_Q4_0, 32, 18},   {TENON_TYPE_Q5_0, 32, 22},
        {TENON_TYPE_Q4_K, 256, 144}, {TENON_TYPE_Q5_K, 256, 176}, {TENON_TYPE_Q6_K, 256, 210},
    };

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].type == type)
            return &types[i];
    }
    return NULL;
}

#endif
