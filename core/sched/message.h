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

    /* Positions in the prompt at which a message begins, the answer's own header included, in
     * rising order. They say only where snapshots are worth keeping. */
    struct tokens boundaries;

    /* The trails of the earlier output, joined. Only the scheduler knows what they mean. */
    struct tokens trail;
    bool resumed; /* an earlier attempt took it, so a full queue does not refuse it */

    enum handoff_role role;
    struct digest handoff; /* with a role: the id that both ends know it by */
    struct pairs source;   /* for a destination's engine: the `url` and `model` to call */
};

enum command_result {
    RESULT_REFUSED,
    RESULT_SUBMITTED,
    RESULT_DESTINATION_ACCEPTED,
    RESULT_APPLIED,
    RESULT_NOOP,
};

void submit_clear(struct submit *submit);

/* Whether it is part of an answer that may have begun, which a drain lets finish. */
static inline bool submit_continues(const struct submit *submit)
{
    return submit->tokens.len > submit->n_prompt || submit->params.is_sibling;
}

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

enum handoff_state {
    HANDOFF_UNKNOWN,
    SOURCE_PENDING,
    SOURCE_HELD,
    DESTINATION_PENDING,
    DESTINATION_RESERVED,
    DESTINATION_ACTIVE,
};

/* What moving pages costs, for whoever has to foresee it. Only those that are missing move. */
struct transfer_timing {
    uint64_t bytes_per_token;
    uint64_t bytes_per_s; /* 0 if it is not known */
};

enum handoff_event_kind {
    HANDOFF_SOURCE_HELD,          /* n_tokens are held */
    HANDOFF_DESTINATION_RESERVED, /* n_tokens are missing, beside those that were cached */
    HANDOFF_EXPIRED,              /* a hold is gone, or a destination computes its own pages */
};

struct handoff_event {
    enum handoff_event_kind kind;
    struct digest id;
    uint64_t attempt;
    uint32_t n_tokens;
    struct transfer_timing timing;
};

/* A full page has entered the prefix cache, after its parent, or has left it. */
struct kv_event {
    bool is_stored; /* if not, only the key is set */
    struct digest key;
    const struct digest *parent; /* NULL for a prompt's first page */
    const uint32_t *tokens;      /* [page_tokens] */
    struct digest salt;          /* the request's, which covers its adapter too */
    uint32_t adapter_slot;
};

/* None of them may call back into the scheduler. */
struct sched_sink {
    void (*output)(void *context, const struct output *output);
    void (*notice)(void *context, const struct notice *notice);
    void (*dump)(void *context, const struct logit_dump *dump);        /* or NULL */
    void (*handoff)(void *context, const struct handoff_event *event); /* or NULL */
    void (*kv)(void *context, const struct kv_event *event);           /* or NULL */
    void *context;
};

#endif
