/* inference.h: a call that generates, whatever its wire format: n choices for each prompt.
 *
 * The format reads the request and writes the output. What lies between is here: the checks, the
 * queue, starting and cancelling generations, and the count of tokens.
 */
#ifndef FRONT_API_INFERENCE_H
#define FRONT_API_INFERENCE_H

#include "front/api/adapter_pick.h"
#include "front/api/call.h"
#include "front/api/prompt.h"
#include "front/api/unique.h"
#include "front/generation.h"
#include "text/answer_reader.h"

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
    enum thinking thinking;      /* of a choice that has no answer */
    struct answer_reader reader; /* of one that has */

    bool has_begun;
    bool has_written;
    struct text_cursor cursor; /* for the format */
    struct buf whole;          /* what write_choice() wrote */
};

struct format {
    const char *id_prefix;
    const char *prompt_key; /* the field to blame for a prompt */
    bool streams_overflow;  /* a stream reports a prompt that is too long, in place of a 400 */

    /* On a worker. Fills in the request's half of the inference. */
    void (*read)(struct inference *inference, const struct field *body);

    /* A stream is the events for each output, and then its end. */
    void (*write_events)(struct buf *out, struct choice *choice);
    void (*write_stream_end)(struct buf *out, struct inference *inference);

    /* Otherwise each choice may be written when it ends, and the reply is made from those. */
    void (*write_choice)(struct buf *out, struct choice *choice);
    void (*write_reply)(struct buf *out, struct inference *inference);

    /* Optional: the first has OpenAI's words by default, and the last two are the dialect's. */
    void (*write_overflow)(struct buf *out, size_t n_tokens, uint32_t context);
    void (*write_stream_start)(struct buf *out, struct inference *inference);
    void (*write_keep_alive)(struct buf *out, struct inference *inference);
    void (*write_failure)(struct buf *out, struct inference *inference,
                          const struct problem *problem);
};

struct inference {
    struct call *call;
    const struct format *format;
    struct unique_id id;
    uint64_t created_unix_s;

    /* The request. */
    struct prompt_list prompts;
    struct params params;
    struct adapter_pick adapter;
    uint32_t n_per_prompt;
    bool begins_text;
    bool stream;
    bool stream_usage;         /* at the end */
    bool stream_running_usage; /* with each event too */
    bool echo;
    bool return_token_ids;
    struct handoff_request handoff; /* for its first choice */
    struct buf repeated;            /* the members of the request that its reply has too */

    /* In a conversation, each choice's output is split into an answer. */
    bool has_answers;
    struct markup markup;
    struct toolset tools;
    enum answer_start answer_start;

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
    size_t n_events; /* for the format */
    bool is_paused;  /* until its client has read what was sent */
    struct event *retry_timer;
};

/* A route's call_steps. Its `prepare` calls inference_prepare() with the format. */
#define INFERENCE_STEPS(prepare_step)                                                              \
    {                                                                                              \
        .prepare = (prepare_step), .start = inference_start, .on_caught_up = inference_resume,     \
        .free_state = inference_free, .write_keep_alive = inference_write_keep_alive,              \
        .write_problem_event = inference_write_failure,                                            \
    }

void inference_prepare(struct call *call, const struct field *body, const struct format *format);
void inference_start(struct call *call);
void inference_resume(void *state);
void inference_free(void *state);
void inference_write_keep_alive(struct buf *out, void *state);
void inference_write_failure(struct buf *out, void *state, const struct problem *problem);

/* For a reply's `model`. */
const char *inference_model_name(const struct inference *inference);

/* The same each time for a part of a choice's answer, and like no other part's. */
struct unique_id inference_part_id(const struct choice *choice, size_t index, const char *prefix);

#endif
