/* picks.h: a backend feature that picks tokens on the device, so that rows of logits stay there.
 *
 * The arithmetic is fixed, so that a device picks the very token that the host would. All of it is
 * in float32, rounded to nearest, with no fused multiply-add. e(x) is the function below.
 *
 *  1. Each bias is added to its logit, and each token outside the mask gets -INFINITY. If the row
 *     then has a NaN, or its largest value `max` is not finite, it has no pick.
 *  2. Tokens rank by logit, with -0 equal to 0, and then by lowest id. A greedy pick is the first.
 *  3. Otherwise a token's weight is the integer part of 2^30 * e((logit - max) * scale), and those
 *     of weight 0 are dropped. top_k keeps the first k. top_p keeps the fewest of those, and at
 *     least one, whose weights reach ceil(top_p * their sum), a product of doubles. Last, weights
 *     below min_weight are dropped.
 *  4. `random` modulo the sum of the kept weights selects a token, by walking them in order of id.
 *
 * The sums are of integers, so their order does not matter.
 *
 * e(x) is 0 unless x > -80. Then, with k = x * 1.44269504 rounded to an integer, ties to even,
 * and r = (x - k * 0x1.63p-1) - k * -2.12194440e-4, it is 2^k times the polynomial
 * (((((r * (1/720) + 1/120) * r + 1/24) * r + 1/6) * r + 1/2) * r + 1) * r + 1.
 */
#ifndef TENON_PICKS_H
#define TENON_PICKS_H

#include <tenon/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_PICKS_ID "tenon.picks/1"

/* It will not rise under this feature id, so a backend may size its buffers by it. */
#define TENON_MAX_TOP 20

/* In a batch's tokens, this plus i stands for the token drawn for wanted row i of the batch that
 * was submitted just before, which need not have ended. If that row had no pick, it is token 0. */
#define TENON_PICKED_TOKEN UINT32_C(0x80000000)

enum tenon_pick_work {
    TENON_PICK_DRAW = 1,
    TENON_PICK_SCORE = 2, /* of the raw logits, with no bias or mask */
    TENON_PICK_ROW = 4,   /* the raw logits themselves */
};

/* What is wanted of one row of a program's first output. */
struct tenon_pick {
    uint32_t size;
    uint32_t work; /* of enum tenon_pick_work */

    /* For the draw. */
    uint64_t random;
    float scale;             /* 1 / temperature, or 0 for a greedy pick */
    float top_p;             /* 1 keeps all */
    uint32_t top_k;          /* 0 keeps all */
    uint32_t min_weight;     /* at most 2^30 */
    const uint32_t *allowed; /* a mask, or NULL */
    const uint32_t *biased;  /* [n_biases] tokens, all different */
    const float *biases;     /* [n_biases] */
    uint32_t n_biases;       /* over a whole batch, at most the row's width */

    /* For the score. */
    uint32_t token; /* to score, if none is drawn */
    uint32_t n_top; /* up to TENON_MAX_TOP */
};
#define TENON_PICK_SIZE TENON_SIZE(struct tenon_pick, n_top)

/* The backend's, as the result is. Only the fields for the work that was asked for are read. */
struct tenon_picked {
    uint32_t size;
    uint32_t token; /* drawn or scored; TENON_NO_TOKEN if either could not be done */

    /* The score. A token's logprob is logit - max - log(total / 2^40). */
    float logit;
    float max;
    uint64_t total;          /* over the row, of the integer part of 2^40 * e(logit - max) */
    const uint32_t *top;     /* [n_top] tokens, in order of rank */
    const float *top_logits; /* [n_top] */

    const float *row; /* with TENON_PICK_ROW */
};
#define TENON_PICKED_SIZE TENON_SIZE(struct tenon_picked, row)

/* A backend that has this feature takes tenon_batch.picks and TENON_PICKED_TOKEN. */
struct tenon_picks {
    uint32_t size;
};
#define TENON_PICKS_SIZE TENON_SIZE(struct tenon_picks, size)

#ifdef __cplusplus
}
#endif

#endif
