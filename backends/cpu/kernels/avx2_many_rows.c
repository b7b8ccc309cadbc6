/* avx2_many_rows.c: products of more than one tile of rows with quantized panels.
 *
 * A strip of a panel is unpacked into the nearest cache, and tiles of rows pass over it.
 */
#include "avx2_tile.h"

/* The units of a panel that stay in the nearest cache while the rows go by. */
#define STRIP_UNITS 32
#define WIDE_STRIP_UNITS 18

/* Q8_0 is cheap to unpack for each tile. Only from this many rows does it pay to do that ahead. */
#define Q8_0_AHEAD_ROWS 48

/* Some units of one panel. */
struct strip {
    const struct product *product;
    const uint8_t *panel;
    float *out;
    size_t first_unit;
    size_t n_units;
    struct unpacked *units;

    /* The rows share out the prefetching of the next strip, so that memory is read at an even pace.
     * A row's share is so many bytes at each unit. */
    const uint8_t *next;
    size_t share_bytes;
};

SPECIALIZED void unpack_words(struct unpacked *out, struct place at, enum type_index type)
{
    __m256i less_pairs[2] = {_mm256_setzero_si256(), _mm256_setzero_si256()};

    UNROLLED
    for (int i = 0; i < 2 * UNIT_GROUPS; i++) {
        __m256i codes = unpack_codes(type, at, i / 2, i % 2);
        __m256i even = even_or_odd_bytes(codes, 0);
        __m256i odd = even_or_odd_bytes(codes, 1);

        out->words[i / 2][i % 2][0] = even;
        out->words[i / 2][i % 2][1] = odd;
        less_pairs[i % 2] = _mm256_sub_epi32(less_pairs[i % 2], _mm256_madd_epi16(even, odd));
        settle(less_pairs);
    }

    UNROLLED
    for (size_t side = 0; side < 2; side++) {
        out->less_pairs[side] = less_pairs[side];
        out->scales[side] = unpack_scales(type, at, side * LANES);
    }
}

/* It may overshoot, but has no branch that is hard to predict. most_bytes is a constant. */
SPECIALIZED void prefetch_step(const uint8_t *from, size_t n_bytes, size_t most_bytes)
{
    prefetch(from);
    if (n_bytes <= CACHE_LINE_BYTES)
        return;

    UNROLLED
    for (size_t i = CACHE_LINE_BYTES; i < most_bytes; i += CACHE_LINE_BYTES)
        prefetch(from + i);
}

/* Carries on from the sums that the strip before left in the output. */
SPECIALIZED void add_tile(const struct strip *strip, size_t first_row, TILE_PARAMETERS)
{
    const struct product *p = strip->product;
    const struct unpacked *end = skip_unpacked(strip->units, strip->n_units, type);
    const uint8_t *ahead = strip->next + first_row * strip->share_bytes * strip->n_units;
    const uint8_t *panel = strip->panel;
    size_t step_bytes = n_rows * strip->share_bytes;
    size_t unit = strip->first_unit;
    float *out = strip->out + first_row * p->out_stride;
    tile_sums sums;
    struct operands o;

    UNROLLED
    for (size_t i = 0; i < 2 * n_rows; i++)
        sums[i / 2][i % 2] =
            unit == 0 ? lanes_all(0) : lanes_load(out + i / 2 * p->out_stride + i % 2 * LANES);
    seek_rows(&o, p, first_row, unit, type, n_rows);

    /* Only the first tile can have more than half of the rows. */
    size_t most_bytes = unit_bytes(type) / (source == FROM_UNPACKED ? 2 : 1);

    for (o.unpacked = strip->units; o.unpacked < end; ahead += step_bytes) {
        prefetch_step(ahead, step_bytes, most_bytes);

        o.at = place_of(type, panel, unit++);
        add_unit(sums, &o, TILE_ARGUMENTS);
        advance_rows(&o, type, n_rows);
        o.unpacked = skip_unpacked(o.unpacked, 1, type);
    }

    store_sums(out, p->out_stride, sums, n_rows);
}

/* The first tile unpacks as it goes, but for wide types, which leave it no registers for that. */
SPECIALIZED void unpack_strip(const struct strip *strip, enum type_index type)
{
    if (!is_wide(type))
        add_tile(strip, 0, type, TILE_ROWS, FROM_PANEL_KEEPING);

    for (size_t i = 0; is_wide(type) && i < strip->n_units; i++)
        unpack_words(&strip->units[i], place_of(type, strip->panel, strip->first_unit + i), type);
}

/* Q8_0's version reads the panel. A strip of Q8_0 that was unpacked takes that of IQ4_NL. */
SPECIALIZED void finish_strip(const struct strip *strip, enum type_index family)
{
    enum source source = family == TYPE_Q8_0 ? FROM_PANEL : FROM_UNPACKED;
    size_t n_rows = strip->product->n_rows;
    size_t row = is_wide(family) ? 0 : TILE_ROWS;

    for (; row + TILE_ROWS <= n_rows; row += TILE_ROWS)
        add_tile(strip, row, family, TILE_ROWS, source);

    if (n_rows - row == 1)
        add_tile(strip, row, family, 1, source);
    else if (n_rows - row == 2)
        add_tile(strip, row, family, 2, source);
    else if (n_rows - row == 3)
        add_tile(strip, row, family, 3, source);
}

VERSIONS(EACH_QUANTIZED, unpack_strip);
VERSIONS(EACH_FAMILY, finish_strip);

void avx2_multiply_many_rows(const struct product *p)
{
    enum type_index type = p->type - weight_types;
    size_t n_units = p->n_columns / UNIT_COLUMNS;
    bool unpacks = type != TYPE_Q8_0 || p->n_rows >= Q8_0_AHEAD_ROWS;
    enum type_index family = unpacks && is_wide(type) ? TYPE_IQ4_NL : shapes[type].family;
    size_t n_strips = divide_up(n_units, family == TYPE_IQ4_NL ? WIDE_STRIP_UNITS : STRIP_UNITS);
    size_t strip_units = divide_up(n_units, n_strips);
    size_t n_bytes = unit_bytes(type);
    _Alignas(CACHE_LINE_BYTES) struct unpacked units[STRIP_UNITS];
    struct strip strip = {
        .product = p, .units = units, .share_bytes = divide_up(n_bytes, p->n_rows)};

    for (size_t panel = 0; panel < p->n_panels; panel++) {
        strip.panel = p->panels + panel * p->panel_bytes;
        strip.out = p->out + panel * PANEL_CHANNELS;

        for (strip.first_unit = 0; strip.first_unit < n_units; strip.first_unit += strip_units) {
            strip.n_units = smaller(strip_units, n_units - strip.first_unit);
            strip.next = strip.panel + (strip.first_unit + strip.n_units) * n_bytes;
            if (unpacks)
                unpack_strip_for[type](&strip);
            finish_strip_for[family](&strip);
        }
    }
}
