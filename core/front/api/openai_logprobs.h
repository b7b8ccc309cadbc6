/* openai_logprobs.h: the logprobs of /v1/completions, which are four parallel lists. */
#ifndef FRONT_API_OPENAI_LOGPROBS_H
#define FRONT_API_OPENAI_LOGPROBS_H

#include "front/api/inference.h"

/* Writes the object for a choice's output, and with_prompt for its prompt before that. */
void openai_logprobs_write(struct buf *out, struct choice *choice, bool with_prompt);

#endif
