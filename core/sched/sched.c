#include "sched/sched.h"

#include "sched/plan.h"

#include <stdlib.h>

/* Both lists are in order of priority, then arrival. Only running sequences hold pages. */
struct queue {
    TAILQ_HEAD(sequence_list, sequence) list;
    uint32_t len;
};

struct sched {
    uint32_t n_vocab;
    uint32_t max_running;
    uint32_t context;
    const struct vocabulary *vocabulary;
    struct output_sink sink;

    struct queue waiting;
    struct queue running;
    struct kv_pool pool;
    struct plan plan;
    struct picker *picker;
    uint64_t n_preemptions;
};

static bool goes_before(const struct submit *a, const struct submit *b)
{
    if (a->params.priority != b->params.priority)
        return a->params.priority > b->params.priority;
    return a->arrival < b->arrival;
}

static void queue_insert(struct queue *queue, struct sequence *sequence)
{
    struct sequence *before = TAILQ_LAST(&queue->list, sequence_list);

    while (before && goes_before(&sequence->request, &before->request))
        before = TAILQ_PREV(before, sequence_list, link);

    if (before)
        TAILQ_INSERT_AFTER(&queue->list, before, sequence, link);
    else
        TAILQ_INSERT_HEAD(&queue->list, sequence, link);
    queue->len++;
}

/* Its pages, if it has any, go back to the pool. */
static void leave(struct sched *sched, struct queue *queue, struct sequence *sequence)
{
    TAILQ_REMOVE(&queue->list, sequence, link);
    queue->len--;
    kv_release(&sched->pool, &sequence->table);
    sequence->n_computed = 0;
}

static void drop(struct sched *sched, struct queue *queue, struct sequence *sequence)
{
    leave(sched, queue, sequence);
    sequence_free(sequence);
}

static void drop_all(struct sched *sched, struct queue *queue)
{
    struct sequence *next;

    for (struct sequence *sequence = TAILQ_FIRST(&queue->list); sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        drop(sched, queue, sequence);
    }
}

int sched_new(const struct sched_settings *settings, struct sched **out, struct tenon_error *err)
{
    const struct tenon_limits *limits = settings->limits;
    struct sched *sched = calloc(1, sizeof *sched);

    if (!sched)
        return fail_memory(err);

    sched->n_vocab = settings->n_vocab;
    sched->max_running = limits->max_sequences;
    sched->context = limits->max_context;
    sched->vocabulary = settings->vocabulary;
    sched->sink = settings->sink;
    TAILQ_INIT(&sched->waiting.list);
    TAILQ_INIT(&sched->running.list);

    sched->picker = picker_new(settings->n_vocab);
    if (!sched->picker || !plan_init(&sched->plan, limits) ||
        !kv_init(&sched->pool, limits->n_pages[0], settings->page_tokens)) {
        sched_free(sched);
        return fail_memory(err);
    }

    ASSERT(kv_pages_needed(&sched->pool, sched->context) <= sched->pool.n_pages);
    *out = sched;
    return TENON_OK;
}

void sched_free(struct sched *sched)
{
    if (!sched)
        return;

    drop_all(sched, &sched->waiting);
    drop_all(sched, &sched->running);
    kv_clear(&sched->pool);
    plan_clear(&sched->plan);
    picker_free(sched->picker);
    free(sched);
}

static int check_submit(const struct sched *sched, const struct submit *submit,
                        struct tenon_error *err)
{
    uint64_t most_tokens = (uint64_t)submit->n_prompt + submit->params.max_tokens;

    if (submit->n_prompt == 0 || submit->n_prompt > submit->tokens.len ||
        submit->tokens.len > most_tokens || submit->params.n_top_logprobs > MAX_TOP_LOGPROBS)
        return fail(err, TENON_EINVAL, "the request's lengths are out of range");

    if (most_tokens > sched->context)
        return fail(err, TENON_ELIMIT, "%ju tokens do not fit in a context of %u",
                    (uintmax_t)most_tokens, sched->context);

    for (size_t i = 0; i < submit->tokens.len; i++) {
        if (submit->tokens.ids[i] >= sched->n_vocab)
            return fail(err, TENON_EINVAL, "token %u is past the vocabulary of %u",
                        submit->tokens.ids[i], sched->n_vocab);
    }
    return TENON_OK;
}

