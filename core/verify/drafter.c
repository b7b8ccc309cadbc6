#include "verify/drafter.h"

#include "base/array.h"

#include <string.h>
#include <sys/param.h>

enum {
    N_SEEDS = 6,
    N_ROUNDS = 50,
    MAX_PROPOSED = 8,
    MAX_GROWTH = 3,
    MAX_TOKENS = N_PROMPT + 1 + N_ROUNDS * MAX_GROWTH,
    DEFAULT_HIDDEN_WIDTH = 32,
};

struct sequence {
    struct tenon_state *state;
    uint32_t seed;
    uint32_t tokens[MAX_TOKENS];
    uint32_t n_tokens;
    uint32_t n_prompt;
    uint32_t n_unchanged;

    struct parcel draft;
    uint32_t max_proposed;
    uint32_t *proposed; /* fenced */
    float *scores;
};

struct batch {
    struct subject *subject;
    struct sequence sequences[N_SEEDS];
    uint32_t n_sequences;
    uint32_t n_taps;
    uint32_t hidden_width;
    float *hidden; /* [MAX_GROWTH, hidden_width] */
    bool rolls_back;
};

static int begin(struct batch *batch, const struct trial *trial, uint32_t seed,
                 struct tenon_error *err)
{
    struct subject *subject = batch->subject;
    struct sequence *sequence = &batch->sequences[batch->n_sequences];
    uint32_t prompt[N_PROMPT];
    struct parcel parcel;
    const struct tenon_request *request = subject_request(subject, trial, seed, prompt, &parcel);

    *sequence = (struct sequence){
        .seed = seed,
        .n_tokens = request->n_prompt,
        .n_prompt = request->n_prompt,
    };
    memcpy(sequence->tokens, prompt, sizeof prompt);

    if (SUBJECT_CALL(subject, err,
                     drafter.begin(subject->strategy, request, &sequence->state, err)) != TENON_OK)
        return error_wrap(err, "begin() failed");

    batch->n_sequences += sequence->state != NULL;
    return parcel_check(&parcel, "begin()", "tenon_request", err);
}

/* As after a cache hit, some rows never come. */
static void show_hidden(const struct batch *batch, const struct sequence *sequence, uint32_t n_rows)
{
    const float *taps[MAX_TAPS];
    struct parcel parcel;
    struct tenon_hidden hidden = {
        .size = TENON_HIDDEN_SIZE,
        .position = sequence->n_tokens - 1 - n_rows,
        .n_rows = n_rows,
        .width = batch->hidden_width,
        .tokens = sequence->tokens + sequence->n_tokens - 1 - n_rows,
        .taps = taps,
    };

    for (size_t i = 0; i < COUNT(taps); i++)
        taps[i] = batch->hidden;
    batch->subject->drafter.observe(sequence->state, parcel_pack(&parcel, batch->subject, &hidden));
}

static void grow(const struct batch *batch, struct sequence *sequence, uint32_t dice)
{
    uint32_t n_new = 1 + dice % MAX_GROWTH;

    if (batch->rolls_back && dice / 4 % 4 == 0) {
        sequence->n_tokens -= dice / 16 % (sequence->n_tokens - sequence->n_prompt + 1);
        sequence->n_unchanged = MIN(sequence->n_unchanged, sequence->n_tokens);
        sequence->seed += N_SEEDS;
    }

    for (uint32_t i = 0; i < n_new; i++, sequence->n_tokens++)
        sequence->tokens[sequence->n_tokens] =
            subject_babble(batch->subject, sequence->seed, sequence->n_tokens);

    if (batch->n_taps > 0)
        show_hidden(batch, sequence, n_new);
}

static struct tenon_draft *ask(struct subject *subject, struct sequence *sequence, uint32_t dice)
{
    sequence->max_proposed = 1 + dice % MAX_PROPOSED;
    sequence->proposed = fenced_new(subject, sequence->max_proposed);
    sequence->scores = fenced_new(subject, sequence->max_proposed);
    if (!sequence->proposed || !sequence->scores)
        return NULL;

    for (uint32_t i = 0; i < sequence->max_proposed; i++)
        sequence->scores[i] = 1;

    struct tenon_draft draft = {
        .size = TENON_DRAFT_SIZE,
        .n_tokens = sequence->n_tokens,
        .state = sequence->state,
        .tokens = sequence->tokens,
        .n_unchanged = sequence->n_unchanged,
        .max_proposed = sequence->max_proposed,
        .proposed = sequence->proposed,
        .scores = sequence->scores,
    };
    sequence->n_unchanged = sequence->n_tokens;
    return parcel_pack(&sequence->draft, subject, &draft);
}

static int check_draft(const struct subject *subject, const struct sequence *sequence,
                       struct tenon_error *err)
{
    const struct tenon_draft *draft = (const void *)sequence->draft.bytes;

