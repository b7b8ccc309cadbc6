/* record.h: a generation's insides, which generation.c and roster.c share. */
#ifndef FRONT_RECORD_H
#define FRONT_RECORD_H

#include "front/generation.h"
#include "front/roster.h"
#include "text/stream.h"

struct generation {
    TAILQ_ENTRY(generation) link;
    struct generation *next_in_bucket; /* while it is sent */
    struct roster *roster;
    struct offer *offer;
    struct adapter_binding *adapter;
    void (*on_update)(void *context, const struct generation_update *update);
    void (*on_accepted)(void *context); /* or NULL */
    void *context;

    struct submit record; /* all that an engine needs to go on from here */
    bool is_paused;
    bool was_accepted; /* by some engine's strategies */

    /* Of the current attempt. */
    bool is_sent;
    bool may_hold;   /* it is to leave its pages for a peer */
    bool is_at_work; /* the engine has done more with it than queue it */
    uint32_t n_accepted_drafts;
    uint32_t n_rejected_drafts;

    /* Of those before. */
    uint32_t n_earlier_accepted_drafts;
    uint32_t n_earlier_rejected_drafts;

    /* Since its last token. */
    uint32_t n_crashes;
    uint32_t n_crashes_alone;

    uint64_t started_ns;
    uint64_t last_token_ns;
    bool has_updated;
    uint32_t n_cached; /* as its first update gave it */
    uint32_t n_output; /* of all its choices */
    uint32_t beam;
    bool strip_space;
    struct text_stream stream;
    struct scored_token *prompt_scores; /* until the first update */
    size_t n_prompt_scores;
    size_t capacity;
};

/* Each may call back into the roster, and the generation may be gone afterwards. */
void generation_take_output(struct generation *generation, const struct output *output);
void generation_fail(struct generation *generation, const struct tenon_error *err);

/* What the attempt leaves unfinished is dropped, since the next one will send it again. */
void generation_end_attempt(struct generation *generation);

void roster_add(struct roster *roster, struct generation *generation);
void roster_set_paused(struct generation *generation, bool paused);

/* `is_over` if the engine has ended it itself. */
void roster_remove(struct generation *generation, bool is_over);

#endif
