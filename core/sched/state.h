/* state.h: the scheduler's own records, for the files of this folder alone. */
#ifndef SCHED_STATE_H
#define SCHED_STATE_H

#include "base/heap.h"
#include "sched/drafting.h"
#include "sched/edit.h"
#include "sched/offload.h"
#include "sched/outbox.h"
#include "sched/pace.h"
#include "sched/pick.h"
#include "sched/sched.h"
#include "sched/tail.h"

#include <sys/queue.h>

/* One line of tokens, with its pages. The row at position p gives the logits for the token at p
 * + 1.
 *
 * A running sequence has a slot and pages. Any other is in the queue unless it is idle, and has
 * pages only if they were reserved for a handoff.
 */
struct sequence {
    struct request *request;
    uint64_t id;
    struct tokens
        tokens;          /* all that are known so far; it has room for the most that there can be */
    uint32_t n_computed; /* how many of them are in its pages */
    uint32_t next_wanted;       /* the first position whose logits are still needed */
    struct stop_matcher *stops; /* has seen its output */
    struct steering *steering;  /* likewise, or NULL */

    uint32_t *pages;
    uint32_t n_pages;
    uint32_t n_published; /* its first pages, which are full and may be shared */
    uint32_t n_booked;    /* more that the pool has promised it */
    struct digest *keys;  /* of its first n_keys pages */
    uint32_t n_keys;
    struct tail tail;

    bool running;
    bool reserved;
    TAILQ_ENTRY(sequence) link; /* among the running, or the reserved */
    struct heap_node in_queue;

    uint32_t n_swapped;       /* tokens that the store holds for it */
    uint32_t n_moving;        /* the pages in its latest list for the store */
    uint32_t restoring_until; /* if not 0, the store is filling its pages up to this token */
    bool awaits_load;         /* another is reading its next pages from disk */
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

    struct rules *rules; /* or NULL */
    struct tokens trail; /* until its strategies have begun */
    struct drafter_state drafters[MAX_DRAFTERS];
    struct outbox outbox;
    uint32_t n_accepted_drafts;
    uint32_t n_rejected_drafts;

    struct handoff *handoff; /* or NULL */
    bool awaits_transfer;

    bool compiling; /* it waits for its rules */
    bool begun;     /* it has been admitted */
    bool continues; /* an answer that a client may already be reading */
    bool paused;
    uint32_t n_cached;
    struct heap_node by_deadline;

    struct beam_search *search; /* or NULL if it is no beam search */
    uint32_t n_sequences;       /* 1, or one for each beam */
    struct sequence sequences[];
};

struct plan_entry {
    struct tenon_sequence abi;
    const uint32_t *pages[MAX_CACHE_GROUPS]; /* what abi.pages points to */
    uint32_t *loans;                         /* its part of the plan's */
    struct sequence *sequence;               /* NULL once its request has ended */
    struct draft draft;                      /* its n_rows are the entry's last */
};

struct plan {
    struct tenon_batch batch;
    struct plan_entry *entries; /* [batch.n_sequences] */
    struct step_load load;
    struct spending spending[N_SOURCES];
    uint32_t n_wanted;
    uint64_t start_ns;
    bool is_all_streams; /* it has a row for each sequence that wants one, and all are in decode */
    uint32_t n_before;   /* the plans that it runs ahead of, in one unbroken run */

    struct offload offload;
    uint32_t *tokens;
    uint32_t *write_slots; /* these two by row, for a recurrent model */
    uint32_t *loans;       /* a slot that the plan holds, or KV_NONE */
    const struct tenon_sequence **sequences;
    struct sequence **prefills;
};

/* One sequence's part in a call of a drafter. */
struct question {
    struct tenon_draft abi;
    struct plan_entry *entry;
    struct draft draft;
};

struct sched {
    struct sched_settings settings;
    struct tenon_limits limits;
    uint64_t now_ns; /* of the latest plan or commit */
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
    TAILQ_HEAD(, sequence) reserved;

    struct handoff **handoffs; /* [n_buckets], by id */
    struct heap expiries;
    uint32_t n_holds;

    struct kv_pool pool;
    uint32_t n_booked; /* never more than the pages that are free or cached */
    uint64_t next_pressure_notice_ns;
    struct tails tails;

    struct pace pace;
    struct plan plans[2];
    struct plan *plan;  /* the one that is being made, or that ends next */
    struct plan *ahead; /* the one after it */
    bool is_stirred;    /* since the last sched_plan(), a request has come, gone or changed */

    struct control control;
    bool drafter_failed[MAX_DRAFTERS];
    struct tokens line_breaks; /* the tokens that are nothing else */
    struct sched_stats stats;

    /* Scratch space. The lists are [max_sequences]. */
    struct picker *picker;
    struct edit edit;
    uint32_t *grammar_mask;
    struct group_page *moving; /* all that one sequence can have */
    struct question *questions;
    struct tenon_draft **asked;
    struct draft **drafts;
    struct tenon_error error;
};

static inline bool sched_has_tails(const struct sched *sched)
{
    return sched->tails.n_pools > 0;
}

static inline uint32_t sequence_n_known(const struct sequence *sequence)
{
    return (uint32_t)sequence->tokens.len;
}

static inline uint32_t sequence_n_output(const struct sequence *sequence)
{
    return sequence_n_known(sequence) - sequence->request->n_prompt;
}

/* Whether what it finds in a cache is others' work. After a preemption or a rollback, or as a new
 * beam, it may be its own. */
static inline bool sequence_is_fresh(const struct sequence *sequence)
{
    return !sequence->preempted && sequence_n_output(sequence) == 0 &&
           sequence->request->outbox.n_rollbacks == 0;
}

/* It wants no rows for now: its reader is slow, its grammar or its pages are not ready, or it is a
 * beam that waits for the others. */
static inline bool sequence_is_idle(const struct sequence *sequence)
{
    return sequence->request->paused || sequence->request->compiling ||
           sequence->request->awaits_transfer ||
           sequence->next_wanted == sequence_n_known(sequence);
}

static inline bool sequence_needs_scores(const struct sequence *sequence)
{
    return sequence->request->params.logprobs ||
           (sequence->steering && (sequence->steering->needs & TENON_NEEDS_LOGPROB));
}

static inline uint64_t sched_stopwatch_ns(const struct sched *sched)
{
    return sched->settings.stopwatch_ns ? sched->settings.stopwatch_ns() : 0;
}

#endif
