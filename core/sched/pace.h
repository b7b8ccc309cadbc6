/* pace.h: what steps cost, learned as they run, and so how much prefill fits between two tokens.
 *
 * Work is counted in rows at position 0. A later row costs more, since it attends over more.
 */
#ifndef SCHED_PACE_H
#define SCHED_PACE_H

#include <stdbool.h>
#include <stdint.h>

struct pace {
    double target_gap_ns;
    double doubling_position; /* where a row costs twice what it does at position 0 */

    /* Sums over recent steps, halved with each, so that a large chunk counts for more than a small
     * one. */
    double prefill_ns;
    double prefill_work; /* 0 until a prefill has been timed */

    double decode_ns;        /* of a step with streams only, or 0 */
    uint32_t decode_streams; /* how many there were */
    uint32_t decode_age;     /* steps since then */
};

/* What a step held. */
struct step_load {
    uint32_t n_streams;
    uint32_t n_prefill_rows;
    uint32_t n_draft_rows;
    double prefill_work; /* of both */
};

double pace_work(const struct pace *pace, uint32_t position, uint32_t n_rows);

/* The most rows from that position on that stay within the work. */
uint32_t pace_rows(const struct pace *pace, uint32_t position, double work);

/* The prefill work that keeps that many streams at their target gap. It is 0 now and then, so that
 * a step of streams alone gets timed. */
double pace_budget(const struct pace *pace, uint32_t n_streams);

void pace_learn(struct pace *pace, const struct step_load *load, uint64_t elapsed_ns);

uint64_t pace_recompute_ns(const struct pace *pace, uint32_t position, uint32_t n_rows);

#endif
