/* work.h: the least that a batch must read and compute, counted from the program. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include <tenon/backend.h>

/* A multiply and an add are two operations. Only products and attention are counted. */
struct work {
    double read_bytes;
    double int8_operations; /* products with quantized weights */
    double float_operations;
};

/* token_bytes is what one position takes in the KV cache. */
void work_add(struct work *work, const struct tenon_program *program,
              const struct tenon_batch *batch, double token_bytes);

#endif
