/* drafting.h: asking grammars and drafters for the next tokens, and giving rows to the likely ones.
 */
#ifndef SCHED_DRAFTING_H
#define SCHED_DRAFTING_H

#include "sched/control.h"

#include <tenon/drafter.h>

struct plan_entry;
struct request;
struct sched;

/* What one drafter has for one request. */
struct drafter_state {
    struct tenon_state *state; /* NULL if it does not draft for it */
    uint32_t n_unchanged;
};

int drafting_begin(struct sched *sched, struct request *request, struct tenon_error *err);
void drafting_end(struct sched *sched, struct request *request);

/* Only its first n_tokens are as the drafters last saw them. */
void drafting_cut(struct request *request, uint32_t n_tokens);

/* Adds rows to the streams, which must be all that the plan holds so far. */
void drafting_plan(struct sched *sched, bool with_prefill);

/* Shows the drafters the hidden states of an entry's rows, after its picks. `taps` is all of them,
 * for the whole batch. */
void drafting_observe(struct sched *sched, const struct plan_entry *entry, const float *const *taps,
                      uint32_t first_row);

/* Counts how the entry's draft fared. */
void drafting_settle(struct sched *sched, const struct plan_entry *entry);

#endif
