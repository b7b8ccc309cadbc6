/* avx2_tile.h: the inner step of products with quantized panels.
 *
 * A tile is a panel's 16 channels, as two vectors (sides), by up to 4 rows. For each unit of 32
 * columns it takes exact integer dot products, and adds them to float sums with one FMA each.
 */
#ifndef CPU_AVX2_TILE_H
#define CPU_AVX2_TILE_H

#include "avx2_quantized.h"
#include "avx2_unpack.h"

#include <string.h>

#define FROM_ZERO 0
#define LESS(zero) offsetof(struct byte_unit, paired.less_##zero)

/* Codes of up to 6 bits are summed in pairs of int16 lanes. A sum may wrap on the way, but the
 * final one must fit, so wide codes take a unit in two runs: its halves, or the planes of its
 * levels. Beside each family is its largest sum. */
static const struct recipe {
    int n_runs;
    size_t starts[2]; /* where in struct byte_unit each run's sums start from */
} recipes[N_TYPES] = {
    [TYPE_Q8_0] = {1, {FROM_ZERO}},                  /* in int32 */
    [TYPE_Q4_0] = {1, {LESS(8)}},                    /* 16 * 8 * 127 */
    [TYPE_Q5_0] = {1, {LESS(16)}},                   /* 16 * 16 * 127 */
    [TYPE_Q2_K] = {2, {FROM_ZERO, FROM_ZERO}},       /* 8 * 3 * 127 */
    [TYPE_Q4_K] = {1, {FROM_ZERO}},                  /* 16 * 15 * 127 */
    [TYPE_Q5_K] = {2, {FROM_ZERO, FROM_ZERO}},       /* 8 * 31 * 127 */
    [TYPE_Q6_K] = {2, {LESS(32 [0]), LESS(32 [1])}}, /* 8 * 32 * 127 */
    [TYPE_IQ4_NL] = {2, {LESS(8), FROM_ZERO}},       /* 16 * 15 * 127 */
};

/* A unit that has been unpacked once, for many tiles to use. A type touches only what it needs. */
struct unpacked {
    __m256i codes[2][UNIT_GROUPS][2]; /* [plane][group][side] */
    lanes scales[2];
    lanes mins[2][2];
    __m256i half_scales[2][2];
};

/* One unit of the weights, in the first form or the second, and of each row's activations. */
struct operands {
    struct place at;
    const struct unpacked *unpacked;
    const uint8_t *rows[TILE_ROWS];
};

/* These three are constants wherever they appear, so that each combination becomes its own code. */
#define TILE_PARAMETERS enum type_index type, size_t n_rows, bool is_unpacked
#define TILE_ARGUMENTS type, n_rows, is_unpacked

typedef __m256i tile_dots[TILE_ROWS][2];
typedef lanes tile_sums[TILE_ROWS][2];

/* Four bytes in every lane. */
SPECIALIZED __m256i spread(const uint8_t *from)
{
    int32_t word;

    memcpy(&word, from, sizeof(word));
    return _mm256_set1_epi32(word);
}

/* Makes the compiler finish both before it goes on. Left alone, it regroups integer sums until they
 * outgrow the registers, and two multiplications followed by two additions schedule best. */
SPECIALIZED void settle(__m256i pair[2])
{
    __asm__("" : "+x"(pair[0]), "+x"(pair[1]));
}

SPECIALIZED __m256i even_or_odd_bytes(__m256i bytes, int which)
{
    return which ? _mm256_srli_epi16(bytes, 8) : _mm256_and_si256(bytes, _mm256_set1_epi16(255));
}

/* Two products of whole bytes would overflow an int16 lane, so Q8_0 is multiplied in 16 bits. */
SPECIALIZED void dot_words(tile_dots dots, const struct operands *o, size_t n_rows)
{
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        dots[row][0] = dots[row][1] = spread(o->rows[row] + offsetof(struct word_unit, less_128));

    UNROLLED
    for (int i = 0; i < 2 * UNIT_GROUPS; i++) {
        struct place at = o->at;

        /* Loading the bytes twice is cheaper than the registers to keep them in. */
        __asm__ volatile("" : "+r"(at.block));

        __m256i left = even_or_odd_bytes(unpack_codes(TYPE_Q8_0, at, 0, i / 2, 0), i % 2);
        __m256i right = even_or_odd_bytes(unpack_codes(TYPE_Q8_0, at, 0, i / 2, 1), i % 2);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            __m256i q = spread(o->rows[row] + i * 4);
            __m256i pair[2] = {_mm256_madd_epi16(left, q), _mm256_madd_epi16(right, q)};

            settle(pair);
            dots[row][0] = _mm256_add_epi32(dots[row][0], pair[0]);
            dots[row][1] = _mm256_add_epi32(dots[row][1], pair[1]);
            settle(dots[row]);
        }
    }
}

