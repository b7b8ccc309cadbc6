/* avx512_quantized.c: products with quantized panels.
 *
 * A vector is a panel's 16 channels, and a tile is some rows by some panels. For each unit of 32
 * columns it takes exact integer dot products, and adds them to float sums with one FMA each.
 */
#include "avx512_quantized.h"

#include "avx512_unpack.h"

#include <string.h>

/* Up to this many rows are one tile, which reads the panels as they are stored, in one stream. The
 * more rows, the slower it goes, and the less the processor's own prefetching does for it. */
#define FEW_ROWS 8
#define NEAR_BYTES 768
#define FAR_BYTES 8192
#define FAR_FROM_ROWS 3

/* More rows go by in tiles, over a strip of the panels that stays in the nearest cache. */
#define TILE_ROWS 6
#define TILE_PANELS 2
#define STRIP_UNITS 18

/* A unit that has been unpacked once, for many tiles to use. */
struct unpacked {
    __m512i codes[UNIT_GROUPS];
    lanes scales;
    lanes others[4]; /* the mins, and then the halves' scales, that its type has */
};

/* Units lie as close as their type allows, since gaps would waste the nearest cache. */
SPECIALIZED struct unpacked *skip_unpacked(struct unpacked *from, size_t n, enum type_index type)
{
    size_t n_others = count_mins(type) + 2 * scales_halves(type);

    return (struct unpacked *)((uint8_t *)from +
                               n * (offsetof(struct unpacked, others) + n_others * sizeof(lanes)));
}

/* One unit of each panel, in the first form or the second, and of each row's activations. */
struct operands {
    struct place places[TILE_PANELS];
    const struct unpacked *unpacked[TILE_PANELS];
    const struct byte_unit *rows[FEW_ROWS];
};

/* These are constants wherever they appear, so that each combination becomes its own code. */
#define TILE_PARAMETERS enum type_index type, size_t n_rows, size_t n_panels, bool is_unpacked
#define TILE_ARGUMENTS type, n_rows, n_panels, is_unpacked

typedef lanes tile[FEW_ROWS][TILE_PANELS];

/* Four bytes in every lane. */
SPECIALIZED __m512i spread(const void *from)
{
    int32_t word;

    memcpy(&word, from, sizeof(word));
    return _mm512_set1_epi32(word);
}

SPECIALIZED __m512i first_sums(enum type_index type, const struct byte_unit *x, int run)
{
    switch (shapes[type].zero) {
    case 128:
        return spread(&x->whole.less_128);
    case 8:
        return spread(&x->whole.less_8);
    case 16:
        return _mm512_slli_epi32(spread(&x->whole.less_8), 1);
    case 32:
        return spread(&x->whole.less_32[run]);
    default:
        return _mm512_setzero_si512();
    }
}

/* A burst of prefetches would stall the loads behind it, so each group makes its share. */
SPECIALIZED void prefetch_share(const struct operands *o, int group, enum type_index type,
                                size_t n_rows)
{
    const uint8_t *ahead = o->places[0].block + o->places[0].unit * unit_bytes(type) +
                           (n_rows < FAR_FROM_ROWS ? NEAR_BYTES : FAR_BYTES);
    size_t n_lines = divide_up(unit_bytes(type), CACHE_LINE_BYTES);
    size_t end = n_lines * (group + 1) / UNIT_GROUPS;

    UNROLLED
    for (size_t line = n_lines * group / UNIT_GROUPS; line < end; line++)
        prefetch(ahead + line * CACHE_LINE_BYTES);
}

/* The dot products over a unit, or if its halves have scales, over the one that `run` names. */
SPECIALIZED void dot_run(tile out, const struct operands *o, int run, TILE_PARAMETERS)
{
    int n_groups = scales_halves(type) ? UNIT_GROUPS / 2 : UNIT_GROUPS;
    __m512i dots[FEW_ROWS][TILE_PANELS];

    UNROLLED
    for (size_t i = 0; i < n_rows * n_panels; i++)
        dots[i / n_panels][i % n_panels] = first_sums(type, o->rows[i / n_panels], run);

    UNROLLED
    for (int i = 0; i < n_groups; i++) {
        int group = run * n_groups + i;
        __m512i codes[TILE_PANELS];

        UNROLLED
        for (size_t j = 0; j < n_panels; j++)
            codes[j] = is_unpacked ? o->unpacked[j]->codes[group]
                                   : unpack_codes(type, o->places[j], group);
        if (n_panels == 1)
            prefetch_share(o, group, type, n_rows);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++) {
            __m512i q = spread(o->rows[row]->q + group * 4);

            UNROLLED
            for (size_t j = 0; j < n_panels; j++)
                dots[row][j] = add_products(dots[row][j], codes[j], q);
        }
    }

    UNROLLED
    for (size_t i = 0; i < n_rows * n_panels; i++)
        out[i / n_panels][i % n_panels] = _mm512_cvtepi32_ps(dots[i / n_panels][i % n_panels]);
}

