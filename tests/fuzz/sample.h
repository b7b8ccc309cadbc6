/* sample.h: a tokenizer, models and adapters for the targets that need them. */
#ifndef TESTS_FUZZ_SAMPLE_H
#define TESTS_FUZZ_SAMPLE_H

#include "text/tokenizer.h"

/* Each byte is a token, and so are the markers of turns, reasoning, calls and infill. The first
 * call empties the scratch folder. */
const struct tokenizer *sample_tokenizer(void);

/* Each of the rest writes files to the scratch folder. */
void sample_write_tokenizer(void);

/* By what it keeps beside full pages. */
enum sample_kind { SAMPLE_PLAIN, SAMPLE_WINDOWED, SAMPLE_RECURRENT, N_SAMPLE_KINDS };

enum { SAMPLE_LAYERS = 3, SAMPLE_VOCAB = 272, SAMPLE_CONTEXT = 128 };

void sample_write_model(enum sample_kind kind);

/* A PEFT folder for those models. Each seed gives other weights. */
void sample_write_adapter(const char *folder, uint64_t seed);

#endif
