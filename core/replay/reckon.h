/* reckon.h: what a planner is shown of a real fleet, from two scrapes of its workers' metrics. */
#ifndef REPLAY_RECKON_H
#define REPLAY_RECKON_H

#include "replay/scrape.h"

/* A zeroed one is empty. */
struct reckoning {
    struct tenon_pool pools[N_POOLS];
    struct tenon_traffic traffic;
    uint32_t n_unreachable[N_POOLS]; /* which are in no pool */

    struct tenon_pass *passes; /* one mean for each worker that has computed */
    const struct tenon_pass **list;
};

/* The sample of the same endpoint, or NULL. */
const struct sample *samples_find(const struct samples *samples, const struct sample *sample);

/* False when memory runs out. Clear it either way. */
bool reckoning_init(struct reckoning *reckoning, const struct samples *before,
                    const struct samples *after, double duration_ms, double now_ms);
void reckoning_clear(struct reckoning *reckoning);

#endif
