/* avx2_few_rows.c: products of one tile of rows, straight from the quantized panels. */
#include "avx2_tile.h"

/* With one tile of rows the wait is for memory, which delivers more to several distant streams than
 * to one. These are the panels that are walked side by side, and how far each looks ahead.
 * Four streams are up to a fifth slower on Zen 3. */
#define STREAMS 3
#define PREFETCH_BYTES 1024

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
        for (size_t i = 0; i < n_rows * 2 * STREAMS; i++)
            sums[i / 2 / n_rows][i / 2 % n_rows][i % 2] = lanes_all(0);
        seek_rows(&o, p, 0, 0, type, n_rows);

        for (size_t unit = 0; unit < n_units; unit++) {
            const uint8_t *panel = p->panels + first * p->panel_bytes;

            for (size_t s = 0; s < n_streams; s++, panel += gap_bytes) {
                prefetch_unit(type, panel + unit * unit_bytes(type) + PREFETCH_BYTES);
                o.at = place_of(type, panel, unit);
                add_unit(sums[s], &o, type, n_rows, FROM_PANEL);
            }
            advance_rows(&o, type, n_rows);
        }

        for (size_t s = 0; s < n_streams; s++)
            store_sums(p->out + (first + s * spacing) * PANEL_CHANNELS, p->out_stride, sums[s],
                       n_rows);
    }
}

SPECIALIZED void multiply(const struct product *p, enum type_index type)
{
    if (p->n_rows == 1)
        multiply_few(p, type, 1);
    else if (p->n_rows == 2)
        multiply_few(p, type, 2);
    else if (p->n_rows == 3)
        multiply_few(p, type, 3);
    else
        multiply_few(p, type, TILE_ROWS);
}

VERSIONS(EACH_QUANTIZED, multiply);

void avx2_multiply_few_rows(const struct product *product)
{
    multiply_for[product->type - weight_types](product);
}
