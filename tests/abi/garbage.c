/* A drafter that proposes nonsense. Its settings:
 *  - length: tokens in each proposal (4).
 *  - out_of_range: N makes about one in N tokens and scores impossible, and as many counts too
 * high.
 *  - fail_every: N makes every Nth call of propose() fail, after it has written its drafts.
 *  - crash_at: N makes the Nth call of propose() end the process with SIGSEGV.
 *
 * Half of its tokens come from the sequence itself, so that now and then one is right.
 */
#include "drafters/common.h"

#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct tenon_strategy {
    uint32_t n_vocab;
    uint32_t length;
    uint32_t out_of_range;
    uint32_t fail_every;
    uint32_t crash_at;
    uint32_t n_calls;
    uint64_t random;
};

static uint32_t random_below(struct tenon_strategy *strategy, uint32_t limit)
{
    strategy->random = strategy->random * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(strategy->random >> 33) % limit;
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy read = {.n_vocab = vocabulary->n_tokens, .length = 4};

    if (setting_count(host, "length", 0, UINT32_MAX, &read.length, err) != TENON_OK ||
        setting_count(host, "out_of_range", 0, UINT32_MAX, &read.out_of_range, err) != TENON_OK ||
        setting_count(host, "fail_every", 0, UINT32_MAX, &read.fail_every, err) != TENON_OK ||
        setting_count(host, "crash_at", 0, UINT32_MAX, &read.crash_at, err) != TENON_OK)
        return TENON_EINVAL;
    if (!(*out = malloc(sizeof **out)))
        return fail_memory(err);

    **out = read;
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    free(strategy);
}

/* It keeps nothing for a sequence, but a sanitizer sees if the host leaks or reuses this. */
static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err)
{
    (void)strategy, (void)request;
    *state = malloc(1);
    return *state ? TENON_OK : fail_memory(err);
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    free(state);
}

static bool breaks_rule(struct tenon_strategy *strategy)
{
    return strategy->out_of_range > 0 && random_below(strategy, strategy->out_of_range) == 0;
}

static void propose_one(struct tenon_strategy *strategy, struct tenon_draft *draft)
{
    const uint32_t bad_tokens[] = {strategy->n_vocab, UINT32_C(0x80000000), TENON_NO_TOKEN};
    const float bad_scores[] = {NAN, -1, INFINITY};

    while (draft->n_proposed < strategy->length && draft->n_proposed < draft->max_proposed) {
        uint32_t i = draft->n_proposed++;

        draft->proposed[i] = random_below(strategy, 2)
                                 ? draft->tokens[random_below(strategy, draft->n_tokens)]
                                 : random_below(strategy, strategy->n_vocab);
        if (breaks_rule(strategy))
            draft->proposed[i] = bad_tokens[random_below(strategy, 3)];
        if (breaks_rule(strategy))
            draft->scores[i] = bad_scores[random_below(strategy, 3)];
    }

    if (breaks_rule(strategy))
        draft->n_proposed = draft->max_proposed + 1 + random_below(strategy, 1 << 30);
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    if (++strategy->n_calls == strategy->crash_at) {
        signal(SIGSEGV, SIG_DFL); /* a sanitizer's handler would report it as a fault of ours */
        raise(SIGSEGV);
    }

    for (uint32_t i = 0; i < n_drafts; i++)
        propose_one(strategy, drafts[i]);

    if (strategy->fail_every > 0 && strategy->n_calls % strategy->fail_every == 0)
        return fail(err, TENON_EINTERNAL, "its settings say so");
    return TENON_OK;
}

const char DRAFTER_NAME[] = "garbage";
const char *const DRAFTER_NEEDS[] = {NULL};
const struct tenon_drafter DRAFTER_TABLE = {
    .size = TENON_DRAFTER_SIZE,
    .open = open_strategy,
    .close = close_strategy,
    .begin = begin,
    .end = end,
    .propose = propose,
};
