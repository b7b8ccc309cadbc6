/* infill.h: prompts that ask a code model for what lies between two texts. Any thread. */
#ifndef TEXT_INFILL_H
#define TEXT_INFILL_H

#include "text/tokenizer.h"

/* Appends the prompt's ids to `out`, and the tokens that end the middle to `stop_tokens`. Special
 * tokens count in the prefix alone. A model without the tokens for it gives TENON_EUNSUPPORTED. */
int infill_encode(const struct tokenizer *tokenizer, const char *prefix, size_t prefix_len,
                  const char *suffix, size_t suffix_len, struct tokens *out,
                  struct tokens *stop_tokens, struct tenon_error *err);

#endif
