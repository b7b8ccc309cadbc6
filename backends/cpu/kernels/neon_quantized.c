/* neon_quantized.c: products with quantized panels.
 *
 * A tile is one side of a panel, 8 channels, by up to 4 rows. For each unit of 32 columns it takes
 * exact integer dot products, and adds them to float sums with one FMA each.
 */
#include "neon_quantized.h"

#include "lanes_neon.h"
#include "shapes.h"

#define TILE_ROWS 4
#define PREFETCH_BYTES 1024

/* One side of one unit of the weights. */
struct weights {
    const void *block;
    size_t unit;
    int side;
};

/* A vector has 4 columns of 4 channels, so a side has two: `pair` says which. */
SPECIALIZED uint8x16_t load_pair(const uint32_t *words, int pair)
{
    return vreinterpretq_u8_u32(vld1q_u32(words + 4 * pair));
}

SPECIALIZED uint8x16_t low_field(const struct nibbles *low, int group, int side, int pair)
{
    uint8x16_t both = load_pair(low->words[group], pair);

    return side ? vshrq_n_u8(both, 4) : vandq_u8(both, vdupq_n_u8(15));
}

/* Moves a field of each byte from first_bit to bit 4, above the low one. */
SPECIALIZED uint8x16_t with_high_field(uint8x16_t low, uint8x16_t bytes, int first_bit, int mask)
{
    return vbslq_u8(vdupq_n_u8(mask << 4), vshlq_u8(bytes, vdupq_n_s8(4 - first_bit)), low);
}

/* Bytes to be taken as signed. Only those of Q8_0 have had their zero taken off. */
SPECIALIZED uint8x16_t unpack_codes(enum type_index type, struct weights w, int group, int pair)
{
    const struct panel_q8_0 *q8_0 = w.block;
    const struct panel_q4_0 *q4_0 = w.block;
    const struct panel_q5_0 *q5_0 = w.block;
    const struct panel_q4_k *q4_k = w.block;
    const struct panel_q5_k *q5_k = w.block;
    const struct panel_q6_k *q6_k = w.block;

    switch (type) {
    case TYPE_Q8_0:
        return veorq_u8(load_pair(&q8_0->words[group][w.side * LANES], pair), vdupq_n_u8(128));
    case TYPE_Q4_0:
        return low_field(&q4_0->low, group, w.side, pair);
    case TYPE_Q5_0:
        return with_high_field(low_field(&q5_0->low, group, w.side, pair),
                               load_pair(q5_0->high.words[w.side], pair), group, 1);
    case TYPE_Q4_K:
        return low_field(&q4_k->low[w.unit], group, w.side, pair);
    case TYPE_Q5_K:
        return with_high_field(low_field(&q5_k->units[w.unit].low, group, w.side, pair),
                               load_pair(q5_k->units[w.unit].high.words[w.side], pair), group, 1);
    default:
        return with_high_field(low_field(&q6_k->units[w.unit].low, group, w.side, pair),
                               load_pair(q6_k->units[w.unit].high.words[group / 4][w.side], pair),
                               group % 4 * 2, 3);
    }
}

SPECIALIZED lanes k_factor(const uint16_t *d, const uint8_t *multiples, int side)
{
    int16x8_t words = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(multiples + side * LANES)));

    return lanes_multiply(lanes_load_halves(d + side * LANES), lanes_from_words(words));
}

/* The intrinsic takes only a literal for the lane. */
SPECIALIZED int32x4_t add_products(int32x4_t sums, uint8x16_t codes, int8x16_t q, int lane)
{
    int8x16_t values = vreinterpretq_s8_u8(codes);

    switch (lane) {
    case 0:
        return vdotq_laneq_s32(sums, values, q, 0);
    case 1:
        return vdotq_laneq_s32(sums, values, q, 1);
    case 2:
        return vdotq_laneq_s32(sums, values, q, 2);
    default:
        return vdotq_laneq_s32(sums, values, q, 3);
    }
}

SPECIALIZED int32x4_t first_sums(enum type_index type, const struct byte_unit *x, int half)
{
    if (type == TYPE_Q6_K)
        return vdupq_n_s32(x->whole.less_32[half]);
    if (type == TYPE_Q4_0 || type == TYPE_Q5_0)
        return vdupq_n_s32(x->whole.less_8 * (type == TYPE_Q5_0 ? 2 : 1));
    return vdupq_n_s32(0);
}

/* Q6_K scales each half of a unit by itself. The result is an integer under 2^24, so floats hold it
 * exactly. */
