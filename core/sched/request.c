#include "sched/request.h"

#include "base/array.h"
#include "sched/admit.h"
#include "sched/beam.h"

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

static void request_free(struct request *request)
{
    for (uint32_t i = 0; i < request->n_sequences; i++) {
        struct sequence *sequence = &request->sequences[i];

        stop_matcher_free(sequence->stops);
        tokens_free(&sequence->tokens);
        free(sequence->pages);
        free(sequence->keys);
    }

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
           array_reserve(sequence->tokens.ids, sequence->tokens.capacity, most_tokens);
}

/* Other beams have no tokens yet, which makes them idle. */
static bool start_first_sequence(const struct sched *sched, struct sequence *sequence,
                                 const struct submit *submit)
{
    bool scoring = submit->params.prompt_logprobs && submit->tokens.len == submit->n_prompt;

    /* The earlier output held no whole stop string, or it would have ended there. */
    for (size_t i = submit->n_prompt; i < submit->tokens.len; i++) {
        size_t len;
        const char *bytes =
            vocabulary_bytes(sched->settings.vocabulary, submit->tokens.ids[i], &len);

        if (stop_matcher_feed(sequence->stops, bytes, len))
            break;
    }

    sequence->next_wanted = scoring ? 0 : (uint32_t)submit->tokens.len - 1;
    return tokens_append(&sequence->tokens, submit->tokens.ids, submit->tokens.len);
}

static bool request_init(struct sched *sched, struct request *request, const struct submit *submit)
{
    const struct params *params = &submit->params;
    const struct tokens *model_ends = &sched->settings.vocabulary->end_tokens;

    request->attempt = submit->attempt;
    request->arrival = submit->arrival;
    request->n_prompt = submit->n_prompt;
    request->by_deadline = (struct heap_node){params->deadline_ns, submit->attempt, request, 0};

    /* With the cache off, only its own beams can have its keys. */
    request->root = digest_chain(sched->settings.identity, &params->salt, sizeof params->salt);
    if (!sched->settings.policy.prefix_cache)
        request->root = digest_chain(request->root, &sched->last_sequence_id, sizeof(uint64_t));

    for (uint32_t i = 0; i < request->n_sequences; i++) {
        if (!sequence_init(sched, &request->sequences[i], request, params))
            return false;
    }

    if (params->n_beams > 0 && !(request->search = beam_search_new(params)))
        return false;

    return start_first_sequence(sched, &request->sequences[0], submit) &&
           tokens_append(&request->ending, params->stop_tokens.ids, params->stop_tokens.len) &&
           tokens_append(&request->ending, model_ends->ids,
                         params->ignore_eos ? 0 : model_ends->len) &&
           heap_reserve(&sched->queue, sched->n_sequences + request->n_sequences) &&
           heap_reserve(&sched->deadlines, sched->n_requests + 1);
}

int request_add(struct sched *sched, struct submit *submit, struct tenon_error *err)
{
    uint32_t n_sequences = MAX(submit->params.n_beams, 1);
    struct request *request = calloc(1, sizeof *request + n_sequences * sizeof(struct sequence));

    if (!request)
        return fail_memory(err);

    request->n_sequences = n_sequences;
    if (!request_init(sched, request, submit)) {
        request_free(request);
        return fail_memory(err);
    }
    request->params = submit->params;
    submit->params = (struct params){0};

    *find_link(sched, request->attempt) = request;
    sched->n_requests++;
    sched->n_sequences += n_sequences;
    if (request->params.deadline_ns != 0)
        heap_push(&sched->deadlines, &request->by_deadline);

    admit_requeue(sched, &request->sequences[0]);
    request_tell(sched, request, EVENT_SESSION_REQUESTED, NULL, request->n_prompt);
    return TENON_OK;
}

void request_end(struct sched *sched, struct request *request, enum event_kind kind,
                 const char *reason)
{
    uint32_t n_kept = 0;

    for (uint32_t i = 0; i < request->n_sequences; i++) {
        struct sequence *sequence = &request->sequences[i];

        n_kept = MAX(n_kept, sequence->n_published);
        admit_release(sched, sequence);
        heap_remove(&sched->queue, &sequence->in_queue);
    }

    /* Its other beams may be further on in the batch that is being committed. */
    for (uint32_t i = 0; request->n_sequences > 1 && i < sched->plan.batch.n_sequences; i++) {
        struct plan_entry *entry = &sched->plan.entries[i];

        if (entry->sequence && entry->sequence->request == request)
            entry->sequence = NULL;
    }

    request_tell(sched, request, kind, reason, 0);
    if (n_kept > 0 && sched->pool.caches)
        request_tell(sched, request, EVENT_SESSION_REUSABLE, NULL,
                     n_kept * sched->pool.page_tokens);

    heap_remove(&sched->deadlines, &request->by_deadline);
    *find_link(sched, request->attempt) = request->next_in_bucket;
    sched->n_requests--;
    sched->n_sequences -= request->n_sequences;
    request_free(request);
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

const char *request_state(const struct request *request)
{
    const struct sequence *sequence = &request->sequences[0];

    if (!request->begun)
        return "queued";
    if (request->paused)
        return "paused, because its client was not reading";
    if (request->search && sequence_n_output(sequence) > 0)
        return "in its beam search";
    if (!sequence->running)
        return sequence->n_swapped > 0 ? "swapped out" : "preempted";
    if (sequence->restoring_until > 0)
        return "being restored";
    return sequence_n_output(sequence) > 0 ? "in decode" : "in prefill";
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
