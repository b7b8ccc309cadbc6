/* generation.h: one sequence being generated, from its prompt's ids to text. Loop thread only. */
#ifndef FRONT_GENERATION_H
#define FRONT_GENERATION_H

#include "front/served.h"
#include "sched/params.h"

struct adapter_binding;
struct generation;

/* Valid during the callback. */
struct generation_update {
    uint32_t beam;     /* a beam search gives its choices one after another, counted from 0 */
    uint32_t n_cached; /* prompt tokens that did not have to be computed */
    uint32_t n_accepted_drafts; /* so far */
    uint32_t n_rejected_drafts;

    /* In the first update, if prompt_logprobs is set: the prompt from its second token on. */
    const struct scored_token *prompt_scores;
    size_t n_prompt_scores;

    /* New output. A token that ends the sequence is among them, but adds no text. */
    const struct scored_token *tokens;
    size_t n_tokens;

    /* New text, in whole characters, with no part of a stop string. It may lag the tokens. */
    const char *text;
    size_t text_len;

    enum finish finish;              /* not FINISH_NONE in a choice's last update */
    const char *stop_reason;         /* with FINISH_VERDICT */
    bool is_last;                    /* of all: the generation is gone */
    const struct tenon_error *error; /* with FINISH_ERROR */
    bool is_refusal; /* the request is at fault: its fields are refused, or leave no token */
};

/* As in struct submit. */
struct handoff_request {
    enum handoff_role role;
    struct digest id;
    struct pairs source;
};

struct generation_request {
    /* That which made the prompt, since a reload may have brought other weights by now. NULL stands
     * for served_text(). */
    const struct served_text *text;
    const struct tokens *prompt;
    struct tokens boundaries;        /* as in struct submit */
    const struct params *params;     /* a max_tokens past the context is clamped */
    struct adapter_binding *adapter; /* from the adapters of the view with that text, or NULL */
    const struct handoff_request *handoff; /* or NULL */
    bool begins_text; /* the output is a message of its own, not a continuation */

    /* Never called from within generation_start() or generation_cancel(). It may call both. */
    void (*on_update)(void *context, const struct generation_update *update);

    /* Only if the params have fields: once, before any update, when the strategies have taken them.
     * If they refuse, the one update is an error. The same rules hold as for on_update(). */
    void (*on_accepted)(void *context);
    void *context;
};

/* Copies what it needs. Fails with TENON_EUNAVAILABLE if the model is not ready, TENON_EBUSY if its
 * queue is full, TENON_ELIMIT if the prompt leaves no room in the context, and TENON_EINVAL if the
 * prompt is empty or an id is past the vocabulary. */
int generation_start(struct served *served, const struct generation_request *request,
                     struct generation **out, struct tenon_error *err);

/* For a reader that lags. Updates that are already on their way still arrive. */
void generation_pause(struct generation *generation, bool paused);

/* Frees a generation that has not had its last update. No callback follows. */
void generation_cancel(struct generation *generation);

#endif
