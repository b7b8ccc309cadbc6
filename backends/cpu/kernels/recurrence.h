/* recurrence.h: kernels for layers that carry a state. Include a set's lanes first.
 *
 * Columns lie across the lanes, so every sum runs down one lane, in order.
 */
#ifndef CPU_RECURRENCE_H
#define CPU_RECURRENCE_H

#include "rows.h"

#define STRIP_VECTORS (STRIP_COLUMNS / LANES)

SPECIALIZED void convolve_taps(float *out, const float *const *rows, const float *panels,
                               size_t n_taps, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        const float *taps =
            panels + i / PANEL_CHANNELS * PANEL_CHANNELS * n_taps + i % PANEL_CHANNELS;
        lanes sum = lanes_all(0);

        for (size_t t = 0; t < n_taps; t++)
            sum = lanes_fma(lanes_load(taps + t * PANEL_CHANNELS),
                            lanes_load_some(rows[t] + i, n - i), sum);
        lanes_store_some(out + i, sum, n - i);
    }
}

static void recurrence_convolve(float *out, const float *const *rows, const float *panels,
                                size_t n_taps, size_t n)
{
    /* Nearly every model has four. */
    if (n_taps == 4)
        convolve_taps(out, (const float *[]){rows[0], rows[1], rows[2], rows[3]}, panels, 4, n);
    else
        convolve_taps(out, rows, panels, n_taps, n);
}

static void recurrence_decay(float *out, const float *x, float rate, float bias, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes time = lanes_softplus(lanes_add(lanes_load_some(x + i, n - i), lanes_all(bias)));
        lanes power = lanes_min(lanes_all(EXP_CEILING), lanes_multiply(lanes_all(rate), time));

        lanes_store_some(out + i, lanes_exp(power), n - i);
    }
}

static void recurrence_recall(float *recalled, const float *strip, const float *key,
                              size_t key_width, const float *ahead)
{
    lanes sums[STRIP_VECTORS];

    UNROLLED
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        sums[v] = lanes_all(0);

    for (size_t i = 0; i < key_width; i++, strip += STRIP_COLUMNS) {
        prefetch(ahead + i * STRIP_COLUMNS / 2);

        UNROLLED
        for (size_t v = 0; v < STRIP_VECTORS; v++)
            sums[v] = lanes_fma(lanes_all(key[i]), lanes_load(strip + v * LANES), sums[v]);
    }

    UNROLLED
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        lanes_store(recalled + v * LANES, sums[v]);
}

/* What the row adds to the state, for each unit of its key. */
SPECIALIZED lanes correction_of(const struct revision *r, size_t column)
{
    size_t first = smaller(column, r->n_columns);
    lanes value = lanes_load_some(r->value + first, r->n_columns - first);
    lanes error = lanes_fma(lanes_all(-r->decay), lanes_load(r->recalled + column), value);

    return lanes_multiply(lanes_all(r->strength), error);
}

/* One pass over the strip serves this row's query and the next row's key. */
static void recurrence_revise(const struct revision *revision)
{
    const struct revision r = *revision;
    lanes corrections[STRIP_VECTORS];
    lanes answers[STRIP_VECTORS];
    lanes recalled[STRIP_VECTORS];

    UNROLLED
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        corrections[v] = correction_of(&r, v * LANES);
        answers[v] = recalled[v] = lanes_all(0);
    }

    for (size_t i = 0; i < r.key_width; i++) {
        lanes key = lanes_all(r.key[i]);
        lanes query = lanes_all(r.query[i]);
        lanes next_key = lanes_all(r.next_key[i]);

        prefetch(r.ahead + i * STRIP_COLUMNS / 2);

        UNROLLED
        for (size_t v = 0; v < STRIP_VECTORS; v++) {
            size_t at = i * STRIP_COLUMNS + v * LANES;
            lanes kept = lanes_multiply(lanes_all(r.decay), lanes_load(r.from + at));
            lanes state = lanes_fma(key, corrections[v], kept);

            lanes_store(r.to + at, state);
            answers[v] = lanes_fma(query, state, answers[v]);
            recalled[v] = lanes_fma(next_key, state, recalled[v]);
        }
    }

    UNROLLED
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        size_t first = smaller(v * LANES, r.n_columns);

        lanes_store(r.recalled + v * LANES, recalled[v]);
        lanes_store_some(r.out + first, lanes_multiply(answers[v], lanes_all(r.scale)),
                         r.n_columns - first);
    }
}

#endif
