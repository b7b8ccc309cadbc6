/* sample.h: a small vocabulary to try plugins on, where no model is at hand. */
#ifndef VERIFY_SAMPLE_H
#define VERIFY_SAMPLE_H

#include "text/vocabulary.h"

/* Ids below 256 are the bytes. These follow, and then words, numbers and punctuation. */
enum { SAMPLE_END = 256, SAMPLE_SPECIAL, SAMPLE_THINK_START, SAMPLE_THINK_END };

/* Clear it either way. */
int sample_vocabulary(struct vocabulary *vocabulary, struct tenon_error *err);

#endif
