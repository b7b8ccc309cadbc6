/* fit.h: a pass's time as a sum of costs, fitted by least squares to recent passes. */
#ifndef PLANNERS_FIT_H
#define PLANNERS_FIT_H

#include <tenon/planner.h>

enum cost { COST_PASS, COST_PREFILL_TOKEN, COST_DECODE, COST_KV_TOKEN, N_COSTS };

/* A zeroed one knows nothing, and all of its costs are 0. */
struct fit {
    double ms[N_COSTS]; /* none is negative */

    /* The normal equations. */
    double products[N_COSTS][N_COSTS];
    double with_time[N_COSTS];
};

/* Earlier passes keep that share of their weight. */
void fit_learn(struct fit *fit, const struct tenon_pool *pool, double kept);

/* The whole time of the passes, over the tokens that they prefilled. */
double fit_ms_per_prefill_token(const struct fit *fit);

#endif
