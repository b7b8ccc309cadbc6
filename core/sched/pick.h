/* pick.h: from a row of logits to a token, and to its logprobs.
 *
 * tenon/picks.h defines the arithmetic, so that any code which follows it picks the same token. The
 * random number comes from the seed, the choice and the position in the output.
 */
#ifndef SCHED_PICK_H
#define SCHED_PICK_H

#include "sched/params.h"

#include <tenon/picks.h>

/* Scratch space for rows of one width. */
struct picker;

struct picker *picker_new(uint32_t n_vocab);
void picker_free(struct picker *picker);

/* The draw for that position of the output, with no edits. */
struct tenon_pick pick_describe(const struct sampling *sampling, uint32_t position);

/* Each is false for a row with a NaN or an infinite maximum. */

/* The row has had its edits, so those of the pick are not looked at. */
bool pick_token(struct picker *picker, const float *logits, const struct tenon_pick *pick,
                uint32_t *id);

/* Takes a device's answer. Also false for one that is out of range. */
bool pick_read(const struct picker *picker, const struct tenon_pick *pick,
               const struct tenon_picked *picked, struct scored_token *token);

/* Fills in the logprob of token->id, and the n_top likeliest tokens. */
bool pick_score(struct picker *picker, const float *logits, uint32_t n_top,
                struct scored_token *token);

/* What is taken from each raw logit to give its logprob. */
bool pick_log_total(struct picker *picker, const float *logits, double *log_total);

/* The n best tokens that are possible, the best first, each with its logit less log_total. Returns
 * how many there are, and 0 for a row that cannot be used. */
uint32_t pick_top(const struct picker *picker, const float *logits, double log_total, uint32_t n,
                  struct candidate *top);

/* The same for what the latest pick_token() drew from, with the logprobs of that draw. */
uint32_t pick_last_draw(const struct picker *picker, uint32_t n, struct candidate *top);

#endif
