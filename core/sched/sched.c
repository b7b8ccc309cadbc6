#include "sched/sched.h"

#include "base/clock.h"
#include "sched/admit.h"
#include "sched/advance.h"
#include "sched/pages.h"
#include "sched/plan.h"
#include "sched/request.h"
#include "sched/restore.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MAX_BUCKETS = 65536 };

static size_t capacity(const struct sched *sched)
{
    return (size_t)sched->limits.max_sequences + sched->settings.policy.queue;
}

int sched_new(const struct sched_settings *settings, struct sched **out, struct tenon_error *err)
{
    struct sched *sched = calloc(1, sizeof *sched);

    if (!sched)
        return fail_memory(err);

    sched->settings = *settings;
    sched->limits = *settings->limits;
    sched->drain_deadline_ns = SCHED_NEVER;
    sched->pace.target_gap_ns = (double)(settings->policy.stream_gap_ms * NS_PER_MS);
    sched->pace.doubling_position = settings->doubling_position;
    TAILQ_INIT(&sched->running);

    sched->n_buckets = (uint32_t)MIN(capacity(sched), MAX_BUCKETS);
    sched->buckets = calloc(sched->n_buckets, sizeof *sched->buckets);
    sched->picker = picker_new(settings->n_vocab);

    if (!sched->buckets || !sched->picker || !plan_init(&sched->plan, &sched->limits) ||
        !kv_init(&sched->pool, sched->limits.n_pages[0], settings->page_tokens)) {
        sched_free(sched);
        return fail_memory(err);
    }

    ASSERT(kv_pages_needed(&sched->pool, sched->limits.max_context) <= sched->pool.n_pages);
    sched->pool.caches = settings->policy.prefix_cache;
    sched->pool.on_evict = settings->store->keep;
    sched->pool.context = settings->store->context;
    *out = sched;
    return TENON_OK;
}

/* `visit` may end the request that it is given. */
static void visit_requests(struct sched *sched, void (*visit)(struct sched *, struct request *))
{
    for (uint32_t i = 0; sched->n_requests > 0 && i < sched->n_buckets; i++) {
        for (struct request *next, *request = sched->buckets[i]; request; request = next) {
            next = request->next_in_bucket;
            visit(sched, request);
        }
    }
}

static void abandon(struct sched *sched, struct request *request)
{
    request_end(sched, request, EVENT_SESSION_ABANDONED, NULL);
}

void sched_cancel_all(struct sched *sched)
{
    visit_requests(sched, abandon);
}

void sched_free(struct sched *sched)
{
    if (!sched)
        return;

    sched_cancel_all(sched);
    heap_clear(&sched->queue);
    heap_clear(&sched->deadlines);
    kv_clear(&sched->pool);
    plan_clear(&sched->plan);
    picker_free(sched->picker);
    free(sched->buckets);
    free(sched);
}

static int check_submit(const struct sched *sched, const struct submit *submit,
                        struct tenon_error *err)
{
    const struct params *params = &submit->params;
    uint64_t most_tokens = (uint64_t)submit->n_prompt + params->max_tokens;
    bool resumed = submit->tokens.len > submit->n_prompt;

    if (submit->n_prompt == 0 || submit->n_prompt > submit->tokens.len ||
        submit->tokens.len > most_tokens || params->n_top_logprobs > MAX_TOP_LOGPROBS)
        return fail(err, TENON_EINVAL, "the request's lengths are out of range");

    if (params->n_beams > MAX_BEAMS ||
        (params->n_beams > 0 && (resumed || params->prompt_logprobs || params->max_tokens == 0)))
        return fail(err, TENON_EINVAL, "a beam search cannot do what the request asks");

    if (most_tokens > sched->limits.max_context)
        return fail(err, TENON_ELIMIT, "%ju tokens do not fit in a context of %u",
                    (uintmax_t)most_tokens, sched->limits.max_context);

    for (size_t i = 0; i < submit->tokens.len; i++) {
        if (submit->tokens.ids[i] >= sched->settings.n_vocab)
            return fail(err, TENON_EINVAL, "token %u is past the vocabulary of %u",
                        submit->tokens.ids[i], sched->settings.n_vocab);
    }

    if (sched->drain_deadline_ns != SCHED_NEVER)
        return fail(err, TENON_EUNAVAILABLE, "the server is stopping");
    if (sched->n_requests >= capacity(sched) && !resumed && !submit->resumed)
        return fail(err, TENON_EBUSY, "the queue is full");
    return TENON_OK;
}

void sched_take(struct sched *sched, struct submit *submit)
{
    struct tenon_error err = ERROR_INIT;

    ASSERT(sched->plan.batch.n_sequences == 0 && !request_find(sched, submit->attempt));

    if (check_submit(sched, submit, &err) != TENON_OK ||
        request_add(sched, submit, &err) != TENON_OK) {
        struct output output = {
            .attempt = submit->attempt,
            .kind = OUTPUT_END,
            .finish = FINISH_ERROR,
            .status = err.status,
            .message = err.message,
        };
        sched->settings.sink.output(sched->settings.sink.context, &output);
    }

    submit_clear(submit);
}

