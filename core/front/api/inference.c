#include "front/api/inference.h"

#include "base/array.h"
#include "base/clock.h"
#include "front/api/sampling_fields.h"
#include "text/vocabulary.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How often choices that found the queue full look again. */
static const struct timeval retry_interval = {.tv_usec = 20000};

static void output_free(struct output *output)
{
    buf_free(&output->text);
    tokens_free(&output->tokens);
    free(output->scores.items);
    free(output->prompt_scores.items);
    *output = (struct output){0};
}

static bool scores_append(struct score_list *list, const struct scored_token *scores, size_t len)
{
    if (len == 0)
        return true;
    if (!array_reserve(list->items, list->capacity, list->len + len))
        return false;

    memcpy(list->items + list->len, scores, len * sizeof *scores);
    list->len += len;
    return true;
}

static bool output_append(struct output *output, const struct generation_update *update,
                          bool with_scores)
{
    for (size_t i = 0; i < update->n_tokens; i++) {
        if (!tokens_push(&output->tokens, update->tokens[i].id))
            return false;
    }

    buf_append(&output->text, update->text, update->text_len);
    return !output->text.failed &&
           scores_append(&output->scores, update->tokens, with_scores ? update->n_tokens : 0) &&
           scores_append(&output->prompt_scores, update->prompt_scores, update->n_prompt_scores);
}

void inference_free(void *state)
{
    struct inference *inference = state;

    for (size_t i = 0; i < inference->n_choices; i++) {
        struct choice *choice = &inference->choices[i];

        if (choice->generation)
            generation_cancel(choice->generation);
        output_free(&choice->output);
        buf_free(&choice->cursor.unfinished);
        buf_free(&choice->whole);
        buf_free(&choice->stop_reason);
        answer_reader_clear(&choice->reader);
    }

    call_hold(inference->call, 0);
    if (inference->retry_timer)
        event_free(inference->retry_timer);
    prompt_list_free(&inference->prompts);
    params_clear(&inference->params);
    adapter_pick_clear(&inference->adapter);
    toolset_free(&inference->tools);
    buf_free(&inference->repeated);
    pairs_free(&inference->handoff.source);
    free(inference->choices);
    free(inference);
}

const char *inference_model_name(const struct inference *inference)
{
    return inference->adapter.is_model ? inference->adapter.name
                                       : inference->call->model_config->name;
}

struct unique_id inference_part_id(const struct choice *choice, size_t index, const char *prefix)
{
    struct digest place = {.low = choice->index, .high = index};
    struct digest digest = digest_chain_text(place, choice->inference->id.text);
    struct unique_id id;

    snprintf(id.text, sizeof id.text, "%s%016" PRIx64 "%016" PRIx64, prefix, digest.low,
             digest.high);
    return id;
}

/* Clients look for these words, and then shorten the conversation. */
static void write_overflow(struct buf *out, size_t n_tokens, uint32_t context)
{
    buf_printf(out,
               "This model's maximum context length is %u tokens. However, the prompt has %zu "
               "tokens, which leaves no room for output. Please shorten it.",
               context, n_tokens);
}

static void set_overflow(const struct inference *inference, const struct prompt *prompt,
                         struct problem *problem)
{
    const struct format *format = inference->format;
    struct buf message = {0};

    if (format->write_overflow)
        format->write_overflow(&message, prompt->tokens.len, inference->call->text->context);
    else
        write_overflow(&message, prompt->tokens.len, inference->call->text->context);

    problem_set(problem, PROBLEM_OVERFLOW, format->prompt_key, "%s", buf_text(&message));
    buf_free(&message);
}

static bool streams_overflow(const struct inference *inference)
{
    return inference->stream && inference->format->streams_overflow;
}

