/* portable.c: the kernels in plain C. For quantized types, they define the result. */
#include "lanes_portable.h"

#include "floating.h"
#include "shapes.h"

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
static void add_unit(float *sums, const struct weight_unit *weights, int n_mins,
                     const struct byte_unit *x)
{
    for (size_t channel = 0; channel < PANEL_CHANNELS; channel++) {
        const struct weight_unit *w = &weights[channel];
        int32_t dot = 0;

        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            dot += w->values[i] * x->q[i];

        sums[channel] = fmaf((float)dot, w->scale * x->scale, sums[channel]);
        for (int i = 0; i < n_mins; i++)
            sums[channel] =
                fmaf(-w->mins[i], n_mins == 2 ? x->half_sums[i] : x->sum, sums[channel]);
    }
}

static void multiply_quantized(const struct product *p)
{
    int n_mins = count_mins(p->type - weight_types);

    for (size_t row = 0; row < p->n_rows; row++)
        memset(p->out + row * p->out_stride, 0, p->n_panels * PANEL_CHANNELS * sizeof(float));

    for (size_t panel = 0; panel < p->n_panels; panel++) {
        for (size_t column = 0; column < p->n_columns; column += UNIT_COLUMNS) {
            struct weight_unit weights[PANEL_CHANNELS];

            for (uint32_t channel = 0; channel < PANEL_CHANNELS; channel++)
                type_unpack(p->type, p->panels + panel * p->panel_bytes, channel,
                            column / UNIT_COLUMNS, &weights[channel]);

            for (size_t row = 0; row < p->n_rows; row++)
                add_unit(p->out + row * p->out_stride + panel * PANEL_CHANNELS, weights, n_mins,
                         (const struct byte_unit *)(p->rows + row * p->row_bytes) +
                             column / UNIT_COLUMNS);
        }
    }
}

const struct kernels kernels_portable = {FLOATING_KERNELS, .encode[CODING_BYTES] = encode_bytes,
                                         QUANTIZED_KERNELS(multiply_quantized)};