SPECIALIZED void dot_unit(lanes *out, struct weights w, const struct byte_unit *const *rows,
                          enum type_index type, size_t n_rows)
{
    const struct panel_q6_k *q6_k = w.block;
    int32x4_t dots[TILE_ROWS][2];

    UNROLLED
    for (int half = 0; half < 2; half++) {
        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            if (half == 0 || type == TYPE_Q6_K)
                dots[row][0] = dots[row][1] = first_sums(type, rows[row], half);
        }

        UNROLLED
        for (int i = 0; i < UNIT_GROUPS; i++) {
            uint8x16_t codes = unpack_codes(type, w, half * 4 + i / 2, i % 2);

            UNROLLED
            for (size_t row = 0; row < n_rows; row++)
                dots[row][i % 2] = add_products(dots[row][i % 2], codes,
                                                vld1q_s8(rows[row]->q + 16 * half), i / 2);
        }

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            lanes dot = {vcvtq_f32_s32(dots[row][0]), vcvtq_f32_s32(dots[row][1])};

            if (type == TYPE_Q6_K)
                dot = lanes_fma(dot, lanes_load_bytes(&q6_k->scales[w.unit][half][w.side * LANES]),
                                half ? out[row] : lanes_all(0));
            out[row] = dot;
        }
    }
}

SPECIALIZED void add_unit(lanes *sums, struct weights w, const struct byte_unit *const *rows,
                          enum type_index type, size_t n_rows)
{
    const struct k_factors *factors = w.block;
    lanes dots[TILE_ROWS];

    dot_unit(dots, w, rows, type, n_rows);

    /* Every block starts with its d. */
    lanes scales = shapes[type].has_min
                       ? k_factor(factors->d, factors->scales[w.unit], w.side)
                       : lanes_load_halves((const uint16_t *)w.block + w.side * LANES);

    UNROLLED
    for (size_t row = 0; row < n_rows; row++) {
        sums[row] =
            lanes_fma(dots[row], lanes_multiply(scales, lanes_all(rows[row]->scale)), sums[row]);
        if (shapes[type].has_min)
            sums[row] = lanes_fma(k_factor(factors->d_min, factors->mins[w.unit], w.side),
                                  lanes_all(-rows[row]->sum), sums[row]);
    }
}

/* Both sides go along together, so that the panel is read once. */
SPECIALIZED void multiply_tile(const struct product *p, size_t panel, size_t first_row,
                               enum type_index type, size_t n_rows)
{
    const uint8_t *bytes = p->panels + panel * p->panel_bytes;
    const struct byte_unit *rows[TILE_ROWS];
    lanes sums[2][TILE_ROWS];

    UNROLLED
    for (size_t row = 0; row < n_rows; row++) {
        rows[row] = (const struct byte_unit *)(p->rows + (first_row + row) * p->row_bytes);
        sums[0][row] = sums[1][row] = lanes_all(0);
    }

    for (size_t unit = 0; unit < p->n_columns / UNIT_COLUMNS; unit++) {
        struct weights w = {block_of_unit(type, bytes, unit), unit % shapes[type].block_units, 0};

        if (first_row == 0)
            prefetch_unit(type, bytes + unit * unit_bytes(type) + PREFETCH_BYTES);

        UNROLLED
        for (int side = 0; side < 2; side++) {
            w.side = side;
            add_unit(sums[side], w, rows, type, n_rows);
        }

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            rows[row]++;
    }

    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        lanes_store(p->out + (first_row + i / 2) * p->out_stride + (2 * panel + i % 2) * LANES,
                    sums[i % 2][i / 2]);
}

SPECIALIZED void multiply(const struct product *p, enum type_index type)
{
    for (size_t panel = 0; panel < p->n_panels; panel++) {
        for (size_t row = 0; row < p->n_rows; row += TILE_ROWS) {
            UNROLLED
            for (size_t n_rows = 1; n_rows <= TILE_ROWS; n_rows++) {
                if (smaller(p->n_rows - row, TILE_ROWS) == n_rows)
                    multiply_tile(p, panel, row, type, n_rows);
            }
        }
    }
}

void neon_multiply_q8_0(const struct product *product)
{
    multiply(product, TYPE_Q8_0);
}

void neon_multiply_q4_0(const struct product *product)
{
    multiply(product, TYPE_Q4_0);
}

void neon_multiply_q5_0(const struct product *product)
{
    multiply(product, TYPE_Q5_0);
}

void neon_multiply_q4_k(const struct product *product)
{
    multiply(product, TYPE_Q4_K);
}

void neon_multiply_q5_k(const struct product *product)
{
    multiply(product, TYPE_Q5_K);
}

void neon_multiply_q6_k(const struct product *product)
{
    multiply(product, TYPE_Q6_K);
}
