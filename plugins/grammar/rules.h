/* rules.h: a compiled constraint, and the states of the sequences that follow it. */
#ifndef GRAMMAR_RULES_H
#define GRAMMAR_RULES_H

#include "grammar/match/machine.h"
#include "grammar/match/slices.h"

#include <tenon/grammar.h>

/* Read-only once it is open. */
struct tenon_strategy {
    struct slices slices;
    uint32_t max_indent;
    uint32_t max_compile_steps;
    uint32_t max_mask_steps;
    uint32_t cache_mib;
};

struct tenon_rules {
    const struct tenon_strategy *strategy;
    struct work work;
    struct exprs exprs;
    struct syntax syntax;
    struct machine machine;

    uint32_t n_compiled_exprs;
    uint32_t n_states;
    uint32_t start;
    uint64_t era; /* it rises each time that the machine is emptied */
};

int32_t rules_compile(struct tenon_strategy *strategy, const char *const *values,
                      struct tenon_rules **out, struct tenon_error *err);
void rules_free(struct tenon_rules *rules);

/* What the machine has learned, in bytes. */
size_t rules_cache_bytes(const struct tenon_rules *rules);

/* Empties the machine. Its states are void, and `start` is STATE_DEAD until it is started again. */
void rules_forget(struct tenon_rules *rules);

int32_t state_begin(struct tenon_rules *rules, struct tenon_state **out, struct tenon_error *err);
void state_end(struct tenon_state *state);
int32_t state_fill_mask(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err);
int32_t state_consume(struct tenon_state *state, uint32_t token, struct tenon_error *err);
void state_wind_back(struct tenon_state *state, uint32_t n_tokens);
int32_t state_clone(const struct tenon_state *state, struct tenon_state **out,
                    struct tenon_error *err);
int32_t state_can_stop(struct tenon_state *state);
uint32_t state_forced_tokens(struct tenon_state *state, uint32_t *tokens, uint32_t max_tokens);

#endif
