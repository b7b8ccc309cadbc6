#include "sched/request.h"

#include "base/array.h"
#include "sched/admit.h"
#include "sched/beam.h"
#include "sched/handoff.h"
#include "sched/marks.h"

#include <stdlib.h>
#include <sys/param.h>

static struct request **find_link(const struct sched *sched, uint64_t attempt)
{
    struct request **link = &sched->buckets[attempt % sched->n_buckets];

    while (*link && (*link)->attempt != attempt)
        link = &(*link)->next_in_bucket;
    return link;
}

struct request *request_find(const struct sched *sched, uint64_t attempt)
{
    return *find_link(sched, attempt);
}

void request_visit_all(struct sched *sched, void (*visit)(struct sched *, struct request *))
{
    for (uint32_t i = 0; sched->n_requests > 0 && i < sched->n_buckets; i++) {
        for (struct request *next, *request = sched->buckets[i]; request; request = next) {
            next = request->next_in_bucket;
            visit(sched, request);
        }
    }
}

static void request_free(struct sched *sched, struct request *request)
{
    drafting_end(sched, request);
    handoff_leave(sched, request);

    for (uint32_t i = 0; i < request->n_sequences; i++) {
        struct sequence *sequence = &request->sequences[i];

        steering_free(sequence->steering);
        stop_matcher_free(sequence->stops);
        tokens_free(&sequence->tokens);
        free(sequence->pages);
        free(sequence->keys);
        tail_clear(&sequence->tail);
    }

    if (request->rules)
        sched->settings.rules.unref(sched->settings.rules.context, request->rules);

    outbox_clear(&request->outbox);
    tokens_free(&request->trail);
    beam_search_free(request->search);
    params_clear(&request->params);
    tokens_free(&request->ending);
    free(request);
}

/* All that it will ever need is allocated now, so that a step cannot fail for memory. */
static bool sequence_init(struct sched *sched, struct sequence *sequence, struct request *request,
                          const struct params *params)
{
    uint32_t most_tokens = request->n_prompt + params->max_tokens;
    uint32_t most_pages = kv_pages_needed(&sched->pool, most_tokens);

    sequence->request = request;
    sequence->id = ++sched->last_sequence_id;
    sequence->in_queue = (struct heap_node){
        .major = N_PRIORITIES - params->priority,
        .minor = request->arrival,
        .item = sequence,
    };

    sequence->stops = stop_matcher_new(&params->stop_strings);
    sequence->pages = reallocarray(NULL, most_pages, sizeof *sequence->pages);
    sequence->keys = reallocarray(NULL, most_pages, sizeof *sequence->keys);
    return sequence->stops && sequence->pages && sequence->keys &&
           tail_init(&sequence->tail, &sched->tails, most_pages) &&
           array_reserve(sequence->tokens.ids, sequence->tokens.capacity, most_tokens);
}

void request_rematch_stops(const struct sched *sched, struct sequence *sequence)
{
    stop_matcher_reset(sequence->stops);

    for (size_t i = sequence->request->n_prompt; i < sequence->tokens.len; i++) {
        size_t len;
        const char *bytes =
            vocabulary_bytes(sched->settings.vocabulary, sequence->tokens.ids[i], &len);

        if (stop_matcher_feed(sequence->stops, bytes, len))
            break;
    }
}

/* Other beams have no tokens yet, which makes them idle. */
static bool start_first_sequence(const struct sched *sched, struct sequence *sequence,
                                 const struct submit *submit)
{
    bool scoring = submit->params.prompt_logprobs && submit->tokens.len == submit->n_prompt;

    if (!tokens_append(&sequence->tokens, submit->tokens.ids, submit->tokens.len))
        return false;

    sequence->next_wanted = scoring ? 0 : sequence_n_known(sequence) - 1;
    request_rematch_stops(sched, sequence);
    return true;
}

