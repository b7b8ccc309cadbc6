/* constraint.h: one sequence's grammar, which leaves thinking free and says when output may end. */
#ifndef SCHED_CONSTRAINT_H
#define SCHED_CONSTRAINT_H

#include "sched/rules.h"

struct request;
struct sched;

/* Positions count in the output, and are TOKEN_NONE until they are reached. */
struct constraint {
    const struct strategy *grammar; /* NULL if there is none */
    struct tenon_state *state;
    uint32_t n_tokens;
    bool opened_thinking; /* with its first token */
    uint32_t think_end_at;
    uint32_t content_at; /* the grammar has consumed every token from there on */
};

enum constraint_step {
    CONSTRAINT_TAKEN,
    CONSTRAINT_REFUSED,
    CONSTRAINT_FAILED,
};

int constraint_begin(struct constraint *constraint, const struct rules *rules,
                     struct tenon_error *err);
int constraint_clone(struct constraint *copy, const struct constraint *constraint,
                     struct tenon_error *err);
void constraint_end(struct constraint *constraint);

/* Writes the mask for the next pick, with the tokens that end the output in it where they may be.
 */
int constraint_fill(const struct sched *sched, const struct request *request,
                    const struct constraint *constraint, uint32_t *allowed,
                    struct tenon_error *err);

/* Unless the token is taken, the constraint is as it was. */
enum constraint_step constraint_take(const struct sched *sched, const struct request *request,
                                     struct constraint *constraint, uint32_t token,
                                     struct tenon_error *err);
void constraint_wind_back(struct constraint *constraint, uint32_t n_tokens);

/* Under ignore_eos too, the model's end token ends a text that cannot go on. */
bool constraint_is_ended_by(const struct sched *sched, const struct request *request,
                            const struct constraint *constraint, uint32_t token);

/* How many of these, from the first on, it would take. */
uint32_t constraint_try(const struct sched *sched, const struct request *request,
                        struct constraint *constraint, const uint32_t *tokens, uint32_t n_tokens);

/* Guesses at the tokens of text that has to come next, and returns how many. */
uint32_t constraint_forced(const struct request *request, const struct constraint *constraint,
                           uint32_t *tokens, uint32_t max_tokens);

#endif
