/* avx2_quantized.c: products with quantized panels.
 *
 * A tile is a panel's 16 channels, as two vectors (sides), by up to 4 rows. For each unit of 32
 * columns it takes exact integer dot products, and adds them to float sums with one FMA each.
 */
#include "avx2_quantized.h"

#include "lanes_avx2.h"

#include <string.h>

#define TILE_ROWS 4
#define MAX_STREAMS 4
#define PREFETCH_BYTES 1024

/* Keeps the compiler from regrouping integer sums, which costs more registers than there are. */
#define PIN(vector) __asm__("" : "+x"(vector))

/* One unit of each of a tile's rows. */
struct units {
    const uint8_t *rows[TILE_ROWS];
    size_t n_rows;
};

typedef __m256i tile_dots[TILE_ROWS][2];
typedef lanes tile_sums[TILE_ROWS][2];

SPECIALIZED __m256i load(const void *from)
{
    return _mm256_loadu_si256(from);
}

/* Four bytes of a row's unit, in every lane. */
SPECIALIZED __m256i spread(struct units x, size_t row, size_t offset)
{
    int32_t word;

    memcpy(&word, x.rows[row] + offset, sizeof(word));
    return _mm256_set1_epi32(word);
}

SPECIALIZED lanes spread_float(struct units x, size_t row, size_t offset)
{
    return lanes_all(*(const float *)(x.rows[row] + offset));
}

SPECIALIZED void prefetch(const void *unit, size_t n_bytes)
{
    UNROLLED
    for (size_t i = 0; i < n_bytes; i += CACHE_LINE_BYTES)
        __builtin_prefetch((const uint8_t *)unit + PREFETCH_BYTES + i);
}

/* sums += dots * (the weights' scales * the activations' scale) */
SPECIALIZED void add_dots(tile_sums sums, tile_dots dots, const lanes scales[2], struct units x,
                          size_t scale_offset)
{
    UNROLLED
    for (size_t row = 0; row < x.n_rows; row++) {
        lanes x_scale = spread_float(x, row, scale_offset);

        UNROLLED
        for (size_t side = 0; side < 2; side++)
            sums[row][side] = lanes_fma(_mm256_cvtepi32_ps(dots[row][side]),
                                        lanes_multiply(scales[side], x_scale), sums[row][side]);
    }
}

SPECIALIZED void add_dots_by_d(tile_sums sums, tile_dots dots, const uint16_t *d, struct units x,
                               size_t scale_offset)
{
    lanes scales[2] = {lanes_load_halves(d), lanes_load_halves(d + LANES)};

    add_dots(sums, dots, scales, x, scale_offset);
}

/* Widening to 16 bits is as fast as the tricks with signs, and is right for -128 too. */
SPECIALIZED void add_q8_0(tile_sums sums, const void *block, size_t unit, struct units x)
{
    const struct panel_q8_0 *w = block;
    tile_dots dots;

    (void)unit;
    prefetch(w, sizeof(*w));

    UNROLLED
    for (size_t pair = 0; pair < UNIT_COLUMNS / 2; pair++) {
        __m256i codes[2] = {
            _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)w->codes[pair][0])),
            _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)w->codes[pair][LANES])),
        };

        UNROLLED
        for (size_t row = 0; row < x.n_rows; row++) {
            __m256i q = spread(x, row, pair * 4);

            UNROLLED
            for (size_t side = 0; side < 2; side++) {
                __m256i dot = _mm256_madd_epi16(codes[side], q);

                dots[row][side] = pair == 0 ? dot : _mm256_add_epi32(dots[row][side], dot);
                PIN(dots[row][side]);
            }
        }
    }

    add_dots_by_d(sums, dots, w->d, x, offsetof(struct word_unit, scale));
}

/* A unit's codes of 4, 5 or 6 bits. */
struct codes {
    const struct nibbles *low;
    const void *high;
    int n_bits;
};

/* Moves a field of each byte from first_bit to bit 4. */
SPECIALIZED __m256i high_field(const void *words, int first_bit, int mask)
{
    __m256i bytes = load(words);

    if (first_bit < 4)
        bytes = _mm256_slli_epi16(bytes, 4 - first_bit);
    else if (first_bit > 4)
        bytes = _mm256_srli_epi16(bytes, first_bit - 4);
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)(mask << 4)));
}

