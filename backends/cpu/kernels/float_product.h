/* float_product.h: products with F32, F16 and BF16 panels. Include a set's lanes first. */
#ifndef CPU_FLOAT_PRODUCT_H
#define CPU_FLOAT_PRODUCT_H

#include "kernels.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_TILE_PANELS 4
#define FLOAT_PREFETCH_BYTES 1024

SPECIALIZED lanes load_weights(const uint8_t *panel, size_t index, enum type_index type)
{
    if (type == TYPE_F16)
        return lanes_load_halves((const uint16_t *)panel + index);
    if (type == TYPE_BF16)
        return lanes_load_bfloats((const uint16_t *)panel + index);
    return lanes_load((const float *)panel + index);
}

/* n_rows from `row` on, by n_panels from `panel` on that lie `spacing` panels apart. */
SPECIALIZED void float_tile(const struct product *p, size_t row, size_t panel, size_t spacing,
                            size_t n_rows, size_t n_panels, enum type_index type)
{
    const uint8_t *weights = p->panels + panel * p->panel_bytes;
    const float *x = (const float *)(p->rows + row * p->row_bytes);
    size_t x_stride = p->row_bytes / sizeof(float);
    lanes sums[FLOAT_TILE_ROWS][FLOAT_TILE_PANELS][2];

    UNROLLED
    for (size_t i = 0; i < n_rows * n_panels * 2; i++)
        sums[i / 2 / n_panels][i / 2 % n_panels][i % 2] = lanes_all(0);

    for (size_t column = 0; column < p->n_columns; column++) {
        UNROLLED
        for (size_t j = 0; j < n_panels; j++) {
            const uint8_t *block = weights + j * spacing * p->panel_bytes;
            lanes left = load_weights(block, 0, type);
            lanes right = load_weights(block, LANES, type);

            __builtin_prefetch(block + FLOAT_PREFETCH_BYTES);

            UNROLLED
            for (size_t r = 0; r < n_rows; r++) {
                lanes a = lanes_all(x[r * x_stride + column]);

                sums[r][j][0] = lanes_fma(left, a, sums[r][j][0]);
                sums[r][j][1] = lanes_fma(right, a, sums[r][j][1]);
            }
        }
        weights += PANEL_CHANNELS * (type == TYPE_F32 ? 4 : 2);
    }

    UNROLLED
    for (size_t i = 0; i < n_rows * n_panels; i++) {
        size_t r = i / n_panels;
        size_t j = i % n_panels;
        float *out = p->out + (row + r) * p->out_stride + (panel + j * spacing) * PANEL_CHANNELS;

        lanes_store(out, sums[r][j][0]);
        lanes_store(out + LANES, sums[r][j][1]);
    }
}

/* With few rows, several panels at once keep both the memory and the multipliers busy. Returns how
 * many panels it did. */
SPECIALIZED size_t float_few_rows(const struct product *p, size_t n_rows, size_t n_panels,
                                  enum type_index type)
{
    size_t spacing = p->n_panels / n_panels;

    for (size_t panel = 0; panel < spacing; panel++)
        float_tile(p, 0, panel, spacing, n_rows, n_panels, type);
    return spacing * n_panels;
}

SPECIALIZED void float_product(const struct product *p, enum type_index type)
{
    size_t panel = 0;

    if (p->n_rows == 1)
        panel = float_few_rows(p, 1, FLOAT_TILE_PANELS, type);
    else if (p->n_rows == 2)
        panel = float_few_rows(p, 2, 2, type);

    for (; panel < p->n_panels; panel++) {
        size_t row = 0;

        for (; row + FLOAT_TILE_ROWS <= p->n_rows; row += FLOAT_TILE_ROWS)
            float_tile(p, row, panel, 0, FLOAT_TILE_ROWS, 1, type);

        UNROLLED
        for (size_t n_left = 1; n_left < FLOAT_TILE_ROWS; n_left++) {
            if (p->n_rows - row == n_left)
                float_tile(p, row, panel, 0, n_left, 1, type);
        }
    }
}

static void multiply_f32(const struct product *product)
{
    float_product(product, TYPE_F32);
}

static void multiply_f16(const struct product *product)
{
    float_product(product, TYPE_F16);
}

static void multiply_bf16(const struct product *product)
{
    float_product(product, TYPE_BF16);
}

#endif
