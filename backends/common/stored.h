/* stored.h: the sizes of the weight types, as a file stores them. */
#ifndef COMMON_STORED_H
#define COMMON_STORED_H

#include "common.h"

struct stored_type {
    enum tenon_type type;
    uint32_t block_columns;
    uint32_t block_bytes;
};

/* What the codes of IQ4_NL and IQ4_XS stand for, and twice what those of MXFP4 do. */
#define IQ4_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
#define FP4_LEVELS 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12

/* NULL if the type is not one of ours. */
static inline const struct stored_type *stored_type_find(uint32_t type)
{
    static const struct stored_type types[] = {
        {TENON_TYPE_F32, 1, 4},      {TENON_TYPE_F16, 1, 2},      {TENON_TYPE_BF16, 1, 2},
        {TENON_TYPE_Q8_0, 32, 34},   {TENON_TYPE_Q4_0, 32, 18},   {TENON_TYPE_Q5_0, 32, 22},
        {TENON_TYPE_Q4_K, 256, 144}, {TENON_TYPE_Q5_K, 256, 176}, {TENON_TYPE_Q6_K, 256, 210},
        {TENON_TYPE_Q4_1, 32, 20},   {TENON_TYPE_Q5_1, 32, 24},   {TENON_TYPE_Q2_K, 256, 84},
        {TENON_TYPE_Q3_K, 256, 110}, {TENON_TYPE_IQ4_NL, 32, 18}, {TENON_TYPE_IQ4_XS, 256, 136},
        {TENON_TYPE_MXFP4, 32, 17},
    };

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (types[i].type == type)
            return &types[i];
    }
    return NULL;
}

#endif
