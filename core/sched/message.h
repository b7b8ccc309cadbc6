/* message.h: what goes into the scheduler and what comes out, with or without a socket between. */
#ifndef SCHED_MESSAGE_H
#define SCHED_MESSAGE_H

#include "sched/params.h"

struct submit {
    uint64_t attempt; /* names it in outputs; no two that are live are equal */
    uint64_t arrival; /* within a priority class, lower numbers go first */
    struct params params;

    /* The prompt, and then any output of an earlier attempt, from which this one goes on. */
    struct tokens tokens;
    uint32_t n_prompt;
};

enum output_kind {
    OUTPUT_PROMPT_SCORE, /* position counts in the prompt */
    OUTPUT_TOKEN,        /* position counts in the output */
    OUTPUT_END,          /* no token: the sequence failed, or none was asked for */
};

/* An attempt's last output, and no other, has a finish. One that is cancelled just falls silent. */
struct output {
    uint64_t attempt;
    uint32_t choice;
    uint32_t position;
    enum output_kind kind;
    enum finish finish;
    struct scored_token token;

    int status; /* these two with FINISH_ERROR */
    const char *message;
};

struct output_sink {
    void (*emit)(void *context, const struct output *output);
    void *context;
};

#endif
