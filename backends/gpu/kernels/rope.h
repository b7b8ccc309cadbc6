/* rope.h: one column of a rotated head, for the op by itself and for attention alike. */
#ifndef GPU_KERNELS_ROPE_H
#define GPU_KERNELS_ROPE_H

#include "lanes.h"

DEVICE float rotated(const rope &rope, uint32_t batch_row, const float *head, uint32_t column)
{
    if (column >= rope.rotated_width)
        return head[column];

    uint32_t n_pairs = rope.rotated_width / 2;
    bool is_adjacent = rope.pairing == TENON_ROPE_ADJACENT;
    bool is_second = is_adjacent ? column % 2 : column >= n_pairs;
    uint32_t pair = is_adjacent ? column / 2 : is_second ? column - n_pairs : column;
    uint32_t distance = is_adjacent ? 1 : n_pairs;
    const float *angle = row_of(rope.angles, batch_row) + 2 * pair;

    if (is_second)
        return head[column - distance] * angle[1] + head[column] * angle[0];
    return head[column] * angle[0] - head[column + distance] * angle[1];
}

#endif
