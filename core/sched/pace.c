#include "sched/pace.h"

#include <math.h>

enum {
    FIRST_WORK = 16,     /* before anything is known */
    MAX_DECODE_AGE = 32, /* steps for which the time of a decode is trusted */
};

double pace_work(const struct pace *pace, uint32_t position, uint32_t n_rows)
{
    return n_rows * (1 + (position + n_rows / 2.0) / pace->doubling_position);
}

uint32_t pace_rows(const struct pace *pace, uint32_t position, double work)
{
    /* pace_work() is a quadratic in the number of rows. */
    double b = pace->doubling_position + position;
    double rows = sqrt(b * b + 2 * fmax(work, 0) * pace->doubling_position) - b;

    return rows < UINT32_MAX ? (uint32_t)(rows + 1e-6) : UINT32_MAX;
}

static bool knows_decode(const struct pace *pace, uint32_t n_streams)
{
    return pace->decode_age < MAX_DECODE_AGE && n_streams < 2 * pace->decode_streams &&
           pace->decode_streams < 2 * n_streams;
}

double pace_budget(const struct pace *pace, uint32_t n_streams)
{
    double decode_ns = n_streams > 0 ? pace->decode_ns : 0;

    if (n_streams > 0 && !knows_decode(pace, n_streams))
        return 0;
    if (pace->prefill_work == 0)
        return FIRST_WORK;
    return (fmax(pace->target_gap_ns, 2 * decode_ns) - decode_ns) * pace->prefill_work /
           pace->prefill_ns;
}

void pace_learn(struct pace *pace, const struct step_load *load, uint64_t elapsed_ns)
{
    double elapsed = fmax((double)elapsed_ns, 1);

    if (load->n_draft_rows > 0 && load->n_prefill_rows <= 1) {
        pace->decode_age += pace->decode_age < MAX_DECODE_AGE;
        return;
    }

    /* The oldest prefill always gets a row, and that one counts for nothing. */
    if (load->n_streams > 0 && load->n_prefill_rows <= 1) {
        pace->decode_ns =
            knows_decode(pace, load->n_streams) ? (pace->decode_ns + elapsed) / 2 : elapsed;
        pace->decode_streams = load->n_streams;
        pace->decode_age = 0;
        return;
    }

    /* Prefill rows share the streams' pass over the weights, so what they add is less than their
     * cost alone. The floor keeps a lucky step from making them look free. */
    if (load->n_streams > 0)
        elapsed = fmax(elapsed - pace->decode_ns, elapsed / 4);

    pace->prefill_ns = pace->prefill_ns / 2 + elapsed;
    pace->prefill_work = pace->prefill_work / 2 + load->prefill_work;
    pace->decode_age += pace->decode_age < MAX_DECODE_AGE;
}

uint64_t pace_recompute_ns(const struct pace *pace, uint32_t position, uint32_t n_rows)
{
    double ns_per_work = pace->prefill_ns / fmax(pace->prefill_work, 1);

    return (uint64_t)(pace_work(pace, position, n_rows) * ns_per_work);
}
