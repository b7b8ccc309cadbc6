#include "sched/sched.h"

#include "base/clock.h"
#include "sched/admit.h"
#include "sched/handoff.h"
#include "sched/pages.h"
#include "sched/plan.h"
#include "sched/request.h"
#include "sched/restore.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_BUCKETS = 65536 };

static size_t capacity(const struct sched *sched)
{
    return (size_t)sched->limits.max_sequences + sched->settings.policy.queue;
}

static bool find_line_breaks(struct sched *sched)
{
    for (uint32_t id = 0; id < sched->settings.n_vocab; id++) {
        size_t len;
        const char *bytes = vocabulary_bytes(sched->settings.vocabulary, id, &len);
        bool is_breaks = len > 0 && bytes[0] == '\n' && memcmp(bytes, bytes + 1, len - 1) == 0;

        if (is_breaks && !tokens_push(&sched->line_breaks, id))
            return false;
    }
    return true;
}

static bool allocate(struct sched *sched)
{
    const struct sched_settings *settings = &sched->settings;
    uint32_t n_sequences = sched->limits.max_sequences;

    sched->n_buckets = (uint32_t)MIN(capacity(sched), MAX_BUCKETS);
    sched->buckets = calloc(sched->n_buckets, sizeof *sched->buckets);
    sched->handoffs = calloc(sched->n_buckets, sizeof *sched->handoffs);
    sched->picker = picker_new(settings->n_vocab);
    sched->grammar_mask = calloc(TENON_MASK_WORDS(settings->n_vocab), sizeof *sched->grammar_mask);
    sched->questions = calloc(n_sequences, sizeof *sched->questions);
    sched->asked = calloc(n_sequences, sizeof *sched->asked);
    sched->drafts = calloc(n_sequences, sizeof *sched->drafts);
    sched->moving = calloc((size_t)groups_count(settings->groups) *
                               howmany(sched->limits.max_context, settings->page_tokens),
                           sizeof *sched->moving);

    return sched->moving && sched->buckets && sched->handoffs && sched->picker &&
           sched->grammar_mask && sched->questions && sched->asked && sched->drafts &&
           edit_init(&sched->edit, settings->n_vocab) &&
           kv_init(&sched->pool, sched->limits.n_pages[0], settings->page_tokens) &&
           snapshots_init(sched) && plan_init(sched->plan, sched) &&
           plan_init(sched->ahead, sched) && find_line_breaks(sched);
}

static void keep_on_disk(void *context, const struct kv_name *name, uint32_t page)
{
    const struct page_store *store = ((const struct sched *)context)->settings.store;

    store->keep(store->context, 0, name, page);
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
    sched->plan = &sched->plans[0];
    sched->ahead = &sched->plans[1];
    sched->error = (struct tenon_error)ERROR_INIT;
    TAILQ_INIT(&sched->running);
    TAILQ_INIT(&sched->reserved);

    if (!allocate(sched)) {
        sched_free(sched);
        return fail_memory(err);
    }

    ASSERT(kv_pages_needed(&sched->pool, sched->limits.max_context) <= sched->pool.n_pages);
    sched->pool.caches = settings->policy.prefix_cache;
    sched->pool.on_evict = settings->store->keep ? keep_on_disk : NULL;
    sched->pool.context = sched;
    if (settings->sink.kv && settings->policy.prefix_cache)
        sched->pool.on_unpublish = pages_announce_removal;

    *out = sched;
    return TENON_OK;
}

static void abandon(struct sched *sched, struct request *request)
{
    request_end(sched, request, EVENT_SESSION_ABANDONED, NULL);
}

void sched_cancel_all(struct sched *sched)
{
    const struct handoff *hold;

    request_visit_all(sched, abandon);
    while ((hold = heap_top(&sched->expiries)))
        sched_release_source(sched, hold->id);
}

void sched_free(struct sched *sched)
{
    if (!sched)
        return;

    sched_cancel_all(sched);
    heap_clear(&sched->queue);
    heap_clear(&sched->deadlines);
    heap_clear(&sched->expiries);
    kv_clear(&sched->pool);
    snapshots_clear(&sched->tails);
    plan_clear(sched->plan);
    plan_clear(sched->ahead);
    tokens_free(&sched->line_breaks);
    edit_clear(&sched->edit);
    free(sched->grammar_mask);
    free(sched->questions);
    free(sched->asked);
    free(sched->drafts);
    free(sched->moving);
    picker_free(sched->picker);
    free(sched->buckets);
    free(sched->handoffs);
    free(sched);
}

/* The front asked an earlier engine which it takes, and nothing may run unconstrained. */
static int check_fields(const struct sched *sched, const struct pairs *fields,
                        struct tenon_error *err)
{
    const struct strategies *strategies = sched->settings.strategies;

    for (size_t i = 0; i < fields->len; i++) {
        const char *name = fields->items[i].name;

        if (!strategy_find_taker(&strategies->processors, name) &&
            !strategy_find_taker(&strategies->grammars, name) &&
            !strategy_find_taker(&strategies->drafters, name))
            return fail(err, TENON_EUNSUPPORTED, "no plugin that is loaded takes `%s`", name);
    }
    return TENON_OK;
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

    if (params->adapter_slot > sched->limits.n_adapter_slots)
        return fail(err, TENON_EUNSUPPORTED, "the backend has no slot for the request's adapter");