SPECIALIZED __m256i group_codes(struct codes codes, int group, int side)
{
    const struct fifth_bits *fifth = codes.high;
    const struct top_bits *top = codes.high;
    __m256i both = load(codes.low->words[group]);
    __m256i low = _mm256_and_si256(side ? _mm256_srli_epi16(both, 4) : both, _mm256_set1_epi8(15));

    if (codes.n_bits == 5)
        return _mm256_or_si256(low, high_field(fifth->words[side], group, 1));
    if (codes.n_bits == 6)
        return _mm256_or_si256(low, high_field(top->words[group / 4][side], group % 4 * 2, 3));
    return low;
}

#define FROM_ZERO SIZE_MAX

/* Sums some groups in pairs of int16 lanes, from the start at that offset in struct byte_unit. A
 * sum may wrap on the way, but each caller takes so few groups that the final one fits. */
SPECIALIZED void dot_groups(tile_dots dots, struct codes codes, int first_group, int n_groups,
                            struct units x, size_t start)
{
    UNROLLED
    for (int group = first_group; group < first_group + n_groups; group++) {
        __m256i sides[2] = {group_codes(codes, group, 0), group_codes(codes, group, 1)};

        UNROLLED
        for (size_t row = 0; row < x.n_rows; row++) {
            __m256i q = spread(x, row, group * 4);

            UNROLLED
            for (size_t side = 0; side < 2; side++) {
                __m256i dot = _mm256_maddubs_epi16(sides[side], q);

                if (group > first_group)
                    dot = _mm256_add_epi16(dot, dots[row][side]);
                else if (start != FROM_ZERO)
                    dot = _mm256_add_epi16(dot, spread(x, row, start));
                PIN(dot);
                dots[row][side] = dot;
            }
        }
    }
}

/* Joins each pair of int16 lanes into an int32. */
SPECIALIZED void widen(tile_dots dots, size_t n_rows)
{
    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        dots[i / 2][i % 2] = _mm256_madd_epi16(dots[i / 2][i % 2], _mm256_set1_epi16(1));
}

SPECIALIZED void widen_times(tile_dots dots, const int8_t factors[PANEL_CHANNELS], size_t n_rows)
{
    UNROLLED
    for (size_t side = 0; side < 2; side++) {
        __m128i bytes = _mm_loadl_epi64((const __m128i *)(factors + side * LANES));
        __m256i pairs = _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes));

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            dots[row][side] = _mm256_madd_epi16(dots[row][side], pairs);
    }
}

SPECIALIZED void join(tile_dots dots, tile_dots more, size_t n_rows)
{
    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        dots[i / 2][i % 2] = _mm256_add_epi32(dots[i / 2][i % 2], more[i / 2][i % 2]);
}

/* A lane holds at most 16 * 8 * 127. */
SPECIALIZED void add_q4_0(tile_sums sums, const void *block, size_t unit, struct units x)
{
    const struct panel_q4_0 *w = block;
    tile_dots dots;

    (void)unit;
    prefetch(w, sizeof(*w));
    dot_groups(dots, (struct codes){&w->low, NULL, 4}, 0, 8, x, offsetof(struct byte_unit, less_8));
    widen(dots, x.n_rows);
    add_dots_by_d(sums, dots, w->d, x, offsetof(struct byte_unit, scale));
}

/* A lane holds at most 16 * 16 * 127. */
SPECIALIZED void add_q5_0(tile_sums sums, const void *block, size_t unit, struct units x)
{
    const struct panel_q5_0 *w = block;
    struct codes codes = {&w->low, &w->high, 5};
    tile_dots dots;

    (void)unit;
    prefetch(w, sizeof(*w));
    dot_groups(dots, codes, 0, 8, x, offsetof(struct byte_unit, less_16));
    widen(dots, x.n_rows);
    add_dots_by_d(sums, dots, w->d, x, offsetof(struct byte_unit, scale));
}

SPECIALIZED lanes k_factor(const uint16_t *d, const uint8_t *multiples, size_t side)
{
    __m128i bytes = _mm_loadl_epi64((const __m128i *)(multiples + side * LANES));

    return lanes_multiply(lanes_load_halves(d + side * LANES),
                          _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)));
}

