/* edit.h: the changes that are to be made to one row of logits before its pick.
 *
 * They stay sparse for as long as they can, so that a device can apply them, and so that a row with
 * none is never copied.
 */
#ifndef SCHED_EDIT_H
#define SCHED_EDIT_H

#include <stdbool.h>
#include <stdint.h>

struct edit {
    uint32_t n_vocab;
    const float *raw; /* or NULL, if the row is yet to be computed */
    float *row;
    bool has_row; /* a copy of raw, with the changes before those below */

    uint32_t *allowed;
    bool has_mask;

    uint32_t *biased; /* each token once, with the sum of its biases */
    float *biases;
    uint32_t n_biases;
    uint32_t *places; /* [n_vocab]: where a token is among those, if it is */
};

/* Clear it either way. */
bool edit_init(struct edit *edit, uint32_t n_vocab);
void edit_clear(struct edit *edit);

/* Starts again, with no changes. */
void edit_begin(struct edit *edit, const float *raw);

void edit_bias(struct edit *edit, uint32_t token, float bias);
void edit_mask(struct edit *edit, const uint32_t *allowed);

/* In place of all changes so far. */
void edit_force(struct edit *edit, uint32_t token);

/* Each applies the changes so far, and needs the raw row. The second may return that row itself. */
float *edit_row(struct edit *edit);
const float *edit_result(struct edit *edit);

/* Whether the changes leave no token. It needs no row. */
bool edit_bans_all(struct edit *edit);

static inline bool mask_has(const uint32_t *mask, uint32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

static inline void mask_put(uint32_t *mask, uint32_t token, bool allowed)
{
    mask[token / 32] = (mask[token / 32] & ~(1U << token % 32)) | (uint32_t)allowed << token % 32;
}

bool mask_is_empty(const uint32_t *mask, uint32_t n_vocab);

#endif
