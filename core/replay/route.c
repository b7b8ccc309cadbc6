/* route.c: which active worker gets a request. */
#include "replay/state.h"
#include "sched/survey.h"

/* This many tokens of a context that is being decoded weigh as much as one that is to be computed.
 */
enum { DECODE_DISCOUNT = 8 };

/* The prompt's tokens that it lacks, and the work that it has. */
static uint64_t kv_cost(const struct replica *worker, const struct submit *submit)
{
    struct survey survey = survey_work(worker->sched);
    uint64_t n_missing = submit->n_prompt - survey_cached_tokens(worker->sched, submit);

    return n_missing + survey.prefill.n_tokens + survey.queued_prefill.n_tokens +
           (survey.decode.n_kv_tokens + survey.queued_decode.n_kv_tokens) / DECODE_DISCOUNT;
}

/* Equals take turns. A full worker is the last resort, as a router tries another after a 429. */
struct replica *route_choose(struct replay *replay, enum pool_kind kind,
                             const struct submit *submit)
{
    struct pool *pool = &replay->pools[kind];
    bool knows_kv = replay->settings->routing == ROUTING_KV && pool->counts[WORKER_ACTIVE] > 1;
    uint64_t lowest = UINT64_MAX;
    size_t best = pool->len;

    for (size_t n = 0; n < pool->len && lowest > 0; n++) {
        size_t i = (pool->next_turn + n) % pool->len;
        const struct replica *worker = pool->workers[i];

        if (worker->state != WORKER_ACTIVE)
            continue;

        uint64_t cost = replica_is_full(worker) ? UINT64_MAX - 1
                        : knows_kv              ? kv_cost(worker, submit)
                                                : 0;
        if (cost < lowest) {
            lowest = cost;
            best = i;
        }
    }

    ASSERT(best < pool->len);
    pool->next_turn = best + 1;
    return pool->workers[best];
}