/* All that generation_start() could refuse, before a stream's headers are sent. */
static void check_request(const struct inference *inference, const struct field *body)
{
    const struct params *params = &inference->params;
    struct field field = field_member(body, inference->format->prompt_key);

    if (params->min_tokens > params->max_tokens)
        field_fail(field_member(body, "min_tokens"), PROBLEM_INVALID,
                   "must not be more than the %u of `max_tokens`", params->max_tokens);

    if (params->n_beams > 0 && (params->prompt_logprobs || params->max_tokens == 0))
        field_fail(field_member(body, "use_beam_search"), PROBLEM_UNSUPPORTED,
                   "cannot score the prompt, and needs a `max_tokens` of 1 or more");

    sampling_fields_check_copies(params, inference->prompts.len * inference->n_per_prompt,
                                 body->problem);

    for (size_t i = 0; i < inference->prompts.len; i++) {
        const struct prompt *prompt = &inference->prompts.items[i];

        if (prompt->tokens.len == 0)
            field_fail(field, PROBLEM_INVALID, "must give at least one token");
        else if (prompt->tokens.len + (params->max_tokens > 0) > inference->call->text->context &&
                 !streams_overflow(inference))
            set_overflow(inference, prompt, body->problem);
    }
}

static bool init_reader(struct choice *choice)
{
    const struct inference *inference = choice->inference;
    const struct served_text *text = inference->call->text;

    return answer_reader_init(&choice->reader, &inference->markup, &inference->tools,
                              inference->answer_start, text->vocabulary,
                              inference->begins_text &&
                                  tokenizer_info(text->tokenizer)->strip_leading_space);
}

static void make_choices(struct inference *inference, struct problem *problem)
{
    size_t n_choices = inference->prompts.len * inference->n_per_prompt;

    ASSERT(n_choices > 0 && n_choices <= MAX_CHOICES);
    inference->choices = calloc(n_choices, sizeof *inference->choices);
    if (!inference->choices) {
        problem_set_memory(problem);
        return;
    }

    inference->n_choices = n_choices;
    for (size_t i = 0; i < n_choices; i++) {
        inference->choices[i].inference = inference;
        inference->choices[i].prompt = &inference->prompts.items[i / inference->n_per_prompt];
        inference->choices[i].index = i;
        if (inference->has_answers && !init_reader(&inference->choices[i]))
            problem_set_memory(problem);
    }

    for (size_t i = 0; i < inference->prompts.len; i++)
        inference->n_prompt_tokens += inference->prompts.items[i].tokens.len;
}

void inference_prepare(struct call *call, const struct field *body, const struct format *format)
{
    struct inference *inference = malloc(sizeof *inference);

    if (!inference) {
        problem_set_memory(body->problem);
        return;
    }

    *inference = (struct inference){
        .call = call,
        .format = format,
        .id = unique_id(format->id_prefix),
        .created_unix_s = clock_unix_ms() / 1000,
        .n_per_prompt = 1,
    };
    call->state = inference;

    adapter_pick_read(&inference->adapter, call, body);
    format->read(inference, body);
    check_request(inference, body);
    if (field_ok(*body))
        make_choices(inference, body->problem);
}

static void on_update(void *context, const struct generation_update *update);

static void start_stream(struct inference *inference)
{
    struct call *call = inference->call;

    if (!inference->stream || call->is_streaming)
        return;

    call_stream_start(call);
    if (inference->format->write_stream_start) {
        inference->format->write_stream_start(&call->reply, inference);
        call_stream_send(call);
    }
}

void inference_write_keep_alive(struct buf *out, void *state)
{
    struct inference *inference = state;

    if (inference->format->write_keep_alive)
        inference->format->write_keep_alive(out, inference);
    else
        inference->call->dialect->write_keep_alive(out);
}

void inference_write_failure(struct buf *out, void *state, const struct problem *problem)
{
    struct inference *inference = state;

    if (inference->format->write_failure)
        inference->format->write_failure(out, inference, problem);
    else
        inference->call->dialect->write_problem_event(out, problem);
}

static void on_accepted(void *context)
{
    const struct choice *choice = context;

    start_stream(choice->inference);
}

