/* state.h: the scheduler's own records, for the files of this folder alone. */
#ifndef SCHED_STATE_H
#define SCHED_STATE_H

#include "base/heap.h"
#include "sched/pace.h"
#include "sched/pick.h"
#include "sched/sched.h"

#include <sys/queue.h>

/* One line of tokens, with its pages. The row at position p gives the logits for the token at p
 * + 1.
 *
 * A running sequence has a slot and pages. Any other has neither, and is in the queue unless it is
 * idle.
 */
struct sequence {
    struct request *request;
    uint64_t id;
    struct tokens
        tokens;          /* all that are known so far; it has room for the most that there can be */
    uint32_t n_computed; /* how many of them are in its pages */
    uint32_t next_wanted;       /* the first position whose logits are still needed */
    struct stop_matcher *stops; /* has seen its output */

    uint32_t *pages;
    uint32_t n_pages;
    uint32_t n_published; /* its first pages, which are full and may be shared */
    uint32_t n_booked;    /* more that the pool has promised it */
    struct digest *keys;  /* of its first n_keys pages */
    uint32_t n_keys;

    bool running;
    TAILQ_ENTRY(sequence) link; /* among the running */
    struct heap_node in_queue;

    uint32_t n_swapped;       /* tokens that the store holds for it */
    uint32_t restoring_until; /* if not 0, the store is filling its pages up to this token */
    bool preempted;           /* at any time */
    uint64_t safe_until_ns;

    bool active; /* since it was last admitted or idle: it has been given rows */
    bool hit;    /* and it has taken pages from the cache */
};

struct request {
    struct request *next_in_bucket;
    uint64_t attempt;
    uint64_t arrival;
    struct params params;
    uint32_t n_prompt;
    struct tokens ending; /* the tokens that end it */
    struct digest root;   /* the key before its first page */

    bool begun; /* it has been admitted */
    bool paused;
    uint32_t n_cached;
    struct heap_node by_deadline;

    struct beam_search *search; /* or NULL if it is no beam search */
    uint32_t n_sequences;       /* 1, or one for each beam */
    struct sequence sequences[];
};

struct plan_entry {
    struct tenon_sequence abi;
    const uint32_t *pages;     /* the one cache group's table, which abi.pages points to */
    struct sequence *sequence; /* NULL once its request has ended */
};

struct plan {
    struct tenon_batch batch;
    struct plan_entry *entries; /* [batch.n_sequences] */
    struct step_load load;
    uint32_t n_wanted;

    uint32_t *tokens;
    const struct tenon_sequence **sequences;
    struct sequence **prefills;
};

struct sched {
    struct sched_settings settings;
    struct tenon_limits limits;
    uint64_t now_ns; /* of the latest plan */
    uint64_t drain_deadline_ns;

    struct request **buckets; /* all requests, by attempt */
    uint32_t n_buckets;
    uint32_t n_requests;
    uint32_t n_sequences;
    uint64_t last_sequence_id;
    struct heap deadlines;

    struct heap queue; /* of sequences, by class and then arrival */
    TAILQ_HEAD(, sequence) running;
    uint32_t n_running;

    struct kv_pool pool;
    uint32_t n_booked; /* never more than the pages that are free or cached */
    uint64_t next_pressure_notice_ns;

    struct pace pace;
    struct plan plan;
    struct picker *picker;
};

static inline uint32_t sequence_n_known(const struct sequence *sequence)
{
    return (uint32_t)sequence->tokens.len;
}

static inline uint32_t sequence_n_output(const struct sequence *sequence)
{
    return sequence_n_known(sequence) - sequence->request->n_prompt;
}

/* It wants no rows for now: its reader is slow, or it is a beam that waits for the others. */
static inline bool sequence_is_idle(const struct sequence *sequence)
{
    return sequence->request->paused || sequence->next_wanted == sequence_n_known(sequence);
}

#endif
