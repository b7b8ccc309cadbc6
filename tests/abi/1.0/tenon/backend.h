/* backend.h: a plugin that runs programs on a device.
 *
 * The host owns page numbers and says which sequence uses which. The backend owns the pages' bytes
 * and their layout. Every function here is called on the engine's main thread, one at a time.
 *
 * A backend checks each struct that describes work with TENON_UNDERSTOOD. The host sets a younger
 * field only for a model or a setting that needs it, or if the backend has the feature for it.
 */
#ifndef TENON_BACKEND_H
#define TENON_BACKEND_H

#include <tenon/program.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_BACKEND_ID "tenon.backend/1"

/* Each backend defines these two as it likes, and a pointer to one is never NULL. An instance is a
 * loaded program with its pages. */
struct tenon_device;
struct tenon_instance;

/* See tenon/picks.h. */
struct tenon_pick;
struct tenon_picked;

enum tenon_device_kind {
    TENON_DEVICE_CPU = 0,
    TENON_DEVICE_GPU = 1,
    TENON_DEVICE_OTHER = 2, /* used only when asked for by name, as is any unknown kind */
};

/* Owned by the backend, and valid until close(). */
struct tenon_device_info {
    uint32_t size;
    uint32_t page_tokens; /* positions in a KV page, from 1 to 65536 */
    const char *description;
    const char *numerics_id; /* changes whenever any result's bits could */
    uint64_t free_bytes;     /* memory that instances may take, as of open() */
    uint32_t best_rows;      /* the batch size past which a row gets no cheaper; 0 if unknown */
    uint32_t max_in_flight;  /* batches that may be submitted and not yet waited for; 0 means 1 */
};
#define TENON_DEVICE_INFO_SIZE TENON_SIZE(struct tenon_device_info, max_in_flight)

enum tenon_kv_type {
    TENON_KV_F16 = 0,
    TENON_KV_Q8_0 = 1, /* signed bytes, with an F16 scale for each 32 columns of a head */
};

/* The most that the host will ask of an instance. */
struct tenon_limits {
    uint32_t size;
    uint32_t max_rows; /* these three are per batch */
    uint32_t max_wanted_rows;
    uint32_t max_sequences;
    uint32_t max_context;     /* positions in one sequence */
    uint32_t kv_type;         /* enum tenon_kv_type */
    const uint32_t *n_pages;  /* [n_cache_groups]: pages, or state slots */
    uint32_t n_adapter_slots; /* only with TENON_LORA_ID */
};
#define TENON_LIMITS_SIZE TENON_SIZE(struct tenon_limits, n_adapter_slots)

/* The caller sets size and page_bytes, and the backend fills in the rest and the list's items. */
struct tenon_memory {
    uint32_t size;
    uint32_t reserved;
    uint64_t weight_bytes;
    uint64_t scratch_bytes;
    uint64_t *page_bytes; /* [n_cache_groups]: one page or slot, on the device and exported alike */
};
#define TENON_MEMORY_SIZE TENON_SIZE(struct tenon_memory, page_bytes)

/* One sequence's share of a batch. Its rows follow those of the sequence before it. */
struct tenon_sequence {
    uint32_t size;
    uint32_t n_rows;   /* at least 1 */
    uint32_t n_wanted; /* the last n_wanted of its rows are wanted; may be 0 */
    uint32_t position; /* of its first row; all earlier positions are in its pages */

    /* [n_cache_groups]. Entry i of a table is the page for positions from i * page_tokens on, up to
     * the last row's. A recurrent group's table is NULL. A page may hold anything until written. */
    const uint32_t *const *pages;

    /* Here 0 is none, and n is slot n - 1: of every recurrent group, or among the adapters.
     *
     * Any one row of a sequence may write the slot that it reads. No two rows of a batch write one
     * slot, and no sequence reads a slot that another writes, but several may read the same. */
    const uint32_t *write_slots; /* [n_rows] or NULL: where to keep the state after each row */
    uint32_t read_slot;          /* the state before the first row; with none, that is all zeros */
    uint32_t adapter_slot;
};
#define TENON_SEQUENCE_SIZE TENON_SIZE(struct tenon_sequence, adapter_slot)

/* It stays valid and unchanged, with all that it points to, until its wait() returns. */
struct tenon_batch {
    uint32_t size;
    uint32_t n_rows;
    uint32_t n_sequences;
    uint32_t reserved;
    const uint32_t *tokens; /* [n_rows]; may be NULL if no op looks up tokens */
    const struct tenon_sequence *const *sequences;
    const float *const *inputs;            /* [n_inputs], each [rows, width] with no gaps */
    const struct tenon_pick *const *picks; /* [wanted rows] or NULL; only with TENON_PICKS_ID */
};
#define TENON_BATCH_SIZE TENON_SIZE(struct tenon_batch, picks)

/* Owned by the backend, and valid until the instance's next submit() or wait(). */
struct tenon_result {
    uint32_t size;
    uint32_t reserved;
    const float *const *outputs; /* [n_outputs], each [rows, width] with no gaps */

    /* [wanted rows], for a batch with picks. The first of the outputs is then NULL. */
    const struct tenon_picked *const *picked;
};
#define TENON_RESULT_SIZE TENON_SIZE(struct tenon_result, picked)

struct tenon_backend {
    uint32_t size;
    uint32_t device_kind; /* enum tenon_device_kind; `backend: auto` tries GPUs first */

    /* Reads its settings and claims a device. TENON_EUNAVAILABLE if there is no driver or device.
     * Both may block. close() comes after all of the device's instances have been unloaded. */
    int32_t (*open)(const struct tenon_host *host, struct tenon_device **device,
                    struct tenon_error *err);
    void (*close)(struct tenon_device *device);

    /* Does not block. */
    const struct tenon_device_info *(*describe)(struct tenon_device *device);

    /* Says what load() would take, or refuses what it would refuse. Reads no weights, takes no
     * device memory, and does not look at limits->n_pages. Does not block. */
    int32_t (*measure)(struct tenon_device *device, const struct tenon_program *program,
                       const struct tenon_limits *limits, struct tenon_memory *memory,
                       struct tenon_error *err);

    /* Blocks. A device may hold several instances. unload() first waits for batches in flight. */
    int32_t (*load)(struct tenon_device *device, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_instance **instance,
                    struct tenon_error *err);
    void (*unload)(struct tenon_instance *instance);

    /* Batches run in the order of their submission, and wait() ends the oldest. Either call may do
     * the work, and block for it. A submit() that fails is not waited for. */
    int32_t (*submit)(struct tenon_instance *instance, const struct tenon_batch *batch,
                      struct tenon_error *err);
    int32_t (*wait)(struct tenon_instance *instance, const struct tenon_result **result,
                    struct tenon_error *err);

    /* One page or state slot, of page_bytes, in order with the batches submitted. May block. */
    int32_t (*copy_page)(struct tenon_instance *instance, uint32_t group, uint32_t from,
                         uint32_t to, struct tenon_error *err);
    int32_t (*export_page)(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           void *out, struct tenon_error *err);
    int32_t (*import_page)(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           const void *bytes, struct tenon_error *err);
};
#define TENON_BACKEND_SIZE TENON_SIZE(struct tenon_backend, import_page)

#ifdef __cplusplus
}
#endif

#endif
