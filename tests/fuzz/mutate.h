/* mutate.h: changes one part of an input. JSON mostly stays JSON, which changed bytes seldom do. */
#ifndef TESTS_FUZZ_MUTATE_H
#define TESTS_FUZZ_MUTATE_H

#include "fuzz.h"

struct mutator {
    size_t (*mutate_bytes)(uint8_t *data, size_t len, size_t max_len);
    json_t *words; /* a list of strings, or NULL */
    uint64_t seed;
};

void mutate_read_words(struct mutator *mutator, const char *path);

/* With a donor, the change is a piece of that. `out` may be where the input is. Returns the new
 * length, or 0 if there is no result. */
size_t mutate_input(struct mutator *mutator, struct bytes whole, const struct bytes *donor,
                    uint8_t *out, size_t max_len);

#endif
