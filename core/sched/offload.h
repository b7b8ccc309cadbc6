/* offload.h: asking a device to do a batch's picks, so that the rows of logits need not come back.
 */
#ifndef SCHED_OFFLOAD_H
#define SCHED_OFFLOAD_H

#include <stdbool.h>
#include <tenon/picks.h>

struct plan;
struct sched;

/* What a plan's batch points to. A zeroed one is for a backend that does not pick. */
struct offload {
    struct tenon_pick *picks; /* [max_wanted_rows] */
    const struct tenon_pick **list;
    uint32_t *masks;  /* one for each of them */
    uint32_t *biased; /* [n_vocab], for all together */
    float *biases;
    uint32_t n_biases;

    /* Copies of the page tables, since a request may end while its batch is in flight. */
    uint32_t *tables;
};

/* Clear it either way. */
bool offload_init(struct offload *offload, const struct sched *sched);
void offload_clear(struct offload *offload);

/* For a plan whose rows and pages are settled. */
void offload_plan(struct sched *sched, struct plan *plan);

#endif
