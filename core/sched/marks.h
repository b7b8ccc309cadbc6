/* marks.h: at which page boundaries a sequence leaves snapshots, and of what rank.
 *
 * A state is as large as the keys and values of thousands of tokens, so there are few: where
 * messages begin, where the prompt and the answer end, and where prompts were seen to part.
 */
#ifndef SCHED_MARKS_H
#define SCHED_MARKS_H

#include "sched/state.h"

void marks_from_submit(const struct sched *sched, struct sequence *sequence,
                       const struct submit *submit);

/* It has just been admitted, and has taken what the cache had. */
void marks_admit(struct sched *sched, struct sequence *sequence);

/* The follower waits for the leader, and so wants a snapshot where it will have to go on alone. */
void marks_follow(const struct sched *sched, struct sequence *leader, struct sequence *follower);

/* Its tail has reached a page boundary. */
void marks_pass(struct sched *sched, struct sequence *sequence);

/* It stops, and another request or a later turn may go on from there. */
void marks_stop(struct sched *sched, struct sequence *sequence);

/* Raises the rank of the snapshot at its last page boundary, if it has that whole. */
bool marks_keep(struct sched *sched, const struct sequence *sequence, enum rank rank);

/* Drops what it has cached for rollbacks past that boundary. Its tokens must still be there. */
void marks_cut_ring(struct sched *sched, struct sequence *sequence, uint32_t boundary);

#endif
