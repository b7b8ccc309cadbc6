/* lookup.c: a drafter that expects text to go on as it did the last time that it came up. */
#include "common.h"
#include "store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    DEFAULT_STORE_TOKENS = 1 << 16,
    MAX_STORE_TOKENS = 1 << 24,
    STORED_PROMPT_TOKENS = 16, /* lead up to a stored output, so that its start can be found */

    MIN_LENGTH = 2, /* of a proposal */
    FIRST_LENGTH = 4,
    MAX_LENGTH = 64,

    COPY_TOKENS = 6,  /* a match of this length is taken for a passage that is being copied */
    EDIT_TOKENS = 12, /* the most that an edit puts into such a passage, or takes out */
    MAX_EDITS = 2,    /* that a match is followed back across */

    N_GRADES = 7, /* of a match's length, by its highest bit */
    PRIOR_TRIES = 6,
    MAX_TRIES = 64,
};

struct tenon_strategy {
    struct store store;
};

struct tally {
    float n_right;
    float n_tried;
};

struct tenon_state {
    struct tenon_strategy *strategy;
    uint64_t scope[2];
    uint32_t n_prompt;
    struct ngrams index;

    /* The last proposal, until it is known how it did. */
    uint32_t proposed[MAX_LENGTH];
    uint32_t n_proposed;
    uint32_t proposed_at;
    uint32_t matched; /* the length of its match, as graded */

    /* When the sequence had copy_at tokens, it was copying its own from copy_next on. */
    uint32_t copy_at;
    uint32_t copy_next;

    uint32_t length; /* of the next proposal */
    struct tally tallies[N_GRADES];
};

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    uint32_t store_tokens = DEFAULT_STORE_TOKENS;
    int32_t status = setting_count(host, "store_tokens", 0, MAX_STORE_TOKENS, &store_tokens, err);

    (void)vocabulary;
    if (status != TENON_OK)
        return status;
    if (!(*out = calloc(1, sizeof **out)))
        return fail_memory(err);

    (*out)->store.max_tokens = store_tokens;
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    store_clear(&strategy->store);
    free(strategy);
}

/* The prompt is indexed when the first draft is asked for, which may be never. */
static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **out, struct tenon_error *err)
{
    if (!(*out = malloc(sizeof **out)))
        return fail_memory(err);

    **out = (struct tenon_state){
        .strategy = strategy,
        .scope = {request->scope[0], request->scope[1]},
        .n_prompt = request->n_prompt,
        .length = FIRST_LENGTH,
    };
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    uint32_t first = state->n_prompt - MIN(state->n_prompt, STORED_PROMPT_TOKENS);

    if (n_tokens > state->n_prompt)
        store_add(&state->strategy->store, state->scope,
                  (struct text){tokens + first, n_tokens - first});
    ngrams_clear(&state->index);
    free(state);
}

static struct tally *tally_of(struct tenon_state *state, uint32_t matched)
{
    return &state->tallies[MIN(31 - __builtin_clz(matched), N_GRADES - 1)];
}

/* That a match of this length goes on for one more token: a guess that rises with the length, and
 * gives way to what has happened in this sequence. */
static float chance(struct tenon_state *state, uint32_t matched)
{
    const struct tally *tally = tally_of(state, matched);
    float guess = (float)matched / ((float)matched + 3);

    return (tally->n_right + guess * PRIOR_TRIES) / (tally->n_tried + PRIOR_TRIES);
}

static void count(struct tally *tally, bool was_right)
{
    tally->n_right += was_right;
    tally->n_tried++;

    if (tally->n_tried >= MAX_TRIES) {
        tally->n_right /= 2;
        tally->n_tried /= 2;
    }
}

/* The tokens that came since tell how the last proposal did, whether or not the host tried it. */
static void learn(struct tenon_state *state, struct text text)
{
    uint32_t n_known = MIN(state->n_proposed, text.len - MIN(text.len, state->proposed_at));

    for (uint32_t i = 0; i < n_known; i++) {
        bool was_right = state->proposed[i] == text.tokens[state->proposed_at + i];

        count(tally_of(state, state->matched + i), was_right);
        if (!was_right) {
            state->length = MAX(state->length / 2, MIN_LENGTH);
            return;
        }
    }
    state->length = MIN(state->length + n_known, MAX_LENGTH);
}

/* A match counts for more if the two passages also agree before a single token that was replaced,
 * as they do when a name is changed throughout. Each replacement halves what lies before it. */
