#include "fit.h"

#include <math.h>

enum { N_SWEEPS = 500 };

static void add_pass(struct fit *fit, const struct tenon_pass *pass)
{
    const double counts[N_COSTS] = {
        [COST_PASS] = 1,
        [COST_PREFILL_TOKEN] = pass->prefill_tokens,
        [COST_DECODE] = pass->decode_requests,
        [COST_KV_TOKEN] = pass->decode_kv_tokens,
    };

    for (int i = 0; i < N_COSTS; i++) {
        fit->with_time[i] += pass->n_passes * counts[i] * pass->wall_ms;
        for (int j = 0; j < N_COSTS; j++)
            fit->products[i][j] += pass->n_passes * counts[i] * counts[j];
    }
}

/* One cost at a time: that keeps each from going negative, and needs no special case where passes
 * are too alike to tell two costs apart. */
static void solve(struct fit *fit)
{
    for (int sweep = 0; sweep < N_SWEEPS; sweep++) {
        for (int i = 0; i < N_COSTS; i++) {
            double unexplained = fit->with_time[i];

            for (int j = 0; j < N_COSTS; j++)
                unexplained -= fit->products[i][j] * fit->ms[j];
            if (fit->products[i][i] > 1e-9)
                fit->ms[i] = fmax(fit->ms[i] + unexplained / fit->products[i][i], 0);
        }
    }
}

void fit_learn(struct fit *fit, const struct tenon_pool *pool, double kept)
{
    if (pool->n_passes == 0)
        return;

    for (int i = 0; i < N_COSTS; i++) {
        fit->with_time[i] *= kept;
        for (int j = 0; j < N_COSTS; j++)
            fit->products[i][j] *= kept;
    }

    for (uint64_t i = 0; i < pool->n_passes; i++)
        add_pass(fit, pool->passes[i]);
    solve(fit);
}

double fit_ms_per_prefill_token(const struct fit *fit)
{
    double n_tokens = fit->products[COST_PASS][COST_PREFILL_TOKEN];

    return n_tokens > 0 ? fit->with_time[COST_PASS] / n_tokens : 0;
}
