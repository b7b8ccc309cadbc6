#include "engine/models/runner.h"

#include "sched/pick.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/picks.h>

struct runner {
    struct arena arena;
    uint64_t n_runs;

    /* [max_parts] */
    struct tenon_sequence *sequences;
    const struct tenon_sequence **sequence_list;
    const uint32_t *(*tables)[SECOND_MAX_GROUPS];

    /* [max_rows] */
    uint32_t *tokens;
    uint32_t *write_slots;

    /* If the first output can be logits. */
    uint32_t n_logits;
    struct picker *picker;
    const struct tenon_pick **picks; /* [max_wanted_rows], or NULL if the device does not pick */
};

static const struct tenon_pick GREEDY = {
    .size = TENON_PICK_SIZE,
    .work = TENON_PICK_DRAW | TENON_PICK_SCORE,
    .top_p = 1,
};

static bool prepare_picks(struct runner *runner, const struct tenon_model *model)
{
    const struct tenon_program *program = model->program;
    const struct tenon_value *first = program->values[program->outputs[0]];

    if (first->rows != TENON_ROWS_WANTED)
        return true;

    runner->n_logits = first->width;
    if (!(runner->picker = picker_new(first->width)))
        return false;
    if (!backend_feature(model->set->target.backend, TENON_PICKS_ID))
        return true;

    runner->picks = arena_alloc(&runner->arena, model->info.max_wanted_rows, sizeof *runner->picks);
    for (uint32_t i = 0; runner->picks && i < model->info.max_wanted_rows; i++)
        runner->picks[i] = &GREEDY;
    return runner->picks != NULL;
}

struct runner *runner_new(const struct tenon_model *model)
{
    struct runner *runner = calloc(1, sizeof *runner);
    uint32_t max_parts = model->info.max_parts;

    if (!runner)
        return NULL;

    runner->sequences = arena_alloc(&runner->arena, max_parts, sizeof *runner->sequences);
    runner->sequence_list = arena_alloc(&runner->arena, max_parts, sizeof *runner->sequence_list);
    runner->tables = arena_alloc(&runner->arena, max_parts, sizeof *runner->tables);
    runner->tokens = arena_alloc(&runner->arena, model->info.max_rows, sizeof *runner->tokens);
    runner->write_slots =
        arena_alloc(&runner->arena, model->info.max_rows, sizeof *runner->write_slots);

    if (runner->sequences && runner->sequence_list && runner->tables && runner->tokens &&
        runner->write_slots && prepare_picks(runner, model))
        return runner;

    runner_free(runner);
    return NULL;
}

void runner_free(struct runner *runner)
{
    if (!runner)
        return;

    picker_free(runner->picker);
    arena_free(&runner->arena);
    free(runner);
}

static int check_run(const struct tenon_model *model, const struct tenon_run *run,
                     struct tenon_error *err)
{
    if (!run || !TENON_HAS(run, struct tenon_run, outputs) || !run->parts ||
        !run->best != !run->chances)
        return fail(err, TENON_EINVAL, "struct tenon_run is incomplete");
    if (!TENON_UNDERSTOOD(run, struct tenon_run, outputs))
        return fail(err, TENON_EUNSUPPORTED, "struct tenon_run sets a field that the host lacks");
    if (run->n_parts == 0 || run->n_parts > model->info.max_parts)
        return fail(err, TENON_ELIMIT, "a run has from 1 to %u parts, not %u",
                    model->info.max_parts, run->n_parts);
    if (model->n_vocab > 0 && !run->tokens)
        return fail(err, TENON_EINVAL, "the run has no tokens");
    if (model->program->n_inputs > 0 && !run->inputs)
        return fail(err, TENON_EINVAL, "the run has no inputs");
    if (run->best && model->runner->n_logits == 0)
        return fail(err, TENON_EINVAL, "the first output has all rows, so it is not logits");
    return TENON_OK;
}

static int check_part(const struct tenon_model *model, const struct tenon_part *part,
                      struct tenon_error *err)
{
    if (!part || !TENON_HAS(part, struct tenon_part, n_wanted) || !part->track)
        return fail(err, TENON_EINVAL, "struct tenon_part is incomplete");
    if (!TENON_UNDERSTOOD(part, struct tenon_part, n_wanted))
        return fail(err, TENON_EUNSUPPORTED, "struct tenon_part sets a field that the host lacks");

    const struct tenon_track *track = part->track;
    if (track->pool != &model->pool)
        return fail(err, TENON_EINVAL, "its track is another model's");
    if (track->last_run == model->runner->n_runs)
        return fail(err, TENON_EINVAL, "its track is in the run twice");
    if (part->n_rows == 0 || part->n_wanted > part->n_rows)
        return fail(err, TENON_EINVAL, "it wants %u of %u rows", part->n_wanted, part->n_rows);
    if (part->position > track->n_held)
        return fail(err, TENON_EINVAL, "it starts at %u, but its track holds %u positions",
                    part->position, track->n_held);
    if (part->position != track_rewind(track, part->position))
        return fail(err, TENON_EINVAL,
                    "it starts at %u, but its track's last state before that is at %u",
                    part->position, track_rewind(track, part->position));
    if (part->n_rows > track_room(track) - part->position)
        return fail(err, TENON_EINVAL, "its rows go past the %u positions that are reserved",
                    track_room(track));
    return TENON_OK;
}

