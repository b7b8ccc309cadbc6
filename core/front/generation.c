/* Implements front/generation.h and front/roster.h, which are the two sides of one record. */
#include "front/generation.h"

#include "base/array.h"
#include "base/clock.h"
#include "front/roster.h"
#include "text/stream.h"

#include <stdlib.h>
#include <sys/param.h>

struct generation {
    struct generation *next; /* in its bucket */
    struct roster *roster;
    struct submit record; /* all that an engine needs to go on from here */
    void (*on_update)(void *context, const struct generation_update *update);
    void (*on_accepted)(void *context); /* NULL once it has been called */
    void *context;

    uint64_t started_ns;
    uint64_t last_token_ns;
    enum finish finish;
    uint32_t beam;
    bool strip_space;
    bool is_refused;
    struct text_stream stream;
    struct scored_token *prompt_scores; /* until the first update */
    size_t n_prompt_scores;
    size_t capacity;
};

/* The pointer to that attempt's generation, or the NULL at the end of its bucket. */
static struct generation **find_link(struct roster *roster, uint64_t attempt)
{
    struct generation **link = &roster->buckets[attempt % COUNT(roster->buckets)];

    while (*link && (*link)->record.attempt != attempt)
        link = &(*link)->next;
    return link;
}

static struct generation *leave_roster(struct generation **link)
{
    struct generation *generation = *link;

    ASSERT(generation);
    *link = generation->next;
    generation->roster->len--;

    const struct served_observer *observer = generation->roster->observer;
    if (observer && observer->on_end)
        observer->on_end(observer->context, generation->roster->served, generation->finish,
                         clock_now_ns() - generation->started_ns);
    return generation;
}

static void generation_free(struct generation *generation)
{
    text_stream_clear(&generation->stream);
    params_clear(&generation->record.params);
    tokens_free(&generation->record.tokens);
    tokens_free(&generation->record.trail);
    free(generation->prompt_scores);
    free(generation);
}

static int check_request(struct served *served, const struct generation_request *request,
                         struct tenon_error *err)
{
    const struct served_text *text = served_text(served);
    const struct tokens *prompt = request->prompt;

    if (served_state(served) == SERVED_FAILED)
        return fail(err, TENON_EUNAVAILABLE, "%s", served_error(served)->message);
    if (served_state(served) != SERVED_READY)
        return fail(err, TENON_EUNAVAILABLE, "the model is still loading");

    if (prompt->len == 0)
        return fail(err, TENON_EINVAL, "the prompt is empty");
    if (prompt->len + (request->params->max_tokens > 0) > text->context)
        return fail(err, TENON_ELIMIT, "the prompt has %zu tokens, and the context holds %u in all",
                    prompt->len, text->context);

    for (size_t i = 0; i < prompt->len; i++) {
        if (prompt->ids[i] >= text->info->n_vocab)
            return fail(err, TENON_EINVAL, "token %u is past the model's vocabulary of %u",
                        prompt->ids[i], text->info->n_vocab);
    }

    if (served_room(served) == 0)
        return fail(err, TENON_EBUSY, "the queue is full");
    return TENON_OK;
}

int generation_start(struct served *served, const struct generation_request *request,
                     struct generation **out, struct tenon_error *err)
{
    int status = check_request(served, request, err);
    if (status != TENON_OK)
        return status;

    struct generation *generation = calloc(1, sizeof *generation);
    if (!generation)
        return fail_memory(err);

    const struct served_text *text = served_text(served);
    generation->strip_space =
        request->begins_text && tokenizer_info(text->tokenizer)->strip_leading_space;
    struct submit *record = &generation->record;

    if (!params_copy(&record->params, request->params) ||
        !tokens_append(&record->tokens, request->prompt->ids, request->prompt->len) ||
        !text_stream_init(&generation->stream, &record->params.stop_strings,
                          generation->strip_space)) {
        generation_free(generation);
        return fail_memory(err);
    }

    struct roster *roster = served_roster(served);
    record->attempt = record->arrival = ++roster->last_attempt;
    record->n_prompt = (uint32_t)request->prompt->len;
    record->params.max_tokens = MIN(record->params.max_tokens, text->context - record->n_prompt);

    generation->roster = roster;
    generation->started_ns = clock_now_ns();
    generation->on_update = request->on_update;
    generation->on_accepted = request->on_accepted;
    generation->context = request->context;
    *find_link(roster, record->attempt) = generation;
    roster->len++;

    child_send(roster->child, &(struct message){.type = COMMAND_SUBMIT, .submit = *record});
    *out = generation;
    return TENON_OK;
}

static void tell_engine(const struct generation *generation, enum message_type type)
{
    struct message command = {.type = type, .attempt = generation->record.attempt};

    if (generation->roster->child)
        child_send(generation->roster->child, &command);
}

void generation_pause(struct generation *generation, bool paused)
{
    tell_engine(generation, paused ? COMMAND_PAUSE : COMMAND_RESUME);
}

void generation_cancel(struct generation *generation)
{
    tell_engine(generation, COMMAND_CANCEL);
    generation_free(leave_roster(find_link(generation->roster, generation->record.attempt)));
}

static void end_with_error(struct generation **link, const struct tenon_error *err)
{
    (*link)->finish = FINISH_ERROR;

    struct generation *generation = leave_roster(link);
    struct generation_update update = {.text = "",
                                       .finish = FINISH_ERROR,
                                       .is_last = true,
                                       .error = err,
                                       .is_refusal = generation->is_refused};

    tell_engine(generation, COMMAND_CANCEL);
    generation->on_update(generation->context, &update);
    generation_free(generation);
}

