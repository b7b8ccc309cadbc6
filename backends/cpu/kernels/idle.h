/* idle.h: loops that compute nothing, to find the machine's limits. Include a set's lanes first. */
#ifndef CPU_IDLE_H
#define CPU_IDLE_H

#include "functions.h"
#include "kernels.h"

/* Enough sums that no multiplier waits for a result. */
#define SPIN_CHAINS 12

static void idle_read(const uint8_t *from, size_t n_bytes, size_t n_streams)
{
    const volatile uint8_t *bytes = from;
    size_t stream_bytes = n_bytes / n_streams;

    /* One byte brings its whole line. */
    for (size_t i = 0; i < stream_bytes; i += CACHE_LINE_BYTES) {
        for (size_t stream = 0; stream < n_streams; stream++)
            (void)bytes[stream * stream_bytes + i];
    }
}

static uint64_t idle_spin_floats(size_t n_rounds)
{
    volatile float unknown = 0.5F;
    lanes half = lanes_all(unknown);
    lanes sums[SPIN_CHAINS];

    UNROLLED
    for (size_t i = 0; i < SPIN_CHAINS; i++)
        sums[i] = lanes_all(unknown);

    for (size_t round = 0; round < n_rounds; round++) {
        UNROLLED
        for (size_t i = 0; i < SPIN_CHAINS; i++)
            sums[i] = lanes_fma(half, half, sums[i]);
    }

    UNROLLED
    for (size_t i = 0; i < SPIN_CHAINS; i++)
        unknown = lanes_sum(sums[i]);
    return n_rounds * SPIN_CHAINS * LANES * 2;
}

#endif
