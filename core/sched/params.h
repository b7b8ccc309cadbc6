/* params.h: what is asked of one sequence, and what comes back for each token. */
#ifndef SCHED_PARAMS_H
#define SCHED_PARAMS_H

#include "base/digest.h"
#include "base/pairs.h"
#include "base/priority.h"
#include "base/tokens.h"
#include "text/stop.h"

enum { MAX_TOP_LOGPROBS = 20, MAX_BEAMS = 16 };

struct sampling {
    uint64_t seed;
    uint32_t choice;   /* with the seed and the output position, it fixes each random number */
    uint32_t top_k;    /* 0 keeps all */
    float temperature; /* 0 is greedy */
    float top_p;       /* 1 keeps all */
    float min_p;       /* 0 keeps all */
};

/* Where the prompt leaves a model that has think markers. A grammar waits for the content. */
enum thinking {
    THINKING_OFF,   /* the content begins at once */
    THINKING_MAYBE, /* the first token may be the think-start */
    THINKING_ON,    /* the prompt ends between the markers */
};

enum handoff_role { HANDOFF_NONE, HANDOFF_SOURCE, HANDOFF_DESTINATION };

struct params {
    struct sampling sampling;
    enum priority priority;
    uint32_t max_tokens; /* may be 0, to score the prompt */
    uint32_t min_tokens; /* until then no token that would end the sequence is picked */
    bool ignore_eos;
    bool is_sibling; /* a later choice of a call, whose first decides if a drain turns it away */
    bool logprobs;   /* score the output */
    bool prompt_logprobs;    /* score the prompt, from its second token on */
    uint32_t n_top_logprobs; /* alternatives for each scored token */
    uint32_t n_beams;        /* if not 0, a beam search for that many choices, with no sampling */
    float length_penalty;    /* they are ranked by total logprob / length ^ length_penalty */
    uint64_t deadline_ns;    /* on the monotonic clock, or 0 */
    struct digest salt;      /* it shares cached pages only with requests that have the same */
    uint32_t adapter_slot;   /* 0 is none, and n is slot n - 1; the salt must name its content */
    enum thinking thinking;
    struct tokens
        content_tokens;  /* each ends thinking and begins the content, as a tool call may */
    struct pairs fields; /* those of the request that strategies take, as JSON text */
    struct tokens stop_tokens;
    struct stop_list stop_strings;
};

void params_clear(struct params *params);

/* False when memory runs out. Clear the copy either way. */
bool params_copy(struct params *copy, const struct params *params);

struct candidate {
    uint32_t id;
    float logprob;
};

/* Logprobs are those of the raw logits, and are filled in only if they were asked for. */
struct scored_token {
    uint32_t id;
    float logprob;
    uint32_t n_top;
    struct candidate top[MAX_TOP_LOGPROBS]; /* the likeliest first; ties go to the lowest id */
};

enum finish {
    FINISH_NONE,
    FINISH_STOP_TOKEN,
    FINISH_STOP_STRING,
    FINISH_VERDICT, /* a logit processor stopped it */
    FINISH_LENGTH,
    FINISH_ERROR,
};

#endif
