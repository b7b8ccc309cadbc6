/* One generation's record: from its request, through an engine's outputs, to updates. */
#include "base/array.h"
#include "base/clock.h"
#include "front/record.h"
#include "front/recorder.h"
#include "front/served_parts.h"

#include <stdlib.h>
#include <sys/param.h>

static void generation_free(struct generation *generation)
{
    text_stream_clear(&generation->stream);
    submit_clear(&generation->record);
    adapter_binding_unref(generation->adapter);
    offer_unref(generation->offer);
    free(generation->prompt_scores);
    free(generation);
}

static void leave(struct generation *generation, enum finish finish, bool is_over)
{
    const struct roster_host *host = &generation->roster->host;
    const struct served_observer *observer = &host->shared->observer;
    uint64_t took_ns = clock_now_ns() - generation->started_ns;

    recorder_add(&host->shared->recorder, host->shared->base, host->served->config,
                 host->served->model, &generation->record, generation->n_output, took_ns);
    roster_remove(generation, is_over);
    if (observer->on_end)
        observer->on_end(observer->context, host->served, finish, took_ns);
}

static int check_request(const struct served_text *text, const struct generation_request *request,
                         struct tenon_error *err)
{
    const struct tokens *prompt = request->prompt;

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
    return TENON_OK;
}

int generation_start(struct served *served, const struct generation_request *request,
                     struct generation **out, struct tenon_error *err)
{
    struct roster *roster = served_find_roster(served, request->text);

    if (!roster)
        return fail(err, TENON_EUNAVAILABLE, "the model's weights have been replaced");
    if (!roster->offer)
        return fail(err, TENON_EUNAVAILABLE, "%s", roster->closure.message);

    const struct served_text *text = request->text ? request->text : &roster->offer->text;
    int status = check_request(text, request, err);

    if (status != TENON_OK)
        return status;
    if (served_room(served) == 0)
        return fail(err, TENON_EBUSY, "the queue is full");

    struct generation *generation = calloc(1, sizeof *generation);
    if (!generation)
        return fail_memory(err);

    struct submit *record = &generation->record;
    generation->strip_space =
        request->begins_text && tokenizer_info(text->tokenizer)->strip_leading_space;

    if (!params_copy(&record->params, request->params) ||
        !tokens_append(&record->tokens, request->prompt->ids, request->prompt->len) ||
        !tokens_append(&record->boundaries, request->boundaries.ids, request->boundaries.len) ||
        (request->handoff && !pairs_set_all(&record->source, &request->handoff->source)) ||
        !text_stream_init(&generation->stream, &record->params.stop_strings,
                          generation->strip_space)) {
        generation_free(generation);
        return fail_memory(err);
    }

    if (request->handoff) {
        record->role = request->handoff->role;
        record->handoff = request->handoff->id;
    }

    record->n_prompt = (uint32_t)request->prompt->len;
    record->params.max_tokens = MIN(record->params.max_tokens, text->context - record->n_prompt);

    generation->offer = offer_ref(roster->offer);
    generation->adapter = adapter_binding_ref(request->adapter);
    generation->started_ns = clock_now_ns();
    generation->on_update = request->on_update;
    generation->on_accepted = request->on_accepted;
    generation->context = request->context;
    roster_add(roster, generation);
    *out = generation;
    return TENON_OK;
}

void generation_pause(struct generation *generation, bool paused)
{
    roster_set_paused(generation, paused);
}

void generation_cancel(struct generation *generation)
{
    leave(generation, FINISH_NONE, false);
    generation_free(generation);
}

/* A beam search has nothing to drop: it sends all of its choices in one message, at its end. */
void generation_end_attempt(struct generation *generation)
{
    generation->n_prompt_scores = 0;
    generation->n_earlier_accepted_drafts += generation->n_accepted_drafts;
    generation->n_earlier_rejected_drafts += generation->n_rejected_drafts;
    generation->n_accepted_drafts = generation->n_rejected_drafts = 0;
}

static void end_with_error(struct generation *generation, const struct tenon_error *err,
                           bool is_refusal)
{
    struct generation_update update = {.text = "",
                                       .finish = FINISH_ERROR,
                                       .is_last = true,
                                       .error = err,
                                       .is_refusal = is_refusal};

    leave(generation, FINISH_ERROR, false);
    generation->on_update(generation->context, &update);
    generation_free(generation);
}