void sched_cancel(struct sched *sched, uint64_t attempt)
{
    struct request *request = request_find(sched, attempt);

    ASSERT(sched->plan.batch.n_sequences == 0);
    if (request)
        abandon(sched, request);
}

void sched_pause(struct sched *sched, uint64_t attempt, bool paused)
{
    struct request *request = request_find(sched, attempt);

    ASSERT(sched->plan.batch.n_sequences == 0);
    if (!request || request->paused == paused)
        return;

    request->paused = paused;
    for (uint32_t i = 0; i < request->n_sequences; i++) {
        request->sequences[i].active = false;
        admit_requeue(sched, &request->sequences[i]);
    }
    if (paused)
        request_tell(sched, request, EVENT_SESSION_IDLE, "slow_reader", 0);
}

/* Its time is up: `what` happened while it was in some state. */
static void reclaim(struct sched *sched, struct request *request, int status, const char *what)
{
    struct tenon_error err = ERROR_INIT;

    error_set(&err, status, "%s while the request was %s", what, request_state(request));
    if (request->begun)
        request_tell(sched, request, EVENT_SESSION_RECLAIMED, events_reason(status), 0);
    request_fail(sched, request, &err);
}

static void end_for_drain(struct sched *sched, struct request *request)
{
    reclaim(sched, request, TENON_EUNAVAILABLE, "the server stopped");
}

static void begin_drain(struct sched *sched, struct request *request)
{
    if (request->begun)
        request_tell(sched, request, EVENT_SESSION_DRAINING, NULL, 0);
    else
        end_for_drain(sched, request);
}

void sched_drain(struct sched *sched, uint64_t deadline_ns)
{
    ASSERT(sched->plan.batch.n_sequences == 0 && deadline_ns != SCHED_NEVER);

    if (sched->drain_deadline_ns == SCHED_NEVER)
        visit_requests(sched, begin_drain);
    sched->drain_deadline_ns = MIN(sched->drain_deadline_ns, deadline_ns);
}

void sched_restored(struct sched *sched, uint64_t id, uint32_t n_pages)
{
    struct sequence *sequence = TAILQ_FIRST(&sched->running);

    while (sequence && sequence->id != id)
        sequence = TAILQ_NEXT(sequence, link);

    ASSERT(sched->plan.batch.n_sequences == 0 && sequence && sequence->restoring_until > 0);
    restore_finish(sched, sequence, n_pages);
}

const struct tenon_batch *sched_plan(struct sched *sched, uint64_t now_ns)
{
    struct request *due;

    ASSERT(sched->plan.batch.n_sequences == 0);
    sched->now_ns = now_ns;

    if (now_ns >= sched->drain_deadline_ns)
        visit_requests(sched, end_for_drain);
    while ((due = heap_top(&sched->deadlines)) && now_ns >= due->params.deadline_ns)
        reclaim(sched, due, ERROR_DEADLINE, "the timeout passed");

    admit_all(sched);
    plan_fill(sched);
    return sched->plan.batch.n_sequences > 0 ? &sched->plan.batch : NULL;
}

void sched_commit(struct sched *sched, const float *logits, uint64_t now_ns)
{
    struct plan *plan = &sched->plan;
    size_t first_row = 0;

    pace_learn(&sched->pace, &plan->load, now_ns - sched->now_ns);

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct sequence *sequence = plan->entries[i].sequence;
        size_t row = first_row;

        first_row += plan->entries[i].abi.n_wanted;
        if (!sequence)
            continue;

        plan->entries[i].sequence = NULL;
        sequence->n_computed += plan->entries[i].abi.n_rows;
        pages_publish(sched, sequence);

        while (row < first_row && advance(sched, sequence, logits + row * sched->settings.n_vocab))
            row++;
    }
    plan_reset(plan);
}

void sched_abort(struct sched *sched, const struct tenon_error *err)
{
    struct plan *plan = &sched->plan;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        const struct sequence *sequence = plan->entries[i].sequence;

        plan->entries[i].sequence = NULL;
        if (sequence)
            request_fail(sched, sequence->request, err);
    }
    plan_reset(plan);
}

uint64_t sched_wake_ns(const struct sched *sched)
{
    const struct request *due = heap_top(&sched->deadlines);

    if (sched->n_requests == 0)
        return SCHED_NEVER;
    return MIN(due ? due->params.deadline_ns : SCHED_NEVER, sched->drain_deadline_ns);
}

struct sched_counts sched_counts(const struct sched *sched)
{
    return (struct sched_counts){
        .n_requests = sched->n_requests,
        .n_running = sched->n_running,
        .n_queued = (uint32_t)sched->queue.len,
        .n_free_pages = sched->pool.n_free,
        .n_cached_pages = sched->pool.n_cached,
        .n_booked_pages = sched->n_booked,
    };
}

const struct kv_pool *sched_pool(const struct sched *sched)
{
    return &sched->pool;
}
