/* responses.h: OpenAI's Responses format. */
#ifndef FRONT_API_RESPONSES_H
#define FRONT_API_RESPONSES_H

#include "front/api/dialogue.h"

/* The one parameter of a custom tool, which a model calls like any other. */
#define CUSTOM_INPUT "input"

void responses_read(struct inference *inference, const struct field *body);

#endif