/* Floats hold this exactly: it is an integer of at most 32 * 32 * 127 * 128, which is under 2^24.
 */
SPECIALIZED void dot_halves(tile dots, const struct operands *o, TILE_PARAMETERS)
{
    UNROLLED
    for (int half = 0; half < 2; half++) {
        tile part;

        dot_run(part, o, half, TILE_ARGUMENTS);

        UNROLLED
        for (size_t j = 0; j < n_panels; j++) {
            lanes factors = is_unpacked ? o->unpacked[j]->others[count_mins(type) + half]
                                        : unpack_half_scales(type, o->places[j], half, 0);

            UNROLLED
            for (size_t row = 0; row < n_rows; row++)
                dots[row][j] = lanes_fma(part[row][j], factors, half ? dots[row][j] : lanes_all(0));
        }
    }
}

/* Moves the rows on to their next unit. */
SPECIALIZED void add_unit(tile sums, struct operands *o, TILE_PARAMETERS)
{
    tile dots;

    /* A compiler that knew where the rows are would keep a register for every offset into them. */
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        __asm__ volatile("" : "+r"(o->rows[row]));

    if (scales_halves(type))
        dot_halves(dots, o, TILE_ARGUMENTS);
    else
        dot_run(dots, o, 0, TILE_ARGUMENTS);

    UNROLLED
    for (size_t j = 0; j < n_panels; j++) {
        lanes scales = is_unpacked ? o->unpacked[j]->scales : unpack_scales(type, o->places[j], 0);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            sums[row][j] = lanes_fma(
                dots[row][j], lanes_multiply(scales, lanes_all(o->rows[row]->scale)), sums[row][j]);
    }

    UNROLLED
    for (size_t i = 0; i < count_mins(type) * n_panels; i++) {
        int which = (int)(i / n_panels);
        size_t j = i % n_panels;
        lanes mins =
            is_unpacked ? o->unpacked[j]->others[which] : unpack_mins(type, o->places[j], which, 0);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            sums[row][j] = _mm512_fnmadd_ps(
                mins, lanes_all(min_multiplier(type, o->rows[row], which)), sums[row][j]);
    }

    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        o->rows[row]++;
}

SPECIALIZED void seek_rows(struct operands *o, const struct product *p, size_t first_row,
                           size_t unit, size_t n_rows)
{
    UNROLLED
    for (size_t row = 0; row < n_rows; row++)
        o->rows[row] =
            (const struct byte_unit *)(p->rows + (first_row + row) * p->row_bytes) + unit;
}

SPECIALIZED void multiply_few(const struct product *p, enum type_index type, size_t n_rows)
{
    size_t n_units = p->n_columns / UNIT_COLUMNS;

    for (size_t panel = 0; panel < p->n_panels; panel++) {
        struct operands o;
        tile sums;

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            sums[row][0] = lanes_all(0);
        seek_rows(&o, p, 0, 0, n_rows);

        for (size_t unit = 0; unit < n_units; unit++) {
            o.places[0] = place_of(type, p->panels + panel * p->panel_bytes, unit);
            add_unit(sums, &o, type, n_rows, 1, false);
        }

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            lanes_store(p->out + row * p->out_stride + panel * LANES, sums[row][0]);
    }
}

/* Some units of two panels, which at the end may be one panel twice. The tiles that use it share
 * out the prefetching of the next. */
struct strip {
    const struct product *product;
    size_t panels[TILE_PANELS];
    size_t first_unit;
    size_t n_units;
    size_t unit_bytes;
    struct unpacked *units; /* [unit][panel] */
};

/* A tile's share of that. */
struct lookahead {
    const uint8_t *next;
    size_t lines_per_unit;
};

SPECIALIZED void unpack_unit(struct unpacked *out, struct place at, enum type_index type)
{
    UNROLLED
    for (int group = 0; group < UNIT_GROUPS; group++)
        out->codes[group] = unpack_codes(type, at, group);

    out->scales = unpack_scales(type, at, 0);

    UNROLLED
    for (int i = 0; i < 2; i++) {
        if (i < count_mins(type))
            out->others[i] = unpack_mins(type, at, i, 0);
        if (scales_halves(type))
            out->others[count_mins(type) + i] = unpack_half_scales(type, at, i, 0);
    }
}

/* Q8_0 is stored as the products want it. */
SPECIALIZED bool unpacks_ahead(enum type_index type)
{
    return type != TYPE_Q8_0;
}