void sched_take(struct sched *sched, struct submit *submit)
{
    struct tenon_error err = ERROR_INIT;

    ASSERT(sched->plan.batch.n_sequences == 0);

    if (check_submit(sched, submit, &err) == TENON_OK) {
        struct sequence *sequence = sequence_take(submit, sched->vocabulary, &sched->pool);

        if (sequence) {
            queue_insert(&sched->waiting, sequence);
            return;
        }
        error_set(&err, TENON_ENOMEM, "out of memory");
    }

    sequence_emit_error(submit, &err, &sched->sink);
    params_clear(&submit->params);
    tokens_free(&submit->tokens);
}

static bool cancel_in(struct sched *sched, struct queue *queue, uint64_t attempt)
{
    struct sequence *sequence;

    TAILQ_FOREACH (sequence, &queue->list, link) {
        if (sequence->request.attempt == attempt) {
            drop(sched, queue, sequence);
            return true;
        }
    }
    return false;
}

void sched_cancel(struct sched *sched, uint64_t attempt)
{
    ASSERT(sched->plan.batch.n_sequences == 0);

    if (!cancel_in(sched, &sched->running, attempt))
        cancel_in(sched, &sched->waiting, attempt);
}

/* Gives each running sequence pages for its newest token. When they run out, the last in line waits
 * again and is recomputed later. The first always fits, so there is always progress. */
static void grow_running(struct sched *sched)
{
    struct sequence *sequence = TAILQ_FIRST(&sched->running.list);

    while (sequence) {
        if (kv_grow(&sched->pool, &sequence->table, sequence_n_known(sequence))) {
            sequence = TAILQ_NEXT(sequence, link);
            continue;
        }

        struct sequence *victim = TAILQ_LAST(&sched->running.list, sequence_list);
        leave(sched, &sched->running, victim);
        queue_insert(&sched->waiting, victim);
        sched->n_preemptions++;
        if (victim == sequence)
            break;
    }
}

/* The head of the queue is not overtaken. It leaves a page for each sequence that is running, or it
 * would be preempted again at once. */
static void admit_waiting(struct sched *sched)
{
    struct sequence *head;

    while ((head = TAILQ_FIRST(&sched->waiting.list)) && sched->running.len < sched->max_running) {
        uint32_t n_known = sequence_n_known(head);

        if (kv_pages_needed(&sched->pool, n_known) + sched->running.len > sched->pool.n_free)
            break;

        leave(sched, &sched->waiting, head);
        queue_insert(&sched->running, head);
        ASSERT(kv_grow(&sched->pool, &head->table, n_known));
    }
}

static bool is_decoding(const struct sequence *sequence)
{
    return sequence->n_computed + 1 == sequence_n_known(sequence);
}

const struct tenon_batch *sched_plan(struct sched *sched)
{
    struct sequence *sequence;

    ASSERT(sched->plan.batch.n_sequences == 0);
    grow_running(sched);
    admit_waiting(sched);

    /* Streams get their rows first, and prefill has the rest. */
    TAILQ_FOREACH (sequence, &sched->running.list, link) {
        if (is_decoding(sequence))
            plan_add(&sched->plan, sequence);
    }
    TAILQ_FOREACH (sequence, &sched->running.list, link) {
        if (!is_decoding(sequence))
            plan_add(&sched->plan, sequence);
    }

    return sched->plan.batch.n_sequences > 0 ? &sched->plan.batch : NULL;
}

void sched_commit(struct sched *sched, const float *logits)
{
    size_t first_row = 0;

    for (uint32_t i = 0; i < sched->plan.batch.n_sequences; i++) {
        const struct plan_entry *entry = &sched->plan.entries[i];
        size_t end_row = first_row + entry->abi.n_wanted;
        bool live = true;

        entry->sequence->n_computed += entry->abi.n_rows;
        for (size_t row = first_row; live && row < end_row; row++)
            live = sequence_advance(entry->sequence, sched->picker, logits + row * sched->n_vocab,
                                    &sched->sink);

        if (!live)
            drop(sched, &sched->running, entry->sequence);
        first_row = end_row;
    }
    plan_reset(&sched->plan);
}

void sched_abort(struct sched *sched, const struct tenon_error *err)
{
    for (uint32_t i = 0; i < sched->plan.batch.n_sequences; i++) {
        struct sequence *sequence = sched->plan.entries[i].sequence;

        sequence_emit_error(&sequence->request, err, &sched->sink);
        drop(sched, &sched->running, sequence);
    }
    plan_reset(&sched->plan);
}

struct sched_counts sched_counts(const struct sched *sched)
{
    return (struct sched_counts){
        .n_waiting = sched->waiting.len,
        .n_running = sched->running.len,
        .n_free_pages = sched->pool.n_free,
        .n_preemptions = sched->n_preemptions,
    };
}
