/* work.h: the least that a batch must read and compute, counted from the program. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include <tenon/backend.h>

/* A multiply and an add are two operations. Only products, attention and the delta rule are
 * counted. */
struct work {
    double read_bytes;
    double int8_operations; /* products with quantized weights */
    double float_operations;
};

/* page_bytes is by cache group. Rows are taken to choose their experts at random. */
void work_add(struct work *work, const struct tenon_program *program,
              const struct tenon_batch *batch, const uint64_t *page_bytes, uint32_t page_tokens);

#endif
