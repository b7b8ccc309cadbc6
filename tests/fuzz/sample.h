/* sample.h: a tokenizer for the targets that need one. */
#ifndef TESTS_FUZZ_SAMPLE_H
#define TESTS_FUZZ_SAMPLE_H

#include "text/tokenizer.h"

/* Each byte is a token, and so are the markers of turns, reasoning, calls and infill. The first
 * call empties the scratch folder. */
const struct tokenizer *sample_tokenizer(void);

#endif
