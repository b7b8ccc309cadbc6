#include "sched/handoff.h"

#include "base/clock.h"
#include "sched/admit.h"
#include "sched/pages.h"
#include "sched/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static struct handoff **find_link(const struct sched *sched, struct digest id)
{
    struct handoff **link = &sched->handoffs[(id.low ^ id.high) % sched->n_buckets];

    while (*link && !digest_equal((*link)->id, id))
        link = &(*link)->next_in_bucket;
    return link;
}

struct handoff *handoff_find(const struct sched *sched, struct digest id)
{
    return *find_link(sched, id);
}

bool handoff_add(struct sched *sched, struct request *request, const struct submit *submit)
{
    uint32_t n_pages = (submit->n_prompt - 1) / sched->pool.page_tokens;
    size_t n_tokens = (size_t)n_pages * sched->pool.page_tokens;
    bool is_source = submit->role == HANDOFF_SOURCE;

    if (!heap_reserve(&sched->expiries, sched->n_requests + sched->n_holds + 1))
        return false;

    size_t most_listed = (size_t)groups_count(sched->settings.groups) * n_pages;
    struct handoff *handoff = calloc(1, sizeof *handoff + most_listed * sizeof *handoff->list +
                                            (is_source ? n_tokens : 0) * sizeof(uint32_t));
    if (!handoff)
        return false;

    *handoff = (struct handoff){
        .id = submit->handoff,
        .state = is_source ? SOURCE_PENDING : DESTINATION_PENDING,
        .attempt = submit->attempt,
        .request = request,
        .by_expiry = {.minor = submit->attempt, .item = handoff},
        .n_pages = n_pages,
        .salt = submit->params.salt,
    };

    if (is_source)
        handoff->tokens =
            memcpy(handoff->list + most_listed, submit->tokens.ids, n_tokens * sizeof(uint32_t));

    *find_link(sched, handoff->id) = request->handoff = handoff;
    return true;
}

static void forget(struct sched *sched, struct handoff *handoff)
{
    if (handoff->state == SOURCE_HELD) {
        pages_unref_list(sched, handoff->list, handoff->list_len);
        sched->tails.n_free_seats += handoff->n_seats;
        sched->n_holds--;
        sched->is_stirred = true;
    } else {
        handoff->request->handoff = NULL;
    }

    heap_remove(&sched->expiries, &handoff->by_expiry);
    *find_link(sched, handoff->id) = handoff->next_in_bucket;
    free(handoff);
}

void handoff_leave(struct sched *sched, struct request *request)
{
    if (request->handoff)
        forget(sched, request->handoff);
}

static void tell(const struct sched *sched, const struct handoff *handoff,
                 enum handoff_event_kind kind, uint32_t n_pages)
{
    struct handoff_event event = {
        .kind = kind,
        .id = handoff->id,
        .attempt = handoff->attempt,
        .n_tokens = n_pages * sched->pool.page_tokens,
        .timing = sched->settings.transfer,
    };

    if (sched->settings.sink.handoff)
        sched->settings.sink.handoff(sched->settings.sink.context, &event);
}

static void start_clock(struct sched *sched, struct handoff *handoff, enum handoff_state state)
{
    handoff->state = state;
    handoff->by_expiry.major = sched->now_ns + sched->settings.policy.handoff_ms * NS_PER_MS;
    heap_push(&sched->expiries, &handoff->by_expiry);
}

static void begin_hold(struct sched *sched, struct sequence *sequence)
{
    struct request *request = sequence->request;
    struct handoff *handoff = request->handoff;

    handoff->list_len = pages_list(sched, sequence, handoff->n_pages, handoff->list);
    pages_ref_list(sched, handoff->list, handoff->list_len);

    request->handoff = NULL;
    handoff->request = NULL;
    sched->n_holds++;
    start_clock(sched, handoff, SOURCE_HELD);

    request_tell(sched, request, EVENT_SESSION_IDLE, "held_for_handoff",
                 handoff->n_pages * sched->pool.page_tokens);
    tell(sched, handoff, HANDOFF_SOURCE_HELD, handoff->n_pages);
}

void handoff_hold_if_computed(struct sched *sched, struct sequence *sequence)
{
    if (request_is_in(sequence->request, SOURCE_PENDING) &&
        sequence->n_computed >= sequence->request->n_prompt)
        begin_hold(sched, sequence);
}

void handoff_hold_if_reached(struct sched *sched, struct sequence *sequence)
{
    struct handoff *handoff = sequence->request->handoff;
    struct tail *tail = &sequence->tail;
    uint32_t boundary = tail->position / sched->pool.page_tokens;

    if (!request_is_in(sequence->request, SOURCE_PENDING) || boundary < handoff->n_pages)
        return;

    /* Full pages are of no use without their tail. */
    if (boundary > handoff->n_pages || tail->n_seats < 2 ||
        (sched->tails.state && tail->anchor == KV_NONE))
        handoff->n_pages = 0;

    handoff->n_seats = handoff->n_pages > 0;
    tail->n_seats -= handoff->n_seats;
    begin_hold(sched, sequence);
}

