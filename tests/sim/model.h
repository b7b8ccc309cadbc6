/* model.h: a tiny made-up model, and what a request gets from it when nothing else is going on.
 *
 * What it caches for a position is a hash of that token and of all that is cached before it, as
 * real keys and values depend on their context. So a wrong page anywhere gives wrong logits.
 */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "sched/message.h"
#include "text/vocabulary.h"

enum { N_VOCAB = 12, CONTEXT = 96 };

/* Token 0 ends a sequence, and the others are the letters from a on. */
extern const struct vocabulary model_vocabulary;

uint64_t model_mix(uint64_t digest, uint64_t value);

/* cached is [position]. */
uint64_t model_cache_entry(const uint64_t *cached, uint32_t position, uint32_t token);

/* What a group stores of that entry: a window for its position, and a state after it. */
uint64_t model_stored(uint64_t entry, uint32_t group);

void model_logits(uint64_t entry, float *logits);
float model_hidden(uint32_t position, uint32_t token);

/* Folds an output into a digest of all that a client would see. */
uint64_t model_note_output(uint64_t digest, const struct output *output);

/* The digest of a request's outputs, worked out with no scheduler and no pages. `tokens` is
 * [CONTEXT], and gets the prompt and the output. */
uint64_t model_solo_digest(const struct submit *request, uint32_t *tokens);

#endif
