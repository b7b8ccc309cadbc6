/* row.h: arithmetic on one row of logits. It gives the same bits on every machine. */
#ifndef SCHED_ROW_H
#define SCHED_ROW_H

#include <stdbool.h>
#include <stdint.h>

/* False if the row holds a NaN, or if its largest value is not finite. */
bool row_max(const float *logits, uint32_t n, float *max);

/* The lowest id whose logit is `value`. There must be one. */
uint32_t row_find(const float *logits, uint32_t n, float value);

/* out[i] = exp((logits[i] - max) * scale), which is exactly 1 at the max and 0 far below it. */
void row_exp(const float *logits, uint32_t n, float max, float scale, float *out);

#endif