static bool request_init(struct sched *sched, struct request *request, const struct submit *submit)
{
    const struct params *params = &submit->params;
    const struct tokens *model_ends = &sched->settings.vocabulary->end_tokens;

    request->attempt = submit->attempt;
    request->arrival = submit->arrival;
    request->n_prompt = submit->n_prompt;
    request->compiling = true;
    request->continues = submit_continues(submit);
    request->by_deadline = (struct heap_node){params->deadline_ns, submit->attempt, request, 0};

    /* With the cache off, only its own beams can have its keys. */
    request->root = digest_chain(sched->settings.identity, &params->salt, sizeof params->salt);
    if (!sched->settings.policy.prefix_cache)
        request->root = digest_chain(request->root, &sched->last_sequence_id, sizeof(uint64_t));

    for (uint32_t i = 0; i < request->n_sequences; i++) {
        if (!sequence_init(sched, &request->sequences[i], request, params))
            return false;
        if (sched_has_tails(sched))
            marks_from_submit(sched, &request->sequences[i], submit);
    }

    if (params->n_beams > 0 && !(request->search = beam_search_new(params)))
        return false;

    return start_first_sequence(sched, &request->sequences[0], submit) &&
           tokens_append(&request->trail, submit->trail.ids, submit->trail.len) &&
           tokens_append(&request->ending, params->stop_tokens.ids, params->stop_tokens.len) &&
           tokens_append(&request->ending, model_ends->ids,
                         params->ignore_eos ? 0 : model_ends->len) &&
           heap_reserve(&sched->queue, sched->n_sequences + request->n_sequences) &&
           heap_reserve(&sched->deadlines, sched->n_requests + 1) &&
           (submit->role == HANDOFF_NONE || handoff_add(sched, request, submit));
}

static int begin_strategies(struct sched *sched, struct request *request, struct tenon_error *err)
{
    struct sequence *first = &request->sequences[0];
    int status;

    if (request->rules && request->rules->error.status != TENON_OK) {
        *err = request->rules->error;
        return error_status(err);
    }

    if ((status = steering_new(sched, request, &first->steering, err)) != TENON_OK ||
        (status = outbox_replay(sched, first, &request->trail, err)) != TENON_OK)
        return status;
    return drafting_begin(sched, request, err);
}

void request_start_if_ready(struct sched *sched, struct request *request)
{
    struct tenon_error err = ERROR_INIT;

    if (!request->compiling || (request->rules && !request->rules->is_done))
        return;

    if (begin_strategies(sched, request, &err) != TENON_OK) {
        request_fail(sched, request, &err);
        return;
    }

    request->compiling = false;
    tokens_free(&request->trail);
    admit_requeue(sched, &request->sequences[0]);
    sched->is_stirred = true;

    if (request->params.fields.len > 0) {
        struct output output = request_output(request, OUTPUT_ACCEPTED, 0);

        sched->settings.sink.output(sched->settings.sink.context, &output);
    }
}

int request_add(struct sched *sched, struct submit *submit, struct tenon_error *err)
{
    const struct rules_source *rules = &sched->settings.rules;
    uint32_t n_sequences = MAX(submit->params.n_beams, 1);
    struct request *request = calloc(1, sizeof *request + n_sequences * sizeof(struct sequence));

    if (!request)
        return fail_memory(err);

    request->n_sequences = n_sequences;
    int status = request_init(sched, request, submit) ? TENON_OK : fail_memory(err);

    if (status == TENON_OK && rules->ref)
        status = rules->ref(rules->context, &submit->params, &request->rules, err);
    if (status != TENON_OK) {
        request_free(sched, request);
        return status;
    }

    request->params = submit->params;
    submit->params = (struct params){0};

    *find_link(sched, request->attempt) = request;
    sched->n_requests++;
    sched->n_sequences += n_sequences;
    if (request->params.deadline_ns != 0)
        heap_push(&sched->deadlines, &request->by_deadline);

    request_tell(sched, request, EVENT_SESSION_REQUESTED, NULL, request->n_prompt);
    request_start_if_ready(sched, request);
    return TENON_OK;
}

/* Its rows that are in flight, or further on in the batch that is being committed, are dropped. */
static void leave_plan(struct plan *plan, const struct request *request)
{
    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];

        if (entry->sequence && entry->sequence->request == request)
            entry->sequence = NULL;
    }
}