/* One run of groups, in int16 lanes. */
SPECIALIZED void dot_run(tile_dots dots, const struct operands *o, int run, TILE_PARAMETERS)
{
    const struct recipe *recipe = &recipes[shapes[type].family];
    int n_groups = UNIT_GROUPS * count_planes(type) / recipe->n_runs;
    size_t start = recipe->starts[run];

    UNROLLED
    for (int i = 0; i < n_groups; i++) {
        int plane = (run * n_groups + i) / UNIT_GROUPS;
        int group = (run * n_groups + i) % UNIT_GROUPS;
        __m256i codes[2];

        UNROLLED
        for (int side = 0; side < 2; side++)
            codes[side] = is_unpacked ? o->unpacked->codes[plane][group][side]
                                      : unpack_codes(type, o->at, plane, group, side);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            __m256i q = spread(o->rows[row] + group * 4);
            __m256i pair[2] = {_mm256_maddubs_epi16(codes[0], q),
                               _mm256_maddubs_epi16(codes[1], q)};

            if (i == 0)
                dots[row][0] = dots[row][1] =
                    start == FROM_ZERO ? _mm256_setzero_si256() : spread(o->rows[row] + start);
            settle(pair);
            dots[row][0] = _mm256_add_epi16(dots[row][0], pair[0]);
            dots[row][1] = _mm256_add_epi16(dots[row][1], pair[1]);
            settle(dots[row]);
        }
    }
}

SPECIALIZED void dot_bytes(tile_dots dots, const struct operands *o, TILE_PARAMETERS)
{
    UNROLLED
    for (int run = 0; run < recipes[shapes[type].family].n_runs; run++) {
        tile_dots narrow;

        dot_run(narrow, o, run, TILE_ARGUMENTS);

        UNROLLED
        for (int side = 0; side < 2; side++) {
            __m256i factors = _mm256_set1_epi16(run + 1 < count_planes(type) ? 16 : 1);

            if (scales_halves(type))
                factors = is_unpacked ? o->unpacked->half_scales[run][side]
                                      : unpack_half_words(type, o->at, run, side);

            UNROLLED
            for (size_t row = 0; row < n_rows; row++) {
                __m256i wide = _mm256_madd_epi16(narrow[row][side], factors);

                dots[row][side] = run == 0 ? wide : _mm256_add_epi32(dots[row][side], wide);
            }
        }
    }
}

SPECIALIZED size_t x_unit_bytes(enum type_index type)
{
    return type == TYPE_Q8_0 ? sizeof(struct word_unit) : sizeof(struct byte_unit);
}

SPECIALIZED void add_unit(tile_sums sums, struct operands *o, TILE_PARAMETERS)
{
    tile_dots dots;

    /* A compiler that knew where the rows are would keep a register for every offset into them. */
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        __asm__ volatile("" : "+r"(o->rows[row]));

    if (type == TYPE_Q8_0)
        dot_words(dots, o, n_rows);
    else
        dot_bytes(dots, o, TILE_ARGUMENTS);

    UNROLLED
    for (int side = 0; side < 2; side++) {
        lanes scales =
            is_unpacked ? o->unpacked->scales[side] : unpack_scales(type, o->at, side * LANES);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            const struct word_unit *words = (const void *)o->rows[row];
            const struct byte_unit *bytes = (const void *)o->rows[row];
            lanes x_scale = lanes_all(type == TYPE_Q8_0 ? words->scale : bytes->scale);
            lanes sum = lanes_fma(_mm256_cvtepi32_ps(dots[row][side]),
                                  lanes_multiply(scales, x_scale), sums[row][side]);

            UNROLLED
            for (int i = 0; i < count_mins(type); i++)
                sum = _mm256_fnmadd_ps(is_unpacked ? o->unpacked->mins[i][side]
                                                   : unpack_mins(type, o->at, i, side * LANES),
                                       lanes_all(min_multiplier(type, bytes, i)), sum);
            sums[row][side] = sum;
        }
    }
}

SPECIALIZED void seek_rows(struct operands *o, const struct product *p, size_t first_row,
                           size_t unit, enum type_index type, size_t n_rows)
{
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        o->rows[row] = p->rows + (first_row + row) * p->row_bytes + unit * x_unit_bytes(type);
}

SPECIALIZED void advance_rows(struct operands *o, enum type_index type, size_t n_rows)
{
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        o->rows[row] += x_unit_bytes(type);
}

SPECIALIZED void store_sums(float *out, size_t out_stride, tile_sums sums, size_t n_rows)
{
    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        lanes_store(out + i / 2 * out_stride + i % 2 * LANES, sums[i / 2][i % 2]);
}

#endif