static struct match weigh(struct text text, uint32_t next)
{
    struct text query = text;
    struct match match = {next, ngrams_measure(text, next, query)};
    uint32_t run = match.len;

    for (int n_edits = 1; n_edits <= MAX_EDITS && run + 1 < next; n_edits++) {
        next -= run + 1;
        query.len -= run + 1;
        if ((run = ngrams_measure(text, next, query)) == 0)
            break;
        match.len += MIN(run, EDIT_TOKENS) >> n_edits;
    }

    match.len = MIN(match.len, NGRAMS_MAX_MATCH);
    return match;
}

/* After an edit, a copy tends to pick up close to where it broke off. The match there may still be
 * too short for the index, or no longer than those in other places. */
static struct match resume_copy(const struct tenon_state *state, struct text text)
{
    struct match best = {0};
    uint32_t n_new = text.len - state->copy_at;

    if (state->copy_at == 0 || n_new > MAX_LENGTH)
        return best;

    /* In step with the copy comes first, as when one word takes the place of another. */
    uint32_t in_step = state->copy_next + n_new;
    for (uint32_t i = 0; i <= 2 * EDIT_TOKENS; i++) {
        int64_t next = (int64_t)in_step + (i % 2 ? -(int64_t)(i + 1) / 2 : i / 2);

        if (next < state->copy_next || next >= text.len)
            continue;

        struct match match = weigh(text, (uint32_t)next);
        if (match.len > best.len)
            best = match;
    }
    return best;
}

static struct match find_in_request(struct tenon_state *state, struct text text)
{
    struct match best = ngrams_find(&state->index, text, text);
    struct match resumed = resume_copy(state, text);

    if (best.len > 0)
        best = weigh(text, best.next);
    if (resumed.len >= best.len)
        best = resumed;

    if (best.len >= COPY_TOKENS) {
        state->copy_at = text.len;
        state->copy_next = best.next;
    }
    return best;
}

/* A match that reaches the end of the sequence goes on into the proposal itself. A stored output
 * ends before its source does. */
static void write_proposal(struct tenon_state *state, struct text source, struct match match,
                           struct tenon_draft *draft)
{
    /* A long match needs no trial. */
    uint32_t length = MIN(MAX(state->length, match.len / 2), draft->max_proposed);
    uint32_t n = 0;

    for (uint32_t at = match.next; n < length; n++, at++) {
        uint32_t token = at < source.len ? source.tokens[at] : state->proposed[at - source.len];

        if (token == TENON_NO_TOKEN)
            break;
        draft->proposed[n] = state->proposed[n] = token;
        draft->scores[n] = chance(state, match.len + n);
    }

    draft->n_proposed = state->n_proposed = n;
    state->proposed_at = draft->n_tokens;
    state->matched = match.len;
}

static bool propose_one(struct tenon_draft *draft)
{
    struct tenon_state *state = draft->state;
    struct text text = {draft->tokens, draft->n_tokens};

    if (draft->n_unchanged < state->index.len) {
        ngrams_truncate(&state->index, draft->n_unchanged);
        state->copy_at = 0;
    } else {
        learn(state, text);
    }

    state->n_proposed = 0;
    if (!ngrams_extend(&state->index, text))
        return false;

    struct text source = text;
    struct match match = find_in_request(state, text);
    const struct shelf *shelf = store_find(&state->strategy->store, state->scope);

    if (shelf && match.len < NGRAMS_MAX_MATCH) {
        struct text stored = {shelf->tokens, shelf->len};
        struct match earlier = ngrams_find(&shelf->index, stored, text);

        if (earlier.len > match.len && stored.tokens[earlier.next] != TENON_NO_TOKEN) {
            source = stored;
            match = earlier;
        }
    }

    if (match.len > 0)
        write_proposal(state, source, match, draft);
    return true;
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    bool had_memory = true;

    (void)strategy;
    for (uint32_t i = 0; i < n_drafts; i++)
        had_memory &= propose_one(drafts[i]);
    return had_memory ? TENON_OK : fail_memory(err);
}

const char DRAFTER_NAME[] = "lookup";
const char *const DRAFTER_NEEDS[] = {NULL};
const struct tenon_drafter DRAFTER_TABLE = {
    .size = TENON_DRAFTER_SIZE,
    .open = open_strategy,
    .close = close_strategy,
    .begin = begin,
    .end = end,
    .propose = propose,
};