static void add_sequence(const struct tenon_model *model, const struct tenon_part *part,
                         struct tenon_batch *batch)
{
    const struct tenon_program *program = model->program;
    struct runner *runner = model->runner;
    struct track_slots slots = track_choose_slots(part->track, part->position);
    uint32_t *write_slots = runner->write_slots + batch->n_rows;
    uint32_t i = batch->n_sequences++;

    for (uint32_t group = 0; group < program->n_cache_groups; group++) {
        bool is_paged = program->cache_groups[group]->kind != TENON_CACHE_RECURRENT;

        runner->tables[i][group] = is_paged ? part->track->pages.ids : NULL;
    }

    memset(write_slots, 0, part->n_rows * sizeof *write_slots);
    write_slots[part->n_rows - 1] = slots.write;
    batch->n_rows += part->n_rows;

    runner->sequence_list[i] = &runner->sequences[i];
    runner->sequences[i] = (struct tenon_sequence){
        .size = TENON_SEQUENCE_SIZE,
        .n_rows = part->n_rows,
        .n_wanted = part->n_wanted,
        .position = part->position,
        .pages = runner->tables[i],
        .write_slots = slots.write ? write_slots : NULL,
        .read_slot = slots.read,
    };
}

static int list_parts(struct tenon_model *model, const struct tenon_run *run,
                      struct tenon_batch *batch, uint32_t *n_wanted, struct tenon_error *err)
{
    struct runner *runner = model->runner;

    runner->n_runs++;
    for (uint32_t i = 0; i < run->n_parts; i++) {
        const struct tenon_part *part = run->parts[i];

        if (check_part(model, part, err) != TENON_OK)
            return error_wrap(err, "part %u", i);
        if (part->n_rows > model->info.max_rows - batch->n_rows ||
            part->n_wanted > model->info.max_wanted_rows - *n_wanted)
            return fail(err, TENON_ELIMIT, "a run has at most %u rows, and wants at most %u",
                        model->info.max_rows, model->info.max_wanted_rows);

        part->track->last_run = runner->n_runs;
        *n_wanted += part->n_wanted;
        add_sequence(model, part, batch);
    }
    return TENON_OK;
}

/* Models of one family pad their vocabularies differently, and some add a few special tokens. */
static const uint32_t *known_tokens(const struct tenon_model *model, const uint32_t *tokens,
                                    uint32_t n_rows)
{
    if (model->n_vocab == 0)
        return tokens;

    for (uint32_t i = 0; i < n_rows; i++)
        model->runner->tokens[i] = tokens[i] < model->n_vocab ? tokens[i] : 0;
    return model->runner->tokens;
}

static bool find_best(const struct runner *runner, const struct tenon_result *result, uint32_t row,
                      struct scored_token *best)
{
    if (runner->picks)
        return pick_read(runner->picker, &GREEDY, result->picked[row], best);

    const float *logits = result->outputs[0] + (size_t)row * runner->n_logits;
    return pick_token(runner->picker, logits, &GREEDY, &best->id) &&
           pick_score(runner->picker, logits, 0, best);
}

int runner_run(struct tenon_model *model, struct tenon_run *run, struct tenon_error *err)
{
    const struct backend *backend = model->set->target.backend;
    struct runner *runner = model->runner;
    struct tenon_batch batch = {.size = TENON_BATCH_SIZE, .sequences = runner->sequence_list};
    const struct tenon_result *result = NULL;
    uint32_t n_wanted = 0;
    int status;

    if ((status = check_run(model, run, err)) != TENON_OK ||
        (status = list_parts(model, run, &batch, &n_wanted, err)) != TENON_OK)
        return status;

    batch.tokens = known_tokens(model, run->tokens, batch.n_rows);
    batch.inputs = run->inputs;
    batch.picks = run->best && n_wanted > 0 ? runner->picks : NULL;

    if ((status = backend_submit(backend, model->instance, &batch, err)) == TENON_OK &&
        (status = backend_wait(backend, model->instance, &result, err)) == TENON_OK)
        status = backend_check_result(&batch, model->program->n_outputs, result, err);

    uint64_t now_ns = clock_now_ns();
    for (uint32_t i = 0; i < run->n_parts; i++) {
        const struct tenon_part *part = run->parts[i];

        track_note_run(part->track, part->position, status == TENON_OK ? part->n_rows : 0, now_ns);
    }
    if (status != TENON_OK)
        return status;

    for (uint32_t row = 0; run->best && row < n_wanted; row++) {
        struct scored_token best;
        bool found = find_best(runner, result, row, &best);

        run->best[row] = found ? best.id : TENON_NO_TOKEN;
        run->chances[row] = found ? expf(best.logprob) : 0;
    }
    run->outputs = result->outputs;
    return TENON_OK;
}
