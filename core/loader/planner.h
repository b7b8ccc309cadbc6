/* planner.h: an open planner, and the calls into it, with its answers checked. Main thread only. */
#ifndef LOADER_PLANNER_H
#define LOADER_PLANNER_H

#include "loader/library.h"

#include <tenon/planner.h>

#define PLANNER_NEVER UINT64_MAX

/* An aggregated fleet has only the second. */
enum pool_kind { POOL_PREFILL, POOL_DECODE, N_POOLS };

struct planner {
    struct library *library;
    const struct tenon_planner *table;
    struct tenon_planning *self;
    struct tenon_fleet fleet;
    uint64_t next_tick_ns; /* since the run began, or PLANNER_NEVER */
};

/* Finds the one that the fleet's settings name, and borrows them. Clear the planner either way. */
int planner_open(const struct config *config, bool is_split, struct planner *planner,
                 struct tenon_error *err);

/* Frees its library too. */
void planner_clear(struct planner *planner);

/* The same pair, for a library of the planner kind that stays the caller's. */
int planner_start(struct library *library, const struct tenon_fleet *fleet, struct planner *planner,
                  struct tenon_error *err);
void planner_stop(struct planner *planner);

/* Sets the next tick. Each target is within the fleet's bounds, or 0 where there is none. */
int planner_tick(struct planner *planner, uint64_t now_ns, const struct tenon_pool pools[N_POOLS],
                 const struct tenon_traffic *traffic, uint32_t targets[N_POOLS],
                 struct tenon_error *err);

#endif