SPECIALIZED void add_k_dots(tile_sums sums, tile_dots dots, const struct k_factors *factors,
                            size_t unit, struct units x)
{
    lanes scales[2] = {k_factor(factors->d, factors->scales[unit], 0),
                       k_factor(factors->d, factors->scales[unit], 1)};
    lanes mins[2] = {k_factor(factors->d_min, factors->mins[unit], 0),
                     k_factor(factors->d_min, factors->mins[unit], 1)};

    add_dots(sums, dots, scales, x, offsetof(struct byte_unit, scale));

    UNROLLED
    for (size_t row = 0; row < x.n_rows; row++) {
        lanes x_sum = spread_float(x, row, offsetof(struct byte_unit, sum));

        sums[row][0] = _mm256_fnmadd_ps(mins[0], x_sum, sums[row][0]);
        sums[row][1] = _mm256_fnmadd_ps(mins[1], x_sum, sums[row][1]);
    }
}

/* The units of a K block share out its prefetching evenly. */
SPECIALIZED void prefetch_share(const void *block, size_t block_bytes, size_t unit)
{
    prefetch((const uint8_t *)block + unit * (block_bytes / K_UNITS), block_bytes / K_UNITS);
}

/* A lane holds at most 16 * 15 * 127. */
SPECIALIZED void add_q4_k(tile_sums sums, const void *block, size_t unit, struct units x)
{
    const struct panel_q4_k *w = block;
    tile_dots dots;

    prefetch_share(w, sizeof(*w), unit);
    dot_groups(dots, (struct codes){&w->low[unit], NULL, 4}, 0, 8, x, FROM_ZERO);
    widen(dots, x.n_rows);
    add_k_dots(sums, dots, &w->factors, unit, x);
}

/* By halves, in which a lane holds at most 8 * 31 * 127. */
SPECIALIZED void add_q5_k(tile_sums sums, const void *block, size_t unit, struct units x)
{
    const struct panel_q5_k *w = block;
    struct codes codes = {&w->units[unit].low, &w->units[unit].high, 5};
    tile_dots dots[2];

    prefetch_share(w, sizeof(*w), unit);

    UNROLLED
    for (int half = 0; half < 2; half++) {
        dot_groups(dots[half], codes, 4 * half, 4, x, FROM_ZERO);
        widen(dots[half], x.n_rows);
    }

    join(dots[0], dots[1], x.n_rows);
    add_k_dots(sums, dots[0], &w->factors, unit, x);
}

/* By halves, in which a lane holds at most 8 * 32 * 127. */
SPECIALIZED void add_q6_k(tile_sums sums, const void *block, size_t unit, struct units x)
{
    const struct panel_q6_k *w = block;
    struct codes codes = {&w->units[unit].low, &w->units[unit].high, 6};
    tile_dots dots[2];

    prefetch_share(w, sizeof(*w), unit);

    UNROLLED
    for (int half = 0; half < 2; half++) {
        dot_groups(dots[half], codes, 4 * half, 4, x,
                   offsetof(struct byte_unit, less_32) + half * sizeof(int16_t[2]));
        widen_times(dots[half], w->scales[unit][half], x.n_rows);
    }

    join(dots[0], dots[1], x.n_rows);
    add_dots_by_d(sums, dots[0], w->d, x, offsetof(struct byte_unit, scale));
}

/* What the loops below need to know of a type, as constants. */
struct shape {
    enum type_index type;
    size_t block_units;
    size_t block_bytes;
    size_t x_unit_bytes;
};

SPECIALIZED void add_unit(tile_sums sums, const void *block, size_t unit, struct units x,
                          enum type_index type)
{
    switch (type) {
    case TYPE_Q8_0:
        add_q8_0(sums, block, unit, x);
        break;
    case TYPE_Q4_0:
        add_q4_0(sums, block, unit, x);
        break;
    case TYPE_Q5_0:
        add_q5_0(sums, block, unit, x);
        break;
    case TYPE_Q4_K:
        add_q4_k(sums, block, unit, x);
        break;
    case TYPE_Q5_K:
        add_q5_k(sums, block, unit, x);
        break;
    default:
        add_q6_k(sums, block, unit, x);
    }
}

/* Panels that are walked side by side: `first`, and every `spacing`-th after it. */
struct streams {
    size_t first;
    size_t spacing;
    size_t count;
};