void generation_fail(struct generation *generation, const struct tenon_error *err)
{
    end_with_error(generation, err, false);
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
    const struct roster_host *host = &generation->roster->host;
    const struct served_observer *observer = &host->shared->observer;
    uint64_t before_ns = generation->last_token_ns;
    uint64_t now_ns = generation->last_token_ns = clock_now_ns();

    if (before_ns == 0 && observer->on_first_token)
        observer->on_first_token(observer->context, host->served, now_ns - generation->started_ns);
    else if (before_ns > 0 && observer->on_next_token)
        observer->on_next_token(observer->context, host->served, now_ns - before_ns);
}

static int take_text(struct generation *generation, const struct output *output, struct buf *text,
                     struct tenon_error *err)
{
    if (output->kind == OUTPUT_TOKEN) {
        size_t len;
        const char *bytes =
            vocabulary_bytes(generation->offer->text.vocabulary, output->token.id, &len);

        if (!tokens_push(&generation->record.tokens, output->token.id) ||
            !tokens_append(&generation->record.trail, output->trail.ids, output->trail.len))
            return fail_memory(err);

        generation->n_output++;
        time_token(generation);
        if (output->finish != FINISH_STOP_TOKEN)
            text_stream_feed(&generation->stream, bytes, len, text);
    }

    if (output->finish != FINISH_NONE)
        text_stream_end(&generation->stream, text);
    return text->failed ? fail_memory(err) : TENON_OK;
}

/* The callback may cancel a generation that goes on, so nothing of it is touched afterwards. */
static void send_update(struct generation *generation, const struct output *output,
                        const struct buf *text)
{
    struct scored_token *prompt_scores = generation->prompt_scores;

    if (!generation->has_updated)
        generation->n_cached = output->n_cached;
    generation->has_updated = true;
    generation->n_accepted_drafts = output->n_accepted_drafts;
    generation->n_rejected_drafts = output->n_rejected_drafts;

    struct generation_update update = {
        .beam = generation->beam,
        .n_cached = generation->n_cached,
        .n_accepted_drafts = generation->n_earlier_accepted_drafts + output->n_accepted_drafts,
        .n_rejected_drafts = generation->n_earlier_rejected_drafts + output->n_rejected_drafts,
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
    if (update.is_last)
        leave(generation, output->finish, true);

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

static void take_error(struct generation *generation, const struct output *output)
{
    struct tenon_error err = ERROR_INIT;
    bool is_unjudged = generation->record.params.fields.len > 0 && !generation->was_accepted;
    bool asks_too_much = output->status == TENON_ELIMIT || output->status == TENON_EUNSUPPORTED;

    error_set(&err, output->status, "%s", output->message ? output->message : "out of memory");
    end_with_error(generation, &err,
                   output->status == TENON_EINVAL || (is_unjudged && asks_too_much));
}

static void take_acceptance(struct generation *generation)
{
    bool is_news = !generation->was_accepted;

    generation->was_accepted = true;
    generation->is_at_work = false; /* it goes on to the queue */
    if (is_news && generation->on_accepted)
        generation->on_accepted(generation->context);
}

static void take_result(struct generation *generation, const struct output *output)
{
    struct tenon_error err = ERROR_INIT;
    struct buf text = {0};
    int status;

    if (output->position != next_position(generation, output->kind))
        status = fail(&err, TENON_EINTERNAL, "the engine sent position %u out of turn",
                      output->position);
    else if (output->kind == OUTPUT_PROMPT_SCORE)
        status = keep_prompt_score(generation, output, &err);
    else
        status = take_text(generation, output, &text, &err);

    if (status != TENON_OK)
        generation_fail(generation, &err);
    else if (output->kind != OUTPUT_PROMPT_SCORE)
        send_update(generation, output, &text);
    buf_free(&text);
}

void generation_take_output(struct generation *generation, const struct output *output)
{
    if (output->finish == FINISH_ERROR)
        take_error(generation, output);
    else if (output->kind == OUTPUT_ACCEPTED)
        take_acceptance(generation);
    else
        take_result(generation, output);
}
