/* timing.h: a feature of a simulated backend, with which the host runs it under a virtual clock.
 *
 * Such a backend also has TENON_PICKS_ID. It must load a program that has no ops, whose one output
 * is as wide as the vocabulary. Every function here is called on the main thread and does not
 * block.
 */
#ifndef TENON_TIMING_H
#define TENON_TIMING_H

#include <tenon/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_TIMING_ID "tenon.timing/1"

/* What the host would otherwise learn from a model and a device. Valid until close(). */
struct tenon_simulated {
    uint32_t size;
    uint32_t is_illustrative; /* 1 if its times were not measured */
    uint32_t context;
    uint32_t kv_tokens; /* that the device has room for */
    uint64_t kv_bytes_per_token;
    double doubling_position; /* where attention costs a row as much as all else does */
};
#define TENON_SIMULATED_SIZE TENON_SIZE(struct tenon_simulated, doubling_position)

struct tenon_timing {
    uint32_t size;
    uint32_t reserved;

    const struct tenon_simulated *(*describe)(struct tenon_device *device);

    /* From now on wait() returns at once, for all of the device's instances. */
    void (*stop_sleeping)(struct tenon_device *device);

    /* How long the batch that was last submitted takes. */
    uint64_t (*step_ns)(struct tenon_instance *instance);
};
#define TENON_TIMING_SIZE TENON_SIZE(struct tenon_timing, step_ns)

#ifdef __cplusplus
}
#endif

#endif