void handoff_reserve(struct sched *sched, struct sequence *sequence)
{
    struct handoff *handoff = sequence->request->handoff;

    /* A prompt that is scored takes no pages, and a resumed request may have found more. */
    handoff->n_pages = MIN(handoff->n_pages, pages_reusable(sched, sequence));
    handoff->n_pages = MAX(handoff->n_pages, sequence->n_published);
    if (handoff->n_pages > sequence->n_published)
        handoff->list_len = pages_make_room(
            sched, sequence, handoff->n_pages * sched->pool.page_tokens, false, handoff->list);

    sequence->request->awaits_transfer = true;
    start_clock(sched, handoff, DESTINATION_RESERVED);
    tell(sched, handoff, HANDOFF_DESTINATION_RESERVED, handoff->n_pages - sequence->n_published);
}

static void activate(struct sched *sched, struct handoff *handoff, uint32_t n_filled)
{
    struct request *request = handoff->request;
    struct sequence *sequence = &request->sequences[0];
    uint32_t n_tokens = pages_end_fill(sched, sequence, handoff->n_pages * sched->pool.page_tokens,
                                       n_filled, handoff->list_len, RANK_KEPT) -
                        sequence->n_computed;

    heap_remove(&sched->expiries, &handoff->by_expiry);
    handoff->state = DESTINATION_ACTIVE;
    request->awaits_transfer = false;

    sequence->n_computed += n_tokens;
    request->n_cached += n_tokens;
    sched->stats.n_received_tokens += n_tokens;
    pages_publish(sched, sequence);
    if (n_tokens > 0)
        request_tell(sched, request, EVENT_SESSION_RESTORED_FROM_CHECKPOINT, "handoff",
                     sequence->n_computed);

    admit_requeue(sched, sequence);
    sched->is_stirred = true;
}

void handoff_expire(struct sched *sched, uint64_t now_ns)
{
    struct handoff *due;

    while ((due = heap_top(&sched->expiries)) && now_ns >= due->by_expiry.major) {
        sched->stats.n_expired_handoffs++;
        tell(sched, due, HANDOFF_EXPIRED, 0);

        if (due->state == SOURCE_HELD)
            forget(sched, due);
        else
            activate(sched, due, 0);
    }
}

static bool is_source(const struct handoff *handoff)
{
    return handoff->state == SOURCE_PENDING || handoff->state == SOURCE_HELD;
}

enum command_result sched_release_source(struct sched *sched, struct digest id)
{
    struct handoff *handoff = handoff_find(sched, id);

    if (!handoff || !is_source(handoff))
        return RESULT_NOOP;

    forget(sched, handoff);
    return RESULT_APPLIED;
}

enum command_result sched_cancel_source(struct sched *sched, struct digest id)
{
    const struct handoff *handoff = handoff_find(sched, id);

    if (handoff && handoff->state == SOURCE_PENDING)
        return sched_cancel(sched, handoff->attempt);
    return sched_release_source(sched, id);
}

enum command_result sched_activate_destination(struct sched *sched, struct digest id,
                                               uint32_t n_filled)
{
    struct handoff *handoff = handoff_find(sched, id);

    if (!handoff || handoff->state != DESTINATION_RESERVED)
        return RESULT_NOOP;

    activate(sched, handoff, n_filled);
    return RESULT_APPLIED;
}

enum command_result sched_cancel_destination(struct sched *sched, struct digest id)
{
    const struct handoff *handoff = handoff_find(sched, id);

    return handoff && !is_source(handoff) ? sched_cancel(sched, handoff->attempt) : RESULT_NOOP;
}

struct handoff_view sched_view_handoff(const struct sched *sched, struct digest id)
{
    const struct handoff *handoff = handoff_find(sched, id);

    if (!handoff)
        return (struct handoff_view){.state = HANDOFF_UNKNOWN};

    struct handoff_view view = {
        .state = handoff->state, .attempt = handoff->attempt, .salt = handoff->salt};
    if (handoff->state == SOURCE_HELD) {
        view.tokens = handoff->tokens;
        view.list = handoff->list;
        view.list_len = handoff->list_len;
        view.n_pages = handoff->n_pages;
    } else if (handoff->state == DESTINATION_RESERVED) {
        const struct sequence *sequence = &handoff->request->sequences[0];

        view.tokens = sequence->tokens.ids;
        view.list = handoff->list;
        view.list_len = handoff->list_len;
        view.n_pages = handoff->n_pages;
        view.first_missing = sequence->n_published;
    }
    return view;
}
