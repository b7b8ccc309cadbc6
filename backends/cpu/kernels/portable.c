/* portable.c: the kernels in plain C. For quantized types, they define the result. */
#include "lanes_portable.h"

#include "floating.h"

#include <float.h>

/* Rounds a unit to integers within 127, and returns its scale, which is NaN if any x is not
 * finite. */
static float quantize(int8_t q[UNIT_COLUMNS], const float *x)
{
    uint32_t largest_bits = 0;

    for (size_t i = 0; i < UNIT_COLUMNS; i++)
        largest_bits = larger(largest_bits, float_bits(x[i]) & 0x7fffffff);

    float largest = float_from_bits(largest_bits);
    if (!(largest >= SMALLEST_ENCODED && largest <= FLT_MAX)) {
        memset(q, 0, UNIT_COLUMNS * sizeof(*q));
        return largest < SMALLEST_ENCODED ? 0 : NAN;
    }

    float factor = INT8_MAX / largest;
    for (size_t i = 0; i < UNIT_COLUMNS; i++)
        q[i] = (int8_t)rintf(x[i] * factor);
    return largest / INT8_MAX;
}

static void encode_bytes(void *out, const float *x, size_t n)
{
    struct byte_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++) {
        float scale = quantize(unit->q, x + i);
        int32_t sums[2] = {0};

        for (size_t j = 0; j < UNIT_COLUMNS; j++)
            sums[j / 16] += unit->q[j];
        byte_unit_finish(unit, scale, sums[0], sums[1]);
    }
}

/* Adds one unit of one row to the sums of a panel's channels. */
static void add_unit(float *sums, const struct weight_unit *weights, const struct weight_type *type,
                     const struct byte_unit *x)
{
    for (size_t channel = 0; channel < PANEL_CHANNELS; channel++) {
        const struct weight_unit *w = &weights[channel];
        int32_t dot = 0;

        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            dot += w->values[i] * x->q[i];

        sums[channel] = fmaf((float)dot, w->scale * x->scale, sums[channel]);
        if (type->has_min)
            sums[channel] = fmaf(-w->min, x->sum, sums[channel]);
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
                         (const struct byte_unit *)(p->rows + row * p->row_bytes) +
                             column / UNIT_COLUMNS);
        }
    }
}

const struct kernels kernels_portable = {
    FLOATING_KERNELS,
    .multiply[TYPE_Q8_0] = multiply_quantized,
    .multiply[TYPE_Q4_0] = multiply_quantized,
    .multiply[TYPE_Q5_0] = multiply_quantized,
    .multiply[TYPE_Q4_K] = multiply_quantized,
    .multiply[TYPE_Q5_K] = multiply_quantized,
    .multiply[TYPE_Q6_K] = multiply_quantized,
    .encode[CODING_BYTES] = encode_bytes,
};
