/* policy.h: the scheduler's settings. docs/scheduler.md says what each is for. */
#ifndef SCHED_POLICY_H
#define SCHED_POLICY_H

#include <stdbool.h>
#include <stdint.h>

struct sched_policy {
    uint32_t queue;
    uint32_t watermark_tokens;
    uint32_t stream_gap_ms;
    uint32_t resume_safe_ms;
    uint32_t handoff_ms;   /* how long a hold or a reservation lasts */
    uint32_t draft_tokens; /* the most for one sequence in one step */
    bool draft_control;    /* if not, every draft is verified, whether that pays or not */
    bool run_ahead;
    bool prefix_cache;
};

#endif
