#include "batch.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static int32_t allocate(struct batch *batch, struct tenon_error *err)
{
    const struct tenon_model_info *info = batch->info;

    batch->parts = calloc(info->max_parts, sizeof *batch->parts);
    batch->part_list = calloc(info->max_parts, sizeof *batch->part_list);
    batch->drafts = calloc(info->max_parts, sizeof *batch->drafts);
    batch->tokens = calloc(info->max_rows, sizeof *batch->tokens);
    batch->best = calloc(info->max_wanted_rows, sizeof *batch->best);
    batch->chances = calloc(info->max_wanted_rows, sizeof *batch->chances);

    if (!batch->parts || !batch->part_list || !batch->drafts || !batch->tokens || !batch->best ||
        !batch->chances)
        return fail_memory(err);

    for (uint32_t i = 0; i < BATCH_MAX_INPUTS && info->input_widths[i] > 0; i++) {
        if (!(batch->inputs[i] = calloc(info->max_rows, info->input_widths[i] * sizeof(float))))
            return fail_memory(err);
    }

    for (uint32_t i = 0; i < info->max_parts; i++)
        batch->part_list[i] = &batch->parts[i];
    return TENON_OK;
}

int32_t batch_open(struct batch *batch, const struct tenon_host *host,
                   const struct tenon_vocabulary *vocabulary, struct tenon_model_spec spec,
                   struct tenon_error *err)
{
    batch->models = host->extension(host, TENON_MODELS_ID);
    batch->vocabulary = vocabulary;

    if (!TENON_HAS(batch->models, struct tenon_models, rewind))
        return fail(err, TENON_EUNSUPPORTED, "it was built for a later release of Tenon");

    if (setting_count(host, "tokens", 1, BATCH_MAX_TOKENS, &batch->max_tokens, err) != TENON_OK ||
        setting_count(host, "kv_tokens", 1, INT32_MAX, &spec.kv_tokens, err) != TENON_OK ||
        setting_number(host, "min_confidence", 0, 1, &batch->min_confidence, err) != TENON_OK)
        return TENON_EINVAL;

    spec.size = TENON_MODEL_SPEC_SIZE;
    spec.source = setting_text(host, "source");
    spec.n_kept_runs = batch->max_tokens; /* a draft takes a run for each token, at the most */

    int32_t status = batch->models->open(host, &spec, &batch->model, err);
    if (status != TENON_OK)
        return status;

    batch->info = batch->models->describe(batch->model);
    return allocate(batch, err);
}

void batch_close(struct batch *batch)
{
    if (batch->model)
        batch->models->close(batch->model);

    for (uint32_t i = 0; i < BATCH_MAX_INPUTS; i++)
        free(batch->inputs[i]);
    free(batch->parts);
    free(batch->part_list);
    free(batch->drafts);
    free(batch->tokens);
    free(batch->best);
    free(batch->chances);
}

void batch_empty(struct batch *batch)
{
    batch->n_parts = batch->n_rows = batch->n_wanted = 0;
}

bool batch_has_room(const struct batch *batch, uint32_t n_rows, uint32_t n_wanted)
{
    const struct tenon_model_info *info = batch->info;

    return batch->n_parts < info->max_parts && n_rows <= info->max_rows - batch->n_rows &&
           n_wanted <= info->max_wanted_rows - batch->n_wanted;
}

uint32_t batch_add(struct batch *batch, struct tenon_draft *draft, struct tenon_part part)
{
    uint32_t first_row = batch->n_rows;

    for (uint32_t i = 0; i < BATCH_MAX_INPUTS && batch->inputs[i]; i++) {
        size_t width = batch->info->input_widths[i];

        memset(batch->inputs[i] + first_row * width, 0, part.n_rows * width * sizeof(float));
    }

    part.size = TENON_PART_SIZE;
    batch->drafts[batch->n_parts] = draft;
    batch->parts[batch->n_parts++] = part;
    batch->n_rows += part.n_rows;
    batch->n_wanted += part.n_wanted;
    return first_row;
}

int32_t batch_run(struct batch *batch, struct tenon_error *err)
{
    struct tenon_run run = {
        .size = TENON_RUN_SIZE,
        .n_parts = batch->n_parts,
        .parts = batch->part_list,
        .tokens = batch->tokens,
        .inputs = batch->inputs[0] ? (const float *const *)batch->inputs : NULL,
        .best = batch->best,
        .chances = batch->chances,
    };
    int32_t status = batch->models->run(batch->model, &run, err);

    batch->outputs = run.outputs;
    return status;
}

uint32_t batch_draft_length(const struct batch *batch, const struct tenon_draft *draft)
{
    return MIN(draft->max_proposed, batch->max_tokens);
}

bool batch_take_guess(const struct batch *batch, struct tenon_draft *draft, uint32_t row)
{
    uint32_t token = batch->best[row];

    if (token >= batch->vocabulary->n_tokens)
        return false;

    draft->proposed[draft->n_proposed] = token;
    draft->scores[draft->n_proposed++] = batch->chances[row];

    return batch->chances[row] >= batch->min_confidence &&
           !(batch->vocabulary->flags[token] & TENON_TOKEN_END) &&
           draft->n_proposed < batch_draft_length(batch, draft);
}