/* Hides where the rows are. A compiler that knew would load the activations ahead of the loop over
 * streams and spill them, or keep a register for every offset. */
SPECIALIZED void hide_rows(struct units *x)
{
    UNROLLED
    for (size_t row = 0; row < x->n_rows; row++)
        __asm__ volatile("" : "+r"(x->rows[row]));
}

SPECIALIZED void tile(const struct product *p, struct streams streams, size_t first_row,
                      size_t n_rows, struct shape shape)
{
    const uint8_t *panel = p->panels + streams.first * p->panel_bytes;
    size_t gap_bytes = streams.spacing * p->panel_bytes;
    size_t n_units = p->n_columns / UNIT_COLUMNS;
    size_t out_stride = p->out_stride;
    float *out = p->out + first_row * out_stride + streams.first * PANEL_CHANNELS;
    struct units x = {.n_rows = n_rows};
    tile_sums sums[MAX_STREAMS];

    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        x.rows[row] = p->rows + (first_row + row) * p->row_bytes;

    for (size_t s = 0; s < streams.count; s++) {
        UNROLLED
        for (size_t i = 0; i < 2 * n_rows; i++)
            sums[s][i / 2][i % 2] = lanes_all(0);
    }

    for (size_t unit = 0; unit < n_units; unit++) {
        const uint8_t *block = panel + unit / shape.block_units * shape.block_bytes;

        for (size_t s = 0; s < streams.count; s++) {
            hide_rows(&x);
            add_unit(sums[s], block + s * gap_bytes, unit % shape.block_units, x, shape.type);
        }

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            x.rows[row] += shape.x_unit_bytes;
    }

    for (size_t s = 0; s < streams.count; s++, out += streams.spacing * PANEL_CHANNELS) {
        UNROLLED
        for (size_t i = 0; i < 2 * n_rows; i++)
            lanes_store(out + i / 2 * out_stride + i % 2 * LANES, sums[s][i / 2][i % 2]);
    }
}

/* With few rows the wait is for memory, which delivers more to several distant streams than to
 * one. With many, one panel at a time stays in the nearest cache while the rows go by. */
SPECIALIZED void multiply(const struct product *p, struct shape shape)
{
    bool has_few_rows = p->n_rows <= TILE_ROWS;
    size_t spacing = has_few_rows ? divide_up(p->n_panels, MAX_STREAMS) : p->n_panels;

    for (size_t panel = 0; panel < spacing; panel++) {
        struct streams streams = {panel, spacing, divide_up(p->n_panels - panel, spacing)};
        size_t row = 0;

        for (; !has_few_rows && row + TILE_ROWS <= p->n_rows; row += TILE_ROWS)
            tile(p, (struct streams){panel, 0, 1}, row, TILE_ROWS, shape);

        UNROLLED
        for (size_t n_left = 1; n_left <= TILE_ROWS; n_left++) {
            if (p->n_rows - row == n_left)
                tile(p, streams, row, n_left, shape);
        }
    }
}

void avx2_multiply_q8_0(const struct product *p)
{
    multiply(p, (struct shape){TYPE_Q8_0, 1, sizeof(struct panel_q8_0), sizeof(struct word_unit)});
}

void avx2_multiply_q4_0(const struct product *p)
{
    multiply(p, (struct shape){TYPE_Q4_0, 1, sizeof(struct panel_q4_0), sizeof(struct byte_unit)});
}

void avx2_multiply_q5_0(const struct product *p)
{
    multiply(p, (struct shape){TYPE_Q5_0, 1, sizeof(struct panel_q5_0), sizeof(struct byte_unit)});
}

void avx2_multiply_q4_k(const struct product *p)
{
    multiply(
        p, (struct shape){TYPE_Q4_K, K_UNITS, sizeof(struct panel_q4_k), sizeof(struct byte_unit)});
}

void avx2_multiply_q5_k(const struct product *p)
{
    multiply(
        p, (struct shape){TYPE_Q5_K, K_UNITS, sizeof(struct panel_q5_k), sizeof(struct byte_unit)});
}

void avx2_multiply_q6_k(const struct product *p)
{
    multiply(
        p, (struct shape){TYPE_Q6_K, K_UNITS, sizeof(struct panel_q6_k), sizeof(struct byte_unit)});
}
