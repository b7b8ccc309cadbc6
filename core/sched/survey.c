#include "sched/survey.h"

#include "sched/handoff.h"
#include "sched/state.h"

static void add(struct survey_sums *sums, uint32_t length, uint32_t n_tokens, uint32_t n_kv_tokens)
{
    sums->n_sequences++;
    sums->n_tokens += n_tokens;
    sums->n_kv_tokens += n_kv_tokens;
    sums->lengths += length;
    sums->squared_lengths += (double)length * length;
}

/* What is left of it from n_done on. */
static void add_queued(struct survey *survey, const struct sequence *sequence, uint32_t n_done)
{
    const struct request *request = sequence->request;
    uint32_t n_known = sequence_n_known(sequence);

    if (n_done >= n_known)
        return;

    if (sequence_n_output(sequence) > 0 || request_is_in(request, DESTINATION_PENDING) ||
        request->awaits_transfer)
        add(&survey->queued_decode, n_known - 1, 1, n_known - 1);
    else
        add(&survey->queued_prefill, n_known, n_known - n_done, n_done);
}

/* Streams are in the plan in the order in which they run, so `next_stream` finds each at once. */
static uint32_t rows_in_flight(const struct plan *plan, const struct sequence *sequence,
                               uint32_t *next_stream)
{
    while (*next_stream < plan->load.n_streams && !plan->entries[*next_stream].sequence)
        ++*next_stream;
    if (*next_stream < plan->load.n_streams && plan->entries[*next_stream].sequence == sequence)
        return plan->entries[(*next_stream)++].abi.n_rows;

    for (uint32_t i = plan->load.n_streams; i < plan->batch.n_sequences; i++) {
        if (plan->entries[i].sequence == sequence)
            return plan->entries[i].abi.n_rows;
    }
    return 0;
}

struct survey survey_work(const struct sched *sched)
{
    const struct plan *plan = sched->plan;
    const struct sequence *sequence;
    struct survey survey = {0};
    uint32_t next_stream = 0;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        const struct tenon_sequence *rows = &plan->entries[i].abi;

        sequence = plan->entries[i].sequence;
        if (i < plan->load.n_streams)
            add(&survey.decode, rows->position, rows->n_rows, rows->position);
        else if (sequence)
            add(&survey.prefill, sequence_n_known(sequence), rows->n_rows, rows->position);
    }

    TAILQ_FOREACH (sequence, &sched->running, link)
        add_queued(&survey, sequence,
                   sequence->n_computed + rows_in_flight(plan, sequence, &next_stream));

    TAILQ_FOREACH (sequence, &sched->reserved, link) {
        if (sequence_is_idle(sequence))
            add_queued(&survey, sequence, sequence->n_computed);
    }

    for (size_t i = 0; i < sched->queue.len; i++) {
        sequence = sched->queue.nodes[i]->item;
        add_queued(&survey, sequence, sequence->n_computed);
    }
    return survey;
}

uint32_t survey_cached_tokens(const struct sched *sched, const struct submit *submit)
{
    const struct digest *salt = &submit->params.salt;
    uint32_t page_tokens = sched->pool.page_tokens;
    struct kv_name name = {.key = digest_chain(sched->settings.identity, salt, sizeof *salt)};
    uint32_t gaps[MAX_CACHE_GROUPS - 1] = {0}; /* the end of each pool's last missing page */
    uint32_t n_cached = 0;

    for (uint32_t end = 1; (size_t)end * page_tokens < submit->tokens.len; end++) {
        bool has_tail = true;

        name.tokens = submit->tokens.ids + (size_t)(end - 1) * page_tokens;
        name.key = digest_chain(name.key, name.tokens, page_tokens * sizeof *name.tokens);
        if (kv_find(&sched->pool, &name) == KV_NONE)
            break;

        for (uint32_t i = 0; i < sched->tails.n_pools; i++) {
            const struct tail_pool *pool = &sched->tails.pools[i];

            gaps[i] = kv_find(&pool->kv, &name) == KV_NONE ? end : gaps[i];
            has_tail &= gaps[i] <= snapshots_first(pool, end);
        }
        n_cached = has_tail ? end * page_tokens : n_cached;
    }
    return n_cached;
}
