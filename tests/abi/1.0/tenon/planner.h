/* planner.h: a plugin that says how many workers a fleet should have.
 *
 * `tenon replay` calls it under a virtual clock, and `tenon plan` under the real one. Times are
 * milliseconds since the run began. Every function is called on the main thread, and may block.
 */
#ifndef TENON_PLANNER_H
#define TENON_PLANNER_H

#include <tenon/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_PLANNER_ID "tenon.planner/1"

/* Each planner defines it as it likes. It may be NULL. */
struct tenon_planning;

/* What stays the same for a whole run. Valid during open(). */
struct tenon_fleet {
    uint32_t size;
    uint32_t is_split;    /* 0: there is only the decode pool, whose workers prefill too */
    uint32_t min_workers; /* the host keeps each pool's target within these two */
    uint32_t max_workers;
    uint32_t max_running; /* requests in one worker */
    uint32_t reserved;
    double startup_ms; /* from asking for a worker until it serves */
    double ttft_target_ms;
    double itl_target_ms;
};
#define TENON_FLEET_SIZE TENON_SIZE(struct tenon_fleet, itl_target_ms)

/* One forward pass, or the mean of n_passes of them where only a worker's totals are known.
 *
 * A prefill's tokens are those to compute, and its KV tokens those before them. A variance is of
 * the prompts' lengths, or of the decodes' contexts. What is queued is all that the worker had left
 * to do beside this pass, so it includes the rest of a prompt that the pass has a chunk of. */
struct tenon_pass {
    uint32_t size;
    uint32_t worker; /* no two workers of a run have the same number */
    double n_passes;
    double end_ms;
    double wall_ms;

    double prefill_requests;
    double prefill_tokens;
    double prefill_kv_tokens;
    double prefill_variance;
    double decode_requests;
    double decode_kv_tokens;
    double decode_variance;

    double queued_prefill_requests;
    double queued_prefill_tokens;
    double queued_prefill_kv_tokens;
    double queued_prefill_variance;
    double queued_decode_requests;
    double queued_decode_kv_tokens;
    double queued_decode_variance;

    double kv_use;         /* the share of the KV pool that requests hold, from 0 to 1 */
    double kv_pool_tokens; /* the pool's size */
};
#define TENON_PASS_SIZE TENON_SIZE(struct tenon_pass, kv_pool_tokens)

struct tenon_pool {
    uint32_t size;
    uint32_t n_active;   /* those that take new requests */
    uint32_t n_total;    /* with those that are starting or draining */
    uint32_t n_draining; /* a target is for the others */
    uint64_t n_passes;
    const struct tenon_pass *const *passes; /* all since the last tick, in the order they ended */
};
#define TENON_POOL_SIZE TENON_SIZE(struct tenon_pool, passes)

/* Since the last tick. A mean of nothing is 0. */
struct tenon_traffic {
    uint32_t size;
    uint32_t reserved;
    double duration_ms;
    double requests;           /* that arrived */
    double mean_input_tokens;  /* of those */
    double mean_output_tokens; /* of those that ended */
    double mean_ttft_ms;
    double mean_itl_ms;
    double mean_accepted_tokens; /* that a decode gets from one pass: 1 without drafts */
    double cache_hit_rate;       /* of prompt tokens, from 0 to 1 */
};
#define TENON_TRAFFIC_SIZE TENON_SIZE(struct tenon_traffic, cache_hit_rate)

/* Valid during on_tick(). All other work at its time has been done. */
struct tenon_tick {
    uint32_t size;
    uint32_t reserved;
    double now_ms;
    const struct tenon_pool *prefill; /* empty unless the fleet is split */
    const struct tenon_pool *decode;
    const struct tenon_traffic *traffic;
};
#define TENON_TICK_SIZE TENON_SIZE(struct tenon_tick, traffic)

enum tenon_decided {
    TENON_DECIDED_PREFILL = 1, /* without it, the pool stays as it is */
    TENON_DECIDED_DECODE = 2,
    TENON_DECIDED_NEXT_TICK = 4, /* without it, there are no more ticks */
};

/* The host zeroes all but the size. */
struct tenon_decision {
    uint32_t size;
    uint32_t decided; /* of enum tenon_decided: which of these are set */
    uint32_t prefill_workers;
    uint32_t decode_workers;
    double next_tick_ms; /* after now_ms; one that is not finite is none */
};
#define TENON_DECISION_SIZE TENON_SIZE(struct tenon_decision, next_tick_ms)

struct tenon_planner {
    uint32_t size;
    uint32_t reserved;

    /* Reads all of its settings: the host refuses any that it did not ask for. */
    int32_t (*open)(const struct tenon_host *host, const struct tenon_fleet *fleet,
                    struct tenon_planning **self, struct tenon_error *err);
    void (*close)(struct tenon_planning *self);

    /* Called once. A time that is not finite means that there are no ticks. */
    double (*initial_tick_ms)(struct tenon_planning *self);

    /* An error stops the run with its message. */
    int32_t (*on_tick)(struct tenon_planning *self, const struct tenon_tick *tick,
                       struct tenon_decision *decision, struct tenon_error *err);
};
#define TENON_PLANNER_SIZE TENON_SIZE(struct tenon_planner, on_tick)

#ifdef __cplusplus
}
#endif

#endif