void request_end(struct sched *sched, struct request *request, enum event_kind kind,
                 const char *reason)
{
    uint32_t n_kept = 0;

    for (uint32_t i = 0; i < request->n_sequences; i++) {
        struct sequence *sequence = &request->sequences[i];

        n_kept = MAX(n_kept, sequence->n_published);
        marks_stop(sched, sequence);
        admit_release(sched, sequence);
        heap_remove(&sched->queue, &sequence->in_queue);
    }

    leave_plan(sched->plan, request);
    leave_plan(sched->ahead, request);
    sched->is_stirred = true;

    request_tell(sched, request, kind, reason, 0);
    if (n_kept > 0 && sched->pool.caches)
        request_tell(sched, request, EVENT_SESSION_REUSABLE, NULL,
                     n_kept * sched->pool.page_tokens);

    heap_remove(&sched->deadlines, &request->by_deadline);
    *find_link(sched, request->attempt) = request->next_in_bucket;
    sched->n_requests--;
    sched->n_sequences -= request->n_sequences;
    request_free(sched, request);
}

struct output request_output(const struct request *request, enum output_kind kind,
                             uint32_t position)
{
    return (struct output){
        .attempt = request->attempt,
        .choice = request->params.sampling.choice,
        .position = position,
        .kind = kind,
        .n_cached = request->n_cached,
        .n_accepted_drafts = request->n_accepted_drafts,
        .n_rejected_drafts = request->n_rejected_drafts,
    };
}

void request_fail(struct sched *sched, struct request *request, const struct tenon_error *err)
{
    struct output output = request_output(request, OUTPUT_END, 0);

    output.finish = FINISH_ERROR;
    output.status = err->status;
    output.message = err->message;
    sched->settings.sink.output(sched->settings.sink.context, &output);
    request_end(sched, request, EVENT_SESSION_FAILED, events_reason(err->status));
}

static const char *describe_state(const struct request *request)
{
    const struct sequence *sequence = &request->sequences[0];

    if (request->compiling)
        return "waiting for its grammar to be compiled";
    if (!request->begun)
        return "queued";
    if (request->awaits_transfer)
        return "waiting for its pages from another worker";
    if (request->paused)
        return "paused, because its client was not reading";
    if (request->search && sequence_n_output(sequence) > 0)
        return "in its beam search";
    if (sequence->reserved)
        return "queued";
    if (!sequence->running)
        return sequence->n_swapped > 0 ? "swapped out" : "preempted";
    if (sequence->restoring_until > 0)
        return "being restored";
    return sequence_n_output(sequence) > 0 ? "in decode" : "in prefill";
}

/* Its time is up: `what` happened while it was in some state. */
static void reclaim(struct sched *sched, struct request *request, int status, const char *what)
{
    struct tenon_error err = ERROR_INIT;

    error_set(&err, status, "%s while the request was %s", what, describe_state(request));
    if (request->begun)
        request_tell(sched, request, EVENT_SESSION_RECLAIMED, events_reason(status), 0);
    request_fail(sched, request, &err);
}

void request_end_for_drain(struct sched *sched, struct request *request)
{
    reclaim(sched, request, TENON_EUNAVAILABLE, "the server stopped");
}

void request_end_overdue(struct sched *sched)
{
    struct request *due;

    if (sched->now_ns >= sched->drain_deadline_ns)
        request_visit_all(sched, request_end_for_drain);
    while ((due = heap_top(&sched->deadlines)) && sched->now_ns >= due->params.deadline_ns)
        reclaim(sched, due, ERROR_DEADLINE, "the timeout passed");
}

void request_tell(const struct sched *sched, const struct request *request, enum event_kind kind,
                  const char *reason, uint32_t n_tokens)
{
    struct notice notice = {
        .kind = kind,
        .session = request->attempt,
        .reason = reason,
        .n_tokens = n_tokens,
    };

    sched->settings.sink.notice(sched->settings.sink.context, &notice);
}
