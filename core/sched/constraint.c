#include "sched/constraint.h"

#include "sched/state.h"

#include <string.h>
#include <sys/param.h>

enum phase {
    MAY_THINK, /* the content, unless the next token is the think-start */
    THINKING,
    JUST_THOUGHT, /* the content, after the one token of line breaks that templates put there */
    CONTENT,
};

static enum phase phase_of(const struct request *request, const struct constraint *constraint)
{
    if (constraint->content_at != TOKEN_NONE)
        return CONTENT;
    if (constraint->think_end_at != TOKEN_NONE)
        return constraint->n_tokens == constraint->think_end_at + 1 ? JUST_THOUGHT : CONTENT;
    if (request->params.thinking == THINKING_ON || constraint->opened_thinking)
        return THINKING;
    return request->params.thinking == THINKING_MAYBE && constraint->n_tokens == 0 ? MAY_THINK
                                                                                   : CONTENT;
}

int constraint_begin(struct constraint *constraint, const struct rules *rules,
                     struct tenon_error *err)
{
    *constraint = (struct constraint){.think_end_at = TOKEN_NONE, .content_at = TOKEN_NONE};
    if (!rules || !rules->grammar)
        return TENON_OK;

    if (STRATEGY_CALL(rules->grammar, err,
                      grammar.begin(rules->compiled, &constraint->state, err)) != TENON_OK)
        return strategy_blame(rules->grammar, err);

    constraint->grammar = rules->grammar;
    return TENON_OK;
}

int constraint_clone(struct constraint *copy, const struct constraint *constraint,
                     struct tenon_error *err)
{
    const struct strategy *plugin = constraint->grammar;

    *copy = *constraint;
    if (!plugin ||
        STRATEGY_CALL(plugin, err, grammar.clone(constraint->state, &copy->state, err)) == TENON_OK)
        return TENON_OK;

    copy->grammar = NULL;
    return strategy_blame(plugin, err);
}

void constraint_end(struct constraint *constraint)
{
    if (constraint->grammar)
        STRATEGY_DO(constraint->grammar, constraint->grammar->grammar.end(constraint->state));
    constraint->grammar = NULL;
}

static bool is_whole(const struct constraint *constraint)
{
    int32_t can_stop;

    STRATEGY_DO(constraint->grammar,
                can_stop = constraint->grammar->grammar.can_stop(constraint->state));
    return can_stop != 0;
}

bool constraint_is_ended_by(const struct sched *sched, const struct request *request,
                            const struct constraint *constraint, uint32_t token)
{
    return constraint->grammar && tokens_contain(&sched->settings.vocabulary->end_tokens, token) &&
           phase_of(request, constraint) != THINKING && is_whole(constraint);
}

static void put_all(uint32_t *mask, uint32_t n_vocab, const struct tokens *tokens, bool allowed)
{
    for (size_t i = 0; i < tokens->len; i++) {
        if (tokens->ids[i] < n_vocab)
            mask_put(mask, tokens->ids[i], allowed);
    }
}

int constraint_fill(const struct sched *sched, const struct request *request,
                    const struct constraint *constraint, uint32_t *allowed, struct tenon_error *err)
{
    const struct strategy *plugin = constraint->grammar;
    uint32_t n_vocab = sched->settings.n_vocab;
    enum phase phase = phase_of(request, constraint);
    bool can_stop = is_whole(constraint);

    if (phase == THINKING)
        memset(allowed, 0xFF, TENON_MASK_WORDS(n_vocab) * sizeof *allowed);
    else if (STRATEGY_CALL(plugin, err, grammar.fill_mask(constraint->state, allowed, err)) !=
             TENON_OK)
        return strategy_blame(plugin, err);

    if (!can_stop && mask_is_empty(allowed, n_vocab))
        return fail(err, TENON_EINTERNAL,
                    "the %s plugin allows no token here, and cannot stop either", plugin->name);

    put_all(allowed, n_vocab, &request->ending,
            can_stop && constraint->n_tokens >= request->params.min_tokens);

    /* A text that cannot go on ends, whatever min_tokens and ignore_eos say. */
    if (mask_is_empty(allowed, n_vocab)) {
        if (!can_stop)
            return fail(err, TENON_EINVAL,
                        "no token is left at position %u of the output: all that the grammar "
                        "allows would end it too soon, as `stop_token_ids` do",
                        constraint->n_tokens);
        put_all(allowed, n_vocab, &request->ending, true);
        put_all(allowed, n_vocab, &sched->settings.vocabulary->end_tokens, true);
    }

    if (phase == MAY_THINK)
        mask_put(allowed, sched->settings.strategies->lexicon.think_start, true);
    if (phase == JUST_THOUGHT)
        put_all(allowed, n_vocab, &sched->line_breaks, true);
    return TENON_OK;
}

