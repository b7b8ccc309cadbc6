/* inference.h: a call that generates, whatever its wire format: n choices for each prompt.
 *
 * The format reads the request and writes the output. What lies between is here: the checks, the
 * queue, starting and cancelling generations, and the count of tokens.
 */
#ifndef FRONT_API_INFERENCE_H
#define FRONT_API_INFERENCE_H

#include "front/api/call.h"
#include "front/api/prompt.h"
#include "front/api/unique.h"
#include "front/generation.h"

enum { MAX_CHOICES = 4096 }; /* over all of a request's prompts */

struct inference;

struct score_list {
    struct scored_token *items;
    size_t len;
    size_t capacity;
};

/* What a choice has produced and the format has not yet written. */
struct output {
    struct buf text;
    struct tokens tokens;
    struct score_list scores;        /* one for each token, with params.logprobs */
    struct score_list prompt_scores; /* from the second token on, with params.prompt_logprobs */
};

/* How far some tokens reach into the text that they stand for. */
struct text_cursor {
    size_t n_bytes;
    size_t n_characters;
    struct buf unfinished; /* the start of a character */
};

struct choice {
    struct inference *inference;
    const struct prompt *prompt;
    size_t index;
    struct generation *generation; /* while it runs; the beams of a search share the first one's */
    enum finish finish;
    struct buf stop_reason; /* with FINISH_VERDICT */
    struct output output;
    uint32_t n_accepted_drafts;
    uint32_t n_rejected_drafts;
    enum thinking thinking;

    bool has_begun;
    bool has_written;
    struct text_cursor cursor; /* for the format */
    struct buf whole;          /* what write_choice() wrote */
};

struct format {
    const char *id_prefix;
    const char *prompt_key; /* the field to blame for a prompt */

    /* On a worker. Fills in the request's half of the inference. */
    void (*read)(struct inference *inference, const struct field *body);

    /* A stream is the events for each output, and then its end. */
    void (*write_events)(struct buf *out, struct choice *choice);
    void (*write_stream_end)(struct buf *out, const struct inference *inference);

    /* Otherwise each choice is written when it ends, and the reply is made from those. */
    void (*write_choice)(struct buf *out, struct choice *choice);
    void (*write_reply)(struct buf *out, const struct inference *inference);
};

struct inference {
    struct call *call;
    const struct format *format;
    struct unique_id id;
    uint64_t created_unix_s;

    /* The request. */
    struct prompt_list prompts;
    struct params params;
    uint32_t n_per_prompt;
    bool begins_text;
    bool stream;
    bool stream_usage;         /* at the end */
    bool stream_running_usage; /* with each event too */
    bool echo;
    bool return_token_ids;

    /* Its progress. Choices start in order, as the model has room. */
    struct choice *choices;
    size_t n_choices;
    size_t n_started;
    size_t n_finished;
    size_t n_prompt_tokens;
    size_t n_cached_tokens;
    size_t n_output_tokens;
    size_t n_reasoning_tokens;
    size_t n_accepted_drafts;
    size_t n_rejected_drafts;
    bool is_paused; /* until its client has read what was sent */
    struct event *retry_timer;
};

/* These are a route's call_steps, once it has chosen the format. */
void inference_prepare(struct call *call, const struct field *body, const struct format *format);
void inference_start(struct call *call);
void inference_resume(void *state);
void inference_free(void *state);

#endif
