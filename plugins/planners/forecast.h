/* forecast.h: the traffic that is to come, from the traffic so far. */
#ifndef PLANNERS_FORECAST_H
#define PLANNERS_FORECAST_H

#include <tenon/planner.h>

/* A mean in which weights fade with age. */
struct fading {
    double sum;
    double weight;
};

/* A zeroed one has seen nothing. */
struct forecast {
    struct fading quick_rate;
    struct fading slow_rate;
    double peak_rate; /* the highest slow rate, which fades too */
    struct fading input_tokens;
    struct fading output_tokens;
    struct fading hit_rate;
    struct fading accepted_tokens;
};

struct demand {
    double requests_per_ms;
    double input_tokens; /* of a request, as are the next two */
    double uncached_tokens;
    double output_tokens;
    double accepted_tokens; /* from one pass */
};

void forecast_learn(struct forecast *forecast, const struct tenon_traffic *traffic);

/* A rise is expected to go on, and a fall is not. A sharp one is taken for the start of a burst
 * as high as the last. */
struct demand forecast_demand(const struct forecast *forecast, double ahead_ms);

#endif
