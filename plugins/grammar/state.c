/* state.c: one sequence's way through the machine that its rules share.
 *
 * A machine that has grown large is emptied. Each state then finds its way again from its tokens.
 */
#include "grammar/match/forced.h"
#include "grammar/match/mask.h"
#include "grammar/rules.h"

#include <stdlib.h>
#include <string.h>

/* A sequence may take the machine to this many times the size at which a new one empties it. */
enum { MAX_GROWTH = 16 };

struct stop {
    uint32_t state; /* of the machine, in this state's era */
    bool is_whole;
};

struct tenon_state {
    struct tenon_rules *rules;
    uint64_t era;
    id_vector tokens;
    VECTOR(struct stop) stops; /* before each token, and after the last */
};

struct call {
    struct tenon_state *state;
    void (*act)(struct call *call, struct machine *machine, uint32_t at);
    const struct slices *slices;
    uint32_t *words; /* a mask, or tokens */
    uint32_t value;  /* a token, or a count of them */
};

static size_t cache_limit(const struct tenon_rules *rules)
{
    return (size_t)rules->strategy->cache_mib << 20;
}

static void retrace(struct tenon_state *state)
{
    struct tenon_rules *rules = state->rules;

    if (rules->start == STATE_DEAD)
        rules->start = machine_start(&rules->machine);
    if (state->stops.len == 0)
        PUSH(&rules->work, state->stops, {0, machine_can_stop(&rules->machine, rules->start)});

    state->stops.at[0].state = rules->start;
    for (uint32_t i = 0; i < state->tokens.len; i++) {
        state->stops.at[i + 1].state = mask_follow(&rules->machine, &rules->strategy->slices,
                                                   state->stops.at[i].state, state->tokens.at[i]);
        rules->work.steps_left = rules->strategy->max_mask_steps;
    }
    state->era = rules->era;
}

static void perform(void *context)
{
    struct call *call = context;
    struct tenon_state *state = call->state;
    struct tenon_rules *rules = state->rules;

    if (state->era != rules->era || state->stops.len == 0)
        retrace(state);
    if (rules_cache_bytes(rules) > MAX_GROWTH * cache_limit(rules))
        work_fail(&rules->work, TENON_ELIMIT,
                  "the constraint is too complex: it passed the limit on memory");

    if (call->act)
        call->act(call, &rules->machine, state->stops.at[state->tokens.len].state);
}

static int32_t run(struct call *call, struct tenon_error *err)
{
    struct tenon_rules *rules = call->state->rules;

    call->slices = &rules->strategy->slices;
    int32_t status = work_run(&rules->work, rules->strategy->max_mask_steps, perform, call, err);

    if (status != TENON_OK)
        machine_recover(&rules->machine);
    if (status != TENON_OK && rules_cache_bytes(rules) > cache_limit(rules))
        rules_forget(rules);
    return status;
}

int32_t state_begin(struct tenon_rules *rules, struct tenon_state **out, struct tenon_error *err)
{
    struct tenon_state *state = calloc(1, sizeof *state);

    if (!state)
        return fail_memory(err);
    if (rules_cache_bytes(rules) > cache_limit(rules))
        rules_forget(rules);

    state->rules = rules;
    rules->n_states++;
    int32_t status = run(&(struct call){.state = state}, err);

    if (status == TENON_OK)
        *out = state;
    else
        state_end(state);
    return status;
}

void state_end(struct tenon_state *state)
{
    struct tenon_rules *rules = state->rules;

    /* The host keeps rules that are not in use. */
    if (--rules->n_states == 0 && rules_cache_bytes(rules) > cache_limit(rules))
        rules_forget(rules);

    free(state->tokens.at);
    free(state->stops.at);
    free(state);
}

static void fill(struct call *call, struct machine *machine, uint32_t at)
{
    mask_fill(machine, call->slices, at, call->words);
}

int32_t state_fill_mask(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err)
{
    return run(&(struct call){.state = state, .act = fill, .words = allowed}, err);
}

static void consume(struct call *call, struct machine *machine, uint32_t at)
{
    struct tenon_state *state = call->state;
    uint32_t next = mask_follow(machine, call->slices, at, call->value);

    if (next != STATE_DEAD) {
        RESERVE(machine->work, state->stops, 1);
        PUSH(machine->work, state->tokens, call->value);
        PUSH(machine->work, state->stops, {next, machine_can_stop(machine, next)});
    }
}

int32_t state_consume(struct tenon_state *state, uint32_t token, struct tenon_error *err)
{
    uint32_t n_before = state->tokens.len;
    int32_t status = run(&(struct call){.state = state, .act = consume, .value = token}, err);

    if (status == TENON_OK && state->tokens.len == n_before)
        return fail(err, TENON_EINVAL, "the constraint does not allow token %u here", token);
    return status;
}

void state_wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    state->tokens.len -= n_tokens;
    state->stops.len -= n_tokens;
}

int32_t state_clone(const struct tenon_state *state, struct tenon_state **out,
                    struct tenon_error *err)
{
    struct tenon_state *copy = malloc(sizeof *copy);
    uint32_t room = state->stops.len;

    if (!copy)
        return fail_memory(err);

    *copy = *state;
    copy->rules->n_states++;
    copy->tokens.capacity = copy->stops.capacity = room;
    copy->tokens.at = malloc(room * sizeof *copy->tokens.at);
    copy->stops.at = malloc(room * sizeof *copy->stops.at);
    if (!copy->tokens.at || !copy->stops.at) {
        state_end(copy);
        return fail_memory(err);
    }

    if (state->tokens.len > 0)
        memcpy(copy->tokens.at, state->tokens.at, state->tokens.len * sizeof *copy->tokens.at);
    memcpy(copy->stops.at, state->stops.at, room * sizeof *copy->stops.at);
    *out = copy;
    return TENON_OK;
}

int32_t state_can_stop(struct tenon_state *state)
{
    return state->stops.at[state->tokens.len].is_whole;
}

static void force(struct call *call, struct machine *machine, uint32_t at)
{
    call->value =
        forced_find(machine, call->slices, at, &call->state->tokens, call->words, call->value);
}

uint32_t state_forced_tokens(struct tenon_state *state, uint32_t *tokens, uint32_t max_tokens)
{
    struct call call = {.state = state, .act = force, .words = tokens, .value = max_tokens};
    struct tenon_error ignored;

    return run(&call, &ignored) == TENON_OK ? call.value : 0;
}
