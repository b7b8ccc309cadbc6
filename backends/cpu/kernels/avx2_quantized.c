/* avx2_quantized.c: products with quantized panels.
 *
 * A tile is a panel's 16 channels, as two vectors (sides), by up to 4 rows. For each unit of 32
 * columns it takes exact integer dot products, and adds them to float sums with one FMA each.
 */
#include "avx2_quantized.h"

#include "avx2_unpack.h"
#include "shapes.h"

#include <string.h>

#define TILE_ROWS 4

/* For one tile of rows: the panels that are walked side by side, and how far each looks ahead. */
#define STREAMS 4
#define PREFETCH_BYTES 768

/* For more rows: the units of a panel that stay in the nearest cache while the rows go by. */
#define STRIP_UNITS 32

#define FROM_ZERO 0
#define LESS(zero) offsetof(struct byte_unit, paired.less_##zero)

/* Codes of up to 6 bits are summed in pairs of int16 lanes. A sum may wrap on the way, but the
 * final one must fit, so wide codes take a unit in two runs. Beside each type is its largest sum.
 */
static const struct recipe {
    size_t start; /* where in struct byte_unit the sums start from */
    int n_runs;
} recipes[N_TYPES] = {
    [TYPE_Q8_0] = {FROM_ZERO, 1}, /* in int32 */
    [TYPE_Q4_0] = {LESS(8), 1},   /* 16 * 8 * 127 */
    [TYPE_Q5_0] = {LESS(16), 1},  /* 16 * 16 * 127 */
    [TYPE_Q4_K] = {FROM_ZERO, 1}, /* 16 * 15 * 127 */
    [TYPE_Q5_K] = {FROM_ZERO, 2}, /* 8 * 31 * 127 */
    [TYPE_Q6_K] = {LESS(32), 2},  /* 8 * 32 * 127 */
};

/* A unit that has been unpacked once, for many tiles to use. */
struct unpacked {
    __m256i codes[8][2];
    lanes scales[2];
    union {
        lanes mins[2];
        __m256i half_scales[2][2];
    };
};

/* One unit of the weights, in the first form or the second, and of each row's activations. */
struct operands {
    const void *block;
    size_t unit;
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
        const void *block = o->block;

        /* Loading the bytes twice is cheaper than the registers to keep them in. */
        __asm__ volatile("" : "+r"(block));

        __m256i left = even_or_odd_bytes(unpack_codes(TYPE_Q8_0, block, 0, i / 2, 0), i % 2);
        __m256i right = even_or_odd_bytes(unpack_codes(TYPE_Q8_0, block, 0, i / 2, 1), i % 2);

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
    int n_groups = 8 / recipes[type].n_runs;
    size_t start = recipes[type].start;

