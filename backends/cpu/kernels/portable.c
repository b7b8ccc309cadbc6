/* portable.c: the kernels in plain C. For quantized types, they define the result. */
#include "lanes_portable.h"

#include "attention.h"
#include "float_product.h"
#include "rows.h"

#include <float.h>

/* Rounds a unit to integers within `limit`, and returns its scale, which is NaN if any x is not
 * finite. */
static float quantize(int16_t q[UNIT_COLUMNS], const float *x, float limit)
{
    uint32_t largest_bits = 0;

    for (size_t i = 0; i < UNIT_COLUMNS; i++)
        largest_bits = larger(largest_bits, float_bits(x[i]) & 0x7fffffff);

    float largest = float_from_bits(largest_bits);
    if (!(largest >= SMALLEST_ENCODED && largest <= FLT_MAX)) {
        memset(q, 0, UNIT_COLUMNS * sizeof(*q));
        return largest < SMALLEST_ENCODED ? 0 : NAN;
    }

    float factor = limit / largest;
    for (size_t i = 0; i < UNIT_COLUMNS; i++)
        q[i] = (int16_t)rintf(x[i] * factor);
    return largest / limit;
}

static void encode_words(void *out, const float *x, size_t n)
{
    struct word_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++)
        unit->scale = quantize(unit->q, x + i, INT16_MAX);
}

static void encode_bytes(void *out, const float *x, size_t n)
{
    struct byte_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++) {
        int16_t q[UNIT_COLUMNS];
        int sums[2][2] = {{0}};

        unit->scale = quantize(q, x + i, INT8_MAX);
        for (size_t j = 0; j < UNIT_COLUMNS; j++) {
            unit->q[j] = (int8_t)q[j];
            sums[j / 16][j / 2 % 2] += q[j];
        }

        for (size_t lane = 0; lane < 2; lane++) {
            unit->less_32[0][lane] = -32 * sums[0][lane];
            unit->less_32[1][lane] = -32 * sums[1][lane];
            unit->less_16[lane] = -16 * (sums[0][lane] + sums[1][lane]);
            unit->less_8[lane] = -8 * (sums[0][lane] + sums[1][lane]);
        }
        unit->sum = unit->scale * (float)(sums[0][0] + sums[0][1] + sums[1][0] + sums[1][1]);
    }
}

/* Adds one unit of one row to the sums of a panel's channels. */
static void add_unit(float *sums, const struct weight_unit *weights, const struct weight_type *type,
                     const uint8_t *row, size_t index)
{
    struct word_unit x;
    float x_sum = 0;

    if (type->coding == CODING_WORDS) {
        x = ((const struct word_unit *)row)[index];
    } else {
        const struct byte_unit *bytes = (const struct byte_unit *)row + index;

        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            x.q[i] = (int16_t)bytes->q[i];
        x.scale = bytes->scale;
        x_sum = bytes->sum;
    }

    for (size_t channel = 0; channel < PANEL_CHANNELS; channel++) {
        const struct weight_unit *w = &weights[channel];
        int32_t dot = 0;

        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            dot += w->values[i] * x.q[i];

        sums[channel] = fmaf((float)dot, w->scale * x.scale, sums[channel]);
        if (type->has_min)
            sums[channel] = fmaf(-w->min, x_sum, sums[channel]);
    }
}

static void multiply_quantized(const struct product *p)
{
    const struct weight_type *type = p->type;

    for (size_t row = 0; row < p->n_rows; row++)
        memset(p->out + row * p->out_stride, 0, p->n_panels * PANEL_CHANNELS * sizeof(float));

    for (size_t panel = 0; panel < p->n_panels; panel++) {
        for (size_t column = 0; column < p->n_columns; column += UNIT_COLUMNS) {
            const uint8_t *block =
                p->panels + panel * p->panel_bytes + type_panel_bytes(type, column);
            struct weight_unit weights[PANEL_CHANNELS];

            for (uint32_t channel = 0; channel < PANEL_CHANNELS; channel++)
                type->unpack(block, channel, column % type->block_columns / UNIT_COLUMNS,
                             &weights[channel]);

            for (size_t row = 0; row < p->n_rows; row++)
                add_unit(p->out + row * p->out_stride + panel * PANEL_CHANNELS, weights, type,
                         p->rows + row * p->row_bytes, column / UNIT_COLUMNS);
        }
    }
}

const struct kernels kernels_portable = {
    .multiply =
        {
            [TYPE_F32] = multiply_f32,
            [TYPE_F16] = multiply_f16,
            [TYPE_BF16] = multiply_bf16,
            [TYPE_Q8_0] = multiply_quantized,
            [TYPE_Q4_0] = multiply_quantized,
            [TYPE_Q5_0] = multiply_quantized,
            [TYPE_Q4_K] = multiply_quantized,
            [TYPE_Q5_K] = multiply_quantized,
            [TYPE_Q6_K] = multiply_quantized,
        },
    .encode = {[CODING_WORDS] = encode_words, [CODING_BYTES] = encode_bytes},
    .normalize = row_normalize,
    .activate = row_activate,
    .scale = row_scale,
    .add = row_add,
    .rotate = row_rotate,
    .to_halves = row_to_halves,
    .attend = attention_attend,
    .merge = attention_merge,
};
