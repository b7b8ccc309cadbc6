#include "sched/admit.h"

#include "base/clock.h"
#include "sched/handoff.h"
#include "sched/marks.h"
#include "sched/pages.h"
#include "sched/request.h"
#include "sched/restore.h"

#include <sys/param.h>

#define PRESSURE_NOTICE_GAP_NS (60 * NS_PER_S)

static void end_reservation(struct sched *sched, struct sequence *sequence)
{
    TAILQ_REMOVE(&sched->reserved, sequence, link);
    sequence->reserved = false;
}

void admit_requeue(struct sched *sched, struct sequence *sequence)
{
    /* With no slot it cannot be preempted, so a slow reader would keep its pages from everyone. */
    if (sequence->reserved && sequence->request->paused && !sequence->request->awaits_transfer) {
        admit_release(sched, sequence);
        sequence->preempted = true;
    }

    if (sequence->running || sequence_is_idle(sequence))
        heap_remove(&sched->queue, &sequence->in_queue);
    else
        heap_push(&sched->queue, &sequence->in_queue);
}

static void stop_running(struct sched *sched, struct sequence *sequence)
{
    pages_release(sched, sequence);
    TAILQ_REMOVE(&sched->running, sequence, link);
    sched->n_running--;
    sequence->running = sequence->active = sequence->hit = false;
}

void admit_release(struct sched *sched, struct sequence *sequence)
{
    restore_forget(sched, sequence);
    if (sequence->running)
        stop_running(sched, sequence);

    if (sequence->reserved) {
        pages_release(sched, sequence);
        end_reservation(sched, sequence);
    }
}

void admit_start_over(struct sched *sched)
{
    struct sequence *sequence;

    while ((sequence = TAILQ_FIRST(&sched->running)) ||
           (sequence = TAILQ_FIRST(&sched->reserved))) {
        request_tell(sched, sequence->request, EVENT_SESSION_RESET, "pages_lost",
                     sequence->n_computed);
        admit_release(sched, sequence);
        sequence->preempted = true;
        admit_requeue(sched, sequence);
    }
}

static void preempt(struct sched *sched, struct sequence *victim)
{
    uint32_t n_computed = victim->n_computed;

    restore_forget(sched, victim);
    victim->n_swapped = restore_save(sched, victim);
    if (victim->n_swapped == 0)
        marks_stop(sched, victim);
    victim->preempted = true;
    stop_running(sched, victim);
    admit_requeue(sched, victim);

    sched->stats.n_swapped += victim->n_swapped > 0;
    sched->stats.n_recomputed += victim->n_swapped == 0;

    if (victim->n_swapped > 0)
        request_tell(sched, victim->request, EVENT_SESSION_IDLE, "swapped_out", n_computed);
    else
        request_tell(sched, victim->request, EVENT_SESSION_RESET, "preempted", n_computed);
}

static void report_pressure(struct sched *sched)
{
    struct notice notice = {
        .kind = EVENT_MODEL_MEMORY_PRESSURE,
        .reason = "preemption",
        .message = "the KV pool is full, and requests are being preempted",
    };

    if (sched->now_ns >= sched->next_pressure_notice_ns) {
        sched->next_pressure_notice_ns = sched->now_ns + PRESSURE_NOTICE_GAP_NS;
        sched->settings.sink.notice(sched->settings.sink.context, &notice);
    }
}

static enum priority class_of(const struct sequence *sequence)
{
    return sequence->request->params.priority;
}

static bool is_safe(const struct sched *sched, const struct sequence *sequence)
{
    return sched->now_ns < sequence->safe_until_ns;
}

/* A paused one, then the lowest class, then one that was not just resumed, then the least work. */
static bool yields_before(const struct sched *sched, const struct sequence *a,
                          const struct sequence *b)
{
    if (a->request->paused != b->request->paused)
        return a->request->paused;
    if (class_of(a) != class_of(b))
        return class_of(a) < class_of(b);
    if (is_safe(sched, a) != is_safe(sched, b))
        return is_safe(sched, b);
    return a->n_computed <= b->n_computed;
}

