#include "plugins.h"

#include "../unit/random.h"

#include <stdlib.h>
#include <string.h>

struct tenon_state {
    uint32_t tokens[CONTEXT];
    float logprobs[CONTEXT];
    uint32_t n_tokens;

    struct nudge nudge;
    uint32_t biased;
    float bias;

    uint32_t length;
    const uint32_t *answer;
};

static struct fake_plugins *self;

static void expect(bool condition, const char *fault)
{
    self->fault = condition ? self->fault : fault;
}

static struct tenon_state *state_new(void)
{
    struct tenon_state *state = calloc(1, sizeof *state);

    ASSERT(state);
    self->n_states++;
    return state;
}

static void end(struct tenon_state *state)
{
    self->n_states--;
    free(state);
}

static int32_t clone_state(const struct tenon_state *state, struct tenon_state **copy,
                           struct tenon_error *err)
{
    (void)err;
    *copy = state_new();
    **copy = *state;
    return TENON_OK;
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    ASSERT(n_tokens <= state->n_tokens);
    state->n_tokens -= n_tokens;
}

static const struct nudge *nudge_of(struct tenon_state *state)
{
    state->nudge.tokens = state->tokens;
    state->nudge.logprobs = state->logprobs;
    state->nudge.n_tokens = state->n_tokens;
    return &state->nudge;
}

static int32_t begin_nudge(struct tenon_strategy *strategy, const struct tenon_request *request,
                           struct tenon_state **state, uint32_t *needs, struct tenon_error *err)
{
    (void)strategy, (void)err;
    if (request->values[0]) {
        *state = state_new();
        *needs = (*state)->nudge.needs = (uint32_t)strtol(request->values[0], NULL, 10);
    }
    return TENON_OK;
}

static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    (void)err;
    state->bias = nudge_adjust(nudge_of(state), logits, &state->biased);
    edit->n_biases = 1;
    edit->biased = &state->biased;
    edit->biases = &state->bias;
    return TENON_OK;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    (void)err;
    state->logprobs[state->n_tokens] = logprob;
    state->tokens[state->n_tokens++] = token;
    nudge_judge(nudge_of(state), verdict);
    return TENON_OK;
}

static void recall(struct tenon_state *state, uint64_t note)
{
    ASSERT(state->nudge.n_notes < MAX_NOTES);
    state->nudge.notes[state->nudge.n_notes++] = note;
}

static int32_t begin_ladder(struct tenon_rules *rules, struct tenon_state **state,
                            struct tenon_error *err)
{
    (void)err;
    *state = state_new();
    (*state)->length = *(const uint32_t *)rules;
    return TENON_OK;
}

static int32_t fill_mask(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err)
{
    (void)err;
    *allowed = 0;
    for (uint32_t id = 0; id < N_VOCAB; id++)
        *allowed |= (uint32_t)ladder_allows(state->length, state->tokens, state->n_tokens, id)
                    << id;
    return TENON_OK;
}

static int32_t consume(struct tenon_state *state, uint32_t token, struct tenon_error *err)
{
    (void)err;
    if (!ladder_allows(state->length, state->tokens, state->n_tokens, token))
        return TENON_EINVAL;

    state->tokens[state->n_tokens++] = token;
    return TENON_OK;
}

static int32_t can_stop(struct tenon_state *state)
{
    return ladder_can_stop(state->length, state->n_tokens);
}

static uint32_t forced_tokens(struct tenon_state *state, uint32_t *tokens, uint32_t max_tokens)
{
    uint32_t n = state->n_tokens % 3 == 0 ? random_below(&self->dice, max_tokens + 1) : 0;

    for (uint32_t i = 0; i < n; i++)
        tokens[i] = random_below(&self->dice, N_VOCAB);
    return n;
}

static int32_t begin_oracle(struct tenon_strategy *strategy, const struct tenon_request *request,
                            struct tenon_state **state, struct tenon_error *err)
{
    (void)strategy, (void)err;
    *state = state_new();
    (*state)->answer = self->find_answer(self->context, strtol(request->values[0], NULL, 10));
    return TENON_OK;
}

