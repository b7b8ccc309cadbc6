/* batch.h: a drafter's model, and the run of it that is being put together. */
#ifndef DRAFTERS_BATCH_H
#define DRAFTERS_BATCH_H

#include "common.h"

#include <stdbool.h>
#include <tenon/models.h>

enum { BATCH_MAX_TOKENS = 64 /* in one draft */, BATCH_MAX_INPUTS = 2 };

struct batch {
    const struct tenon_models *models;
    struct tenon_model *model;
    const struct tenon_model_info *info;
    const struct tenon_vocabulary *vocabulary;

    uint32_t max_tokens;
    double min_confidence;

    uint32_t n_parts;
    uint32_t n_rows;
    uint32_t n_wanted;
    struct tenon_part *parts; /* these three are [max_parts] */
    const struct tenon_part **part_list;
    struct tenon_draft **drafts;
    uint32_t *tokens;                /* [max_rows] */
    float *inputs[BATCH_MAX_INPUTS]; /* [max_rows, input width], for a draft head */

    /* Of the last run. They outlast batch_empty(). */
    uint32_t *best; /* these two are [max_wanted_rows] */
    float *chances;
    const float *const *outputs;
};

/* For a zeroed batch, but for the defaults of max_tokens and min_confidence. Reads the settings
 * `source`, `tokens`, `min_confidence` and `kv_tokens`, which complete the spec. Close it either
 * way. */
int32_t batch_open(struct batch *batch, const struct tenon_host *host,
                   const struct tenon_vocabulary *vocabulary, struct tenon_model_spec spec,
                   struct tenon_error *err);
void batch_close(struct batch *batch);

void batch_empty(struct batch *batch);
bool batch_has_room(const struct batch *batch, uint32_t n_rows, uint32_t n_wanted);

/* Returns its first row. The caller fills in the tokens, and the inputs, which come as zeros. */
uint32_t batch_add(struct batch *batch, struct tenon_draft *draft, struct tenon_part part);

int32_t batch_run(struct batch *batch, struct tenon_error *err);

/* The most tokens that a draft may have. */
uint32_t batch_draft_length(const struct batch *batch, const struct tenon_draft *draft);

/* Proposes the best token of a wanted row, and says whether the draft is worth another. */
bool batch_take_guess(const struct batch *batch, struct tenon_draft *draft, uint32_t row);

#endif