static int start_choice(struct choice *choice, struct tenon_error *err)
{
    struct inference *inference = choice->inference;
    struct params params = inference->params;
    const struct generation_request request = {
        .text = inference->call->text,
        .prompt = &choice->prompt->tokens,
        .boundaries = choice->prompt->boundaries,
        .params = &params,
        .adapter = inference->adapter.binding,
        .handoff = choice->index == 0 ? &inference->handoff : NULL,
        .begins_text = inference->begins_text,
        .on_update = on_update,
        .on_accepted = on_accepted,
        .context = choice,
    };

    params.sampling.choice = (uint32_t)(choice->index % inference->n_per_prompt);
    params.is_sibling = choice->index > 0;
    params.thinking = choice->prompt->thinking;
    choice->thinking = params.thinking;

    int status = generation_start(inference->call->model, &request, &choice->generation, err);
    if (status == TENON_OK && inference->is_paused)
        generation_pause(choice->generation, true);
    return status;
}

/* The others then find the prompt in the cache. */
static bool awaits_first_choice(const struct inference *inference)
{
    return inference->handoff.role == HANDOFF_DESTINATION && inference->n_started > 0 &&
           !inference->choices[0].has_begun;
}

/* A full queue refuses a request, but once it is in, its other choices wait for room. Returns false
 * if the call has failed, and so is gone. */
static bool start_choices(struct inference *inference)
{
    struct call *call = inference->call;
    struct tenon_error err = ERROR_INIT;
    size_t stride = inference->params.n_beams > 0 ? inference->params.n_beams : 1;

    for (; inference->n_started < inference->n_choices && !awaits_first_choice(inference);
         inference->n_started += stride) {
        struct choice *choice = &inference->choices[inference->n_started];
        int status = start_choice(choice, &err);

        if (status == TENON_OK)
            continue;

        if (status == TENON_EBUSY && inference->n_started > 0) {
            /* With none of its own running, no update would bring it back here. */
            if (inference->n_started == inference->n_finished)
                evtimer_add(inference->retry_timer, &retry_interval);
            break;
        }

        if (status == TENON_ELIMIT)
            set_overflow(inference, choice->prompt, &call->problem);
        if (status == TENON_ELIMIT && streams_overflow(inference))
            start_stream(inference);

        problem_set_error(&call->problem, inference->format->prompt_key, &err);
        call_fail(call, &call->problem);
        return false;
    }
    return true;
}

static void on_retry(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    start_choices(context);
}

void inference_start(struct call *call)
{
    struct inference *inference = call->state;

    adapter_pick_bind(&inference->adapter, call);
    inference->retry_timer = evtimer_new(call->host->base, on_retry, inference);
    if (!inference->retry_timer)
        problem_set_memory(&call->problem);

    if (call->problem.kind != PROBLEM_NONE) {
        call_fail(call, &call->problem);
        return;
    }

    /* Fields can still be refused, and that must be a 400. */
    if (start_choices(inference) && inference->params.fields.len == 0)
        start_stream(inference);
}

static void set_paused(struct inference *inference, bool paused)
{
    for (size_t i = 0; paused != inference->is_paused && i < inference->n_started; i++) {
        if (inference->choices[i].generation)
            generation_pause(inference->choices[i].generation, paused);
    }
    inference->is_paused = paused;
}

void inference_resume(void *state)
{
    set_paused(state, false);
}

static void write_output(struct choice *choice)
{
    struct inference *inference = choice->inference;

    if (inference->stream) {
        inference->format->write_events(&inference->call->reply, choice);
        call_stream_send(inference->call);
        if (http_stream_is_lagging(inference->call->request))
            set_paused(inference, true);
    } else if (inference->format->write_choice) {
        inference->format->write_choice(&choice->whole, choice);
    }

    choice->has_written = true;
    output_free(&choice->output);
}

/* Its reader has the text too. */
static size_t count_held_bytes(const struct choice *choice)
{
    const struct output *output = &choice->output;

    return choice->whole.len + output->text.len * (1 + choice->inference->has_answers) +
           output->tokens.len * sizeof(uint32_t) +
           (output->scores.len + output->prompt_scores.len) * sizeof(struct scored_token);
}

static void end_reply(struct inference *inference)
{
    struct call *call = inference->call;

    if (inference->stream) {
        inference->format->write_stream_end(&call->reply, inference);
        call_stream_end(call);
    } else {
        inference->format->write_reply(&call->reply, inference);
        call_reply(call, 200);
    }
}

