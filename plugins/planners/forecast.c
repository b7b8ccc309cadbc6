#include "forecast.h"

#include <math.h>

/* The mean ages of what the means hold. */
#define QUICK_MS 5000.0
#define SLOW_MS 20000.0
#define LENGTHS_MS 90000.0
#define PEAK_MS 14400000.0

/* In standard deviations of the quick rate, were arrivals random at the slow one. */
#define CHANCE 1.0
#define SHARP 3.5

static void add(struct fading *mean, double kept, double value, double weight)
{
    mean->sum = kept * mean->sum + weight * value;
    mean->weight = kept * mean->weight + weight;
}

static double mean_of(const struct fading *mean)
{
    return mean->weight > 0 ? mean->sum / mean->weight : 0;
}

void forecast_learn(struct forecast *forecast, const struct tenon_traffic *traffic)
{
    double ms = traffic->duration_ms;
    double kept = exp(-ms / LENGTHS_MS);

    if (ms <= 0)
        return;

    add(&forecast->quick_rate, exp(-ms / QUICK_MS), traffic->requests / ms, ms);
    add(&forecast->slow_rate, exp(-ms / SLOW_MS), traffic->requests / ms, ms);
    forecast->peak_rate =
        fmax(exp(-ms / PEAK_MS) * forecast->peak_rate, mean_of(&forecast->slow_rate));

    if (traffic->mean_input_tokens > 0)
        add(&forecast->input_tokens, kept, traffic->mean_input_tokens, traffic->requests);
    if (traffic->mean_ttft_ms > 0)
        add(&forecast->hit_rate, kept, traffic->cache_hit_rate, ms);
    if (traffic->mean_output_tokens > 0)
        add(&forecast->output_tokens, kept, traffic->mean_output_tokens, ms);
    if (traffic->mean_accepted_tokens > 0)
        add(&forecast->accepted_tokens, kept, traffic->mean_accepted_tokens, ms);
}

static double forecast_rate(const struct forecast *forecast, double ahead_ms)
{
    double quick = mean_of(&forecast->quick_rate);
    double slow = mean_of(&forecast->slow_rate);
    double deviation = sqrt(slow / (2 * QUICK_MS));
    double rise_per_ms = fmax(quick - slow - CHANCE * deviation, 0) / (SLOW_MS - QUICK_MS);
    double rate = fmax(quick, slow) + rise_per_ms * fmin(QUICK_MS + ahead_ms, LENGTHS_MS);

    return quick - slow > SHARP * deviation ? fmax(rate, forecast->peak_rate) : rate;
}

struct demand forecast_demand(const struct forecast *forecast, double ahead_ms)
{
    double input_tokens = mean_of(&forecast->input_tokens);

    return (struct demand){
        .requests_per_ms = forecast_rate(forecast, ahead_ms),
        .input_tokens = input_tokens,
        .uncached_tokens = input_tokens * (1 - mean_of(&forecast->hit_rate)),
        .output_tokens = mean_of(&forecast->output_tokens),
        .accepted_tokens = fmax(mean_of(&forecast->accepted_tokens), 1),
    };
}