    if (draft->n_proposed > sequence->max_proposed)
        return finding(err, "propose() gave %u tokens, and max_proposed was %u", draft->n_proposed,
                       sequence->max_proposed);
    if (!fenced_is_intact(sequence->proposed, sequence->max_proposed) ||
        !fenced_is_intact(sequence->scores, sequence->max_proposed))
        return finding(err, "propose() wrote past max_proposed");

    for (uint32_t i = 0; i < draft->n_proposed; i++) {
        if (sequence->proposed[i] >= subject->vocabulary->n_tokens)
            return finding(err, "propose() gave token %u, which is past the vocabulary",
                           sequence->proposed[i]);
        if (!(sequence->scores[i] >= 0 && sequence->scores[i] <= 1))
            return finding(err, "propose() gave a score of %f, which is no chance",
                           sequence->scores[i]);
    }
    return parcel_check(&sequence->draft, "propose()", "tenon_draft", err);
}

/* Not every sequence is asked at every step. */
static int play_round(struct batch *batch, uint32_t round, struct tenon_error *err)
{
    struct subject *subject = batch->subject;
    struct sequence *asked[N_SEEDS];
    struct tenon_draft *drafts[N_SEEDS];
    uint32_t n_asked = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        struct sequence *sequence = &batch->sequences[i];
        uint32_t dice = scramble(sequence->seed, round, UINT32_MAX);

        grow(batch, sequence, dice);
        if (dice >> 30 == 0)
            continue;

        asked[n_asked] = sequence;
        drafts[n_asked] = ask(subject, sequence, dice >> 8);
        if (!drafts[n_asked++])
            return fail_memory(err);
    }

    if (n_asked > 0 &&
        SUBJECT_CALL(subject, err, drafter.propose(subject->strategy, drafts, n_asked, err)) !=
            TENON_OK)
        return error_wrap(err, "propose() failed");

    for (uint32_t i = 0; i < n_asked; i++) {
        if (check_draft(subject, asked[i], err) != TENON_OK)
            return error_status(err);
    }
    return TENON_OK;
}

static int play(struct batch *batch, const struct trial *trial, uint32_t first_seed,
                uint32_t n_seeds, struct tenon_error *err)
{
    int status = TENON_OK;

    for (uint32_t i = 0; status == TENON_OK && i < n_seeds; i++)
        status = begin(batch, trial, first_seed + i, err);
    for (uint32_t round = 0; status == TENON_OK && round < N_ROUNDS; round++)
        status = play_round(batch, round, err);
    if (status != TENON_OK)
        return error_wrap(err, "for %s", trial->text);

    while (batch->n_sequences > 0) {
        struct sequence *sequence = &batch->sequences[--batch->n_sequences];

        batch->subject->drafter.end(sequence->state, sequence->tokens, sequence->n_tokens);
    }
    return TENON_OK;
}

static int make_hidden(struct batch *batch, struct tenon_error *err)
{
    const struct verify_target *target = &batch->subject->options->target;

    batch->hidden_width = target->self ? target->hidden_width : DEFAULT_HIDDEN_WIDTH;

    size_t count = (size_t)MAX_GROWTH * batch->hidden_width;
    if (!(batch->hidden = arena_alloc(&batch->subject->arena, count, sizeof(float))))
        return fail_memory(err);

    for (size_t i = 0; i < count; i++)
        batch->hidden[i] = (float)scramble(0, i, 200) / 100 - 1;
    return TENON_OK;
}

static int play_all(struct subject *subject, uint32_t n_together, bool rolls_back,
                    struct tenon_error *err)
{
    struct batch batch = {.subject = subject, .rolls_back = rolls_back};
    const uint32_t *layers = NULL;

    if (subject->drafter.taps)
        batch.n_taps = subject->drafter.taps(subject->strategy, &layers);
    if (batch.n_taps > MAX_TAPS || (batch.n_taps > 0 && !layers))
        return finding(err, "taps() must give a list of at most %d layers", MAX_TAPS);
    if (make_hidden(&batch, err) != TENON_OK)
        return error_status(err);

    for (uint32_t i = 0; i < subject->n_trials * N_SEEDS; i += n_together) {
        if (play(&batch, &subject->trials[i / N_SEEDS], i % N_SEEDS, n_together, err) != TENON_OK)
            return error_status(err);
    }
    return TENON_OK;
}

int drafter_check_alone(struct subject *subject, struct tenon_error *err)
{
    return play_all(subject, 1, false, err);
}

int drafter_check_batches(struct subject *subject, struct tenon_error *err)
{
    return play_all(subject, N_SEEDS, false, err);
}

int drafter_check_rollbacks(struct subject *subject, struct tenon_error *err)
{
    return play_all(subject, 1, true, err);
}

int drafter_check_later_host(struct subject *subject, struct tenon_error *err)
{
    subject->is_later_host = true;
    if (subject_open(subject, err) != TENON_OK)
        return error_status(err);
    return play_all(subject, N_SEEDS, false, err);
}
