/* instance.h: a loaded program, and the parts of the host code that work on it. */
#ifndef GPU_INSTANCE_H
#define GPU_INSTANCE_H

#include "runtime.h"
#include "stage.h"

#define MAX_IN_FLIGHT 2
#define N_BUCKETS 4

struct tenon_device {
    struct tenon_device_info info;
    int index;
    struct gpu_card card;
    char description[384];
    char numerics_id[128];
};

/* A batch on its way, with pinned memory for all that crosses the bus. */
struct flight {
    const struct tenon_batch *batch;
    size_t n_rows[2];
    struct gpu_event *done;

    uint8_t *pinned;
    uint8_t *stage;
    struct batch_picked *picked;
    float **ports; /* the inputs, and then the outputs */
};

struct tenon_instance {
    const struct tenon_device *device;
    struct bounds bounds;
    struct plan plan;

    struct gpu_stream *stream;
    uint8_t *regions[N_REGIONS];
    uint8_t **pages;    /* [groups] */
    void **adapters;    /* [slots] */
    uint8_t *page_copy; /* pinned */

    struct gpu_graph *graphs[N_BUCKETS][2]; /* without adapters, and with */
    struct flight flights[MAX_IN_FLIGHT];
    size_t n_submitted;
    size_t n_ended;
    enum previous previous;

    struct tenon_result result;
    const float **outputs;
    struct tenon_picked *picked;
    const struct tenon_picked **picked_list;
};

/* instance.c */

/* Turns the vendor's status into ours: TENON_ENOMEM, or TENON_EDEVICE for any other failure. */
int device_status(int status, const char *doing, struct tenon_error *err);

/* These say in a failure how much was wanted, and for what. */
int device_memory_new(void *memory, size_t n_bytes, const char *what, struct tenon_error *err);
int device_pinned_new(void *memory, size_t n_bytes, const char *what, struct tenon_error *err);

/* Makes its card the one that this thread's calls go to. */
int instance_enter(const struct tenon_instance *instance, struct tenon_error *err);

int32_t instance_measure(struct tenon_device *device, const struct tenon_program *program,
                         const struct tenon_limits *limits, struct tenon_memory *memory,
                         struct tenon_error *err);
int32_t instance_load(struct tenon_device *device, const struct tenon_program *program,
                      const struct tenon_limits *limits, struct tenon_instance **out,
                      struct tenon_error *err);
void instance_unload(struct tenon_instance *instance);

/* weights.c */
int weights_load(struct tenon_instance *instance, struct tenon_error *err);

/* flight.c */
int flights_init(struct tenon_instance *instance, struct tenon_error *err);
void flights_destroy(struct tenon_instance *instance);
int32_t flight_submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                      struct tenon_error *err);
int32_t flight_wait(struct tenon_instance *instance, const struct tenon_result **result,
                    struct tenon_error *err);

/* steps.c */
int steps_record(struct tenon_instance *instance, struct tenon_error *err);
int steps_run(const struct tenon_instance *instance, const size_t n_rows[2], size_t n_sequences,
              bool has_adapters);

/* pages.c */
int pages_init(struct tenon_instance *instance, struct tenon_error *err);
int32_t pages_copy(struct tenon_instance *instance, uint32_t group, uint32_t from, uint32_t to,
                   struct tenon_error *err);
int32_t pages_export(struct tenon_instance *instance, uint32_t group, uint32_t page, void *out,
                     struct tenon_error *err);
int32_t pages_import(struct tenon_instance *instance, uint32_t group, uint32_t page,
                     const void *bytes, struct tenon_error *err);

/* adapters.c */
int32_t adapters_load(struct tenon_instance *instance, uint32_t slot,
                      const struct tenon_adapter *adapter, struct tenon_error *err);

#endif
