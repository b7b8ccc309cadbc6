/* neon_quantized.c: products with quantized panels.
 *
 * A tile is one side of a panel, 8 channels, by up to 4 rows. For each unit of 32 columns it takes
 * exact integer dot products, and adds them to float sums with one FMA each.
 */
#include "neon_quantized.h"

#include "lanes_neon.h"

#include "factors.h"

#define TILE_ROWS 4
#define PREFETCH_BYTES 1024

/* One side of one unit of the weights. */
struct weights {
    struct place at;
    size_t side;
};

SPECIALIZED lanes load_nibbles(const uint8_t *from, int which)
{
    uint8x8_t bytes = vld1_u8(from);

    bytes = which ? vshr_n_u8(bytes, 4) : vand_u8(bytes, vdup_n_u8(15));
    return lanes_from_words(vreinterpretq_s16_u16(vmovl_u8(bytes)));
}

SPECIALIZED float32x4_t four_powers(int16x4_t e)
{
    int32x4_t normal = vshlq_n_s32(vsubl_s16(e, vdup_n_s16(1)), 23);
    int32x4_t subnormal = vshlq_n_s32(vaddl_s16(e, vdup_n_s16(1)), 21);

    return vreinterpretq_f32_s32(vmaxq_s32(normal, subnormal));
}

SPECIALIZED lanes load_powers(const uint8_t *from)
{
    int16x8_t e = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from)));

    return (lanes){four_powers(vget_low_s16(e)), four_powers(vget_high_s16(e))};
}

/* Moves a field to where it belongs, among other bits. A vector has 4 columns of 4 channels, so a
 * side has two: `pair` says which. */
SPECIALIZED uint8x16_t load_field(enum type_index type, struct weights w, struct field field,
                                  size_t pair)
{
    uint8x16_t bytes = vld1q_u8(field_bytes(type, w.at, field) + 16 * pair);

    if (field.first_bit == field.to_bit)
        return bytes;
    return is_nibbles(field) ? vshrq_n_u8(bytes, 4)
                             : vshlq_u8(bytes, vdupq_n_s8(field.to_bit - field.first_bit));
}

/* Bytes to be taken as signed. Only levels, and the codes of Q8_0, come with their zero taken off.
 */
SPECIALIZED uint8x16_t unpack_codes(enum type_index type, struct weights w, int group, int pair)
{
    struct field low = field_side(low_field(type, group), w.side);
    struct field high = field_side(high_field(type, group), w.side);
    uint8x16_t codes = load_field(type, w, low, pair);

    if (low.n_bits == 8)
        return veorq_u8(codes, vdupq_n_u8(128));
    if (low.first_bit + low.n_bits < 8 || low.to_bit > 0)
        codes = vandq_u8(codes, vdupq_n_u8(field_mask(low)));

    if (high.n_bits > 0)
        return vbslq_u8(vdupq_n_u8(field_mask(high)), load_field(type, w, high, pair), codes);
    if (shapes[type].levels)
        return vreinterpretq_u8_s8(vqtbl1q_s8(vld1q_s8(shapes[type].levels), codes));
    return codes;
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
    int zero = shapes[type].levels ? 0 : shapes[type].zero;

    if (zero == 32)
        return vdupq_n_s32(x->whole.less_32[half]);
    return vdupq_n_s32(zero == 8 || zero == 16 ? x->whole.less_8 * (zero / 8) : 0);
}

/* Even where each half has a scale, the result is an integer under 2^24, so floats hold it exactly.
 */
SPECIALIZED void dot_unit(lanes *out, struct weights w, const struct byte_unit *const *rows,
                          enum type_index type, size_t n_rows)
{
    int32x4_t dots[TILE_ROWS][2];

    UNROLLED
    for (int half = 0; half < 2; half++) {
        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            if (half == 0 || scales_halves(type))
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

            if (scales_halves(type))
                dot = lanes_fma(dot, unpack_half_scales(type, w.at, half, w.side * LANES),
                                half ? out[row] : lanes_all(0));
            out[row] = dot;
        }
    }
}

SPECIALIZED void add_unit(lanes *sums, struct weights w, const struct byte_unit *const *rows,
                          enum type_index type, size_t n_rows)
{
    lanes dots[TILE_ROWS];

    dot_unit(dots, w, rows, type, n_rows);

    lanes scales = unpack_scales(type, w.at, w.side * LANES);

    UNROLLED
    for (size_t row = 0; row < n_rows; row++) {
        sums[row] =
            lanes_fma(dots[row], lanes_multiply(scales, lanes_all(rows[row]->scale)), sums[row]);

        UNROLLED
        for (int i = 0; i < count_mins(type); i++)
            sums[row] = lanes_fma(unpack_mins(type, w.at, i, w.side * LANES),
                                  lanes_all(-min_multiplier(type, rows[row], i)), sums[row]);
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
        struct weights w = {place_of(type, bytes, unit), 0};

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

VERSIONS(EACH_QUANTIZED, multiply);

void neon_multiply_quantized(const struct product *product)
{
    multiply_for[product->type - weight_types](product);
}
