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
 * final one must fit, so wide codes take a unit in two runs. Beside each family is its largest sum.
 */
static const struct recipe {
    size_t start; /* where in struct byte_unit the sums start from */
    int n_runs;
} recipes[N_TYPES] = {
    [TYPE_Q4_0] = {LESS(8), 1},   /* 16 * 8 * 127 */
    [TYPE_Q5_0] = {LESS(16), 1},  /* 16 * 16 * 127 */
    [TYPE_Q2_K] = {FROM_ZERO, 2}, /* 8 * 3 * 127 */
    [TYPE_Q4_K] = {FROM_ZERO, 1}, /* 16 * 15 * 127 */
    [TYPE_Q5_K] = {FROM_ZERO, 2}, /* 8 * 31 * 127 */
    [TYPE_Q6_K] = {LESS(32), 2},  /* 8 * 32 * 127 */
};

/* Two products of whole bytes would overflow an int16 lane, so these are multiplied in 16 bits. */
SPECIALIZED bool is_wide(enum type_index type)
{
    return shapes[type].zero == 128;
}

/* A unit that has been unpacked once, for many tiles to use. Each part has two sides. */
struct unpacked {
    lanes scales[2];
    union {
        struct {
            __m256i codes[UNIT_GROUPS][2];
            union {
                lanes mins[2][2];
                __m256i half_scales[4][2]; /* from count_mins() on */
            };
        };
        struct {
            __m256i words[UNIT_GROUPS][2][2]; /* [group][side][even or odd columns] */
            __m256i less_pairs[2];            /* minus the sum of even times odd */
        };
    };
};

/* Units lie as close as their type allows, since gaps would waste the nearest cache. */
SPECIALIZED struct unpacked *skip_unpacked(struct unpacked *from, size_t n, enum type_index type)
{
    size_t n_others = count_mins(type) + 2 * scales_halves(type);
    size_t n_bytes = is_wide(type)
                         ? sizeof(*from)
                         : offsetof(struct unpacked, mins) + n_others * sizeof(from->scales);

    return (struct unpacked *)((uint8_t *)from + n * n_bytes);
}

/* One unit of the weights, in the first form or the second, and of each row's activations. */
struct operands {
    struct place at;
    struct unpacked *unpacked;
    const uint8_t *rows[TILE_ROWS];
};

enum source {
    FROM_PANEL,
    FROM_PANEL_KEEPING, /* and it fills in the unpacked unit */
    FROM_UNPACKED,
};

/* A part of the weights, by its name in an unpacked unit and by how the panel yields it. */
#define FETCH(part, from_panel)                                                                    \
    (source == FROM_UNPACKED        ? o->unpacked->part                                            \
     : source == FROM_PANEL_KEEPING ? (o->unpacked->part = (from_panel))                           \
                                    : (from_panel))

/* These three are constants wherever they appear, so that each combination becomes its own code. */
#define TILE_PARAMETERS enum type_index type, size_t n_rows, enum source source
#define TILE_ARGUMENTS type, n_rows, source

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
    __asm__ volatile("" : "+x"(pair[0]), "+x"(pair[1]));
}

SPECIALIZED __m256i even_or_odd_bytes(__m256i bytes, int which)
{
    return which ? _mm256_srli_epi16(bytes, 8) : _mm256_and_si256(bytes, _mm256_set1_epi16(255));
}

SPECIALIZED void add_pair(__m256i sums[2], __m256i pair[2])
{
    settle(pair);
    sums[0] = _mm256_add_epi32(sums[0], pair[0]);
    sums[1] = _mm256_add_epi32(sums[1], pair[1]);
    settle(sums);
}

SPECIALIZED void dot_words(tile_dots dots, const struct operands *o, enum type_index type,
                           size_t n_rows)
{
    __m256i codes[2] = {0};

    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        dots[row][0] = dots[row][1] = spread(o->rows[row] + offsetof(struct word_unit, less_128));

    UNROLLED
    for (int i = 0; i < 2 * UNIT_GROUPS; i++) {
        struct place at = o->at;

        /* Loading Q8_0's bytes twice is cheaper than the registers to keep them in. */
        __asm__ volatile("" : "+r"(at.block));
        if (i % 2 == 0 || type == TYPE_Q8_0) {
            codes[0] = unpack_codes(type, at, i / 2, 0);
            codes[1] = unpack_codes(type, at, i / 2, 1);
        }

        __m256i left = even_or_odd_bytes(codes[0], i % 2);
        __m256i right = even_or_odd_bytes(codes[1], i % 2);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            __m256i q = spread(o->rows[row] + i * 4);

            add_pair(dots[row],
                     (__m256i[]){_mm256_madd_epi16(left, q), _mm256_madd_epi16(right, q)});
        }
    }
}

