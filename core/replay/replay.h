/* replay.h: a trace through a fleet of real schedulers, under a virtual clock. */
#ifndef REPLAY_REPLAY_H
#define REPLAY_REPLAY_H

#include "loader/planner.h"
#include "replay/spread.h"
#include "replay/timeline.h"

enum latency { LATENCY_TTFT, LATENCY_ITL, LATENCY_E2E, N_LATENCIES };

/* What came of a run. All but wall_ns is a function of the trace and the settings. */
struct findings {
    char profile[320];
    bool is_illustrative;
    uint32_t page_tokens;
    uint32_t context;
    uint64_t kv_tokens;

    uint64_t duration_ns; /* from the first arrival until the last request ended */
    uint64_t wall_ns;
    uint64_t n_too_long; /* of those that were rejected; the others met a full queue */
    uint64_t n_steps;
    uint64_t n_preemptions;
    uint64_t n_transferred_tokens;
    uint64_t n_expired_handoffs;
    uint64_t n_ticks;
    uint32_t peak_workers[N_POOLS];

    struct spread latencies[N_LATENCIES];
    struct timeline timeline;
};

struct replay_options {
    const struct config *config; /* its first model's settings are those of each worker */
    const char *trace_path;
    void (*on_progress)(void *context, uint64_t n_ended, uint64_t n_requests);
    void *context;
};

/* The caller frees the findings. */
int replay_run(const struct replay_options *options, struct findings **out,
               struct tenon_error *err);

#endif
