/* pick.h: from a row of logits to a token, and to its logprobs.
 *
 * The draw is defined so that any code which finds the same candidates picks the same token:
 *  1. A token's weight is the integer part of 2^30 * exp((logit - max) / temperature).
 *  2. Tokens rank by logit, then by lowest id. top_k keeps the first k. top_p keeps the fewest of
 * those whose weights reach that share of their sum. min_p keeps weights of at least min_p * 2^30.
 *  3. A number below the sum of the kept weights comes from (seed, choice, output position). It
 * selects a token by walking the kept ones in order of id. The sums are of integers, so their order
 * does not matter.
 */
#ifndef SCHED_PICK_H
#define SCHED_PICK_H

#include "sched/params.h"

/* Scratch space for rows of one width. */
struct picker;

struct picker *picker_new(uint32_t n_vocab);
void picker_free(struct picker *picker);

/* Each is false for a row with a NaN or an infinite maximum. */

/* Never picks one of the banned tokens. */
bool pick_token(struct picker *picker, const float *logits, const struct sampling *sampling,
                uint32_t position, const struct tokens *banned, uint32_t *id);

/* Fills in the logprob of token->id, and the n_top likeliest tokens. */
bool pick_score(struct picker *picker, const float *logits, uint32_t n_top,
                struct scored_token *token);

/* The n likeliest tokens that are possible and not banned, with their raw logprobs, the best first.
 * Returns how many there are, and 0 for a row that cannot be used. `banned` may be NULL. */
uint32_t pick_top(struct picker *picker, const float *logits, const struct tokens *banned,
                  uint32_t n, struct candidate *top);

/* The same for what the latest pick_token() drew from, with the logprobs of that draw. */
uint32_t pick_last_draw(const struct picker *picker, uint32_t n, struct candidate *top);

#endif
