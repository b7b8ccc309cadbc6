/* float_product.h: products with F32, F16 and BF16 panels. Include a set's lanes first. */
#ifndef CPU_FLOAT_PRODUCT_H
#define CPU_FLOAT_PRODUCT_H

#include "kernels.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_TILE_PANELS 4
#define FLOAT_PREFETCH_BYTES 1024
#define PANEL_VECTORS (PANEL_CHANNELS / LANES)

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
    lanes sums[FLOAT_TILE_ROWS][FLOAT_TILE_PANELS * PANEL_VECTORS];
    size_t n_vectors = n_panels * PANEL_VECTORS;

    UNROLLED
    for (size_t i = 0; i < n_rows * n_vectors; i++)
        sums[i / n_vectors][i % n_vectors] = lanes_all(0);

    for (size_t column = 0; column < p->n_columns; column++) {
        lanes held[FLOAT_TILE_PANELS * PANEL_VECTORS];

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++) {
            const uint8_t *block = weights + v / PANEL_VECTORS * spacing * p->panel_bytes;

            if (v % PANEL_VECTORS == 0)
                __builtin_prefetch(block + FLOAT_PREFETCH_BYTES);
            held[v] = load_weights(block, v % PANEL_VECTORS * LANES, type);
        }

        UNROLLED
        for (size_t r = 0; r < n_rows; r++) {
            lanes a = lanes_all(x[r * x_stride + column]);

            UNROLLED
            for (size_t v = 0; v < n_vectors; v++)
                sums[r][v] = lanes_fma(held[v], a, sums[r][v]);
        }
        weights += PANEL_CHANNELS * (type == TYPE_F32 ? 4 : 2);
    }

    UNROLLED
    for (size_t i = 0; i < n_rows * n_vectors; i++) {
        size_t r = i / n_vectors;
        size_t v = i % n_vectors;
        size_t channel = (panel + v / PANEL_VECTORS * spacing) * PANEL_CHANNELS;

        lanes_store(p->out + (row + r) * p->out_stride + channel + v % PANEL_VECTORS * LANES,
                    sums[r][v]);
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

/* All the rows, by adjacent panels. */
SPECIALIZED void float_many_rows(const struct product *p, size_t panel, size_t n_panels,
                                 enum type_index type)
{
    size_t row = 0;

    for (; row + FLOAT_TILE_ROWS <= p->n_rows; row += FLOAT_TILE_ROWS)
        float_tile(p, row, panel, 1, FLOAT_TILE_ROWS, n_panels, type);

    UNROLLED
    for (size_t n_left = 1; n_left < FLOAT_TILE_ROWS; n_left++) {
        if (p->n_rows - row == n_left)
            float_tile(p, row, panel, 1, n_left, n_panels, type);
    }
}

SPECIALIZED void float_product(const struct product *p, enum type_index type)
{
    size_t panel = 0;

    UNROLLED
    for (size_t n_rows = 1; n_rows <= FLOAT_TILE_ROWS; n_rows++) {
        size_t n_panels = N_REGISTERS >= 32 ? FLOAT_TILE_PANELS : FLOAT_TILE_PANELS / n_rows;

        if (p->n_rows == n_rows && n_panels > 1)
            panel = float_few_rows(p, n_rows, n_panels, type);
    }

    for (; PANEL_VECTORS == 1 && panel + 2 <= p->n_panels; panel += 2)
        float_many_rows(p, panel, 2, type);
    for (; panel < p->n_panels; panel++)
        float_many_rows(p, panel, 1, type);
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
