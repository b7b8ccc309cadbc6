/* lanes.h: what the threads of a group of 32, or of a block, do together. */
#ifndef GPU_KERNELS_LANES_H
#define GPU_KERNELS_LANES_H

#include "../launch.h"

enum { MAX_THREADS = 1024, MAX_GRID_SIDE = 65535 /* in y and z */ };

DEVICE uint32_t lane_index()
{
    return threadIdx.x % LANES;
}

DEVICE uint32_t group_index()
{
    return threadIdx.x / LANES;
}

DEVICE uint32_t group_count()
{
    return blockDim.x / LANES;
}

template <class T> ANYWHERE T least(T a, T b)
{
    return a < b ? a : b;
}

template <class T> ANYWHERE T most(T a, T b)
{
    return a > b ? a : b;
}

/* Threads for a block that works on one row. It depends on the shape alone, as its sums do. */
static inline uint32_t threads_for(uint32_t width)
{
    return least<uint32_t>(padded(count_of(width, 4), LANES), MAX_THREADS);
}

DEVICE uint32_t count_rows(const rows &rows)
{
    return rows.batch->n_rows[rows.kind];
}

DEVICE uint32_t index_in_batch(const rows &rows, uint32_t row)
{
    return rows.kind == TENON_ROWS_ALL ? row : rows.batch->wanted[row];
}

DEVICE const batch_row &row_in_batch(const rows &rows, uint32_t row)
{
    return rows.batch->rows[index_in_batch(rows, row)];
}

DEVICE float *row_of(const floats &x, uint32_t row)
{
    return x.data + (size_t)row * x.stride;
}

DEVICE uint8_t *room_in(const room &room, uint32_t page)
{
    return room.first + page * room.page_bytes;
}

DEVICE uint32_t pair_of(float low, float high)
{
    return narrow(low) | (uint32_t)narrow(high) << 16;
}

DEVICE uint32_t word_of(const uint4 &v, uint32_t i)
{
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

/* The power of two that takes `largest` to just below 2^15, so that F16 keeps all that it can. */
DEVICE float scale_for_halves(float largest)
{
    uint32_t exponent = most(__float_as_uint(largest) >> 23 & 0xff, 15U);

    return __uint_as_float((exponent - 14) << 23);
}

DEVICE float shuffle(float value, uint32_t lane)
{
    return __uint_as_float(shuffle(__float_as_uint(value), lane));
}

DEVICE uint64_t shuffle(uint64_t value, uint32_t lane)
{
    uint32_t low = shuffle((uint32_t)value, lane);

    return (uint64_t)shuffle((uint32_t)(value >> 32), lane) << 32 | low;
}

struct Sum {
    template <class T> DEVICE T operator()(T a, T b) const
    {
        return a + b;
    }
};

struct Most {
    template <class T> DEVICE T operator()(T a, T b) const
    {
        return most(a, b);
    }
};

/* Over each run of WIDTH lanes, every one of which gets the result. */
template <int WIDTH = LANES, class T, class Op> DEVICE T reduce_lanes(T value, Op op)
{
    UNROLL
    for (uint32_t distance = WIDTH / 2; distance > 0; distance /= 2)
        value = op(value, shuffle(value, lane_index() ^ distance));
    return value;
}

template <class T> struct PerGroup {
    T of[MAX_THREADS / LANES];
};

/* Zero must be neutral for the op. It is also a barrier. */
template <class T, class Op> DEVICE T reduce_block(T value, Op op)
{
    PerGroup<T> &partial = shared<PerGroup<T>>();

    value = reduce_lanes(value, op);
    __syncthreads();
    if (lane_index() == 0)
        partial.of[group_index()] = value;
    __syncthreads();

    return reduce_lanes(lane_index() < group_count() ? partial.of[lane_index()] : T(0), op);
}

/* What mma() does, for a card with no tensor cores that we can use. */
template <int LEFTS, int RIGHTS>
DEVICE void mma_by_shuffles(float (*c)[RIGHTS][4], const uint4 *upper, const uint4 *lower,
                            const uint4 *right, uint32_t n_rights)
{
    uint32_t quad = lane_index() & ~3U;
    uint32_t pair = lane_index() % 4 * 8;

    KEEP_LOOP
    for (uint32_t t = 0; t < 4; t++) {
        UNROLL
        for (uint32_t word = 0; word < 4; word++) {
            uint32_t a[LEFTS][2];

            UNROLL
            for (uint32_t i = 0; i < LEFTS; i++) {
                a[i][0] = shuffle(word_of(upper[i], word), quad + t);
                a[i][1] = shuffle(word_of(lower[i], word), quad + t);
            }

            UNROLL
            for (uint32_t j = 0; j < RIGHTS; j++) {
                if (j >= n_rights)
                    continue;

                uint32_t b[2] = {shuffle(word_of(right[j], word), pair + t),
                                 shuffle(word_of(right[j], word), pair + 4 + t)};

                UNROLL
                for (uint32_t k = 0; k < LEFTS * 4; k++)
                    c[k / 4][j][k % 4] =
                        dot_pairs(a[k / 4][k % 4 / 2], b[k % 2], c[k / 4][j][k % 4]);
            }
        }
    }
}

/* Adds to c[i][j] the product of left tile i with right(j), for the first n_rights. See layout.h
 * for the operands. Lane 4g + t gets rows g (c[0], c[1]) and g + 8 (c[2], c[3]) of the left, times
 * rows 2t and 2t + 1 of the right. No element depends on another's operands. */
template <int LEFTS, int RIGHTS, class Right>
DEVICE void mma(float (*c)[RIGHTS][4], const uint4 *upper, const uint4 *lower, Right right,
                uint32_t n_rights = RIGHTS)
{
    uint4 b[RIGHTS];

    UNROLL
    for (uint32_t j = 0; j < RIGHTS; j++) {
        b[j] = right(j);

        /* The tensor cores take 16 columns at a time, and do not mind which, if both sides agree.
         */
        UNROLL
        for (uint32_t i = 0; i < LEFTS; i++) {
            if (HAS_TENSOR_CORES && j < n_rights) {
                mma_step(c[i][j], upper[i].x, lower[i].x, upper[i].y, lower[i].y, b[j].x, b[j].y);
                mma_step(c[i][j], upper[i].z, lower[i].z, upper[i].w, lower[i].w, b[j].z, b[j].w);
            }
        }
    }

    if (!HAS_TENSOR_CORES)
        mma_by_shuffles<LEFTS>(c, upper, lower, b, n_rights);
}

#endif
