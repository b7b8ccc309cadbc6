/* shapes.h: the sizes of quantized blocks, as constants that a kernel can be specialized on. */
#ifndef CPU_SHAPES_H
#define CPU_SHAPES_H

#include "../types.h"
#include "specialize.h"

static const struct {
    size_t block_units;
    size_t block_bytes;
    bool has_min;
} shapes[N_TYPES] = {
    [TYPE_Q8_0] = {1, sizeof(struct panel_q8_0), false},
    [TYPE_Q4_0] = {1, sizeof(struct panel_q4_0), false},
    [TYPE_Q5_0] = {1, sizeof(struct panel_q5_0), false},
    [TYPE_Q4_K] = {K_UNITS, sizeof(struct panel_q4_k), true},
    [TYPE_Q5_K] = {K_UNITS, sizeof(struct panel_q5_k), true},
    [TYPE_Q6_K] = {K_UNITS, sizeof(struct panel_q6_k), false},
};

/* A unit's share of its block. */
SPECIALIZED size_t unit_bytes(enum type_index type)
{
    return shapes[type].block_bytes / shapes[type].block_units;
}

SPECIALIZED const uint8_t *block_of_unit(enum type_index type, const uint8_t *panel, size_t unit)
{
    return panel + unit / shapes[type].block_units * shapes[type].block_bytes;
}

SPECIALIZED void prefetch_unit(enum type_index type, const uint8_t *from)
{
    UNROLLED
    for (size_t i = 0; i < unit_bytes(type); i += CACHE_LINE_BYTES)
        __builtin_prefetch(from + i);
}

#endif
