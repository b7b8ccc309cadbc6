/* walk.h: takes a processor's or a grammar's state through an output, as the host would.
 *
 * A plain walk is recorded, with a digest of every answer. It is then walked again while something
 * is done to the state that must make no difference, and the answers are compared.
 */
#ifndef VERIFY_WALK_H
#define VERIFY_WALK_H

#include "base/digest.h"
#include "sched/edit.h"
#include "verify/subject.h"

/* What the states of one request share. */
struct route {
    struct subject *subject;
    const struct trial *trial;
    uint32_t seed;

    uint32_t *allowed; /* a fenced mask, where look() leaves the tokens worth picking */
    uint32_t *spare;   /* another, for its own use */
    const float *raw;  /* logits, [n_tokens + MAX_OUTPUT] */
    float *row;        /* fenced, [n_tokens] */

    uint32_t needs;            /* a processor's */
    struct tenon_rules *rules; /* a grammar's, which the walk frees */
};

/* Each checks the answer that it gets. */
struct gait {
    int (*begin)(struct route *route, struct tenon_state **state, struct tenon_error *err);
    int (*look)(struct route *route, struct tenon_state *state, uint32_t position,
                struct digest *answer, struct tenon_error *err);
    int (*step)(struct route *route, struct tenon_state *state, uint32_t token, float logprob,
                struct tenon_verdict *verdict, struct tenon_error *err);
};

extern const struct gait PROCESSOR_GAIT;
extern const struct gait GRAMMAR_GAIT;

/* The first allowed token from `from` on, going round; or TENON_NO_TOKEN. */
uint32_t next_allowed(const uint32_t *mask, uint32_t n_tokens, uint32_t from);

/* The checks. */
int walk_plainly(struct subject *subject, struct tenon_error *err);
int walk_beside_another(struct subject *subject, struct tenon_error *err);
int walk_looking_more_or_less(struct subject *subject, struct tenon_error *err);
int walk_winding_back(struct subject *subject, struct tenon_error *err);
int walk_cloning(struct subject *subject, struct tenon_error *err);
int walk_rebuilding(struct subject *subject, struct tenon_error *err);
int walk_with_later_host(struct subject *subject, struct tenon_error *err);

#endif
