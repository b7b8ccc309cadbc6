/* avx2_many_rows.c: products of many rows with quantized panels.
 *
 * A strip of a panel is unpacked into the nearest cache, and tiles of rows pass over it.
 */
#include "avx2_tile.h"

#ifndef STRIP_UNITS
#define STRIP_UNITS 32
#endif

/* Some units of one panel. */
struct strip {
    const struct product *product;
    const uint8_t *panel;
    float *out;
    size_t first_unit;
    size_t n_units;
    size_t unit_bytes;
    struct unpacked *units;
};

/* The tiles that use a strip share out the prefetching of the next. */
struct lookahead {
    const uint8_t *next;
    size_t lines_per_unit;
};

/* Q8_0 unpacks as it loads, so it gains nothing from doing that ahead. */
SPECIALIZED bool unpacks_ahead(enum type_index type)
{
    return type != TYPE_Q8_0;
}

SPECIALIZED void unpack_side(struct unpacked *out, struct place at, int side, enum type_index type)
{
    UNROLLED
    for (int i = 0; i < count_planes(type) * UNIT_GROUPS; i++)
        out->codes[i / UNIT_GROUPS][i % UNIT_GROUPS][side] =
            unpack_codes(type, at, i / UNIT_GROUPS, i % UNIT_GROUPS, side);

    out->scales[side] = unpack_scales(type, at, side * LANES);

    UNROLLED
    for (int i = 0; i < 2; i++) {
        if (i < count_mins(type))
            out->mins[i][side] = unpack_mins(type, at, i, side * LANES);
        if (scales_halves(type))
            out->half_scales[i][side] = unpack_half_words(type, at, i, side);
    }
}

SPECIALIZED void unpack_strip(const struct strip *strip, enum type_index type)
{
    for (size_t i = 0; unpacks_ahead(type) && i < strip->n_units; i++) {
        struct place at = place_of(type, strip->panel, strip->first_unit + i);
        struct unpacked *out = &strip->units[i];

        unpack_side(out, at, 0, type);
        unpack_side(out, at, 1, type);
    }
}

/* Carries on from the sums that the strip before left in the output. */
SPECIALIZED void add_strip(const struct strip *strip, struct lookahead *look, size_t first_row,
                           enum type_index type, size_t n_rows)
{
    const struct product *p = strip->product;
    float *out = strip->out + first_row * p->out_stride;
    const uint8_t *ahead = look->next;
    tile_sums sums;
    struct operands o;

    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        sums[i / 2][i % 2] = strip->first_unit == 0
                                 ? lanes_all(0)
                                 : lanes_load(out + i / 2 * p->out_stride + i % 2 * LANES);
    seek_rows(&o, p, first_row, strip->first_unit, type, n_rows);

    for (size_t i = 0; i < strip->n_units; i++) {
        for (size_t line = 0; line < look->lines_per_unit; line++, ahead += CACHE_LINE_BYTES)
            prefetch(ahead);

        o.at = place_of(type, strip->panel, strip->first_unit + i);
        o.unpacked = &strip->units[i];
        add_unit(sums, &o, type, n_rows, unpacks_ahead(type));
        advance_rows(&o, type, n_rows);
    }

    look->next = ahead;
    store_sums(out, p->out_stride, sums, n_rows);
}

SPECIALIZED void multiply_strip(const struct strip *strip, enum type_index family)
{
    size_t n_rows = strip->product->n_rows;
    size_t n_tiles = divide_up(n_rows, TILE_ROWS);
    size_t n_lines = divide_up(strip->unit_bytes, CACHE_LINE_BYTES);
    struct lookahead look = {
        strip->panel + (strip->first_unit + strip->n_units) * strip->unit_bytes, 0};
    size_t row = 0;

    for (; row + TILE_ROWS <= n_rows; row += TILE_ROWS, n_tiles--) {
        look.lines_per_unit = divide_up(n_lines, n_tiles);
        n_lines -= look.lines_per_unit;
        add_strip(strip, &look, row, family, TILE_ROWS);
    }

    look.lines_per_unit = n_lines;
    if (n_rows - row == 1)
        add_strip(strip, &look, row, family, 1);
    else if (n_rows - row == 2)
        add_strip(strip, &look, row, family, 2);
    else if (n_rows - row == 3)
        add_strip(strip, &look, row, family, 3);
}

VERSIONS(EACH_QUANTIZED, unpack_strip);
VERSIONS(EACH_FAMILY, multiply_strip);

void avx2_multiply_many_rows(const struct product *p)
{
    enum type_index type = p->type - weight_types;
    size_t n_units = p->n_columns / UNIT_COLUMNS;
    size_t strip_units = divide_up(n_units, divide_up(n_units, STRIP_UNITS / count_planes(type)));
    struct unpacked units[STRIP_UNITS];
    struct strip strip = {.product = p, .unit_bytes = unit_bytes(type), .units = units};

    for (size_t panel = 0; panel < p->n_panels; panel++) {
        strip.panel = p->panels + panel * p->panel_bytes;
        strip.out = p->out + panel * PANEL_CHANNELS;

        for (strip.first_unit = 0; strip.first_unit < n_units; strip.first_unit += strip_units) {
            strip.n_units = smaller(strip_units, n_units - strip.first_unit);
            unpack_strip_for[type](&strip);
            multiply_strip_for[shapes[type].family](&strip);
        }
    }
}
