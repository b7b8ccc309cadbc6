/* tenon/picks.h, for a backend that has it, against its words taken one by one. */
#include "rig.h"

#include <tenon/picks.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define N_ROWS 8

struct ranked {
    float logit;
    uint32_t id;
};

/* A program whose first output is its input, and a batch with picks for it. */
struct table {
    uint32_t width;
    struct solo *solo;
    float *logits;
    struct tenon_pick picks[N_ROWS];
    const struct tenon_pick *list[N_ROWS];
};

static float e(float x)
{
    static const float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};

    if (!(x > -80))
        return 0;

    float k = rintf(x * 1.44269504F);
    float r = (x - k * 0x1.63p-1F) - k * -2.12194440e-4F;
    float sum = 1.0F / 720;

    for (size_t i = 0; i < COUNT_OF(terms); i++)
        sum = sum * r + terms[i];
    return ldexpf(sum, (int)k);
}

static int by_rank(const void *left, const void *right)
{
    const struct ranked *a = left;
    const struct ranked *b = right;

    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

/* NULL if the row has no pick. With no `pick`, the logits are raw. */
static struct ranked *rank(const float *logits, uint32_t width, const struct tenon_pick *pick)
{
    struct ranked *row = trial_alloc(width, sizeof(*row));

    for (uint32_t id = 0; id < width; id++)
        row[id] = (struct ranked){logits[id], id};
    for (uint32_t i = 0; pick && i < pick->n_biases; i++)
        row[pick->biased[i]].logit += pick->biases[i];

    for (uint32_t id = 0; id < width; id++) {
        if (pick && pick->allowed && !(pick->allowed[id / 32] >> id % 32 & 1))
            row[id].logit = -INFINITY;
        if (isnan(row[id].logit))
            return NULL;
    }

    qsort(row, width, sizeof(*row), by_rank);
    return isfinite(row[0].logit) ? row : NULL;
}

static uint32_t draw(const float *logits, uint32_t width, const struct tenon_pick *pick)
{
    const struct ranked *row = rank(logits, width, pick);
    uint32_t *weights = trial_alloc(width, sizeof(*weights));
    uint64_t sum = 0;
    uint64_t reached = 0;
    uint64_t total = 0;
    uint32_t id = 0;

    if (!row || pick->scale == 0)
        return row ? row[0].id : TENON_NO_TOKEN;

    for (uint32_t i = 0; i < width && (pick->top_k == 0 || i < pick->top_k); i++)
        sum += weights[row[i].id] = 0x1p30F * e((row[i].logit - row[0].logit) * pick->scale);

    for (uint32_t i = 0; i < width; i++) {
        uint32_t *weight = &weights[row[i].id];
        bool is_needed = i == 0 || (double)reached < ceil((double)pick->top_p * (double)sum);

        reached += *weight;
        total += *weight = is_needed && *weight >= pick->min_weight ? *weight : 0;
    }

    trial_expect(total > 0);
    for (uint64_t left = pick->random % total; left >= weights[id]; id++)
        left -= weights[id];
    return id;
}

static void expect_picked(const float *logits, uint32_t width, const struct tenon_pick *pick,
                          const struct tenon_picked *picked)
{
    const struct ranked *row = rank(logits, width, NULL);
    uint32_t token = pick->work & TENON_PICK_DRAW ? draw(logits, width, pick) : pick->token;
    uint64_t total = 0;

    if (pick->work & TENON_PICK_ROW)
        trial_expect(picked->row &&
                     memcmp((const void *)picked->row, logits, 4 * (size_t)width) == 0);
    if ((pick->work & TENON_PICK_SCORE) && !row)
        token = TENON_NO_TOKEN;

    if (pick->work != TENON_PICK_ROW && picked->token != token)
        trial_fail(
            "of %u tokens, with scale %g, top_k %u, top_p %g and min_weight %u, it picks %u, "
            "not %u",
            width, pick->scale, pick->top_k, pick->top_p, pick->min_weight, picked->token, token);
    if (!(pick->work & TENON_PICK_SCORE) || token == TENON_NO_TOKEN)
        return;

    for (uint32_t id = 0; id < width; id++)
        total += (uint64_t)(0x1p40F * e(logits[id] - row[0].logit));
    trial_expect(picked->logit == logits[token] && picked->max == row[0].logit);
    trial_expect(picked->total == total);

    for (uint32_t i = 0; i < pick->n_top; i++)
        trial_expect(picked->top[i] == row[i].id && picked->top_logits[i] == row[i].logit);
}

/* Rows are smooth, or full of ties, or have holes; and a few have no pick. */
static void random_row(uint64_t *random, float *logits, uint32_t width)
{
    static const float spoilers[] = {NAN, INFINITY};
    uint32_t kind = sketch_below(random, 16);
    float spread = (float)(1U << sketch_below(random, 6));

    for (uint32_t id = 0; id < width; id++) {
        logits[id] = sketch_signed(random) * spread;
        if (kind % 4 == 1)
            logits[id] = rintf(logits[id] / 2);
        if (kind == 0 || (kind % 4 == 2 && sketch_below(random, 2)))
            logits[id] = -INFINITY;
    }
    if (kind == 3)
        logits[sketch_below(random, width)] = spoilers[sketch_below(random, 2)];
}

static void random_edits(uint64_t *random, struct tenon_pick *pick, uint32_t width)
{
    uint32_t *allowed = trial_alloc(TENON_MASK_WORDS(width), sizeof(*allowed));
    uint32_t *biased = trial_alloc(width, sizeof(*biased));
    float *biases = trial_alloc(width, sizeof(*biases));
    uint32_t odds = 1U << sketch_below(random, 6);

    for (uint32_t id = 0; id < 32 * TENON_MASK_WORDS(width); id++)
        allowed[id / 32] |= (uint32_t)(sketch_below(random, odds + 1) == 0) << id % 32;

    pick->allowed = sketch_below(random, 3) == 0 ? allowed : NULL;
    pick->n_biases = sketch_below(random, 2) * sketch_below(random, width / N_ROWS + 1);
    pick->biased = biased;
    pick->biases = biases;

    for (uint32_t i = 0; i < pick->n_biases; i++) {
        biased[i] = width - 1 - i * N_ROWS - sketch_below(random, N_ROWS);
        biases[i] = sketch_below(random, 8) ? 10 * sketch_signed(random) : -INFINITY;
    }
}

static struct tenon_pick random_pick(uint64_t *random, uint32_t width)
{
    static const float scales[] = {0, 1, 1, 0.01F, 1.4F, 50};
    static const float top_ps[] = {1, 1, 0, 0.3F, 0.9F, 0.999F};
    static const uint32_t top_ks[] = {0, 0, 1, 2, 40, UINT32_MAX};
    static const uint32_t min_weights[] = {0, 0, 0, 1 << 20, 1 << 27, 1 << 30};
    struct tenon_pick pick = {.size = TENON_PICK_SIZE, .work = 1 + sketch_below(random, 7)};

    pick.work |= sketch_below(random, 2) * TENON_PICK_DRAW;
    pick.random = *random * 0x9e3779b97f4a7c15U;
    pick.scale = scales[sketch_below(random, 6)];
    pick.top_p = top_ps[sketch_below(random, 6)];
    pick.top_k = top_ks[sketch_below(random, 6)];
    pick.min_weight = min_weights[sketch_below(random, 6)];
    pick.token = sketch_below(random, width);
    pick.n_top = sketch_below(random, (width < TENON_MAX_TOP ? width : TENON_MAX_TOP) + 1);
    random_edits(random, &pick, width);
    return pick;
}

/* Its second output is the embedding of each row's token. */
static struct sketch *echo(uint32_t width)
{
    struct sketch *s = sketch_new(width);
    const struct tenon_tensor *embedding = sketch_matrix(s, TENON_TYPE_F16, width, 3);

    sketch_output(s, sketch_input(s, width, TENON_ROWS_WANTED));
    sketch_output(s, sketch_embed(s, (struct tenon_embed){.table = embedding, .scale = 1}));
    return s;
}

static struct table *random_table(struct sketch *s)
{
    struct table *t = trial_alloc(1, sizeof(*t));

    t->width = s->values[0].width;
    t->logits = trial_alloc(N_ROWS, t->width * sizeof(float));
    t->solo = rig_solo(s, 0, N_ROWS, 0);
    t->solo->sequence.n_wanted = N_ROWS;
    t->solo->batch.inputs = (const float *const *)&t->logits;
    t->solo->batch.picks = t->list;

    for (size_t i = 0; i < N_ROWS; i++) {
        random_row(&s->random, t->logits + i * t->width, t->width);
        t->picks[i] = random_pick(&s->random, t->width);
        t->list[i] = &t->picks[i];
    }
    return t;
}

static const struct tenon_result *expect_table(struct tenon_instance *instance,
                                               const struct table *t)
{
    const struct tenon_result *result = rig_wait(instance);

    trial_expect(TENON_HAS(result, struct tenon_result, picked) && result->picked);
    trial_expect(!result->outputs[0] && result->outputs[1]);
    for (size_t i = 0; i < N_ROWS; i++)
        expect_picked(t->logits + i * t->width, t->width, &t->picks[i], result->picked[i]);
    return result;
}

static void picks_and_scores_are_those_of_the_host(void)
{
    /* width, batches */
    static const uint32_t sizes[][2] = {{1, 2}, {7, 6}, {77, 20}, {515, 6}, {4999, 2}, {151936, 6}};

    trial_feature(TENON_PICKS_ID);
    for (size_t i = 0; i < COUNT_OF(sizes) - !trial.options->is_thorough; i++) {
        struct sketch *s = echo(sizes[i][0]);

        trial_open(0);

        struct tenon_instance *instance = trial_load(&s->program, rig_limits(N_ROWS));

        for (uint32_t j = 0; j < sizes[i][1]; j++) {
            struct table *t = random_table(s);

            trial_ok(trial.backend->submit(instance, &t->solo->batch, &trial.err));
            expect_table(instance, t);
        }
    }
}

static void a_batch_runs_on_the_picks_of_the_one_before(void)
{
    trial_feature(TENON_PICKS_ID);

    struct sketch *s = echo(77);
    struct tenon_instance *instance = trial_load(&s->program, rig_limits(N_ROWS));
    const float *embedding = sketch_weights(&s->tensors[0].abi);

    for (uint32_t round = 0; round < 4; round++) {
        struct table *first = random_table(s);
        struct table *second = random_table(s);
        bool is_ahead = round % 2 && trial.info->max_in_flight > 1;

        first->logits[round] = NAN;
        for (uint32_t i = 0; i < N_ROWS; i++) {
            first->picks[i].work = TENON_PICK_DRAW;
            second->solo->tokens[i] = TENON_PICKED_TOKEN + N_ROWS - 1 - i;
        }

        trial_ok(trial.backend->submit(instance, &first->solo->batch, &trial.err));
        if (!is_ahead)
            expect_table(instance, first);
        trial_ok(trial.backend->submit(instance, &second->solo->batch, &trial.err));
        if (is_ahead)
            expect_table(instance, first);

        const float *embedded = expect_table(instance, second)->outputs[1];

        for (size_t i = 0; i < N_ROWS; i++) {
            uint32_t token = draw(first->logits + i * 77, 77, &first->picks[i]);
            const float *expected = embedding + (token == TENON_NO_TOKEN ? 0 : 3 * token);

            trial_expect(embedded[3 * (N_ROWS - 1 - i)] == expected[0]);
        }
    }
}

static void picks_that_point_past_the_row_are_refused(void)
{
    static const uint32_t past[] = {77};

    trial_feature(TENON_PICKS_ID);

    struct sketch *s = echo(77);
    struct tenon_instance *instance = trial_load(&s->program, rig_limits(N_ROWS));
    struct table *t = random_table(s);
    const struct tenon_pick bad[] = {
        {TENON_PICK_SIZE, TENON_PICK_SCORE, .token = 77},
        {TENON_PICK_SIZE, TENON_PICK_DRAW, .biased = past, .biases = t->logits, .n_biases = 1},
    };

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        t->list[0] = &bad[i];
        trial_refused(trial.backend->submit(instance, &t->solo->batch, &trial.err), TENON_EINVAL);
    }

    t->list[0] = &t->picks[0];
    trial_ok(trial.backend->submit(instance, &t->solo->batch, &trial.err));
    expect_table(instance, t);

    t->solo->tokens[0] = TENON_PICKED_TOKEN + N_ROWS;
    trial_refused(trial.backend->submit(instance, &t->solo->batch, &trial.err), TENON_EINVAL);
}

const struct trial_check trial_pick_checks[] = {
    {"picks and scores are those of the host", .run = picks_and_scores_are_those_of_the_host},
    {"a batch runs on the picks of the one before",
     .run = a_batch_runs_on_the_picks_of_the_one_before},
    {"picks that point past the row are refused", .run = picks_that_point_past_the_row_are_refused},
    {0},
};
