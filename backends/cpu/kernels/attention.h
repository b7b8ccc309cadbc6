/* attention.h: a tile of queries against a block of keys. Include a set's lanes first.
 *
 * Keys lie across the lanes for the scores, and value columns for the mix, so every sum runs down
 * one lane in a fixed order, whatever the shape of the tile.
 */
#ifndef CPU_ATTENTION_H
#define CPU_ATTENTION_H

#include "functions.h"
#include "kernels.h"

#include <math.h>
#include <stdalign.h>

/* A tile has up to this many vectors of sums for each query. With 16 registers, only few queries
 * have room for all. */
#define TILE_VECTORS 4
#define PAGE_VECTORS (PAGE_TOKENS / LANES)

/* These are constants wherever they appear, so that each combination becomes its own code. */
#define SHAPE_PARAMETERS enum tenon_kv_type type, size_t n_queries, size_t n_vectors
#define SHAPE_ARGUMENTS type, n_queries, n_vectors

typedef float block_scores[BLOCK_TOKENS];

SPECIALIZED size_t most_vectors(size_t n_queries)
{
    return N_REGISTERS >= 32 || n_queries <= FEW_QUERIES ? TILE_VECTORS : TILE_VECTORS / 2;
}

/* A code times its scale is exact in a float. */
SPECIALIZED lanes load_stored(enum tenon_kv_type type, const uint8_t *from, lanes scales)
{
    if (type == TENON_KV_F16)
        return lanes_load_halves((const uint16_t *)from);
    return lanes_multiply(lanes_load_bytes((const int8_t *)from), scales);
}

/* sums[q][v] += scalars[q * stride] * what is stored at vectors[v], in the order that needs the
 * fewest registers. */
SPECIALIZED void accumulate(lanes sums[][TILE_VECTORS], const float *scalars, size_t stride,
                            const uint8_t *const *vectors, const lanes *scales, SHAPE_PARAMETERS)
{
    lanes held[TILE_QUERIES];

    if (n_queries <= FEW_QUERIES) {
        UNROLLED
        for (size_t q = 0; q < n_queries; q++)
            held[q] = lanes_all(scalars[q * stride]);

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++) {
            lanes vector = load_stored(type, vectors[v], scales[v]);

            UNROLLED
            for (size_t q = 0; q < n_queries; q++)
                sums[q][v] = lanes_fma(held[q], vector, sums[q][v]);
        }
        return;
    }

    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        held[v] = load_stored(type, vectors[v], scales[v]);

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        lanes scalar = lanes_all(scalars[q * stride]);

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            sums[q][v] = lanes_fma(scalar, held[v], sums[q][v]);
    }
}

/* While a page is read, its like in the next block is prefetched, at the same pace. */
SPECIALIZED const uint8_t *page_ahead(const struct attention *a, size_t page)
{
    return a->next_pages[page] ? a->next_pages[page] : a->pages[page];
}

/* Scores whole pages from `first` on, taking `last` again in place of any after it. The scores of
 * slots that a query does not see may be anything, NaN too. */
SPECIALIZED void score_pages(const struct attention *a, block_scores *scores, size_t first,
                             size_t last, SHAPE_PARAMETERS)
{
    const struct head_layout layout = a->layout;
    const float *queries = a->queries;
    size_t element_bytes = kv_element_bytes(type);
    size_t offset = layout.keys;
    const uint8_t *pages[TILE_VECTORS];
    const uint8_t *ahead[TILE_VECTORS];
    lanes sums[TILE_QUERIES][TILE_VECTORS];
    lanes scales[TILE_VECTORS];

    UNROLLED
    for (size_t v = 0; v < n_vectors; v++) {
        pages[v] = a->pages[smaller(first + v / PAGE_VECTORS, last)];
        ahead[v] = page_ahead(a, smaller(first + v / PAGE_VECTORS, last));
        scales[v] = lanes_all(1);

        UNROLLED
        for (size_t q = 0; q < n_queries; q++)
            sums[q][v] = lanes_all(0);
    }

#pragma GCC unroll 2
    for (size_t i = 0; i < layout.key_width; i++, offset += PAGE_TOKENS * element_bytes) {
        const uint8_t *keys[TILE_VECTORS];

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++) {
            size_t slot = v % PAGE_VECTORS * LANES;

            keys[v] = pages[v] + offset + slot * element_bytes;
            if (type == TENON_KV_Q8_0 && i % UNIT_COLUMNS == 0)
                scales[v] = lanes_load_halves((const uint16_t *)pages[v] +
                                              i / UNIT_COLUMNS * PAGE_TOKENS + slot);
            if (slot == 0)
                prefetch(ahead[v] + offset);
        }
        accumulate(sums, queries + i, layout.key_width, keys, scales, SHAPE_ARGUMENTS);
    }

    UNROLLED
    for (size_t v = 0; v < n_vectors; v++) {
        size_t page = smaller(first + v / PAGE_VECTORS, last);

        UNROLLED
        for (size_t q = 0; q < n_queries; q++)
            lanes_store(scores[q] + page * PAGE_TOKENS + v % PAGE_VECTORS * LANES, sums[q][v]);
    }
}

