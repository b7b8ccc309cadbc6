/* roster.h: a model's live generations, and the way from its engine's outputs to each of them. */
#ifndef FRONT_ROSTER_H
#define FRONT_ROSTER_H

#include "front/assets.h"
#include "front/child.h"

struct generation;

struct roster {
    struct child *child; /* NULL while no engine is ready */
    const struct assets *assets;
    const struct served *served;
    const struct served_observer *observer;
    size_t len;
    uint64_t last_attempt;

    /* Attempts are numbered in order, so they spread evenly by their remainders. */
    struct generation *buckets[256];
};

struct roster *served_roster(struct served *served);

void roster_deliver(struct roster *roster, const struct output *output);

/* Ends every generation with that error. */
void roster_fail_all(struct roster *roster, const struct tenon_error *err);

#endif
