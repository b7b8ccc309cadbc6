/* outbox.h: a request's tokens on their way out, and those that a verdict takes back.
 *
 * A token is sent once no processor could roll it back. With it goes its trail: what a later
 * attempt needs, beside the tokens, to bring the processors to where they are.
 */
#ifndef SCHED_OUTBOX_H
#define SCHED_OUTBOX_H

#include "sched/steering.h"

struct sequence;

/* A zeroed one is empty. */
struct outbox {
    uint32_t n_sent;
    struct scored_token *held; /* the tokens of output after those */
    size_t n_held;
    size_t capacity;

    struct tokens notes; /* the trail of the rollbacks whose tokens are not yet sent */
    struct tokens trail; /* of the token being sent */
    uint32_t n_rollbacks;
};

void outbox_clear(struct outbox *outbox);

/* Takes the sequence's newest token, and sends all but those that the ruling leaves open. */
int outbox_put(struct sched *sched, struct request *request, const struct scored_token *token,
               const struct ruling *ruling, struct tenon_error *err);

/* In place of outbox_put(), for a token that was ruled to be taken back, with others before it. */
int outbox_roll_back(struct sched *sched, struct sequence *sequence, const struct ruling *ruling,
                     struct tenon_error *err);

/* Takes a fresh steering through the output of earlier attempts, whose verdicts are in the trail.
 */
int outbox_replay(const struct sched *sched, struct sequence *sequence, const struct tokens *trail,
                  struct tenon_error *err);

#endif
