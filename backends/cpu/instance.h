/* instance.h: a loaded program, and the batch that it is running. */
#ifndef CPU_INSTANCE_H
#define CPU_INSTANCE_H

#include "adapter.h"
#include "common/bounds.h"

#include <tenon/peaks.h>

struct tenon_device {
    struct tenon_device_info info;
    char description[64];
    const struct kernels *kernels;
    struct pool *pool;
};

struct row {
    const struct tenon_sequence *sequence;
    uint32_t position;
};

/* Some rows by some channels of a LINEAR's output. The first channel begins a panel. */
struct patch {
    size_t first_row;
    size_t n_rows;
    size_t first_channel;
    size_t n_channels;
};

struct tenon_instance {
    const struct kernels *kernels;
    struct pool *pool;
    struct plan plan;
    struct bounds bounds;
    struct region *pages; /* [n_groups] */

    /* The buffers, then room that a step's threads share, then each thread's own. */
    struct region scratch;
    size_t buffer_bytes;
    size_t shared_bytes;
    size_t thread_bytes;

    struct adapter **adapters; /* NULL for an empty slot */
    struct region lows;        /* [rows][low_width]: one step's input, times each delta's `down` */
    size_t low_width;

    /* Set by batch_begin(). */
    bool is_adapted; /* some row has an adapter */
    const struct tenon_batch *batch;
    size_t n_rows[2];
    struct row *rows;     /* of the batch */
    uint32_t *wanted;     /* which of those each wanted row is */
    uint32_t *first_rows; /* of each sequence */

    bool is_submitted;
    const float **outputs;
    struct tenon_result result;
};

/* batch.c: checks a batch, and makes it the current one. */
int batch_begin(struct tenon_instance *instance, const struct tenon_batch *batch,
                struct tenon_error *err);

/* Each kind of step says how much room it needs, and runs on the current batch. */

/* rowwise.c: every step that treats each row by itself. */
size_t rowwise_thread_bytes(const struct step *step);
void rowwise_run(const struct tenon_instance *instance, const struct step *step);

/* Writes some columns of a row in every coding that is wanted. Unless that is only floats, the
 * columns are whole units. */
void rowwise_write(const struct kernels *kernels, const struct codings *out, size_t row,
                   size_t first_column, const float *x, size_t n_columns);

/* linear.c */
size_t linear_thread_bytes(void);
void linear_run(const struct tenon_instance *instance, const struct step *step);

/* lora.c: the first comes before a linear step. The second adds a site's deltas to y, which holds a
 * patch, using as much scratch. */
void lora_lower(const struct tenon_instance *instance, const struct step *step);
void lora_raise(const struct tenon_instance *instance, const struct step *step,
                const struct site *site, const struct patch *patch, float *y, float *scratch);

/* pages.c: where a page has one KV head of an ATTEND step. */
uint8_t *pages_head(const struct tenon_instance *instance, const struct attend_step *step,
                    size_t page, size_t kv_head);

/* Where a recurrent group has a slot, numbered from 0. */
uint8_t *pages_slot(const struct tenon_instance *instance, size_t group, size_t slot);

/* experts.c: one row of a ROUTE step, and then EXPERTS. */
void experts_route(const struct kernels *kernels, const struct step *step, size_t row);
size_t experts_thread_bytes(const struct step *step);
size_t experts_shared_bytes(const struct tenon_instance *instance, const struct step *step);
void experts_run(const struct tenon_instance *instance, const struct step *step);

/* recurrent.c */
size_t conv1d_thread_bytes(const struct step *step);
void conv1d_run(const struct tenon_instance *instance, const struct step *step);
size_t delta_rule_thread_bytes(const struct step *step);
void delta_rule_run(const struct tenon_instance *instance, const struct step *step);

/* attend.c */
size_t attend_thread_bytes(const struct step *step);
size_t attend_shared_bytes(const struct tenon_instance *instance, const struct step *step);
void attend_run(const struct tenon_instance *instance, const struct step *step);

/* rope.c: fills a row of the table; turns one head of a row of the batch (out is not x). */
void rope_angles(const struct angles *angles, uint32_t position, float *out);
void rope_head(const struct kernels *kernels, const struct rope *rope, size_t batch_row,
               const float *x, float *out);

/* peaks.c: as in tenon/peaks.h. */
int32_t peaks_measure(struct tenon_device *device, struct tenon_rates *rates,
                      struct tenon_error *err);

/* The backend's functions, as in tenon/backend.h and tenon/lora.h. */
int32_t instance_measure(struct tenon_device *device, const struct tenon_program *program,
                         const struct tenon_limits *limits, struct tenon_memory *memory,
                         struct tenon_error *err);
int32_t instance_load(struct tenon_device *device, const struct tenon_program *program,
                      const struct tenon_limits *limits, struct tenon_instance **out,
                      struct tenon_error *err);
void instance_unload(struct tenon_instance *instance);
int32_t instance_submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                        struct tenon_error *err);
int32_t instance_wait(struct tenon_instance *instance, const struct tenon_result **result,
                      struct tenon_error *err);
int32_t instance_copy_page(struct tenon_instance *instance, uint32_t group, uint32_t from,
                           uint32_t to, struct tenon_error *err);
int32_t instance_export_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                             void *out, struct tenon_error *err);
int32_t instance_import_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                             const void *bytes, struct tenon_error *err);
int32_t instance_load_adapter(struct tenon_instance *instance, uint32_t slot,
                              const struct tenon_adapter *source, struct tenon_error *err);

static inline size_t patch_stride(const struct patch *patch)
{
    return round_up(patch->n_channels, PANEL_CHANNELS);
}

static inline size_t batch_row(const struct tenon_instance *instance, enum tenon_rows rows,
                               size_t row)
{
    return rows == TENON_ROWS_WANTED ? instance->wanted[row] : row;
}

static inline void *shared_scratch(const struct tenon_instance *instance)
{
    return instance->scratch.data + instance->buffer_bytes;
}

static inline void *thread_scratch(const struct tenon_instance *instance, uint32_t thread)
{
    return instance->scratch.data + instance->buffer_bytes + instance->shared_bytes +
           thread * instance->thread_bytes;
}

#endif