/* Whether the token goes by without the grammar. */
static bool passes(const struct sched *sched, const struct request *request,
                   struct constraint *constraint, enum phase phase, uint32_t token)
{
    const struct tenon_vocabulary *lexicon = &sched->settings.strategies->lexicon;

    switch (phase) {
    case MAY_THINK:
        constraint->opened_thinking = token == lexicon->think_start;
        return constraint->opened_thinking;
    case THINKING:
        if (token == lexicon->think_end)
            constraint->think_end_at = constraint->n_tokens;
        return token == lexicon->think_end ||
               !tokens_contain(&request->params.content_tokens, token);
    case JUST_THOUGHT:
        return tokens_contain(&sched->line_breaks, token);
    default:
        return false;
    }
}

enum constraint_step constraint_take(const struct sched *sched, const struct request *request,
                                     struct constraint *constraint, uint32_t token,
                                     struct tenon_error *err)
{
    const struct strategy *plugin = constraint->grammar;
    enum phase phase = phase_of(request, constraint);

    if (plugin && !passes(sched, request, constraint, phase, token)) {
        int status = STRATEGY_CALL(plugin, err, grammar.consume(constraint->state, token, err));

        if (status != TENON_OK && status != TENON_EINVAL) {
            strategy_blame(plugin, err);
            return CONSTRAINT_FAILED;
        }

        /* A token that might have begun the content, and cannot, is just more thinking. */
        if (status == TENON_EINVAL && phase != THINKING)
            return CONSTRAINT_REFUSED;
        if (status == TENON_OK)
            constraint->content_at = MIN(constraint->content_at, constraint->n_tokens);
    }

    constraint->n_tokens++;
    return CONSTRAINT_TAKEN;
}

void constraint_wind_back(struct constraint *constraint, uint32_t n_tokens)
{
    const struct strategy *plugin = constraint->grammar;
    uint32_t n_left = constraint->n_tokens - n_tokens;

    if (n_tokens > 0 && constraint->content_at != TOKEN_NONE) {
        uint32_t n_consumed = constraint->n_tokens - MAX(n_left, constraint->content_at);

        STRATEGY_DO(plugin, plugin->grammar.wind_back(constraint->state, n_consumed));
    }

    constraint->n_tokens = n_left;
    constraint->opened_thinking &= n_left > 0;
    if (constraint->think_end_at >= n_left)
        constraint->think_end_at = TOKEN_NONE;
    if (constraint->content_at >= n_left)
        constraint->content_at = TOKEN_NONE;
}

uint32_t constraint_try(const struct sched *sched, const struct request *request,
                        struct constraint *constraint, const uint32_t *tokens, uint32_t n_tokens)
{
    struct tenon_error ignored = ERROR_INIT;
    uint32_t n = 0;

    while (n < n_tokens &&
           constraint_take(sched, request, constraint, tokens[n], &ignored) == CONSTRAINT_TAKEN)
        n++;
    constraint_wind_back(constraint, n);
    return n;
}

uint32_t constraint_forced(const struct request *request, const struct constraint *constraint,
                           uint32_t *tokens, uint32_t max_tokens)
{
    const struct strategy *plugin = constraint->grammar;
    uint32_t n = 0;

    if (plugin && plugin->grammar.forced_tokens && phase_of(request, constraint) == CONTENT)
        STRATEGY_DO(plugin,
                    n = plugin->grammar.forced_tokens(constraint->state, tokens, max_tokens));
    return MIN(n, max_tokens);
}
