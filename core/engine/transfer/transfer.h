/* transfer.h: what the two directions share, for the files of this folder alone.
 *
 * The frames are: an ask, with the tokens of all pages up to the last one wanted; a verdict; if
 * that is VERDICT_SENDING, each page and state slot; and an empty frame from the destination, which
 * ends the hold.
 */
#ifndef ENGINE_TRANSFER_TRANSFER_H
#define ENGINE_TRANSFER_TRANSFER_H

#include "engine/link.h"
#include "engine/transfer/transfers.h"

#include <sys/queue.h>

struct ask {
    struct digest id;
    struct digest salt;
    struct page_origin origin;
    struct digest layout; /* of the list of what is wanted */
    uint32_t first_page;  /* these two are indexes in the sequence */
    uint32_t end_page;
};

enum verdict {
    VERDICT_SENDING,
    VERDICT_NO_HOLD,
    VERDICT_OTHER_BUILD,
    VERDICT_OTHER_MODEL,
    VERDICT_OTHER_SALT,
    VERDICT_OTHER_TOKENS,
    VERDICT_NO_TAIL,
    N_VERDICTS,
};

struct transfer;

/* One trip to a transfer's thread. */
struct errand {
    struct job job; /* first, so that a job is its errand */
    struct transfer *transfer;
    bool (*work)(struct transfer *transfer, struct errand *errand);
    void (*then)(struct transfer *transfer, const void *page); /* if that worked; or NULL */
    bool worked;
    bool has_page;
    size_t page_bytes;
    SLIST_ENTRY(errand) next_spare;
    _Alignas(max_align_t) char page[];
};

struct transfer {
    TAILQ_ENTRY(transfer) link_in_list;
    struct transfers *set;
    struct link link;
    struct worker *worker; /* NULL until it has started */
    unsigned n_errands;
    bool is_over; /* it goes once its errands are back */
    bool is_cancelled;
    bool lacks_memory; /* and so it was cancelled */

    struct digest id;
    uint64_t attempt; /* since a later request may have the same id */
    struct buf ask;   /* and its tokens */
    uint32_t verdict;
    struct group_page *list; /* what is to move */
    uint32_t list_len;
    uint32_t n_started; /* those of it that have had their errands */

    /* Of a destination. */
    struct pairs source;
    uint32_t n_filled;
    bool is_active;
};

struct transfers {
    struct transfers_host host;
    struct event *called;
    TAILQ_HEAD(, transfer) list;
    unsigned n_started[2]; /* giving, and pulling */

    SLIST_HEAD(, errand) spare_pages; /* of the full group */
    size_t n_bytes_out;               /* on errands */
    bool is_busy;                     /* with steps, so that the loop comes round seldom */
};

/* With the state HANDOFF_UNKNOWN if that id is no longer this transfer's. */
struct handoff_view transfer_view(const struct transfer *transfer);

/* Makes its list the view's pages that the ask is for, and returns a name for their groups and
 * indexes. If memory runs out, the transfer is cancelled. */
struct digest transfer_list(struct transfer *transfer, const struct handoff_view *view,
                            const struct ask *ask);

/* An errand with room for the list's next page. NULL at its end, or if enough are out for now. */
struct errand *transfer_take_page(struct transfer *transfer);
void transfer_drop_page(struct transfer *transfer, struct errand *errand);

/* `errand` is one with a page, or NULL. If `work` fails, the transfer is over. */
void transfer_run(struct transfer *transfer, struct errand *errand,
                  bool (*work)(struct transfer *transfer, struct errand *errand),
                  void (*then)(struct transfer *transfer, const void *page));
void transfer_cancel(struct transfer *transfer);
void transfer_cancel_for_memory(struct transfer *transfer);

/* Why one that is over ended early. */
const char *transfer_failure(const struct transfer *transfer);

/* give.c and pull.c. pull_end() is for a destination whose transfer is over, however it went. */
void give_start(struct transfer *transfer);
void pull_start(struct transfer *transfer);
void pull_end(struct transfer *transfer);

#endif
