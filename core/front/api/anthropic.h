/* anthropic.h: Anthropic's Messages format. */
#ifndef FRONT_API_ANTHROPIC_H
#define FRONT_API_ANTHROPIC_H

#include "front/api/dialogue.h"

extern const struct dialect anthropic_dialect;

/* Initializes the dialogue, which the caller clears. */
void anthropic_read_dialogue(struct dialogue *dialogue, const struct served_text *text,
                             const struct field *body);

#endif