    if (most_tokens > sched->limits.max_context)
        return fail(err, TENON_ELIMIT, "%ju tokens do not fit in a context of %u",
                    (uintmax_t)most_tokens, sched->limits.max_context);

    uint32_t highest = tokens_highest(&submit->tokens);
    if (highest >= sched->settings.n_vocab)
        return fail(err, TENON_EINVAL, "token %u is past the vocabulary of %u", highest,
                    sched->settings.n_vocab);

    if (submit->role != HANDOFF_NONE && handoff_find(sched, submit->handoff))
        return fail(err, TENON_EINVAL, "a handoff with that id is already under way");

    if (sched->drain_deadline_ns != SCHED_NEVER && !submit_continues(submit))
        return fail(err, TENON_EUNAVAILABLE, "the server is stopping");
    if (sched->n_requests >= capacity(sched) && !resumed && !submit->resumed)
        return fail(err, TENON_EBUSY, "the queue is full");
    return check_fields(sched, &params->fields, err);
}

enum command_result sched_take(struct sched *sched, struct submit *submit)
{
    struct tenon_error err = ERROR_INIT;
    enum command_result result =
        submit->role == HANDOFF_DESTINATION ? RESULT_DESTINATION_ACCEPTED : RESULT_SUBMITTED;

    if (request_find(sched, submit->attempt)) {
        result = RESULT_REFUSED;
    } else if (check_submit(sched, submit, &err) != TENON_OK ||
               request_add(sched, submit, &err) != TENON_OK) {
        struct output output = {
            .attempt = submit->attempt,
            .kind = OUTPUT_END,
            .finish = FINISH_ERROR,
            .status = err.status,
            .message = err.message,
        };
        sched->settings.sink.output(sched->settings.sink.context, &output);
        result = RESULT_REFUSED;
    }

    submit_clear(submit);
    return result;
}

enum command_result sched_cancel(struct sched *sched, uint64_t attempt)
{
    struct request *request = request_find(sched, attempt);

    if (!request)
        return RESULT_NOOP;

    abandon(sched, request);
    return RESULT_APPLIED;
}

void sched_pause(struct sched *sched, uint64_t attempt, bool paused)
{
    struct request *request = request_find(sched, attempt);

    if (!request || request->paused == paused)
        return;

    request->paused = paused;
    sched->is_stirred = true;
    for (uint32_t i = 0; i < request->n_sequences; i++) {
        request->sequences[i].active = false;
        admit_requeue(sched, &request->sequences[i]);
    }
    if (paused)
        request_tell(sched, request, EVENT_SESSION_IDLE, "slow_reader", 0);
}

static void begin_drain(struct sched *sched, struct request *request)
{
    if (request->begun || request->continues)
        request_tell(sched, request, EVENT_SESSION_DRAINING, NULL, 0);
    else
        request_end_for_drain(sched, request);
}

void sched_drain(struct sched *sched, uint64_t deadline_ns)
{
    ASSERT(deadline_ns != SCHED_NEVER);

    if (sched->drain_deadline_ns == SCHED_NEVER)
        request_visit_all(sched, begin_drain);
    sched->drain_deadline_ns = MIN(sched->drain_deadline_ns, deadline_ns);
}

void sched_restored(struct sched *sched, uint64_t sequence_id, uint32_t n_pages)
{
    struct sequence *sequence = TAILQ_FIRST(&sched->running);

    while (sequence && sequence->id != sequence_id)
        sequence = TAILQ_NEXT(sequence, link);

    ASSERT(sequence && sequence->restoring_until > 0);
    restore_finish(sched, sequence, n_pages);
    sched->is_stirred = true;
}

void sched_compiled(struct sched *sched, const struct rules *rules)
{
    ASSERT(rules->is_done);
    request_visit_all(sched, request_start_if_ready);
}

uint64_t sched_wake_ns(const struct sched *sched)
{
    const struct request *due = heap_top(&sched->deadlines);
    const struct handoff *expiring = heap_top(&sched->expiries);
    uint64_t wake_ns = MIN(due ? due->params.deadline_ns : SCHED_NEVER,
                           expiring ? expiring->by_expiry.major : SCHED_NEVER);

    if (sched->n_requests + sched->n_holds == 0)
        return SCHED_NEVER;
    return MIN(wake_ns, sched->drain_deadline_ns);
}

struct sched_counts sched_counts(const struct sched *sched)
{
    const struct tails *tails = &sched->tails;
    struct sched_counts counts = {
        .n_requests = sched->n_requests,
        .n_running = sched->n_running,
        .n_queued = (uint32_t)sched->queue.len,
        .n_holds = sched->n_holds,
        .n_booked_pages = sched->n_booked,
        .n_taken_seats = tails->n_seats - tails->n_free_seats,
    };

    for (uint32_t group = 0; group <= tails->n_pools; group++) {
        counts.n_free[group] = sched_pool(sched, group)->n_free;
        counts.n_cached[group] = sched_pool(sched, group)->n_cached;
    }
    return counts;
}

const struct sched_stats *sched_stats(const struct sched *sched)
{
    return &sched->stats;
}

const struct kv_pool *sched_pool(const struct sched *sched, uint32_t group)
{
    ASSERT(group <= sched->tails.n_pools);
    return group == 0 ? &sched->pool : &sched->tails.pools[group - 1].kv;
}
