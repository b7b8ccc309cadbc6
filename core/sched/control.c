#include "sched/control.h"

#include <math.h>
#include <sys/param.h>

enum {
    PLAIN_STEP_GAP = 48,
    TRIAL_STEPS = 48,
    FIRST_PAUSE_STEPS = 64, /* doubled for each further loss */
    MAX_DOUBLINGS = 5,
    LOST_STEPS = 4, /* a loss of this much time ends a trial at once */
    PRIOR_TRIES = 4,
    PRIOR_ROWS = 16,
};

#define FADE 0.98F
#define TOLERATED_LOSS 0.01
#define MARGIN 1.1 /* a row must promise this much more than it costs */

bool control_wants_plain_step(const struct control *control, uint32_t n_streams)
{
    return n_streams != control->plain_streams ||
           control->step - control->plain_step >= PLAIN_STEP_GAP;
}

bool control_is_suspended(const struct control *control, uint32_t source)
{
    return control->step < control->sources[source].resume_step;
}

static uint32_t band_of_score(float score)
{
    return MIN((uint32_t)(score * N_SCORE_BANDS), N_SCORE_BANDS - 1);
}

/* That its token at that depth is right, if those before it are. */
static float chance(const struct control *control, const struct draft *draft, uint32_t depth)
{
    const struct source_record *source = &control->sources[draft->source];
    float score = draft->scores[depth];
    uint32_t band = band_of_score(score);

    return (source->n_right[band] + PRIOR_TRIES * score) / (source->n_tried[band] + PRIOR_TRIES);
}

float control_worth(const struct control *control, const struct draft *draft)
{
    float reach = 1;
    float worth = 0;

    for (uint32_t depth = 0; depth < draft->len; depth++) {
        reach *= chance(control, draft, depth);
        worth += reach;
    }
    return worth;
}

static uint32_t band_of_batch(uint32_t n_streams)
{
    return MIN(31U - __builtin_clz(n_streams), N_BATCH_BANDS - 1U);
}

/* A lone stream waits for memory, so one more row is cheap. In a large batch it is one like the
 * rest.
 */
static double row_units(const struct control *control, uint32_t band)
{
    double guess = 0.9 - 0.6 / (1 << band);
    double units = (control->extra_units[band] + PRIOR_ROWS * guess) /
                   (control->extra_rows[band] + PRIOR_ROWS);

    return fmin(fmax(units, 0.01), 1);
}

static float next_reach(const struct control *control, const struct draft *draft)
{
    return draft->n_rows < draft->len ? draft->reach * chance(control, draft, draft->n_rows) : 0;
}

void control_choose(const struct control *control, struct draft *const *drafts, uint32_t n_drafts,
                    uint32_t n_streams, bool with_prefill, uint32_t max_rows)
{
    double cost = row_units(control, with_prefill ? N_BATCH_BANDS - 1 : band_of_batch(n_streams));
    double n_tokens = n_streams;
    double n_units = n_streams;

    for (uint32_t i = 0; i < n_drafts; i++) {
        drafts[i]->n_rows = 0;
        drafts[i]->reach = 1;
        drafts[i]->reach = next_reach(control, drafts[i]);
    }

    for (; n_drafts > 0 && max_rows > 0; max_rows--) {
        struct draft *best = drafts[0];

        for (uint32_t i = 1; i < n_drafts; i++)
            best = drafts[i]->reach > best->reach ? drafts[i] : best;
        if (best->reach <= MARGIN * cost * n_tokens / n_units)
            break;

        n_tokens += best->reach;
        n_units += cost;
        best->n_rows++;
        best->reach = next_reach(control, best);
    }
}

/* The token after the last that was verified is judged too, for nothing. So a drafter whose rows
 * are all cut is still heard, and gets them back when it turns out right. */
void control_learn_draft(struct control *control, const struct draft *draft)
{
    struct source_record *source = &control->sources[draft->source];

    for (uint32_t depth = 0; depth < draft->n_right + draft->was_wrong; depth++) {
        uint32_t band = band_of_score(draft->scores[depth]);

        source->n_right[band] = source->n_right[band] * FADE + (float)(depth < draft->n_right);
        source->n_tried[band] = source->n_tried[band] * FADE + 1;
    }
}

/* Returns whether it is now suspended. */
static bool judge(const struct control *control, struct source_record *source, double gain_ns,
                  double elapsed_ns)
{
    source->gain_ns += gain_ns;
    source->trial_ns += elapsed_ns;
    if (++source->n_trial_steps < TRIAL_STEPS && source->gain_ns > -LOST_STEPS * control->plain_ns)
        return false;

    bool lost = source->gain_ns < -TOLERATED_LOSS * source->trial_ns;
    if (lost)
        source->resume_step =
            control->step + ((uint64_t)FIRST_PAUSE_STEPS << MIN(source->n_losses, MAX_DOUBLINGS));

    source->n_losses = lost ? source->n_losses + 1 : 0;
    source->gain_ns = source->trial_ns = 0;
    source->n_trial_steps = 0;
    return lost;
}

static void learn_plain(struct control *control, uint32_t n_streams, double elapsed_ns)
{
    /* One step that the machine held up must not make drafts look free. */
    if (n_streams == control->plain_streams)
        elapsed_ns = (control->plain_ns + fmin(elapsed_ns, 2 * control->plain_ns)) / 2;

    control->plain_ns = fmax(elapsed_ns, 1);
    control->plain_streams = n_streams;
    control->plain_step = control->step;
}

void control_learn_step(struct control *control, uint32_t n_streams, uint64_t elapsed_ns,
                        const struct spending *spending, struct sched_stats *stats)
{
    uint32_t n_rows = 0;

    control->step++;
    for (uint32_t i = 0; i < N_SOURCES; i++)
        n_rows += spending[i].n_rows;

    if (n_streams > 0 && n_rows == 0)
        learn_plain(control, n_streams, (double)elapsed_ns);
    if (n_streams == 0 || n_streams != control->plain_streams)
        return;

    double unit_ns = control->plain_ns / n_streams;
    uint32_t band = band_of_batch(n_streams);

    if (n_rows > 0) {
        double extra = fmin((double)elapsed_ns / unit_ns - n_streams, 2.0 * n_rows);

        control->extra_units[band] = control->extra_units[band] * FADE + extra;
        control->extra_rows[band] = control->extra_rows[band] * FADE + n_rows;
    }

    for (uint32_t i = 0; i < MAX_DRAFTERS; i++) {
        double gain = spending[i].n_kept - spending[i].n_rows * row_units(control, band);

        if (spending[i].was_asked)
            stats->drafts[i].n_suspensions +=
                judge(control, &control->sources[i],
                      gain * unit_ns - (double)spending[i].drafting_ns, (double)elapsed_ns);
    }
}