SPECIALIZED void score_tile(const struct attention *a, block_scores *scores,
                            enum tenon_kv_type type, size_t n_queries)
{
    size_t n_vectors = most_vectors(n_queries);
    size_t n_pages = n_vectors / PAGE_VECTORS;
    size_t page = a->first[0] / PAGE_TOKENS;
    size_t last = (a->end[n_queries - 1] - 1) / PAGE_TOKENS;

    for (; page + n_pages / 2 <= last; page += n_pages)
        score_pages(a, scores, page, last, SHAPE_ARGUMENTS);
    if (n_pages > 1 && page <= last)
        score_pages(a, scores, page, last, type, n_queries, n_vectors / 2);
}

/* Turns the scores from first to end into exp(score - max). Position p is summed in chain p % 16.
 */
static void soften(float *scores, size_t first, size_t end, float soft_cap, struct partial *out)
{
    size_t from = first / PAGE_TOKENS * PAGE_TOKENS;
    size_t to = round_up(end, PAGE_TOKENS);
    lanes max = lanes_all(-INFINITY);
    lanes sums[PAGE_VECTORS];

    for (size_t i = from; soft_cap != 0 && i < to; i += LANES) {
        lanes ratio = lanes_divide(lanes_load(scores + i), lanes_all(soft_cap));

        lanes_store(scores + i, lanes_multiply(lanes_all(soft_cap), lanes_tanh(ratio)));
    }

    for (size_t i = from; i < first; i++)
        scores[i] = -INFINITY;
    for (size_t i = end; i < to; i++)
        scores[i] = -INFINITY;

    for (size_t i = from; i < to; i += LANES)
        max = lanes_max(lanes_load(scores + i), max);
    out->max = lanes_largest(max);
    max = lanes_all(out->max);

    UNROLLED
    for (size_t v = 0; v < PAGE_VECTORS; v++) {
        sums[v] = lanes_all(0);

        for (size_t i = from + v * LANES; i < to; i += PAGE_TOKENS) {
            lanes weight = lanes_exp(lanes_subtract(lanes_load(scores + i), max));

            lanes_store(scores + i, weight);
            sums[v] = lanes_add(sums[v], weight);
        }
    }
    out->sum = lanes_fold(sums, PAGE_VECTORS);
}

/* Some queries, and positions that all of them see. */
struct mix {
    const struct attention *attention;
    block_scores *weights;
    size_t query;
    size_t first;
    size_t end;
};

/* Adds the values in some slots of one page. */
SPECIALIZED void mix_page(lanes sums[][TILE_VECTORS], const struct mix *mix, size_t column,
                          size_t position, size_t stop, SHAPE_PARAMETERS)
{
    const struct attention *a = mix->attention;
    const float *weights = mix->weights[mix->query];
    const uint8_t *page = a->pages[position / PAGE_TOKENS];
    size_t vector_bytes = LANES * kv_element_bytes(type);
    size_t stride = a->layout.value_width * kv_element_bytes(type);
    size_t offset = position % PAGE_TOKENS * stride + column * kv_element_bytes(type);
    const uint8_t *value = page + a->layout.values + offset;
    size_t n_scaled = type == TENON_KV_Q8_0 ? n_vectors : 0;
    float slot_scales[TILE_VECTORS][PAGE_TOKENS];

    /* Values are read by columns, but memory delivers them sooner in the order in which they lie.
     */
    const uint8_t *ahead = page_ahead(a, position / PAGE_TOKENS) + a->layout.values +
                           column * PAGE_TOKENS * kv_element_bytes(type);

    /* Each 16 columns lie within one unit. */
    UNROLLED
    for (size_t v = 0; v < n_scaled; v++) {
        size_t slot = v % PAGE_VECTORS * LANES;
        const uint16_t *halves = (const uint16_t *)(page + a->layout.value_scales) +
                                 (column + v * LANES) / UNIT_COLUMNS * PAGE_TOKENS;

        lanes_store(slot_scales[v / PAGE_VECTORS] + slot, lanes_load_halves(halves + slot));
    }

    for (; position < stop; position++, value += stride, ahead += n_vectors * vector_bytes) {
        const uint8_t *values[TILE_VECTORS];
        lanes scales[TILE_VECTORS];

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++) {
            values[v] = value + v * vector_bytes;
            scales[v] = lanes_all(
                type == TENON_KV_Q8_0 ? slot_scales[v / PAGE_VECTORS][position % PAGE_TOKENS] : 1);
            if (v * vector_bytes % CACHE_LINE_BYTES == 0)
                prefetch(ahead + v * vector_bytes);
        }
        accumulate(sums, weights + position, BLOCK_TOKENS, values, scales, SHAPE_ARGUMENTS);
    }
}

