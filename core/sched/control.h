/* control.h: which drafts are worth their rows, and which drafters their time.
 *
 * It learns how far a drafter's scores can be believed, and what a row adds to a step. Time is
 * counted in units: what one stream's token costs in a step with no drafts.
 */
#ifndef SCHED_CONTROL_H
#define SCHED_CONTROL_H

#include "sched/stats.h"

#include <stdbool.h>

enum { N_SOURCES = MAX_DRAFTERS + 1, N_SCORE_BANDS = 10, N_BATCH_BANDS = 8 };

/* What is proposed for one sequence. Only the first n_rows are verified. */
struct draft {
    uint32_t source; /* a drafter, or MAX_DRAFTERS for text that the grammar forces */
    uint32_t len;
    uint32_t n_rows;
    uint32_t tokens[MAX_DRAFT_TOKENS];
    float scores[MAX_DRAFT_TOKENS];
    float reach; /* while rows are chosen: the chance that the next is kept */

    uint32_t n_right; /* how many equalled their picks */
    bool was_wrong;   /* and the next did not */
};

/* It leaves the arrays, since zeroing them for each row of each step takes time that shows. */
static inline void draft_empty(struct draft *draft)
{
    draft->source = draft->len = draft->n_rows = draft->n_right = 0;
    draft->was_wrong = false;
}

/* One source's part in a step. */
struct spending {
    uint64_t drafting_ns;
    uint32_t n_rows;
    uint32_t n_kept;
    bool was_asked;
};

struct source_record {
    float n_right[N_SCORE_BANDS]; /* these two fade */
    float n_tried[N_SCORE_BANDS];

    double gain_ns; /* over the steps of this trial, against not drafting */
    double trial_ns;
    uint32_t n_trial_steps;
    uint32_t n_losses; /* trials in a row */
    uint64_t resume_step;
};

/* A zeroed one knows nothing. */
struct control {
    uint64_t step;
    struct source_record sources[N_SOURCES];

    double plain_ns; /* of a step of plain_streams, with no drafts */
    uint32_t plain_streams;
    uint64_t plain_step;

    /* Fading sums, by the logarithm of the number of streams. */
    double extra_units[N_BATCH_BANDS];
    double extra_rows[N_BATCH_BANDS];
};

/* The next step should have no drafts, since those with drafts are judged against one. */
bool control_wants_plain_step(const struct control *control, uint32_t n_streams);

bool control_is_suspended(const struct control *control, uint32_t source);

/* How many of its tokens are likely to be kept. */
float control_worth(const struct control *control, const struct draft *draft);

/* Sets each n_rows, the likeliest rows of all first, for as long as one raises the tokens per
 * second. In a step with prefill, a row costs nearly what a stream's does. */
void control_choose(const struct control *control, struct draft *const *drafts, uint32_t n_drafts,
                    uint32_t n_streams, bool with_prefill, uint32_t max_rows);

void control_learn_draft(struct control *control, const struct draft *draft);

/* For every step. n_streams is 0 for one with prefill, and `spending` is [N_SOURCES]. */
void control_learn_step(struct control *control, uint32_t n_streams, uint64_t elapsed_ns,
                        const struct spending *spending, struct sched_stats *stats);

#endif
