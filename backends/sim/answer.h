/* answer.h: the tokens of a model that is not there.
 *
 * A row's favourite token is a function of its own token and position, so output does not depend on
 * the batch. Logits fall from there in steps so large that only a mask or a ban changes the pick,
 * whatever the temperature.
 */
#ifndef SIM_ANSWER_H
#define SIM_ANSWER_H

#include <tenon/picks.h>

#include <stdbool.h>

struct answer_row {
    struct tenon_picked abi;
    uint32_t top[TENON_MAX_TOP];
    float top_logits[TENON_MAX_TOP];
};

struct answers {
    uint32_t n_vocab;
    uint32_t n_rows; /* wanted, in the latest batch */
    struct tenon_result result;
    const float *output;

    /* Each is [max_wanted_rows]. */
    uint32_t *favourites;
    struct answer_row *rows;
    const struct tenon_picked **list;
    float *logits; /* rows of n_vocab */
};

bool answers_init(struct answers *answers, uint32_t n_vocab, uint32_t max_wanted_rows);
void answers_clear(struct answers *answers);

/* Fills the result, for a batch that is within the limits. */
void answers_give(struct answers *answers, const struct tenon_batch *batch);

#endif
