/* peaks.h: a backend feature that measures the limits of its device, for `tenon bench`. */
#ifndef TENON_PEAKS_H
#define TENON_PEAKS_H

#include <tenon/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_PEAKS_ID "tenon.peaks/1"

/* Rates per second, on as much of the device as a batch may use. A multiply and an add are two
 * operations. The backend fills in those that it knows, and the others stay 0. */
struct tenon_rates {
    uint32_t size;
    uint32_t reserved;
    uint64_t read_bytes; /* from memory, not from a cache */
    uint64_t int8_operations;
    uint64_t float_operations;
};
#define TENON_RATES_SIZE TENON_SIZE(struct tenon_rates, float_operations)

struct tenon_peaks {
    uint32_t size;
    uint32_t reserved;

    /* Main thread, with no batch in flight; blocks for about a second. */
    int32_t (*measure)(struct tenon_device *device, struct tenon_rates *rates,
                       struct tenon_error *err);
};
#define TENON_PEAKS_SIZE TENON_SIZE(struct tenon_peaks, measure)

#ifdef __cplusplus
}
#endif

#endif
