/* tally.h: how long each model's clients waited, and how their generations ended. Loop thread only.
 */
#ifndef FRONT_ADMIN_TALLY_H
#define FRONT_ADMIN_TALLY_H

#include "front/served.h"

#include <sys/queue.h>

enum { N_HISTOGRAM_BOUNDS = 21 };

/* Each bucket's upper bound. One more bucket takes the rest. */
extern const uint32_t histogram_bounds_ms[N_HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t buckets[N_HISTOGRAM_BOUNDS + 1];
    uint64_t count;
    uint64_t sum_ns;
};

enum outcome { OUTCOME_STOP, OUTCOME_LENGTH, OUTCOME_ERROR, OUTCOME_CANCELLED, N_OUTCOMES };

extern const char *const outcome_names[N_OUTCOMES];

struct tally {
    struct histogram first_token;
    struct histogram between_tokens;
    struct histogram duration; /* of those that finished */
    uint64_t outcomes[N_OUTCOMES];
};

/* By name, so that they outlast engines and reloads. Zeroed, it is empty. */
struct tallies {
    SLIST_HEAD(, named_tally) list;
};

struct served_observer tallies_observer(struct tallies *tallies);
void tallies_clear(struct tallies *tallies);

/* Never NULL. */
const struct tally *tallies_get(const struct tallies *tallies, const struct served *served);

#endif
