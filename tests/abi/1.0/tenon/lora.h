/* lora.h: a backend feature that adds low-rank adapters to LINEAR ops, chosen for each sequence.
 *
 * An adapter is never merged into the weights, so one batch can mix them, and a row with no adapter
 * gets the very bits that it would from an instance with no slots.
 */
#ifndef TENON_LORA_H
#define TENON_LORA_H

#include <tenon/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_LORA_ID "tenon.lora/1"

/* It will not rise under this feature id, so a backend may size its buffers by it. */
#define TENON_MAX_RANK 512

/* Adds scale * (x * transpose(down)) * transpose(up) to a range of a LINEAR op's output. The ranges
 * of one site do not overlap. */
struct tenon_delta {
    uint32_t size;
    uint32_t site; /* the op's adapter_site */
    uint32_t first_column;
    uint32_t width;
    const float *down; /* [rank, the op's input width] */
    const float *up;   /* [width, rank] */
    uint32_t rank;
    float scale;
};
#define TENON_DELTA_SIZE TENON_SIZE(struct tenon_delta, scale)

/* Valid only during the call that takes it. */
struct tenon_adapter {
    uint32_t size;
    uint32_t n_deltas;
    const struct tenon_delta *const *deltas;
};
#define TENON_ADAPTER_SIZE TENON_SIZE(struct tenon_adapter, deltas)

/* A backend that has this feature takes tenon_limits.n_adapter_slots and
 * tenon_sequence.adapter_slot. */
struct tenon_lora {
    uint32_t size;
    uint32_t reserved;

    /* Replaces what is in a slot, which counts from 0, so a sequence names it by slot + 1. If it
     * fails, the slot is as it was. A sequence that names an empty slot fails its batch. Main
     * thread, with no batch in flight; blocks. */
    int32_t (*load_adapter)(struct tenon_instance *instance, uint32_t slot,
                            const struct tenon_adapter *adapter, struct tenon_error *err);
};
#define TENON_LORA_SIZE TENON_SIZE(struct tenon_lora, load_adapter)

#ifdef __cplusplus
}
#endif

#endif