/* A beam that waits for the others yields to them and to all that they queue behind, or it could
 * hold up what it is waiting for. */
static bool yields_to(const struct sched *sched, const struct sequence *running,
                      const struct sequence *waiting)
{
    if (running->request->paused)
        return true;
    if (class_of(running) != class_of(waiting))
        return class_of(running) < class_of(waiting) &&
               (sequence_is_idle(running) || !is_safe(sched, running));
    return sequence_is_idle(running) && waiting->request->arrival <= running->request->arrival;
}

/* Among all, or with `waiting` among those that yield to it. */
static struct sequence *choose_victim(const struct sched *sched, const struct sequence *waiting)
{
    struct sequence *victim = NULL;
    struct sequence *sequence;

    TAILQ_FOREACH (sequence, &sched->running, link) {
        if ((!waiting || yields_to(sched, sequence, waiting)) &&
            (!victim || yields_before(sched, sequence, victim)))
            victim = sequence;
    }
    return victim;
}

/* Counts those that yield out of their pages' holders, or back in. Returns how many pages that
 * frees.
 */
static uint64_t count_yielding(struct sched *sched, const struct sequence *waiting, int change)
{
    struct sequence *sequence;
    uint64_t n_freed = 0;

    TAILQ_FOREACH (sequence, &sched->running, link) {
        if (!yields_to(sched, sequence, waiting))
            continue;

        n_freed += sequence->n_booked;
        for (uint32_t i = 0; i < sequence->n_pages; i++)
            n_freed += (sched->pool.pages[sequence->pages[i]].n_holders += change) == 0;
    }
    return n_freed;
}

/* Its tokens, and its output up to the watermark. The last token of all is never computed. */
static uint32_t pages_to_book(const struct sched *sched, const struct sequence *sequence)
{
    uint32_t n_left = sequence->request->params.max_tokens - sequence_n_output(sequence);
    uint32_t n_ahead = MIN(n_left - (n_left > 0), sched->settings.policy.watermark_tokens);

    return kv_pages_needed(&sched->pool, sequence_n_known(sequence) + n_ahead);
}

static uint32_t pages_lacking(const struct sched *sched, struct sequence *waiting)
{
    if (waiting->reserved)
        return 0;
    return pages_to_book(sched, waiting) - pages_count_shared(sched, waiting);
}

static bool would_have_seats(const struct sched *sched, const struct sequence *waiting)
{
    const struct sequence *sequence;
    uint32_t n_seats = sched->tails.n_free_seats;

    TAILQ_FOREACH (sequence, &sched->running, link)
        n_seats += yields_to(sched, sequence, waiting) ? sequence->tail.n_seats : 0;
    return tail_seats_wanted(sched, waiting) <= n_seats;
}

/* Whether it would have its pages if all that yield to it were gone. */
static bool would_fit(struct sched *sched, struct sequence *waiting)
{
    uint64_t n_freed = count_yielding(sched, waiting, -1);
    bool fits = pages_lacking(sched, waiting) <= pages_spare(sched) + n_freed;

    count_yielding(sched, waiting, 1);
    return fits && would_have_seats(sched, waiting);
}

/* A sequence that has outgrown its booking needs one more page. Someone has then made progress
 * since the last preemption, so preempting cannot go round in circles. */
static void grow_running(struct sched *sched)
{
    struct sequence *sequence = TAILQ_FIRST(&sched->running);

    while (sequence) {
        uint32_t n_needed = kv_pages_needed(&sched->pool, sequence_n_known(sequence));

        if (sequence_is_idle(sequence) || n_needed <= sequence->n_pages + sequence->n_booked) {
            sequence = TAILQ_NEXT(sequence, link);
        } else if (pages_spare(sched) > 0) {
            pages_book(sched, sequence, 1);
        } else {
            struct sequence *victim = choose_victim(sched, NULL);

            if (victim == sequence)
                sequence = TAILQ_NEXT(sequence, link);
            report_pressure(sched);
            preempt(sched, victim);
        }
    }
}