    UNROLLED
    for (int i = 0; i < n_groups; i++) {
        int group = run * n_groups + i;
        __m256i codes[2];

        UNROLLED
        for (int side = 0; side < 2; side++)
            codes[side] = is_unpacked ? o->unpacked->codes[group][side]
                                      : unpack_codes(type, o->block, o->unit, group, side);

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
    for (int run = 0; run < recipes[type].n_runs; run++) {
        tile_dots narrow;

        dot_run(narrow, o, run, TILE_ARGUMENTS);

        UNROLLED
        for (int side = 0; side < 2; side++) {
            __m256i factors = _mm256_set1_epi16(1);

            if (type == TYPE_Q6_K)
                factors = is_unpacked ? o->unpacked->half_scales[run][side]
                                      : unpack_half_scales(o->block, o->unit, run, side);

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
            is_unpacked ? o->unpacked->scales[side] : unpack_scales(type, o->block, o->unit, side);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            const struct word_unit *words = (const void *)o->rows[row];
            const struct byte_unit *bytes = (const void *)o->rows[row];
            lanes x_scale = lanes_all(type == TYPE_Q8_0 ? words->scale : bytes->scale);
            lanes sum = lanes_fma(_mm256_cvtepi32_ps(dots[row][side]),
                                  lanes_multiply(scales, x_scale), sums[row][side]);

            if (shapes[type].has_min)
                sum = _mm256_fnmadd_ps(is_unpacked ? o->unpacked->mins[side]
                                                   : unpack_mins(o->block, o->unit, side),
                                       lanes_all(bytes->sum), sum);
            sums[row][side] = sum;
        }
    }
}

SPECIALIZED void seek_weights(struct operands *o, const uint8_t *panel, size_t unit,
                              enum type_index type)
{
    o->block = block_of_unit(type, panel, unit);
    o->unit = unit % shapes[type].block_units;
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

/* With one tile of rows the wait is for memory, which delivers more to several distant streams than
 * to one. */
SPECIALIZED void multiply_few(const struct product *p, enum type_index type, size_t n_rows)
{
    size_t spacing = divide_up(p->n_panels, STREAMS);
    size_t gap_bytes = spacing * p->panel_bytes;
    size_t n_units = p->n_columns / UNIT_COLUMNS;

    for (size_t first = 0; first < spacing; first++) {
        size_t n_streams = divide_up(p->n_panels - first, spacing);
        tile_sums sums[STREAMS];
        struct operands o;

        UNROLLED
        for (size_t i = 0; i < STREAMS * 2 * n_rows; i++)
            sums[i / 2 / n_rows][i / 2 % n_rows][i % 2] = lanes_all(0);
        seek_rows(&o, p, 0, 0, type, n_rows);

        for (size_t unit = 0; unit < n_units; unit++) {
            const uint8_t *panel = p->panels + first * p->panel_bytes;

            for (size_t s = 0; s < n_streams; s++, panel += gap_bytes) {
                prefetch_unit(type, panel + unit * unit_bytes(type) + PREFETCH_BYTES);
                seek_weights(&o, panel, unit, type);
                add_unit(sums[s], &o, type, n_rows, false);
            }
            advance_rows(&o, type, n_rows);
        }

        for (size_t s = 0; s < n_streams; s++)
            store_sums(p->out + (first + s * spacing) * PANEL_CHANNELS, p->out_stride, sums[s],
                       n_rows);
    }
}

/* Some units of one panel. The tiles that use it share out the prefetching of the next. */
struct strip {
    const uint8_t *panel;
    float *out;
    size_t first_unit;
    size_t n_units;
    const uint8_t *ahead;
    size_t lines_per_unit;
    struct unpacked units[STRIP_UNITS];
};

SPECIALIZED void unpack_strip(struct strip *strip, enum type_index type)
{
    for (size_t i = 0; i < strip->n_units; i++) {
        struct unpacked *out = &strip->units[i];
        struct operands o;

        seek_weights(&o, strip->panel, strip->first_unit + i, type);

        UNROLLED
        for (int j = 0; j < 16; j++)
            out->codes[j / 2][j % 2] = unpack_codes(type, o.block, o.unit, j / 2, j % 2);

        UNROLLED
        for (int side = 0; side < 2; side++) {
            out->scales[side] = unpack_scales(type, o.block, o.unit, side);
            if (shapes[type].has_min)
                out->mins[side] = unpack_mins(o.block, o.unit, side);
            if (type == TYPE_Q6_K) {
                out->half_scales[0][side] = unpack_half_scales(o.block, o.unit, 0, side);
                out->half_scales[1][side] = unpack_half_scales(o.block, o.unit, 1, side);
            }
        }
    }
}

/* Carries on from the sums that the strip before left in the output. */
SPECIALIZED void add_strip(const struct product *p, struct strip *strip, size_t first_row,
                           TILE_PARAMETERS)
{
    float *out = strip->out + first_row * p->out_stride;
    const uint8_t *ahead = strip->ahead;
    tile_sums sums;
    struct operands o;

    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        sums[i / 2][i % 2] = strip->first_unit == 0
                                 ? lanes_all(0)
                                 : lanes_load(out + i / 2 * p->out_stride + i % 2 * LANES);
    seek_rows(&o, p, first_row, strip->first_unit, type, n_rows);

    for (size_t i = 0; i < strip->n_units; i++) {
        for (size_t line = 0; line < strip->lines_per_unit; line++, ahead += CACHE_LINE_BYTES)
            prefetch(ahead);

        seek_weights(&o, strip->panel, strip->first_unit + i, type);
        o.unpacked = &strip->units[i];
        add_unit(sums, &o, TILE_ARGUMENTS);
        advance_rows(&o, type, n_rows);
    }

    strip->ahead = ahead;
    store_sums(out, p->out_stride, sums, n_rows);
}

/* Q8_0 unpacks as it loads, so it gains nothing from doing that ahead. */
SPECIALIZED void multiply_strip(const struct product *p, struct strip *strip, enum type_index type)
{
    bool is_unpacked = type != TYPE_Q8_0;
    size_t n_tiles = divide_up(p->n_rows, TILE_ROWS);
    size_t n_lines = divide_up(unit_bytes(type), CACHE_LINE_BYTES);
    size_t row = 0;

    if (is_unpacked)
        unpack_strip(strip, type);

    strip->ahead = strip->panel + (strip->first_unit + strip->n_units) * unit_bytes(type);

    for (; row + TILE_ROWS <= p->n_rows; row += TILE_ROWS, n_tiles--) {
        strip->lines_per_unit = divide_up(n_lines, n_tiles);
        n_lines -= strip->lines_per_unit;
        add_strip(p, strip, row, type, TILE_ROWS, is_unpacked);
    }

    strip->lines_per_unit = n_lines;

    UNROLLED
    for (size_t n_left = 1; n_left < TILE_ROWS; n_left++) {
        if (p->n_rows - row == n_left)
            add_strip(p, strip, row, type, n_left, is_unpacked);
    }
}

SPECIALIZED void multiply(const struct product *p, enum type_index type)
{
    size_t n_units = p->n_columns / UNIT_COLUMNS;
    size_t strip_units = divide_up(n_units, divide_up(n_units, STRIP_UNITS));
    struct strip strip;

    UNROLLED
    for (size_t n_rows = 1; n_rows <= TILE_ROWS; n_rows++) {
        if (p->n_rows == n_rows)
            multiply_few(p, type, n_rows);
    }

    for (size_t panel = 0; p->n_rows > TILE_ROWS && panel < p->n_panels; panel++) {
        strip.panel = p->panels + panel * p->panel_bytes;
        strip.out = p->out + panel * PANEL_CHANNELS;

        for (strip.first_unit = 0; strip.first_unit < n_units; strip.first_unit += strip_units) {
            strip.n_units = smaller(strip_units, n_units - strip.first_unit);
            multiply_strip(p, &strip, type);
        }
    }
}

void avx2_multiply_q8_0(const struct product *product)
{
    multiply(product, TYPE_Q8_0);
}

void avx2_multiply_q4_0(const struct product *product)
{
    multiply(product, TYPE_Q4_0);
}

void avx2_multiply_q5_0(const struct product *product)
{
    multiply(product, TYPE_Q5_0);
}

void avx2_multiply_q4_k(const struct product *product)
{
    multiply(product, TYPE_Q4_K);
}

void avx2_multiply_q5_k(const struct product *product)
{
    multiply(product, TYPE_Q5_K);
}

void avx2_multiply_q6_k(const struct product *product)
{
    multiply(product, TYPE_Q6_K);
}
