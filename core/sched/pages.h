/* pages.h: a running sequence's pages: booking them, finding them in the cache, and sharing them.
 */
#ifndef SCHED_PAGES_H
#define SCHED_PAGES_H

#include "sched/state.h"

/* Pages that are neither held nor promised to anyone. */
uint32_t pages_spare(const struct sched *sched);
void pages_book(struct sched *sched, struct sequence *sequence, uint32_t n_pages);

/* Takes booked pages until n_tokens have a place. */
void pages_cover(struct sched *sched, struct sequence *sequence, uint32_t n_tokens);

/* How many of its pages may come from elsewhere: those before the first row whose logits it wants.
 */
uint32_t pages_reusable(const struct sched *sched, const struct sequence *sequence);

/* The name of a page whose tokens are all known. */
struct kv_name pages_name(const struct sched *sched, struct sequence *sequence, uint32_t index);

/* How many pages a sequence that has none would share with those that are running. */
uint32_t pages_count_shared(const struct sched *sched, struct sequence *sequence);

/* Skips what the cache, or another sequence, has computed. */
void pages_catch_up(struct sched *sched, struct sequence *sequence);

/* Its pages now hold n_tokens that it did not compute. */
void pages_skip_to(struct sched *sched, struct sequence *sequence, uint32_t n_tokens);

/* Shares the pages that have become full. */
void pages_publish(struct sched *sched, struct sequence *sequence);

/* The pool's on_unpublish, given the scheduler. Where it is set, new pages are announced too. */
void pages_announce_removal(void *context, struct digest key);

/* Keeps at most its first n_tokens as computed. A shared page that they end in is given up whole.
 */
void pages_cut(struct sched *sched, struct sequence *sequence, uint32_t n_tokens);

/* Lists its pages from index `first` to before `end`, and returns how many those are. */
uint32_t pages_list(const struct sequence *sequence, uint32_t first, uint32_t end,
                    struct group_page *list);

/* Gives back its pages and its booking. */
void pages_release(struct sched *sched, struct sequence *sequence);

#endif
