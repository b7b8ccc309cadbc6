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

/* Few queries take twice the keys or columns, so as to have as many sums going as many do. */
#define FEW_QUERIES 3

typedef float block_scores[BLOCK_TOKENS];

/* sums[q][v] += scalars[q * stride] * the halves at vectors[v], in the order that needs the fewest
 * registers. */
SPECIALIZED void accumulate(lanes sums[][4], const float *scalars, size_t stride, size_t n_queries,
                            const uint16_t *const *vectors, size_t n_vectors)
{
    lanes held[TILE_QUERIES];

    if (n_queries <= FEW_QUERIES) {
        UNROLLED
        for (size_t q = 0; q < n_queries; q++)
            held[q] = lanes_all(scalars[q * stride]);

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++) {
            lanes vector = lanes_load_halves(vectors[v]);

            UNROLLED
            for (size_t q = 0; q < n_queries; q++)
                sums[q][v] = lanes_fma(held[q], vector, sums[q][v]);
        }
        return;
    }

    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        held[v] = lanes_load_halves(vectors[v]);

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        lanes scalar = lanes_all(scalars[q * stride]);

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            sums[q][v] = lanes_fma(scalar, held[v], sums[q][v]);
    }
}

/* Scores whole pages. Those of slots that a query does not see may be anything, NaN too. */
SPECIALIZED void score_pages(const struct attention *a, block_scores *scores, size_t page,
                             size_t n_queries, size_t n_pages)
{
    const uint16_t *near = a->pages[page];
    const uint16_t *far = a->pages[page + n_pages - 1];
    const float *queries = a->queries;
    size_t width = a->key_width;
    lanes sums[TILE_QUERIES][4];

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        UNROLLED
        for (size_t v = 0; v < 2 * n_pages; v++)
            sums[q][v] = lanes_all(0);
    }

    for (size_t i = 0; i < width; i++) {
        const uint16_t *keys[4] = {near, near + LANES, far, far + LANES};

        /* The page's values follow its keys, and are wanted next. */
        __builtin_prefetch(near + width * PAGE_TOKENS);
        if (n_pages > 1)
            __builtin_prefetch(far + width * PAGE_TOKENS);

        accumulate(sums, queries + i, width, n_queries, keys, 2 * n_pages);
        near += PAGE_TOKENS;
        far += PAGE_TOKENS;
    }

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        UNROLLED
        for (size_t v = 0; v < 2 * n_pages; v++)
            lanes_store(scores[q] + page * PAGE_TOKENS + v * LANES, sums[q][v]);
    }
}

SPECIALIZED void score_tile(const struct attention *a, block_scores *scores, size_t n_queries)
{
    size_t page = a->first[0] / PAGE_TOKENS;
    size_t end = divide_up(a->end[n_queries - 1], PAGE_TOKENS);

    for (; n_queries <= FEW_QUERIES && page + 2 <= end; page += 2)
        score_pages(a, scores, page, n_queries, 2);
    for (; page < end; page++)
        score_pages(a, scores, page, n_queries, 1);
}

/* Turns the scores from first to end into exp(score - max). Position p is summed in lane p % 8. */
static void soften(float *scores, size_t first, size_t end, float soft_cap, struct partial *out)
{
    size_t from = first / LANES * LANES;
    size_t to = round_up(end, LANES);
    lanes max = lanes_all(-INFINITY);
    lanes sum = lanes_all(0);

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

    for (size_t i = from; i < to; i += LANES) {
        lanes weight = lanes_exp(lanes_subtract(lanes_load(scores + i), max));

        lanes_store(scores + i, weight);
        sum = lanes_add(sum, weight);
    }
    out->sum = lanes_sum(sum);
}

/* Some queries, and positions that all of them see. */
struct mix {
    const struct attention *attention;
    block_scores *weights;
    size_t query;
    size_t first;
    size_t end;
};

SPECIALIZED void mix_columns(const struct mix *mix, size_t column, size_t n_queries,
                             size_t n_vectors)
{
    const struct attention *a = mix->attention;
    const float *weights = mix->weights[mix->query];
    size_t width = a->value_width;
    lanes sums[TILE_QUERIES][4];

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        const float *mixed = partial_at(a->partials, width, mix->query + q)->mixed;

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            sums[q][v] = lanes_load(mixed + column + v * LANES);
    }

    for (size_t position = mix->first; position < mix->end;) {
        size_t page = position / PAGE_TOKENS;
        size_t stop = smaller(mix->end, (page + 1) * PAGE_TOKENS);
        size_t offset = position % PAGE_TOKENS * width + column;
        const uint16_t *value = a->pages[page] + a->key_width * PAGE_TOKENS + offset;
        const uint16_t *ahead = a->next_pages[page] ? a->next_pages[page] + offset : value;

        for (; position < stop; position++) {
            const uint16_t *values[4];

            UNROLLED
            for (size_t v = 0; v < n_vectors; v++)
                values[v] = value + v * LANES;

            __builtin_prefetch(ahead);
            accumulate(sums, weights + position, BLOCK_TOKENS, n_queries, values, n_vectors);
            value += width;
            ahead += width;
        }
    }

    UNROLLED
    for (size_t q = 0; q < n_queries; q++) {
        float *mixed = partial_at(a->partials, width, mix->query + q)->mixed;

        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            lanes_store(mixed + column + v * LANES, sums[q][v]);
    }
}

SPECIALIZED void mix_tile(const struct mix *mix, size_t n_queries)
{
    size_t width = mix->attention->value_width;
    size_t column = 0;

    for (; n_queries <= FEW_QUERIES && column + 4 * LANES <= width; column += 4 * LANES)
        mix_columns(mix, column, n_queries, 4);
    for (; column < width; column += 2 * LANES)
        mix_columns(mix, column, n_queries, 2);
}

#define DEFINE_TILE(n)                                                                             \
    static void score_##n(const struct attention *a, block_scores *scores)                         \
    {                                                                                              \
        score_tile(a, scores, n);                                                                  \
    }                                                                                              \
    static void mix_##n(const struct mix *mix)                                                     \
    {                                                                                              \
        mix_tile(mix, n);                                                                          \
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
        struct partial *partial = partial_at(a->partials, a->value_width, q);

        soften(scores[q], a->first[q], a->end[q], a->soft_cap, partial);
        for (size_t i = 0; i < a->value_width; i += LANES)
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
