/* A drafter that proposes nothing, and writes down the hidden states that it is shown. Its
 * settings:
 *  - layers: those to tap, as for the model drafter's skip_layers.
 *  - file: gets a line of JSON for each row: {"position", "token", "best", "taps": [[...], ...]}.
 *  - norm: the name of the target's last RMS norm weight.
 *
 * `best` comes from a program of its own, as a draft head's would: that norm and the target's head,
 * applied to the last of the taps.
 */
#include "drafters/common.h"
#include "drafters/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/models.h>

enum { HIDDEN, NORMED, LOGITS, N_VALUES };

/* Op i makes value i + 1 from value i. */
struct head {
    struct tenon_program program;
    struct tenon_value values[N_VALUES];
    const struct tenon_value *value_list[N_VALUES];
    struct tenon_operand operands[LOGITS];
    const struct tenon_operand *operand_list[LOGITS];
    struct tenon_op ops[LOGITS];
    const struct tenon_op *op_list[LOGITS];
    struct tenon_norm norm;
    struct tenon_linear linear;
};

struct tenon_strategy {
    const struct tenon_models *models;
    struct tenon_model *model;
    struct head head;
    uint32_t layers[LAYERS_MAX];
    uint32_t n_layers;
    FILE *file;
};

struct tenon_state {
    struct tenon_strategy *strategy;
    struct tenon_track *track;
};

static void write_head(struct head *head, const struct tenon_tensor *norm,
                       const struct tenon_tensor *weight)
{
    static const uint32_t input = HIDDEN;
    static const uint32_t output = LOGITS;
    uint32_t width = (uint32_t)weight->n_columns;

    head->norm = (struct tenon_norm){TENON_NORM_SIZE, TENON_NORM_RMS, norm, NULL, width, 1e-5f, 0};
    head->linear = (struct tenon_linear){TENON_LINEAR_SIZE, .weight = weight};

    for (uint32_t i = 0; i < N_VALUES; i++) {
        head->values[i] = (struct tenon_value){
            TENON_VALUE_SIZE, i == LOGITS ? (uint32_t)weight->n_rows : width, TENON_ROWS_WANTED};
        head->value_list[i] = &head->values[i];
    }

    for (uint32_t i = 0; i < LOGITS; i++) {
        head->operands[i] = (struct tenon_operand){TENON_OPERAND_SIZE, i, 0, width};
        head->operand_list[i] = &head->operands[i];
        head->op_list[i] = &head->ops[i];
        head->ops[i] = (struct tenon_op){
            .size = TENON_OP_SIZE,
            .kind = i == HIDDEN ? TENON_OP_NORM : TENON_OP_LINEAR,
            .output = i + 1,
            .n_inputs = 1,
            .inputs = &head->operand_list[i],
            .attributes = i == HIDDEN ? (const void *)&head->norm : &head->linear,
        };
    }

    head->program = (struct tenon_program){
        .size = TENON_PROGRAM_SIZE,
        .n_values = N_VALUES,
        .n_ops = LOGITS,
        .n_inputs = 1,
        .n_outputs = 1,
        .values = head->value_list,
        .ops = head->op_list,
        .inputs = &input,
        .outputs = &output,
    };
}

static void close_strategy(struct tenon_strategy *strategy)
{
    strategy->models->close(strategy->model);
    if (strategy->file)
        fclose(strategy->file);
    free(strategy);
}

static int32_t prepare(struct tenon_strategy *strategy, const struct tenon_host *host,
                       struct tenon_error *err)
{
    const char *layers = setting_text(host, "layers");
    const char *path = setting_text(host, "file");
    const char *norm_name = setting_text(host, "norm");
    struct tenon_model_spec spec = {TENON_MODEL_SPEC_SIZE, .program = &strategy->head.program};
    const struct tenon_target *target;
    const struct tenon_tensor *norm;
    int32_t status;

    if (!layers || !layers_parse(layers, strategy->layers, &strategy->n_layers) ||
        strategy->n_layers == 0 || !norm_name || !path || !(strategy->file = fopen(path, "ae")))
        return fail(err, TENON_EINVAL, "it needs layers, norm and a file that it can write");

    if ((status = strategy->models->target(host, &target, err)) != TENON_OK ||
        (status = strategy->models->tensor(host, NULL, norm_name, &norm, err)) != TENON_OK)
        return status;

    write_head(&strategy->head, norm, target->head);
    return strategy->models->open(host, &spec, &strategy->model, err);
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy *strategy = calloc(1, sizeof *strategy);

    (void)vocabulary;
    if (!strategy)
        return fail_memory(err);

    strategy->models = host->extension(host, TENON_MODELS_ID);
    int32_t status = prepare(strategy, host, err);
    if (status == TENON_OK)
        *out = strategy;
    else
        close_strategy(strategy);
    return status;
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err)
{
    struct tenon_track *track;
    int32_t status = strategy->models->new_track(strategy->model, &track, err);

    (void)request;
    if (status != TENON_OK)
        return status;

    if (!(*state = malloc(sizeof **state))) {
        strategy->models->free_track(track);
        return fail_memory(err);
    }
    **state = (struct tenon_state){strategy, track};
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    state->strategy->models->free_track(state->track);
    free(state);
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    (void)strategy, (void)drafts, (void)n_drafts, (void)err;
    return TENON_OK;
}

static uint32_t taps(struct tenon_strategy *strategy, const uint32_t **layers)
{
    *layers = strategy->layers;
    return strategy->n_layers;
}

static uint32_t run_head(const struct tenon_state *state, const float *hidden)
{
    const struct tenon_models *models = state->strategy->models;
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    const struct tenon_part *part = &(struct tenon_part){TENON_PART_SIZE, 0, state->track, 1, 1};
    uint32_t best;
    uint32_t n_held;
    float chance;
    struct tenon_run run = {TENON_RUN_SIZE, 1, &part, NULL, &hidden, &best, &chance, NULL};

    if (models->reserve(state->track, 1, &n_held, &err) != TENON_OK ||
        models->run(state->strategy->model, &run, &err) != TENON_OK)
        return TENON_NO_TOKEN;
    return best;
}

static void observe(struct tenon_state *state, const struct tenon_hidden *hidden)
{
    FILE *file = state->strategy->file;
    uint32_t n_layers = state->strategy->n_layers;

    for (uint32_t row = 0; row < hidden->n_rows; row++) {
        size_t at = (size_t)row * hidden->width;

        fprintf(file, "{\"position\":%u,\"token\":%u,\"best\":%u,\"taps\":[",
                hidden->position + row, hidden->tokens[row],
                run_head(state, hidden->taps[n_layers - 1] + at));

        for (uint32_t tap = 0; tap < n_layers; tap++) {
            for (uint32_t i = 0; i < hidden->width; i++)
                fprintf(file, "%c%.9g", i == 0 ? '[' : ',', hidden->taps[tap][at + i]);
            fputs(tap + 1 < n_layers ? "]," : "]]}\n", file);
        }
    }
    fflush(file);
}

const char DRAFTER_NAME[] = "tapper";
const char *const DRAFTER_NEEDS[] = {TENON_MODELS_ID, NULL};
const struct tenon_drafter DRAFTER_TABLE = {
    .size = TENON_DRAFTER_SIZE,
    .open = open_strategy,
    .close = close_strategy,
    .begin = begin,
    .end = end,
    .propose = propose,
    .taps = taps,
    .observe = observe,
};
