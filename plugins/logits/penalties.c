/* The penalties plugin. A state is little more than its tokens, and each pick's penalties are
 * counted afresh from those, so winding back cannot go wrong.
 */
#include "common/settings.h"
#include "terms.h"

#include <math.h>

struct tenon_strategy {
    const struct tenon_vocabulary *vocabulary;
    const char *defaults[N_TERMS];
    struct tally scratch;
    struct tally edit;
};

struct tenon_state {
    struct tenon_strategy *strategy;
    struct terms *terms;
    struct stack tokens; /* the prompt, if a penalty looks at it, and then the output */
    uint32_t n_prompt;
    struct stack breaks; /* the counts of tokens at which a DRY breaker had just ended */
};

static void close_strategy(struct tenon_strategy *strategy)
{
    tally_clear(&strategy->scratch);
    tally_clear(&strategy->edit);
    free(strategy);
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy *strategy = calloc(1, sizeof *strategy);
    struct terms *terms = NULL;
    int32_t status;

    if (!strategy)
        return fail_memory(err);

    strategy->vocabulary = vocabulary;
    for (size_t i = 0; i < N_TERMS; i++)
        strategy->defaults[i] = setting_text(host, TERM_NAMES[i]);

    /* A bad default is the operator's to hear of, and not each client's. */
    if (tally_init(&strategy->scratch, vocabulary->n_tokens) &&
        tally_init(&strategy->edit, vocabulary->n_tokens))
        status =
            terms_new(strategy->defaults, vocabulary->n_tokens, &strategy->scratch, &terms, err);
    else
        status = fail_memory(err);
    terms_unref(terms);

    if (status == TENON_OK)
        *out = strategy;
    else
        close_strategy(strategy);
    return status;
}

static void end(struct tenon_state *state)
{
    terms_unref(state->terms);
    stack_clear(&state->tokens);
    stack_clear(&state->breaks);
    free(state);
}

static bool take_prompt(struct tenon_state *state, const struct tenon_request *request)
{
    const struct terms *terms = state->terms;
    bool dries = terms->dry.multiplier > 0;

    if (terms->repetition == 1 && !dries)
        return true;

    state->n_prompt = request->n_prompt;
    if (!stack_push(&state->tokens, request->prompt, request->n_prompt, sizeof(uint32_t)))
        return false;

    /* The prompt is never wound back, so only its last break counts. */
    for (uint32_t n = request->n_prompt; dries && n > 0; n--) {
        if (request->n_prompt - n >= terms->dry.last_n)
            break;
        if (dry_breaks(&terms->dry, state->strategy->vocabulary, request->prompt, n))
            return stack_push(&state->breaks, &n, 1, sizeof n);
    }
    return true;
}

static int32_t read_terms(struct tenon_strategy *strategy, const char *const *values,
                          struct terms **terms, struct tenon_error *err)
{
    const char *texts[N_TERMS];

    for (size_t i = 0; i < N_TERMS; i++)
        texts[i] = values[i] ? values[i] : strategy->defaults[i];

    /* Under either name, a request replaces the default under both. */
    if (values[TERM_REPETITION] || values[TERM_REPEAT]) {
        texts[TERM_REPETITION] = values[TERM_REPETITION];
        texts[TERM_REPEAT] = values[TERM_REPEAT];
    }
    return terms_new(texts, strategy->vocabulary->n_tokens, &strategy->scratch, terms, err);
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **out, uint32_t *needs, struct tenon_error *err)
{
    struct terms *terms;
    int32_t status = read_terms(strategy, request->values, &terms, err);

    if (status != TENON_OK || !terms)
        return status;

    struct tenon_state *state = calloc(1, sizeof *state);
    if (!state) {
        terms_unref(terms);
        return fail_memory(err);
    }

    state->strategy = strategy;
    state->terms = terms;
    if (!take_prompt(state, request)) {
        end(state);
        return fail_memory(err);
    }

    *needs = terms->repetition != 1 || terms->top_n_sigma > 0 ? TENON_NEEDS_LOGITS : 0;
    *out = state;
    return TENON_OK;
}

/* How often each token occurs from a position on. */
static const struct tally *count_from(const struct tenon_state *state, uint32_t first)
{
    struct tally *counts = &state->strategy->scratch;
    const uint32_t *tokens = state->tokens.items;

    tally_reset(counts);
    for (uint32_t i = first; i < state->tokens.len; i++)
        *tally_at(counts, tokens[i]) += 1;
    return counts;
}

static void add_biases(const struct terms *terms, struct tally *edit)
{
    const struct bias *biases = terms->biases.items;

    for (uint32_t i = 0; i < terms->biases.len; i++)
        *tally_at(edit, biases[i].token) += biases[i].amount;
}

static void add_presence_and_frequency(const struct tenon_state *state, struct tally *edit)
{
    const struct terms *terms = state->terms;

    if (terms->presence == 0 && terms->frequency == 0)
        return;

    const struct tally *counts = count_from(state, state->n_prompt);
    for (uint32_t i = 0; i < counts->len; i++)
        *tally_at(edit, counts->tokens[i]) -=
            counts->values[i] * terms->frequency + terms->presence;
}

