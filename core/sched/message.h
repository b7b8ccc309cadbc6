/* message.h: what goes into the scheduler and what comes out, with or without a socket between. */
#ifndef SCHED_MESSAGE_H
#define SCHED_MESSAGE_H

#include "events/events.h"
#include "sched/params.h"

struct submit {
    uint64_t attempt; /* names it in outputs and events; no two that are live are equal */
    uint64_t arrival; /* within a priority class, lower numbers go first */
    struct params params;

    /* The prompt, and then any output of an earlier attempt, from which this one goes on. */
    struct tokens tokens;
    uint32_t n_prompt;

    /* The trails of the earlier output, joined. Only the scheduler knows what they mean. */
    struct tokens trail;
    bool resumed; /* an earlier attempt took it, so a full queue does not refuse it */
};

void submit_clear(struct submit *submit);

enum output_kind {
    OUTPUT_ACCEPTED,     /* first, if it has fields: its strategies have taken them */
    OUTPUT_PROMPT_SCORE, /* position counts in the prompt */
    OUTPUT_TOKEN,        /* position counts in the output */
    OUTPUT_END,          /* no token: the request failed, or none was asked for */
};

/* A choice's last output, and no other, has a finish. A beam search gives its choices one after
 * another, and an error ends them all. Every token is final: one that a verdict could still take
 * back has not been sent yet. An attempt that is cancelled just falls silent. */
struct output {
    uint64_t attempt;
    uint32_t choice;
    uint32_t position;
    enum output_kind kind;
    enum finish finish;
    struct scored_token token;
    uint32_t n_cached;          /* prompt tokens that the request did not have to compute */
    uint32_t n_accepted_drafts; /* so far in this attempt */
    uint32_t n_rejected_drafts;

    /* What strategies need, beside the token, to be rebuilt. Borrowed, and most often empty. */
    struct tokens trail;

    /* With FINISH_ERROR. In place of OUTPUT_ACCEPTED, the request is at fault if it is
     * TENON_EINVAL, TENON_EUNSUPPORTED or TENON_ELIMIT. */
    int status;
    const char *message; /* also the reason for FINISH_VERDICT */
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