SPECIALIZED void mix_columns(const struct mix *mix, size_t column, SHAPE_PARAMETERS)
{
    const struct attention *a = mix->attention;
    size_t width = a->layout.value_width;
    lanes sums[TILE_QUERIES][TILE_VECTORS];

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        const float *mixed = partial_at(a->partials, width, mix->query + q)->mixed;

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            sums[q][v] = lanes_load(mixed + column + v * LANES);
    }

    for (size_t position = mix->first; position < mix->end;) {
        size_t stop = smaller(mix->end, round_up(position + 1, PAGE_TOKENS));

        mix_page(sums, mix, column, position, stop, SHAPE_ARGUMENTS);
        position = stop;
    }

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        float *mixed = partial_at(a->partials, width, mix->query + q)->mixed;

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            lanes_store(mixed + column + v * LANES, sums[q][v]);
    }
}

SPECIALIZED void mix_tile(const struct mix *mix, enum tenon_kv_type type, size_t n_queries)
{
    size_t width = mix->attention->layout.value_width;
    size_t n_vectors = most_vectors(n_queries);
    size_t column = 0;

    for (; column + n_vectors * LANES <= width; column += n_vectors * LANES)
        mix_columns(mix, column, SHAPE_ARGUMENTS);
    for (; n_vectors * LANES > VALUE_ALIGNMENT && column < width; column += VALUE_ALIGNMENT)
        mix_columns(mix, column, type, n_queries, VALUE_ALIGNMENT / LANES);
}

#define DEFINE_TILE(n)                                                                             \
    static void score_##n(const struct attention *a, block_scores *scores)                         \
    {                                                                                              \
        if (a->layout.type == TENON_KV_F16)                                                        \
            score_tile(a, scores, TENON_KV_F16, n);                                                \
        else                                                                                       \
            score_tile(a, scores, TENON_KV_Q8_0, n);                                               \
    }                                                                                              \
    static void mix_##n(const struct mix *mix)                                                     \
    {                                                                                              \
        if (mix->attention->layout.type == TENON_KV_F16)                                           \
            mix_tile(mix, TENON_KV_F16, n);                                                        \
        else                                                                                       \
            mix_tile(mix, TENON_KV_Q8_0, n);                                                       \
    }

DEFINE_TILE(1)
DEFINE_TILE(2)
DEFINE_TILE(3)
DEFINE_TILE(4)
DEFINE_TILE(5)
DEFINE_TILE(6)

static const struct {
    void (*score)(const struct attention *a, block_scores *scores);
    void (*mix)(const struct mix *mix);
} tiles[TILE_QUERIES] = {
    {score_1, mix_1}, {score_2, mix_2}, {score_3, mix_3},
    {score_4, mix_4}, {score_5, mix_5}, {score_6, mix_6},
};

/* Walks the positions in runs over which the same queries see them. A value that a query does not
 * see is never multiplied for it, not even by zero. */
static void mix_values(const struct attention *a, block_scores *weights)
{
    struct mix mix = {a, weights, 0, a->first[0], 0};
    size_t n_begun = 0;

    while (mix.query < a->n_queries) {
        while (n_begun < a->n_queries && a->first[n_begun] <= mix.first)
            n_begun++;

        mix.end = a->end[mix.query];
        if (n_begun < a->n_queries)
            mix.end = smaller(mix.end, a->first[n_begun]);
        if (n_begun > mix.query)
            tiles[n_begun - mix.query - 1].mix(&mix);

        mix.first = mix.end;
        while (mix.query < a->n_queries && a->end[mix.query] <= mix.first)
            mix.query++;
    }
}

static void attention_attend(const struct attention *a)
{
    alignas(CACHE_LINE_BYTES) block_scores scores[TILE_QUERIES];

    tiles[a->n_queries - 1].score(a, scores);

    for (size_t q = 0; q < a->n_queries; q++) {
        struct partial *partial = partial_at(a->partials, a->layout.value_width, q);

        soften(scores[q], a->first[q], a->end[q], a->soft_cap, partial);
        for (size_t i = 0; i < a->layout.value_width; i += LANES)
            lanes_store(partial->mixed + i, lanes_all(0));
    }

    mix_values(a, scores);
}

static void attention_merge(struct partial *total, const struct partial *next, size_t value_width)
{
    const struct partial *high = next->max > total->max ? next : total;
    const struct partial *low = high == next ? total : next;
    lanes factor = lanes_exp(lanes_all(low->max - high->max));

    for (size_t i = 0; i < value_width; i += LANES)
        lanes_store(total->mixed + i,
                    lanes_fma(lanes_load(low->mixed + i), factor, lanes_load(high->mixed + i)));

    total->sum = fmaf(low->sum, lanes_first(factor), high->sum);
    total->max = high->max;
}

#endif