static int keep_prompt_score(struct generation *generation, const struct output *output,
                             struct tenon_error *err)
{
    if (!array_reserve(generation->prompt_scores, generation->capacity,
                       generation->n_prompt_scores + 1))
        return fail_memory(err);

    generation->prompt_scores[generation->n_prompt_scores++] = output->token;
    return TENON_OK;
}

static void time_token(struct generation *generation)
{
    const struct served_observer *observer = generation->roster->observer;
    const struct served *served = generation->roster->served;
    uint64_t before_ns = generation->last_token_ns;
    uint64_t now_ns = generation->last_token_ns = clock_now_ns();

    if (observer && before_ns == 0 && observer->on_first_token)
        observer->on_first_token(observer->context, served, now_ns - generation->started_ns);
    else if (observer && before_ns > 0 && observer->on_next_token)
        observer->on_next_token(observer->context, served, now_ns - before_ns);
}

static int take_text(struct generation *generation, const struct output *output, struct buf *text,
                     struct tenon_error *err)
{
    if (output->kind == OUTPUT_TOKEN) {
        size_t len;
        const char *bytes =
            vocabulary_bytes(&generation->roster->assets->vocabulary, output->token.id, &len);

        if (!tokens_push(&generation->record.tokens, output->token.id) ||
            !tokens_append(&generation->record.trail, output->trail.ids, output->trail.len))
            return fail_memory(err);
        time_token(generation);
        if (output->finish != FINISH_STOP_TOKEN)
            text_stream_feed(&generation->stream, bytes, len, text);
    }

    if (output->finish != FINISH_NONE)
        text_stream_end(&generation->stream, text);
    return text->failed ? fail_memory(err) : TENON_OK;
}

/* The callback may cancel a generation that goes on, so nothing of it is touched afterwards. */
static void send_update(struct generation **link, const struct output *output,
                        const struct buf *text)
{
    struct generation *generation = *link;
    struct scored_token *prompt_scores = generation->prompt_scores;
    struct generation_update update = {
        .beam = generation->beam,
        .n_cached = output->n_cached,
        .n_accepted_drafts = output->n_accepted_drafts,
        .n_rejected_drafts = output->n_rejected_drafts,
        .prompt_scores = prompt_scores,
        .n_prompt_scores = generation->n_prompt_scores,
        .tokens = &output->token,
        .n_tokens = output->kind == OUTPUT_TOKEN,
        .text = buf_text(text),
        .text_len = text->len,
        .finish = output->finish,
        .stop_reason = output->finish == FINISH_VERDICT ? output->message : NULL,
    };

    if (output->finish != FINISH_NONE) {
        update.is_last = ++generation->beam >= generation->record.params.n_beams;
        generation->record.tokens.len = generation->record.n_prompt;
        generation->record.trail.len = 0;
        text_stream_reset(&generation->stream, generation->strip_space);
    }

    generation->prompt_scores = NULL;
    generation->n_prompt_scores = generation->capacity = 0;
    generation->finish = output->finish;
    if (update.is_last)
        leave_roster(link);

    generation->on_update(generation->context, &update);
    if (update.is_last)
        generation_free(generation);
    free(prompt_scores);
}

static uint32_t next_position(const struct generation *generation, enum output_kind kind)
{
    if (kind == OUTPUT_PROMPT_SCORE)
        return (uint32_t)generation->n_prompt_scores + 1;
    return (uint32_t)generation->record.tokens.len - generation->record.n_prompt;
}

void roster_deliver(struct roster *roster, const struct output *output)
{
    struct generation **link = find_link(roster, output->attempt);
    struct generation *generation = *link;
    struct tenon_error err = ERROR_INIT;
    struct buf text = {0};
    int status;

    if (!generation)
        return; /* it was cancelled while this was on its way */

    if (output->kind == OUTPUT_ACCEPTED && output->finish != FINISH_ERROR) {
        void (*on_accepted)(void *context) = generation->on_accepted;

        generation->on_accepted = NULL;
        if (on_accepted)
            on_accepted(generation->context);
        return;
    }

    generation->is_refused = generation->on_accepted && generation->record.params.fields.len > 0 &&
                             (output->status == TENON_EINVAL || output->status == TENON_ELIMIT ||
                              output->status == TENON_EUNSUPPORTED);
    if (output->finish == FINISH_ERROR)
        status =
            fail(&err, output->status, "%s", output->message ? output->message : "out of memory");
    else if (output->position != next_position(generation, output->kind))
        status = fail(&err, TENON_EINTERNAL, "the engine sent position %u out of turn",
                      output->position);
    else if (output->kind == OUTPUT_PROMPT_SCORE)
        status = keep_prompt_score(generation, output, &err);
    else
        status = take_text(generation, output, &text, &err);

    if (status != TENON_OK)
        end_with_error(link, &err);
    else if (output->kind != OUTPUT_PROMPT_SCORE)
        send_update(link, output, &text);
    buf_free(&text);
}

void roster_fail_all(struct roster *roster, const struct tenon_error *err)
{
    for (size_t i = 0; i < COUNT(roster->buckets); i++) {
        while (roster->buckets[i])
            end_with_error(&roster->buckets[i], err);
    }
}
