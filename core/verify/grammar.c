/* What a grammar may answer. */
#include "verify/walk.h"

#include <string.h>

enum { N_REFUSALS = 8, MAX_FORCED = 3 };

static int begin(struct route *route, struct tenon_state **state, struct tenon_error *err)
{
    struct subject *subject = route->subject;
    const char *const *values = route->trial->values;

    if (!route->rules &&
        SUBJECT_CALL(subject, err,
                     grammar.compile(subject->strategy, values, &route->rules, err)) != TENON_OK)
        return error_wrap(err, "compile() failed");
    if (!route->rules)
        return finding(err, "compile() gave no rules, where it had before");

    *state = NULL;
    if (SUBJECT_CALL(subject, err, grammar.begin(route->rules, state, err)) != TENON_OK)
        return error_wrap(err, "begin() failed");
    return *state ? TENON_OK : finding(err, "begin() gave no state");
}

static int fill(struct route *route, struct tenon_state *state, uint32_t *mask, int filling,
                struct tenon_error *err)
{
    uint32_t n_tokens = route->subject->vocabulary->n_tokens;
    uint32_t n_words = TENON_MASK_WORDS(n_tokens);

    memset(mask, filling, n_words * sizeof *mask);
    if (SUBJECT_CALL(route->subject, err, grammar.fill_mask(state, mask, err)) != TENON_OK)
        return error_wrap(err, "fill_mask() failed");
    if (!fenced_is_intact(mask, n_words))
        return finding(err, "fill_mask() wrote outside the mask");

    for (uint32_t spare = n_tokens; spare < n_words * 32; spare++)
        mask_put(mask, spare, false);
    return TENON_OK;
}

/* A token that is wrongly taken is a draft that escapes the grammar. */
static int check_refusals(struct route *route, struct tenon_state *state, uint32_t position,
                          struct tenon_error *err)
{
    const struct tenon_vocabulary *vocabulary = route->subject->vocabulary;

    for (uint32_t i = 0; i < N_REFUSALS; i++) {
        uint32_t token = scramble(route->seed, position * N_REFUSALS + i, vocabulary->n_tokens);

        if (mask_has(route->allowed, token) || vocabulary->flags[token] & TENON_TOKEN_END)
            continue;

        int status = SUBJECT_CALL(route->subject, err, grammar.consume(state, token, err));
        if (status == TENON_OK)
            return finding(err, "consume() took token %u, which the mask does not allow", token);
        if (status != TENON_EINVAL)
            return error_wrap(err, "consume() must refuse token %u with TENON_EINVAL", token);
    }
    return TENON_OK;
}

static int check_forced(struct route *route, struct tenon_state *state, struct tenon_error *err)
{
    uint32_t n_tokens = route->subject->vocabulary->n_tokens;
    uint32_t forced[MAX_FORCED + MAX_OUTPUT];

    if (!route->subject->grammar.forced_tokens)
        return TENON_OK;

    memset(forced, 0xFF, sizeof forced);
    uint32_t n_forced = route->subject->grammar.forced_tokens(state, forced, MAX_FORCED);
    if (n_forced > MAX_FORCED || forced[MAX_FORCED] != UINT32_MAX)
        return finding(err, "forced_tokens() gave more than the %d that were asked for",
                       MAX_FORCED);

    for (uint32_t i = 0; i < n_forced; i++) {
        if (forced[i] >= n_tokens)
            return finding(err, "forced_tokens() gave %u, which is past the vocabulary", forced[i]);
    }
    return TENON_OK;
}

static int look(struct route *route, struct tenon_state *state, uint32_t position,
                struct digest *answer, struct tenon_error *err)
{
    const struct tenon_vocabulary *vocabulary = route->subject->vocabulary;
    size_t n_bytes = TENON_MASK_WORDS(vocabulary->n_tokens) * sizeof *route->allowed;

    if (fill(route, state, route->allowed, 0, err) != TENON_OK ||
        fill(route, state, route->spare, 0xFF, err) != TENON_OK)
        return error_status(err);
    if (memcmp(route->allowed, route->spare, n_bytes) != 0)
        return finding(err, "fill_mask() gave two masks for one state: it must write every word");

    if (check_refusals(route, state, position, err) != TENON_OK ||
        check_forced(route, state, err) != TENON_OK ||
        fill(route, state, route->spare, 0, err) != TENON_OK)
        return error_status(err);
    if (memcmp(route->allowed, route->spare, n_bytes) != 0)
        return finding(err, "a token that was refused, or forced_tokens(), changed the state");

    bool can_stop = route->subject->grammar.can_stop(state);
    *answer = digest_chain((struct digest){can_stop, 0}, route->allowed, n_bytes);

    if (!can_stop && next_allowed(route->spare, vocabulary->n_tokens, 0) == TENON_NO_TOKEN)
        return finding(err, "fill_mask() gave an empty mask where it cannot stop");
    return TENON_OK;
}

static int step(struct route *route, struct tenon_state *state, uint32_t token, float logprob,
                struct tenon_verdict *verdict, struct tenon_error *err)
{
    (void)logprob, (void)verdict;
    if (SUBJECT_CALL(route->subject, err, grammar.consume(state, token, err)) != TENON_OK)
        return error_wrap(err, "consume() refused token %u, which the mask allowed", token);
    return TENON_OK;
}

const struct gait GRAMMAR_GAIT = {begin, look, step};
