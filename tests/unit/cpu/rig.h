/* rig.h: loads the built cpu.so as a host would, and runs sketches on it. */
#ifndef TESTS_CPU_RIG_H
#define TESTS_CPU_RIG_H

#include "sketch.h"

#define RIG_SEQUENCES 4
#define RIG_PAGE_TOKENS 16

/* What is computed. Tokens and inputs are functions of the sequence's number and the position. */
struct workload {
    uint32_t lengths[RIG_SEQUENCES];  /* the first 0 ends the list */
    uint32_t n_wanted[RIG_SEQUENCES]; /* the last rows of each */
    uint32_t first_position;          /* only for programs that do not attend */
    float input_scale;                /* 0 means 1 */
};

/* How it is computed, none of which may change a bit. Unwritten pages are always full of NaN, and
 * those behind a window are always gone. */
struct manner {
    const char *threads; /* NULL means "2" */
    const char *kernels; /* NULL means the best */
    uint32_t chunk_rows; /* of one sequence in one batch; 0 means all */
    bool alone;          /* one sequence in each batch */
    uint64_t page_seed;
};

/* For each sequence, each output's rows. */
struct outcome {
    size_t count;
    float *values;
};

const struct tenon_plugin *rig_entry(uint32_t abi_min, uint32_t abi_max, struct tenon_error *err);
const struct tenon_backend *rig_backend(void);

/* With NULL threads, the setting is left out. */
int rig_open(const char *threads, const char *kernels, struct tenon_device **device,
             struct tenon_error *err);

uint32_t workload_token(const struct sketch *s, uint32_t sequence, uint32_t row);
float workload_input(const struct workload *w, uint32_t sequence, uint32_t row, uint32_t value,
                     uint32_t column);

/* The first row of the sequence that the value has. */
uint32_t workload_first_row(const struct workload *w, uint32_t sequence,
                            const struct tenon_value *value);

struct outcome rig_run(const struct sketch *s, const struct workload *w, struct manner manner);

/* Decodes the quantized tensors with EMBED, which tests/e2e checks against the gguf package. */
void rig_decode(struct sketch *s);

/* Frees `actual`. */
void assert_same_bits(struct outcome expected, struct outcome actual);

#endif