static void end_oracle(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    end(state);
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    (void)strategy, (void)err;
    *self->now_ns += self->propose_ns;
    self->n_proposals++;

    for (uint32_t d = 0; d < n_drafts; d++) {
        struct tenon_draft *draft = drafts[d];
        struct tenon_state *state = draft->state;

        expect(draft->n_unchanged <= state->n_tokens &&
                   memcmp(state->tokens, draft->tokens, draft->n_unchanged * sizeof(uint32_t)) == 0,
               "a drafter was told that changed tokens were unchanged");
        memcpy(state->tokens, draft->tokens, draft->n_tokens * sizeof(uint32_t));
        state->n_tokens = draft->n_tokens;

        draft->n_proposed = random_below(&self->dice, draft->max_proposed + 1);
        for (uint32_t i = 0; i < draft->n_proposed; i++)
            draft->proposed[i] = random_below(&self->dice, 100) < self->right_percent
                                     ? state->answer[draft->n_tokens + i]
                                     : random_below(&self->dice, N_VOCAB + 1);
    }
    return TENON_OK;
}

static void observe(struct tenon_state *state, const struct tenon_hidden *hidden)
{
    (void)state;
    for (uint32_t i = 0; i < hidden->n_rows; i++)
        expect(hidden->taps[0][i] == model_hidden(hidden->position + i, hidden->tokens[i]),
               "a drafter was shown another row's hidden state");
}

static int ref_rules(void *context, const struct params *params, struct rules **rules,
                     struct tenon_error *err)
{
    int length = steer_field(params, "ladder");
    uint32_t i = 0;

    (void)context, (void)err;
    if (length < 0)
        return TENON_OK;

    while (self->is_held[i])
        ASSERT(++i < MAX_RULES);

    self->is_held[i] = true;
    self->lengths[i] = (uint32_t)length;
    self->rules[i] = (struct rules){
        .is_done = random_below(&self->dice, 2),
        .grammar = &self->strategies.grammars.items[0],
        .compiled = (struct tenon_rules *)&self->lengths[i],
    };
    *rules = &self->rules[i];
    return TENON_OK;
}

static void unref_rules(void *context, struct rules *rules)
{
    (void)context;
    self->is_held[rules - self->rules] = false;
}

void fake_plugins_init(struct fake_plugins *plugins)
{
    static const char *const nudge[] = {"nudge", NULL};
    static const char *const ladder[] = {"ladder", NULL};
    static const char *const client[] = {"client", NULL};
    struct strategies *all = &plugins->strategies;

    self = plugins;
    plugins->source = (struct rules_source){plugins, ref_rules, unref_rules};
    all->lexicon = (struct tenon_vocabulary){.think_start = THINK_START, .think_end = THINK_END};
    all->processors.len = all->grammars.len = 1;
    all->drafters.len = plugins->right_percent > 0;

    all->processors.items[0] = (struct strategy){.name = "nudge", .path = "", .fields = nudge};
    all->processors.items[0].processor = (struct tenon_processor){
        .begin = begin_nudge,
        .end = end,
        .adjust = adjust,
        .accept = accept,
        .wind_back = wind_back,
        .clone = clone_state,
        .recall = recall,
    };

    all->grammars.items[0] = (struct strategy){.name = "ladder", .path = "", .fields = ladder};
    all->grammars.items[0].grammar = (struct tenon_grammar){
        .begin = begin_ladder,
        .end = end,
        .fill_mask = fill_mask,
        .consume = consume,
        .wind_back = wind_back,
        .clone = clone_state,
        .can_stop = can_stop,
        .forced_tokens = forced_tokens,
    };

    all->drafters.items[0] =
        (struct strategy){.name = "oracle", .path = "", .fields = client, .n_taps = 1};
    all->drafters.items[0].drafter = (struct tenon_drafter){
        .begin = begin_oracle, .end = end_oracle, .propose = propose, .observe = observe};
}

uint64_t fake_plugins_now_ns(void)
{
    return *self->now_ns;
}

bool fake_plugins_finish_compile(struct fake_plugins *plugins, struct sched *sched)
{
    for (uint32_t i = 0; i < MAX_RULES; i++) {
        if (plugins->is_held[i] && !plugins->rules[i].is_done) {
            plugins->rules[i].is_done = true;
            sched_compiled(sched, &plugins->rules[i]);
            return true;
        }
    }
    return false;
}

bool fake_plugins_are_idle(const struct fake_plugins *plugins)
{
    return plugins->n_states == 0 && !memchr(plugins->is_held, true, sizeof plugins->is_held);
}
