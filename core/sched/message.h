/* message.h: what goes into the scheduler and what comes out, with or without a socket between. */
#ifndef SCHED_MESSAGE_H
#define SCHED_MESSAGE_H

#include "events/events.h"
#include "sched/params.h"

struct submit {
    uint64_t attempt; /* names it in outputs and events; no two that are live are equal */
    uint64_t arrival; /* within a priority class, lower numbers go first */
    struct params params;

    /* The prompt, and then any output of an earlier attempt, from which this one goes on. Such a
     * request is never refused for a full queue. */
    struct tokens tokens;
    uint32_t n_prompt;
};

enum output_kind {
    OUTPUT_PROMPT_SCORE, /* position counts in the prompt */
    OUTPUT_TOKEN,        /* position counts in the output */
    OUTPUT_END,          /* no token: the request failed, or none was asked for */
};

/* A choice's last output, and no other, has a finish. A beam search gives its choices one after
 * another, and an error ends them all. An attempt that is cancelled just falls silent. */
struct output {
    uint64_t attempt;
    uint32_t choice;
    uint32_t position;
    enum output_kind kind;
    enum finish finish;
    struct scored_token token;
    uint32_t n_cached; /* prompt tokens that the request did not have to compute */

    int status; /* these two with FINISH_ERROR */
    const char *message;
};

enum { N_DUMPED = 10 };

/* One pick, for debugging. */
struct logit_dump {
    uint64_t attempt;
    uint32_t position;
    uint32_t picked;
    uint32_t n_before;
    uint32_t n_after;
    struct candidate before[N_DUMPED]; /* the raw logprobs */
    struct candidate after[N_DUMPED];  /* those of the draw */
};

/* None of them may call back into the scheduler. */
struct sched_sink {
    void (*output)(void *context, const struct output *output);
    void (*notice)(void *context, const struct notice *notice);
    void (*dump)(void *context, const struct logit_dump *dump); /* or NULL */
    void *context;
};

#endif
