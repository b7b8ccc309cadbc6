/* tail.h: what a sequence needs, beside its full pages, to go on: a window's pages, and a state.
 *
 * A sequence with a seat holds the snapshot at its last page boundary, and a page of its own in
 * each pool. That is all that it needs to advance, so nobody is preempted for these pools. Whatever
 * more a step uses is lent to it: see loans.h.
 *
 * A tail cannot be cut back. One that no longer matches the sequence's tokens is lost, and before
 * the next step the sequence falls back to its latest snapshot.
 */
#ifndef SCHED_TAIL_H
#define SCHED_TAIL_H

#include "sched/snapshots.h"

struct plan_entry;

enum tail_condition {
    TAIL_WHOLE,
    TAIL_FILLING, /* from the store or a peer */
    TAIL_LOST,
};

struct tail {
    enum tail_condition condition;
    uint32_t n_seats;  /* a source of a handoff has another for its hold */
    uint32_t position; /* the tokens that it stands for */

    uint32_t *pages; /* of the window, by index; only those from `first` to before `end` are held */
    uint32_t first;
    uint32_t end;

    /* The state at its last page boundary if there was a slot for that, and a slot to write. */
    uint32_t anchor;
    uint32_t own;

    uint8_t *marks;   /* by boundary: the enum rank of the snapshot that is wanted there */
    uint32_t ring[2]; /* boundaries that are cached for rollbacks, the older first, or 0 */
};

/* False when memory runs out. Clear it either way. */
bool tail_init(struct tail *tail, const struct tails *tails, uint32_t most_pages);
void tail_clear(struct tail *tail);

/* The slot that has its state, which for position 0 is none: KV_NONE. */
uint32_t tail_state(const struct sched *sched, const struct tail *tail);

uint32_t tail_seats_wanted(const struct sched *sched, const struct sequence *sequence);

/* For one that has been admitted, and has taken what the cache had. Its seats must be free. */
void tail_sit(struct sched *sched, struct sequence *sequence);
void tail_release(struct sched *sched, struct sequence *sequence);

/* Moves it to the last snapshot that the cached full pages reach. Returns how many those are. */
uint32_t tail_catch_up(struct sched *sched, struct sequence *sequence);

/* Gives the window pages for n_tokens. */
void tail_cover(struct sched *sched, struct tail *tail, uint32_t n_tokens);
void tail_drop_anchor(struct sched *sched, struct tail *tail);

/* Brings it up to the tokens that are computed, with the slots that the entry's rows wrote. */
void tail_advance(struct sched *sched, struct plan_entry *entry);

/* Gives back the pages of drafts that were rejected. */
void tail_trim(struct sched *sched, struct tail *tail);

/* Before the sequence's tokens are cut to n_tokens that are computed. */
void tail_cut(struct sched *sched, struct sequence *sequence, uint32_t n_tokens);
void tail_lose(struct sched *sched, struct tail *tail);

/* Each running sequence whose tail is lost falls back, which may leave its booking short. */
void tail_mend_all(struct sched *sched);

/* Trades it, at a page boundary, for room for the tail at n_tokens. With `shares`, what is in the
 * cache of that is taken from there. */
void tail_begin_fill(struct sched *sched, struct sequence *sequence, uint32_t n_tokens,
                     bool shares);

/* All of that room, and of the full pages up to there, now has its bytes. */
void tail_end_fill(struct sched *sched, struct sequence *sequence, enum rank rank);

/* Lists its pages at that index, of the `end` that reach its position. Returns how many. */
uint32_t tail_list(const struct sched *sched, const struct tail *tail, uint32_t index, uint32_t end,
                   struct group_page *list);

#endif
