/* sequence.h: one sequence's tokens, and what each row of logits does to them.
 *
 * The row at position p gives the logits for the token at p + 1.
 */
#ifndef SCHED_SEQUENCE_H
#define SCHED_SEQUENCE_H

#include "sched/kv.h"
#include "sched/message.h"
#include "sched/pick.h"
#include "text/vocabulary.h"

#include <sys/queue.h>

struct sequence {
    TAILQ_ENTRY(sequence) link;
    struct submit request; /* its tokens are all that are known so far */
    uint32_t n_computed;   /* how many of them are in its pages */
    uint32_t next_wanted;  /* the first position whose logits are still needed */
    struct kv_table table;

    struct tokens ending; /* the tokens that end it */
    struct stop_matcher *stops;
    const struct vocabulary *vocabulary;
};

/* Takes what the submit holds, unless memory runs out and it returns NULL. */
struct sequence *sequence_take(struct submit *submit, const struct vocabulary *vocabulary,
                               const struct kv_pool *pool);
void sequence_free(struct sequence *sequence);

static inline uint32_t sequence_n_known(const struct sequence *sequence)
{
    return (uint32_t)sequence->request.tokens.len;
}

/* Uses the row at next_wanted, to score a prompt token or to pick the next token, and emits one
 * output. Returns false if the sequence has ended. */
bool sequence_advance(struct sequence *sequence, struct picker *picker, const float *logits,
                      const struct output_sink *sink);

/* Emits the last output of a request that ends in an error. */
void sequence_emit_error(const struct submit *request, const struct tenon_error *err,
                         const struct output_sink *sink);

#endif
