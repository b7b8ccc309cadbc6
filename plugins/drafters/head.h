/* head.h: what drafters with a draft head share: feeding it the target's hidden states.
 *
 * Rows wait until a draft is asked for, or until there are too many, and then go to the head's
 * track. So a prompt is taken in while it is computed, and a sequence's memory has a bound.
 *
 * The track holds one unbroken run of the newest rows, from its own position 0. That is sound, as a
 * head knows positions only through RoPE. When rows never come, or pages run out, it starts again.
 */
#ifndef DRAFTERS_HEAD_H
#define DRAFTERS_HEAD_H

#include "batch.h"

enum {
    HEAD_MAX_WAITING = 64,
    HEAD_MAX_ROWS = 256, /* in a run */
};

_Static_assert(HEAD_MAX_WAITING + 1 + BATCH_MAX_TOKENS <= HEAD_MAX_ROWS, "any one part fits a run");

struct tenon_strategy {
    struct batch batch;
};

struct tenon_state {
    struct batch *batch;
    struct tenon_track *track;

    /* n_fed rows in the track, then n_waiting here, and then the sequence is at position `end`. */
    uint32_t n_fed;
    uint32_t n_waiting;
    uint32_t end;
    float *hidden; /* [HEAD_MAX_WAITING, input width], from the first observe() on */
    uint32_t following[HEAD_MAX_WAITING]; /* the token after each; the last comes late */
};

/* `defaults` is as batch_open() takes it. */
int32_t head_open(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary,
                  struct batch defaults, struct tenon_model_spec spec, struct tenon_strategy **out,
                  struct tenon_error *err);

/* All of struct tenon_drafter, but for open() and propose(). */
#define HEAD_CALLS                                                                                 \
    .size = TENON_DRAFTER_SIZE, .close = head_close, .begin = head_begin, .end = head_end,         \
    .taps = head_taps, .observe = head_observe

void head_close(struct tenon_strategy *strategy);
int32_t head_begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                   struct tenon_state **out, struct tenon_error *err);
void head_end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens);
uint32_t head_taps(struct tenon_strategy *strategy, const uint32_t **layers);
void head_observe(struct tenon_state *state, const struct tenon_hidden *hidden);

/* Cuts a state back to the rows before the draft's newest token, and reserves them and n_own more.
 * False if there is no such row, or no room. */
bool head_prepare(const struct tenon_draft *draft, uint32_t n_own);

/* Adds a part: the rows that wait, and then n_own for the caller to fill. Returns the first of
 * those. */
uint32_t head_add_part(struct tenon_state *state, struct tenon_draft *draft, uint32_t n_own,
                       uint32_t n_wanted);

#endif
