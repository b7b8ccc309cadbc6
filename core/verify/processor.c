/* What a logit processor may answer. */
#include "verify/walk.h"

#include <math.h>
#include <string.h>

/* Lowered by this much, a token would not be picked while there are others. */
#define AS_GOOD_AS_BANNED (-50.0f)

static int begin(struct route *route, struct tenon_state **state, struct tenon_error *err)
{
    struct subject *subject = route->subject;
    uint32_t prompt[N_PROMPT];
    struct parcel parcel;
    const struct tenon_request *request =
        subject_request(subject, route->trial, route->seed, prompt, &parcel);

    *state = NULL;
    route->needs = 0;
    if (SUBJECT_CALL(subject, err,
                     processor.begin(subject->strategy, request, state, &route->needs, err)) !=
        TENON_OK)
        return error_wrap(err, "begin() failed");

    if (route->needs & ~(uint32_t)KNOWN_NEEDS)
        return finding(err, "begin() named needs that do not exist: %#x", route->needs);
    return parcel_check(&parcel, "begin()", "tenon_request", err);
}

static int check_edit(const struct tenon_edit *edit, uint32_t n_tokens, struct tenon_error *err)
{
    if (edit->n_biases > 0 && (!edit->biased || !edit->biases))
        return finding(err, "adjust() gave a count of biases, and no list of them");
    if (edit->forced != TENON_NO_TOKEN && edit->forced >= n_tokens)
        return finding(err, "adjust() forced token %u, which is past the vocabulary", edit->forced);
    if (edit->allowed && next_allowed(edit->allowed, n_tokens, 0) == TENON_NO_TOKEN)
        return finding(err, "adjust() gave an empty mask");

    for (uint32_t i = 0; i < edit->n_biases; i++) {
        if (edit->biased[i] >= n_tokens)
            return finding(err, "adjust() biased token %u, which is past the vocabulary",
                           edit->biased[i]);
        if (!(edit->biases[i] < INFINITY))
            return finding(err, "adjust() gave token %u a bias of %f", edit->biased[i],
                           edit->biases[i]);
    }
    return TENON_OK;
}

/* Leaves in the row what a pick would see, so that two ways to say one edit count as the same. */
static void apply_edit(const struct tenon_edit *edit, float *row, uint32_t n_tokens)
{
    for (uint32_t i = 0; i < edit->n_biases; i++)
        row[edit->biased[i]] += edit->biases[i];

    for (uint32_t token = 0; token < n_tokens; token++) {
        if (edit->forced != TENON_NO_TOKEN)
            row[token] = token == edit->forced ? 0 : -INFINITY;
        else if (edit->allowed && !mask_has(edit->allowed, token))
            row[token] = -INFINITY;
    }
}

/* Marks the tokens whose logits rose by more than `least`, and says whether there were any. */
static bool mark_above(struct route *route, const float *raw, float least)
{
    uint32_t n_tokens = route->subject->vocabulary->n_tokens;
    uint32_t any = 0;

    memset(route->allowed, 0, TENON_MASK_WORDS(n_tokens) * sizeof *route->allowed);
    for (uint32_t token = 0; token < n_tokens; token++) {
        uint32_t bit = route->row[token] > raw[token] + least;

        route->allowed[token / 32] |= bit << token % 32;
        any |= bit;
    }
    return any;
}

static int look(struct route *route, struct tenon_state *state, uint32_t position,
                struct digest *answer, struct tenon_error *err)
{
    struct subject *subject = route->subject;
    uint32_t n_tokens = subject->vocabulary->n_tokens;
    const float *raw = route->raw + position;
    bool sees_row = route->needs & TENON_NEEDS_LOGITS;
    struct parcel parcel;
    struct tenon_edit *edit = parcel_pack(
        &parcel, subject, &(struct tenon_edit){.size = TENON_EDIT_SIZE, .forced = TENON_NO_TOKEN});

    /* Only a plugin that sees the row can know what is ruled out already. */
    for (uint32_t token = 0; token < n_tokens; token++)
        route->row[token] = sees_row || isfinite(raw[token]) ? raw[token] : 0;

    float *shown = sees_row ? route->row : NULL;
    if (SUBJECT_CALL(subject, err, processor.adjust(state, shown, edit, err)) != TENON_OK)
        return error_wrap(err, "adjust() failed");
    if (!fenced_is_intact(route->row, n_tokens))
        return finding(err, "adjust() wrote outside the row of logits");
    if (parcel_check(&parcel, "adjust()", "tenon_edit", err) != TENON_OK ||
        check_edit(edit, n_tokens, err) != TENON_OK)
        return error_status(err);

    for (uint32_t token = 0; shown && token < n_tokens; token++) {
        if (!(shown[token] < INFINITY))
            return finding(err, "adjust() turned the logit of token %u from %f into %f", token,
                           raw[token], shown[token]);
    }

    apply_edit(edit, route->row, n_tokens);
    if (!mark_above(route, raw, AS_GOOD_AS_BANNED) && !mark_above(route, raw, -INFINITY))
        return finding(err, "adjust() left no token to pick");

    *answer = digest_chain((struct digest){0}, route->row, n_tokens * sizeof *route->row);
    return TENON_OK;
}

static int step(struct route *route, struct tenon_state *state, uint32_t token, float logprob,
                struct tenon_verdict *out, struct tenon_error *err)
{
    struct subject *subject = route->subject;
    float told = route->needs & TENON_NEEDS_LOGPROB ? logprob : 0;
    struct parcel parcel;
    struct tenon_verdict *verdict =
        parcel_pack(&parcel, subject, &(struct tenon_verdict){.size = TENON_VERDICT_SIZE});

    if (SUBJECT_CALL(subject, err, processor.accept(state, token, told, verdict, err)) != TENON_OK)
        return error_wrap(err, "accept() failed");

    if (verdict->kind > TENON_ROLL_BACK)
        return finding(err, "accept() gave a verdict of the unknown kind %u", verdict->kind);
    if (verdict->kind != TENON_GO_ON && !(route->needs & TENON_NEEDS_VERDICTS))
        return finding(err, "accept() gave a verdict, which is ignored without "
                            "TENON_NEEDS_VERDICTS");
    if (verdict->kind == TENON_ROLL_BACK && verdict->n_tokens == 0)
        return finding(err, "accept() rolled back no tokens");
    if (verdict->kind == TENON_ROLL_BACK && !subject->processor.recall)
        return finding(err, "accept() rolled back, and it has no recall()");

    *out = *verdict;
    return parcel_check(&parcel, "accept()", "tenon_verdict", err);
}

const struct gait PROCESSOR_GAIT = {begin, look, step};
