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

/* How many of its first pages it has or could find in the cache, were full pages all it needed. */
uint32_t pages_count_found(const struct sched *sched, struct sequence *sequence);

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

/* Lists its first `end` full pages, and with them any tail, which must not be past those. Returns
 * how many it listed. */
uint32_t pages_list(const struct sched *sched, const struct sequence *sequence, uint32_t end,
                    struct group_page *list);

/* Makes room for the n_tokens that come from elsewhere, and lists what is missing of them. With
 * `shares` that leaves out whatever the cache has. */
uint32_t pages_make_room(struct sched *sched, struct sequence *sequence, uint32_t n_tokens,
                         bool shares, struct group_page *list);

/* The first n_filled of that list have their bytes. Returns the tokens that it can now count as
 * computed. A tail comes whole, as a snapshot of that rank, or is lost. */
uint32_t pages_end_fill(struct sched *sched, struct sequence *sequence, uint32_t n_tokens,
                        uint32_t n_filled, uint32_t n_listed, enum rank rank);

/* Adds a holder to each page of a list, or takes one away. */
void pages_ref_list(struct sched *sched, const struct group_page *list, uint32_t len);
void pages_unref_list(struct sched *sched, const struct group_page *list, uint32_t len);

/* Gives back its pages and its booking. */
void pages_release(struct sched *sched, struct sequence *sequence);

#endif