static bool has_free_slot(const struct sched *sched)
{
    return sched->n_running < sched->limits.max_sequences;
}

static bool make_room(struct sched *sched, struct sequence *head)
{
    for (;;) {
        struct sequence *victim = choose_victim(sched, head);
        bool has_slot =
            (has_free_slot(sched) || request_is_in(head->request, DESTINATION_PENDING)) &&
            tail_seats_wanted(sched, head) <= sched->tails.n_free_seats;

        if (!has_slot && !victim)
            return false;
        if (has_slot && pages_lacking(sched, head) <= pages_spare(sched))
            return true;

        /* Nobody is preempted in vain. */
        if (!victim || !would_fit(sched, head))
            return false;
        if (has_slot)
            report_pressure(sched);
        preempt(sched, victim);
    }
}

static void give_pages(struct sched *sched, struct sequence *sequence)
{
    struct request *request = sequence->request;

    if (!request->begun) {
        sched->stats.n_prompt_tokens += request->n_prompt;
        request_tell(sched, request, EVENT_SESSION_CREATED, NULL, 0);
    }
    request->begun = true;

    /* The pages that it shares come off the booking again at once. */
    pages_book(sched, sequence, pages_to_book(sched, sequence));
    pages_catch_up(sched, sequence);
    if (sched_has_tails(sched))
        tail_sit(sched, sequence);
}

static void reserve(struct sched *sched, struct sequence *sequence)
{
    give_pages(sched, sequence);

    heap_remove(&sched->queue, &sequence->in_queue);
    TAILQ_INSERT_TAIL(&sched->reserved, sequence, link);
    sequence->reserved = true;
    handoff_reserve(sched, sequence);
}

static void start_running(struct sched *sched, struct sequence *sequence)
{
    if (sequence->reserved)
        end_reservation(sched, sequence);
    else
        give_pages(sched, sequence);

    heap_remove(&sched->queue, &sequence->in_queue);
    TAILQ_INSERT_TAIL(&sched->running, sequence, link);
    sched->n_running++;
    sequence->running = true;
    if (sequence->preempted)
        sequence->safe_until_ns = sched->now_ns + sched->settings.policy.resume_safe_ms * NS_PER_MS;

    restore_begin(sched, sequence);
}

static bool are_all_idle(const struct sched *sched)
{
    const struct sequence *sequence = TAILQ_FIRST(&sched->running);

    while (sequence && sequence_is_idle(sequence))
        sequence = TAILQ_NEXT(sequence, link);
    return !sequence;
}

/* The head may be waiting for their very pages, which it can have only once they have run. So they
 * wait for a run slot only while some step could free one. */
static void start_reserved(struct sched *sched)
{
    struct sequence *next = TAILQ_FIRST(&sched->reserved);

    for (struct sequence *sequence;
         (sequence = next) && (has_free_slot(sched) || are_all_idle(sched));) {
        next = TAILQ_NEXT(sequence, link);
        if (sequence_is_idle(sequence))
            continue;

        if (!has_free_slot(sched))
            preempt(sched, choose_victim(sched, NULL));
        start_running(sched, sequence);
    }
}

void admit_all(struct sched *sched)
{
    struct sequence *head;

    if (sched->tails.has_lost)
        tail_mend_all(sched);
    grow_running(sched);

    /* The head of the queue waits for room, and is not overtaken. Its victims queue behind it. */
    while ((head = heap_top(&sched->queue)) && make_room(sched, head)) {
        if (request_is_in(head->request, DESTINATION_PENDING))
            reserve(sched, head);
        else
            start_running(sched, head);
    }
    start_reserved(sched);
}