/* The request was checked, so only the engine's refusal is the client's doing. */
static enum problem_kind kind_of_failure(const struct generation_update *update)
{
    int status = update->error->status;

    if (update->is_refusal)
        return PROBLEM_INVALID;
    if (status == ERROR_DEADLINE)
        return PROBLEM_TIMEOUT;
    if (status == TENON_EBUSY)
        return PROBLEM_BUSY;
    return status == TENON_EUNAVAILABLE ? PROBLEM_UNAVAILABLE : PROBLEM_INTERNAL;
}

/* False when memory runs out. */
static bool read_answer(struct choice *choice, const struct generation_update *update)
{
    struct answer_reader *reader = &choice->reader;
    size_t n_before = reader->n_reasoning_tokens;

    for (size_t i = 0; i + (update->finish == FINISH_STOP_TOKEN) < update->n_tokens; i++)
        answer_reader_add_token(reader, update->tokens[i].id);

    bool ok = answer_reader_add_text(reader, update->text, update->text_len,
                                     update->finish != FINISH_NONE);
    choice->inference->n_reasoning_tokens += reader->n_reasoning_tokens - n_before;
    return ok;
}

/* A raw completion keeps its markers, and its reasoning is only counted. */
static void count_reasoning(struct choice *choice, const struct generation_update *update)
{
    const struct vocabulary *vocabulary = choice->inference->call->text->vocabulary;

    for (size_t i = 0; i < update->n_tokens; i++) {
        uint32_t id = update->tokens[i].id;

        if (choice->thinking == THINKING_MAYBE)
            choice->thinking = id == vocabulary->think_start ? THINKING_ON : THINKING_OFF;
        choice->inference->n_reasoning_tokens += choice->thinking == THINKING_ON;
        if (id == vocabulary->think_end)
            choice->thinking = THINKING_OFF;
    }
}

static void count_usage(struct choice *choice, const struct generation_update *update)
{
    struct inference *inference = choice->inference;

    inference->n_output_tokens += update->n_tokens;
    if (!inference->has_answers)
        count_reasoning(choice, update);

    inference->n_accepted_drafts -= choice->n_accepted_drafts;
    inference->n_rejected_drafts -= choice->n_rejected_drafts;
    choice->n_accepted_drafts = update->n_accepted_drafts;
    choice->n_rejected_drafts = update->n_rejected_drafts;
    inference->n_accepted_drafts += choice->n_accepted_drafts;
    inference->n_rejected_drafts += choice->n_rejected_drafts;
}

static void on_update(void *context, const struct generation_update *update)
{
    struct choice *first = context;
    struct choice *choice = first + update->beam;
    struct inference *inference = choice->inference;
    struct call *call = inference->call;
    bool has_ended = update->finish != FINISH_NONE;
    bool was_awaited = awaits_first_choice(inference);
    size_t held_before = count_held_bytes(choice);

    choice->finish = update->finish;
    if (update->is_last)
        first->generation = NULL;

    /* Usage counts each prompt once, by its first choice. */
    if (!choice->has_begun && choice->index % inference->n_per_prompt == 0)
        inference->n_cached_tokens += update->n_cached;
    choice->has_begun = true;

    if (update->finish == FINISH_ERROR)
        problem_set(&call->problem, kind_of_failure(update), NULL, "%s", update->error->message);
    else if (!output_append(&choice->output, update, inference->params.logprobs) ||
             (inference->has_answers && !read_answer(choice, update)))
        problem_set_memory(&call->problem);

    if (call->problem.kind != PROBLEM_NONE) {
        call_fail(call, &call->problem);
        return;
    }

    if (update->finish == FINISH_VERDICT && update->stop_reason)
        buf_append_text(&choice->stop_reason, update->stop_reason);

    count_usage(choice, update);
    if (inference->stream || has_ended)
        write_output(choice);

    if (!inference->stream)
        call_hold(call, call->held_bytes - held_before + count_held_bytes(choice));

    if (call->problem.kind != PROBLEM_NONE)
        call_fail(call, &call->problem);
    else if (has_ended && ++inference->n_finished == inference->n_choices)
        end_reply(inference);
    else if (has_ended || was_awaited)
        start_choices(inference);
}