/* Winograd's inner product: w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1, where the last two
 * are known ahead. It takes as many instructions, but half the multiplications, and those have only
 * some of the processor's ports. */
SPECIALIZED void dot_unpacked_words(tile_dots dots, const struct operands *o, size_t n_rows)
{
    const struct unpacked *w = o->unpacked;

    UNROLLED
    for (size_t row = 0; row < n_rows; row++) {
        __m256i start = spread(o->rows[row] + offsetof(struct word_unit, less_128_and_pairs));

        dots[row][0] = _mm256_add_epi32(start, w->less_pairs[0]);
        dots[row][1] = _mm256_add_epi32(start, w->less_pairs[1]);
        settle(dots[row]);
    }

    UNROLLED
    for (int group = 0; group < UNIT_GROUPS; group++) {
        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            __m256i even = spread(o->rows[row] + group * 8);
            __m256i odd = spread(o->rows[row] + group * 8 + 4);
            __m256i pair[2];

            UNROLLED
            for (int side = 0; side < 2; side++)
                pair[side] = _mm256_madd_epi16(_mm256_add_epi16(w->words[group][side][0], odd),
                                               _mm256_add_epi16(w->words[group][side][1], even));
            add_pair(dots[row], pair);
        }
    }
}

/* One run of groups, in int16 lanes. */
SPECIALIZED void dot_run(tile_dots dots, const struct operands *o, int run, TILE_PARAMETERS)
{
    const struct recipe *recipe = &recipes[shapes[type].family];
    int n_groups = UNIT_GROUPS / recipe->n_runs;
    size_t start = recipe->start;

    UNROLLED
    for (int i = 0; i < n_groups; i++) {
        int group = run * n_groups + i;
        __m256i codes[2];

        UNROLLED
        for (int side = 0; side < 2; side++)
            codes[side] = FETCH(codes[group][side], unpack_codes(type, o->at, group, side));

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            __m256i q = spread(o->rows[row] + group * 4);
            __m256i pair[2] = {_mm256_maddubs_epi16(codes[0], q),
                               _mm256_maddubs_epi16(codes[1], q)};

            if (i == 0)
                dots[row][0] = dots[row][1] = start == FROM_ZERO
                                                  ? _mm256_setzero_si256()
                                                  : spread(o->rows[row] + start + run * 4);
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
            __m256i factors = _mm256_set1_epi16(1);

            if (scales_halves(type))
                factors = FETCH(half_scales[count_mins(type) + run][side],
                                unpack_half_words(type, o->at, run, side));

            UNROLLED
            for (size_t row = 0; row < n_rows; row++) {
                __m256i wide = _mm256_madd_epi16(narrow[row][side], factors);

                dots[row][side] = run == 0 ? wide : _mm256_add_epi32(dots[row][side], wide);
            }
        }

        /* There are no registers for both runs, and a compiler that sought them would drop the
         * codes. */
        if (n_rows == TILE_ROWS && run + 1 < recipes[shapes[type].family].n_runs)
            __asm__ volatile("" : "+m"(*(tile_dots *)dots));
    }
}

SPECIALIZED size_t x_unit_bytes(enum type_index type)
{
    return is_wide(type) ? sizeof(struct word_unit) : sizeof(struct byte_unit);
}

SPECIALIZED void add_unit(tile_sums sums, struct operands *o, TILE_PARAMETERS)
{
    tile_dots dots;

    /* A compiler that knew where the rows are would keep a register for every offset into them. */
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        __asm__ volatile("" : "+r"(o->rows[row]));

    if (!is_wide(type))
        dot_bytes(dots, o, TILE_ARGUMENTS);
    else if (source == FROM_UNPACKED)
        dot_unpacked_words(dots, o, n_rows);
    else
        dot_words(dots, o, type, n_rows);

    UNROLLED
    for (int side = 0; side < 2; side++) {
        lanes scales = FETCH(scales[side], unpack_scales(type, o->at, side * LANES));
        lanes mins[2];

        UNROLLED
        for (int i = 0; i < count_mins(type); i++)
            mins[i] = FETCH(mins[i][side], unpack_mins(type, o->at, i, side * LANES));

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            const struct word_unit *words = (const void *)o->rows[row];
            const struct byte_unit *bytes = (const void *)o->rows[row];
            lanes x_scale = lanes_all(is_wide(type) ? words->scale : bytes->scale);
            lanes sum = lanes_fma(_mm256_cvtepi32_ps(dots[row][side]),
                                  lanes_multiply(scales, x_scale), sums[row][side]);

            UNROLLED
            for (int i = 0; i < count_mins(type); i++)
                sum = _mm256_fnmadd_ps(mins[i], lanes_all(min_multiplier(type, bytes, i)), sum);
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