/* Carries on from the sums that the strip before left in the output. */
SPECIALIZED void add_strip(const struct product *p, const struct strip *strip,
                           struct lookahead *look, size_t first_row, enum type_index type,
                           size_t n_rows)
{
    const uint8_t *ahead = look->next;
    float *out[TILE_PANELS];
    struct operands o;
    tile sums;

    UNROLLED
    for (size_t j = 0; j < TILE_PANELS; j++) {
        out[j] = p->out + first_row * p->out_stride + strip->panels[j] * LANES;
        o.places[j] =
            place_of(type, p->panels + strip->panels[j] * p->panel_bytes, strip->first_unit);

        UNROLLED
        for (size_t row = 0; row < n_rows; row++)
            sums[row][j] =
                strip->first_unit ? lanes_load(out[j] + row * p->out_stride) : lanes_all(0);
    }
    seek_rows(&o, p, first_row, strip->first_unit, n_rows);

    for (size_t i = 0; i < strip->n_units; i++) {
        for (size_t line = 0; line < look->lines_per_unit; line++, ahead += CACHE_LINE_BYTES) {
            prefetch(ahead);
            prefetch(ahead + p->panel_bytes);
        }

        o.unpacked[0] = skip_unpacked(strip->units, i * TILE_PANELS, type);
        o.unpacked[1] = skip_unpacked(strip->units, i * TILE_PANELS + 1, type);
        add_unit(sums, &o, type, n_rows, TILE_PANELS, unpacks_ahead(type));
        o.places[0].block += unit_bytes(type);
        o.places[1].block += unit_bytes(type);
    }
    look->next = ahead;

    UNROLLED
    for (size_t i = 0; i < n_rows * TILE_PANELS; i++)
        lanes_store(out[i % TILE_PANELS] + i / TILE_PANELS * p->out_stride,
                    sums[i / TILE_PANELS][i % TILE_PANELS]);
}

/* The rows are cut into tiles of nearly equal size, so none has fewer than TILE_ROWS - 2. */
SPECIALIZED void multiply_strip(const struct strip *strip, enum type_index family)
{
    const struct product *p = strip->product;
    size_t n_lines = divide_up(strip->unit_bytes, CACHE_LINE_BYTES);
    size_t end = strip->first_unit + strip->n_units;
    size_t n_tiles = divide_up(p->n_rows, TILE_ROWS);
    size_t n_short = n_tiles * TILE_ROWS - p->n_rows;
    struct lookahead look;

    look.next = p->panels + strip->panels[0] * p->panel_bytes +
                (end < p->n_columns / UNIT_COLUMNS ? end * strip->unit_bytes
                                                   : TILE_PANELS * p->panel_bytes);

    for (size_t row = 0; n_tiles > 0; n_tiles--) {
        size_t n_rows = TILE_ROWS - (n_short > 0) - (n_short > n_tiles);

        look.lines_per_unit = n_lines > n_tiles ? divide_up(n_lines, n_tiles) : n_lines > 0;
        n_lines -= look.lines_per_unit;

        UNROLLED
        for (size_t n = TILE_ROWS - 2; n <= TILE_ROWS; n++) {
            if (n_rows == n)
                add_strip(p, strip, &look, row, family, n);
        }
        n_short -= TILE_ROWS - n_rows;
        row += n_rows;
    }
}

VERSIONS(EACH_FAMILY, multiply_strip);

SPECIALIZED void unpack_strip(const struct strip *strip, enum type_index type)
{
    const struct product *p = strip->product;

    for (size_t i = 0; i < strip->n_units * TILE_PANELS; i++) {
        const uint8_t *panel = p->panels + strip->panels[i % TILE_PANELS] * p->panel_bytes;

        unpack_unit(skip_unpacked(strip->units, i, type),
                    place_of(type, panel, strip->first_unit + i / TILE_PANELS), type);
    }
}

SPECIALIZED void multiply_many(const struct product *p, enum type_index type)
{
    size_t n_units = p->n_columns / UNIT_COLUMNS;
    size_t strip_units = divide_up(n_units, divide_up(n_units, STRIP_UNITS));
    struct unpacked units[STRIP_UNITS * TILE_PANELS];
    struct strip strip = {.product = p, .unit_bytes = unit_bytes(type), .units = units};

    for (size_t panel = 0; panel < p->n_panels; panel += TILE_PANELS) {
        strip.panels[0] = panel;
        strip.panels[1] = smaller(panel + 1, p->n_panels - 1);

        for (strip.first_unit = 0; strip.first_unit < n_units; strip.first_unit += strip_units) {
            strip.n_units = smaller(strip_units, n_units - strip.first_unit);
            if (unpacks_ahead(type))
                unpack_strip(&strip, type);
            multiply_strip_for[shapes[type].family](&strip);
        }
    }
}

SPECIALIZED void multiply(const struct product *p, enum type_index type)
{
    if (p->n_rows > FEW_ROWS)
        multiply_many(p, type);

    UNROLLED
    for (size_t n_rows = 1; n_rows <= FEW_ROWS; n_rows++) {
        if (p->n_rows == n_rows)
            multiply_few(p, type, n_rows);
    }
}

VERSIONS(EACH_QUANTIZED, multiply);

void avx512_multiply_quantized(const struct product *product)
{
    multiply_for[product->type - weight_types](product);
}
