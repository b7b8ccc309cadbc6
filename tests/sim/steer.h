/* steer.h: what the rig's processor and grammar do, as functions of the tokens so far.
 *
 * The plugins in plugins.c and the solo run in model.c both call these, and share nothing else.
 */
#ifndef SIM_STEER_H
#define SIM_STEER_H

#include "model.h"

#include <tenon/processor.h>

enum { THINK_START = N_VOCAB - 2, THINK_END = N_VOCAB - 1, MAX_NOTES = 3 };

/* The request field "nudge" is its needs, of enum tenon_need. */
struct nudge {
    uint32_t needs;
    const uint32_t *tokens;
    const float *logprobs;
    uint32_t n_tokens;
    uint64_t notes[MAX_NOTES];
    uint32_t n_notes;
};

/* Edits the row if it needs logits, and gives a bias for one token. */
float nudge_adjust(const struct nudge *nudge, float *logits, uint32_t *token);
void nudge_judge(const struct nudge *nudge, struct tenon_verdict *verdict);

/* The request field "ladder" is the length at which its text must end. */
bool ladder_allows(uint32_t length, const uint32_t *tokens, uint32_t n_tokens, uint32_t token);
bool ladder_can_stop(uint32_t length, uint32_t n_tokens);

/* A field's number, or -1. */
int steer_field(const struct params *params, const char *name);

#endif
