/* stats.h: how a scheduler stands, and what it has done since it began. */
#ifndef SCHED_STATS_H
#define SCHED_STATS_H

#include "sched/groups.h"

enum { MAX_DRAFTERS = 4, MAX_DRAFT_TOKENS = 32 };

struct sched_counts {
    uint32_t n_requests;
    uint32_t n_running; /* sequences that hold pages */
    uint32_t n_queued;  /* sequences that wait for some */
    uint32_t n_holds;   /* of handoffs, which outlive their requests */
    uint32_t n_booked_pages;
    uint32_t n_free[MAX_CACHE_GROUPS]; /* these two are pages, by group */
    uint32_t n_cached[MAX_CACHE_GROUPS];
    uint32_t n_taken_seats;
};

/* By depth: the token after the last pick is at 0. */
struct draft_stats {
    uint64_t n_verified[MAX_DRAFT_TOKENS];
    uint64_t n_accepted[MAX_DRAFT_TOKENS];
    uint64_t n_suspensions;
    uint64_t drafting_ns;
};

struct sched_stats {
    uint64_t n_steps;
    uint64_t n_steps_ahead; /* launched before the one before had ended */
    uint64_t n_rows;
    uint64_t n_prompt_tokens;   /* of the requests that have begun */
    uint64_t n_cached_tokens;   /* those of them that were found in a cache */
    uint64_t n_received_tokens; /* and those that came by a handoff */
    uint64_t n_expired_handoffs;
    uint64_t n_output_tokens;
    uint64_t n_swapped; /* preemptions, by what became of the pages */
    uint64_t n_recomputed;
    uint64_t n_rollbacks;
    uint64_t computing_ns; /* of all steps, which is also where drafts are verified */
    uint64_t picking_ns;

    /* One for each drafter, and at MAX_DRAFTERS the text that grammars force. */
    struct draft_stats drafts[MAX_DRAFTERS + 1];
};

#endif
