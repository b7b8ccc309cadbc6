/* bench.h: times batches on a backend, with no scheduler and no sampling. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include "bench/work.h"
#include "engine/settings.h"
#include "text/vocabulary.h"

#include <tenon/peaks.h>

#define BENCH_MAX_SEQUENCES 16

struct bench;

/* Some sequences, each of which computes n_rows after `depth` positions. */
struct bench_shape {
    uint32_t n_sequences;
    uint32_t n_rows;
    uint32_t depth;
    bool wants_all; /* every row's logits, and not only the last's */
};

struct bench_result {
    double seconds; /* the median of the runs */
    struct work work;
};

/* Loads the model in this process, with room for each of the shapes. It sets the sizes in the
 * settings for that. Borrows the settings and the vocabulary. */
int bench_new(struct engine_settings *settings, const struct vocabulary *vocabulary,
              const struct bench_shape *shapes, size_t n_shapes, struct bench **out,
              struct tenon_error *err);
void bench_free(struct bench *bench);

const char *bench_device(const struct bench *bench);

/* Raises each rate to what the backend measures now, if it can. */
int bench_raise_peaks(struct bench *bench, struct tenon_rates *peaks, struct tenon_error *err);

/* Runs one of those shapes again and again, for about that long, and at least once. */
int bench_run(struct bench *bench, const struct bench_shape *shape, uint32_t duration_ms,
              struct bench_result *result, struct tenon_error *err);

#endif