static bool add_dry(const struct tenon_state *state, struct tally *edit)
{
    struct tally *penalties = &state->strategy->scratch;
    const uint32_t *breaks = state->breaks.items;
    uint32_t last_break = state->breaks.len > 0 ? breaks[state->breaks.len - 1] : 0;

    if (state->terms->dry.multiplier == 0)
        return true;

    tally_reset(penalties);
    if (!dry_penalize(&state->terms->dry, state->strategy->vocabulary, state->tokens.items,
                      state->tokens.len, state->tokens.len - last_break, penalties))
        return false;

    for (uint32_t i = 0; i < penalties->len; i++)
        *tally_at(edit, penalties->tokens[i]) -= penalties->values[i];
    return true;
}

static void scale_repeated(const struct tenon_state *state, float *logits)
{
    const struct terms *terms = state->terms;
    uint32_t len = state->tokens.len;
    const struct tally *seen =
        count_from(state, len > terms->repetition_last_n ? len - terms->repetition_last_n : 0);

    for (uint32_t i = 0; i < seen->len; i++) {
        float *logit = &logits[seen->tokens[i]];

        *logit = *logit < 0 ? *logit * terms->repetition : *logit / terms->repetition;
    }
}

static bool is_candidate(const float *logits, const uint32_t *allowed, uint32_t token)
{
    return logits[token] != -INFINITY && (!allowed || allowed[token / 32] >> token % 32 & 1);
}

static void keep_top_n_sigma(const struct terms *terms, float *logits, uint32_t n_tokens)
{
    double max = -INFINITY;
    double sum = 0;
    double squares = 0;
    uint32_t n = 0;

    for (uint32_t token = 0; token < n_tokens; token++) {
        if (is_candidate(logits, terms->allowed, token)) {
            max = logits[token] > max ? logits[token] : max;
            sum += logits[token];
            squares += (double)logits[token] * logits[token];
            n++;
        }
    }
    if (n == 0)
        return;

    double variance = fmax(squares / n - sum / n * (sum / n), 0);
    double least = max - terms->top_n_sigma * sqrt(variance);

    for (uint32_t token = 0; token < n_tokens; token++)
        logits[token] -= logits[token] < least ? DEMOTION : 0;
}

static void move_to_row(struct tally *edit, float *logits)
{
    for (uint32_t i = 0; i < edit->len; i++)
        logits[edit->tokens[i]] += edit->values[i];
    tally_reset(edit);
}

/* The steps that read the row must see the steps before them, which otherwise stay sparse. */
static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    const struct terms *terms = state->terms;
    struct tally *sparse = &state->strategy->edit;

    tally_reset(sparse);
    add_biases(terms, sparse);

    if (terms->repetition != 1) {
        move_to_row(sparse, logits);
        scale_repeated(state, logits);
    }

    add_presence_and_frequency(state, sparse);
    if (!add_dry(state, sparse))
        return fail_memory(err);

    if (terms->top_n_sigma > 0) {
        move_to_row(sparse, logits);
        keep_top_n_sigma(terms, logits, state->strategy->vocabulary->n_tokens);
    }

    edit->n_biases = sparse->len;
    edit->biased = sparse->tokens;
    edit->biases = sparse->values;
    edit->allowed = terms->allowed;
    return TENON_OK;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    const struct dry *dry = &state->terms->dry;
    struct stack *tokens = &state->tokens;

    (void)logprob, (void)verdict;
    if (!stack_push(tokens, &token, 1, sizeof token))
        return fail_memory(err);

    if (dry->multiplier > 0 &&
        dry_breaks(dry, state->strategy->vocabulary, tokens->items, tokens->len) &&
        !stack_push(&state->breaks, &tokens->len, 1, sizeof tokens->len))
        return fail_memory(err);
    return TENON_OK;
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    const uint32_t *breaks = state->breaks.items;

    state->tokens.len -= n_tokens;
    while (state->breaks.len > 0 && breaks[state->breaks.len - 1] > state->tokens.len)
        state->breaks.len--;
}

static int32_t clone_state(const struct tenon_state *state, struct tenon_state **out,
                           struct tenon_error *err)
{
    struct tenon_state *copy = calloc(1, sizeof *copy);

    if (!copy)
        return fail_memory(err);

    copy->strategy = state->strategy;
    copy->terms = state->terms;
    copy->terms->n_holders++;
    copy->n_prompt = state->n_prompt;

    if (!stack_copy(&copy->tokens, &state->tokens, sizeof(uint32_t)) ||
        !stack_copy(&copy->breaks, &state->breaks, sizeof(uint32_t))) {
        end(copy);
        return fail_memory(err);
    }
    *out = copy;
    return TENON_OK;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const struct tenon_processor table = {
        .size = TENON_PROCESSOR_SIZE,
        .fields = TERM_NAMES,
        .open = open_strategy,
        .close = close_strategy,
        .begin = begin,
        .end = end,
        .adjust = adjust,
        .accept = accept,
        .wind_back = wind_back,
        .clone = clone_state,
    };

    return offer_to(host, "penalties", TENON_KIND_LOGIT_PROCESSOR, &table, NULL, err);
}
