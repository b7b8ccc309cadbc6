/* /v1/messages and /v1/messages/count_tokens */
#include "front/api/anthropic.h"

#include "front/api/routes.h"
#include "front/api/sampling_fields.h"
#include "front/api/wire.h"

static const struct block_names {
    const char *type;
    const char *delta_type;
    const char *delta_key;
} block_names[] = {
    [PART_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [PART_TEXT] = {"text", "text_delta", "text"},
    [PART_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

static const char *error_type(const struct problem *problem)
{
    switch (problem_http_status(problem)) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 429:
        return "rate_limit_error";
    case 500:
        return "api_error";
    case 503:
        return "overloaded_error";
    case 504:
        return "timeout_error";
    default:
        return "invalid_request_error";
    }
}

static void write_error_member(struct buf *out, const struct problem *problem)
{
    buf_printf(out, ",\"error\":{\"type\":\"%s\",\"message\":", error_type(problem));
    wire_text(out, problem->message);
    buf_append_char(out, '}');
}

static void write_problem(struct buf *out, const struct problem *problem)
{
    buf_append_text(out, "{\"type\":\"error\"");
    write_error_member(out, problem);
    buf_append_char(out, '}');
}

static void write_problem_event(struct buf *out, const struct problem *problem)
{
    wire_open_event(out, "error");
    write_error_member(out, problem);
    wire_close_event(out);
}

const struct dialect anthropic_dialect = {write_problem, write_problem_event, NULL};

/* Claude Code reads the two numbers, and then compacts the conversation. */
static void write_overflow(struct buf *out, size_t n_tokens, uint32_t context)
{
    buf_printf(out, "prompt is too long: %zu tokens > %zu maximum", n_tokens,
               n_tokens > context ? (size_t)context : n_tokens - 1);
}

static void read_request(struct inference *inference, const struct field *body)
{
    struct params *params = &inference->params;
    struct dialogue dialogue;

    sampling_fields_read(inference->call, body, params);
    sampling_fields_read_stop(field_member(body, "stop_sequences"), &params->stop_strings);
    params->max_tokens =
        sampling_fields_read_count(field_member(body, "max_tokens"), 0, UINT32_MAX);
    inference->stream = field_bool(field_member(body, "stream"), false);

    anthropic_read_dialogue(&dialogue, inference->call->text, body);
    dialogue_ask(&dialogue, inference);
    dialogue_clear(&dialogue);
}

/* `input` has to be an object, which the arguments of a call that was cut are not. */
static void write_input(struct buf *out, const struct part *call)
{
    const char *text = buf_text(&call->text);
    size_t len = call->text.len;
    struct tenon_error ignored = ERROR_INIT;
    json_t *input;
    int status = jsonx_load(text, len, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &input, NULL);

    if (status == TENON_OK)
        buf_append(out, text, len);
    else if (status == TENON_EINVAL &&
             (status = jsonx_parse(text, len, &input, &ignored)) == TENON_OK)
        wire_json(out, input);
    else if (status == TENON_EINVAL)
        buf_append_text(out, "{}");
    else
        out->failed = true;
    json_decref(input);
}

/* Nothing checks a signature here, but some clients drop thinking that has none. */
static struct unique_id signature(const struct choice *choice, size_t index)
{
    return inference_part_id(choice, index, "");
}

static void write_block(struct buf *out, const struct choice *choice, size_t index, bool is_whole)
{
    const struct part *part = answer_part(choice->reader.answer, index);
    const struct block_names *names = &block_names[part->kind];

    buf_printf(out, "{\"type\":\"%s\",", names->type);
    if (part->kind == PART_CALL) {
        buf_printf(out, "\"id\":\"%s\",\"name\":", inference_part_id(choice, index, "toolu_").text);
        wire_text(out, part->tool->name);
        buf_append_text(out, is_whole ? ",\"input\":" : ",\"input\":{}");
        if (is_whole)
            write_input(out, part);
    } else {
        buf_printf(out, "\"%s\":", names->delta_key);
        wire_string(out, buf_text(&part->text), is_whole ? part->text.len : 0);
    }

    if (part->kind == PART_REASONING)
        buf_printf(out, ",\"signature\":\"%s\"", is_whole ? signature(choice, index).text : "");
    buf_append_char(out, '}');
}

static void write_usage(struct buf *out, const struct inference *inference)
{
    buf_printf(out,
               ",\"usage\":{\"input_tokens\":%zu,\"cache_creation_input_tokens\":0,"
               "\"cache_read_input_tokens\":%zu,\"output_tokens\":%zu}",
               inference->n_prompt_tokens - inference->n_cached_tokens, inference->n_cached_tokens,
               inference->n_output_tokens);
}

static void write_stop(struct buf *out, const struct choice *choice)
{
    const struct buf *stop = NULL;
    const char *reason = "end_turn";

    if (choice->finish == FINISH_LENGTH) {
        reason = "max_tokens";
    } else if (answer_has_whole_calls(choice->reader.answer)) {
        reason = "tool_use";
    } else if (choice->finish == FINISH_STOP_STRING) {
        reason = "stop_sequence";
        stop = answer_reader_find_stop(&choice->reader, &choice->inference->params.stop_strings);
    }

    buf_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", reason);
    if (stop)
        wire_string(out, stop->data, stop->len);
    else
        buf_append_text(out, "null");
}

/* Up to the first block. */
static void open_message(struct buf *out, const struct inference *inference)
{
    buf_printf(out, "{\"id\":\"%s\",\"type\":\"message\",\"role\":\"assistant\",\"model\":",
               inference->id.text);
    wire_text(out, inference_model_name(inference));
    buf_append_text(out, ",\"content\":[");
}

static void write_reply(struct buf *out, struct inference *inference)
{
    const struct choice *choice = &inference->choices[0];

    open_message(out, inference);
    for (size_t i = 0; answer_part(choice->reader.answer, i); i++) {
        wire_comma(out);
        write_block(out, choice, i, true);
    }

    buf_append_text(out, "],");
    write_stop(out, choice);
    write_usage(out, inference);
    buf_append_char(out, '}');
}

/* As late as it can be, since only the first token tells how much of the prompt was cached. */
static void start_message(struct buf *out, struct inference *inference)
{
    if (inference->n_events > 0)
        return;
    inference->n_events++;

    wire_open_event(out, "message_start");
    buf_append_text(out, ",\"message\":");
    open_message(out, inference);
    buf_append_text(out, "],\"stop_reason\":null,\"stop_sequence\":null");
    write_usage(out, inference);
    buf_append_char(out, '}');
    wire_close_event(out);
}

static void write_keep_alive(struct buf *out, struct inference *inference)
{
    start_message(out, inference);
    wire_open_event(out, "ping");
    wire_close_event(out);
}

static void open_block_event(struct buf *out, const char *type, size_t index)
{
    wire_open_event(out, type);
    buf_printf(out, ",\"index\":%zu", index);
}

static void write_block_event(struct buf *out, const struct choice *choice,
                              const struct answer_event *event)
{
    const struct block_names *names = &block_names[event->part->kind];

    if (event->begins) {
        open_block_event(out, "content_block_start", event->index);
        buf_append_text(out, ",\"content_block\":");
        write_block(out, choice, event->index, false);
        wire_close_event(out);
    }

    if (event->len > 0) {
        open_block_event(out, "content_block_delta", event->index);
        buf_printf(out, ",\"delta\":{\"type\":\"%s\",\"%s\":", names->delta_type, names->delta_key);
        wire_string(out, event->text, event->len);
        buf_append_char(out, '}');
        wire_close_event(out);
    }

    if (event->ends && event->part->kind == PART_REASONING) {
        open_block_event(out, "content_block_delta", event->index);
        buf_printf(out, ",\"delta\":{\"type\":\"signature_delta\",\"signature\":\"%s\"}",
                   signature(choice, event->index).text);
        wire_close_event(out);
    }

    if (event->ends) {
        open_block_event(out, "content_block_stop", event->index);
        wire_close_event(out);
    }
}

static void write_events(struct buf *out, struct choice *choice)
{
    struct answer_event event;

    start_message(out, choice->inference);
    while (answer_next_event(choice->reader.answer, &event))
        write_block_event(out, choice, &event);
}

static void write_stream_end(struct buf *out, struct inference *inference)
{
    wire_open_event(out, "message_delta");
    buf_append_text(out, ",\"delta\":{");
    write_stop(out, &inference->choices[0]);
    buf_append_char(out, '}');
    write_usage(out, inference);
    wire_close_event(out);

    wire_open_event(out, "message_stop");
    wire_close_event(out);
}

static void prepare(struct call *call, const struct field *body)
{
    static const struct format format = {
        .id_prefix = "msg_",
        .prompt_key = "messages",
        .read = read_request,
        .write_overflow = write_overflow,
        .write_events = write_events,
        .write_stream_end = write_stream_end,
        .write_keep_alive = write_keep_alive,
        .write_reply = write_reply,
    };

    inference_prepare(call, body, &format);
}

void route_messages(struct call *call)
{
    static const struct call_steps steps = INFERENCE_STEPS(prepare);

    call_run(call, &steps);
}

static void count_tokens(struct call *call, const struct field *body)
{
    struct dialogue dialogue;
    struct tokens tokens = {0};

    anthropic_read_dialogue(&dialogue, call->text, body);
    dialogue_encode(&dialogue, &tokens, NULL);
    buf_printf(&call->reply, "{\"input_tokens\":%zu}", tokens.len);

    dialogue_clear(&dialogue);
    tokens_free(&tokens);
}

void route_count_tokens(struct call *call)
{
    static const struct call_steps steps = {.prepare = count_tokens};

    call_run(call, &steps);
}
