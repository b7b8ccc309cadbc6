/* /v1/responses */
#include "front/api/responses.h"

#include "base/clock.h"
#include "front/api/routes.h"
#include "front/api/wire.h"

#include <inttypes.h>

enum item_kind { REASONING, MESSAGE, FUNCTION_CALL, CUSTOM_CALL };

static const struct item_names {
    const char *type;
    const char *id_prefix;
    const char *content_type; /* of its one content part, or NULL */
    const char *key;          /* of its text */
    const char *delta_event;
    const char *done_event;
} item_names[] = {
    [REASONING] = {"reasoning", "rs_", "reasoning_text", "text", "response.reasoning_text.delta",
                   "response.reasoning_text.done"},
    [MESSAGE] = {"message", "msg_", "output_text", "text", "response.output_text.delta",
                 "response.output_text.done"},
    [FUNCTION_CALL] = {"function_call", "fc_", NULL, "arguments",
                       "response.function_call_arguments.delta",
                       "response.function_call_arguments.done"},
    [CUSTOM_CALL] = {"custom_tool_call", "ctc_", NULL, "input",
                     "response.custom_tool_call_input.delta",
                     "response.custom_tool_call_input.done"},
};

/* A part of the answer, as this format sees it. */
struct item {
    struct choice *choice;
    size_t index;
    const struct part *part;
    enum item_kind kind;
    const struct item_names *names;
    struct unique_id id;
};

static struct item item_at(struct choice *choice, size_t index)
{
    const struct part *part = answer_part(choice->reader.answer, index);
    enum item_kind kind = part->kind == PART_REASONING ? REASONING : MESSAGE;

    if (part->kind == PART_CALL)
        kind = part->tool->takes_text ? CUSTOM_CALL : FUNCTION_CALL;

    return (struct item){
        .choice = choice,
        .index = index,
        .part = part,
        .kind = kind,
        .names = &item_names[kind],
        .id = inference_part_id(choice, index, item_names[kind].id_prefix),
    };
}

/* Items. */

static void write_custom_input(struct buf *out, const struct part *call)
{
    struct tenon_error ignored = ERROR_INIT;
    struct buf text = {0};
    json_t *arguments = NULL;

    /* One that was cut is most likely in its string. */
    buf_append(&text, call->text.data, call->text.len);
    buf_append_text(&text, call->is_cut ? "\"}" : "");
    out->failed |= jsonx_parse(buf_text(&text), text.len, &arguments, &ignored) == TENON_ENOMEM;

    const json_t *input = json_object_get(arguments, CUSTOM_INPUT);
    wire_string(out, json_is_string(input) ? json_string_value(input) : "",
                json_string_length(input));

    out->failed |= text.failed;
    json_decref(arguments);
    buf_free(&text);
}

/* The member that holds its text. */
static void write_text(struct buf *out, const struct item *item, const char *key, bool is_whole)
{
    buf_printf(out, ",\"%s\":", key);
    if (is_whole && item->kind == CUSTOM_CALL)
        write_custom_input(out, item->part);
    else
        wire_string(out, buf_text(&item->part->text), is_whole ? item->part->text.len : 0);
}

static void write_content(struct buf *out, const struct item *item, bool is_whole)
{
    buf_printf(out, "{\"type\":\"%s\"", item->names->content_type);
    write_text(out, item, item->names->key, is_whole);
    buf_append_text(out, item->kind == MESSAGE ? ",\"annotations\":[],\"logprobs\":[]}" : "}");
}

static void write_name(struct buf *out, const struct tool *tool)
{
    buf_append_text(out, ",\"name\":");
    wire_text(out, tool->name + tool->own_name_at);
}

static void write_call(struct buf *out, const struct item *item, bool is_whole)
{
    const struct tool *tool = item->part->tool;

    buf_printf(out, ",\"call_id\":\"%s\"",
               inference_part_id(item->choice, item->index, "call_").text);
    if (tool->namespace_len > 0) {
        buf_append_text(out, ",\"namespace\":");
        wire_string(out, tool->name, tool->namespace_len);
    }

    write_name(out, tool);
    write_text(out, item, item->names->key, is_whole);
}

static const char *item_status(const struct item *item)
{
    const struct part *part = item->part;
    bool is_short = part->kind == PART_CALL || item->choice->finish == FINISH_LENGTH;

    return !part->is_closed || (part->is_cut && is_short) ? "incomplete" : "completed";
}

static void write_item(struct buf *out, const struct item *item, bool is_whole)
{
    buf_printf(out, "{\"type\":\"%s\",\"id\":\"%s\",\"status\":\"%s\"", item->names->type,
               item->id.text, is_whole ? item_status(item) : "in_progress");

    if (item->part->kind == PART_CALL) {
        write_call(out, item, is_whole);
    } else {
        buf_append_text(out, item->kind == MESSAGE ? ",\"role\":\"assistant\"" : ",\"summary\":[]");
        buf_append_text(out, ",\"content\":[");
        if (is_whole)
            write_content(out, item, true);
        buf_append_char(out, ']');
    }
    buf_append_char(out, '}');
}

/* The response. */

static void open_response(struct buf *out, const struct inference *inference, const char *status)
{
    buf_printf(out,
               "{\"id\":\"%s\",\"object\":\"response\",\"created_at\":%" PRIu64
               ",\"status\":\"%s\",\"model\":",
               inference->id.text, inference->created_unix_s, status);
    wire_text(out, inference_model_name(inference));
    buf_append(out, inference->repeated.data, inference->repeated.len);
}

static void write_output(struct buf *out, struct inference *inference)
{
    struct choice *choice = inference->choices;

    buf_append_text(out, ",\"output\":[");
    for (size_t i = 0; choice && answer_part(choice->reader.answer, i); i++) {
        struct item item = item_at(choice, i);

        wire_comma(out);
        write_item(out, &item, true);
    }
    buf_append_char(out, ']');
}

static bool is_incomplete(const struct inference *inference)
{
    return inference->choices[0].finish == FINISH_LENGTH;
}

static void write_reply(struct buf *out, struct inference *inference)
{
    open_response(out, inference, is_incomplete(inference) ? "incomplete" : "completed");
    write_output(out, inference);

    if (is_incomplete(inference))
        buf_append_text(out, ",\"incomplete_details\":{\"reason\":\"max_output_tokens\"}");
    else
        buf_printf(out, ",\"incomplete_details\":null,\"completed_at\":%" PRIu64,
                   clock_unix_ms() / 1000);

    buf_printf(out,
               ",\"error\":null,\"usage\":{\"input_tokens\":%zu,"
               "\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
               "\"output_tokens\":%zu,\"output_tokens_details\":{\"reasoning_tokens\":%zu},"
               "\"total_tokens\":%zu}}",
               inference->n_prompt_tokens, inference->n_cached_tokens, inference->n_output_tokens,
               inference->n_reasoning_tokens,
               inference->n_prompt_tokens + inference->n_output_tokens);
}

/* Events. */

static void open_event(struct buf *out, struct inference *inference, const char *type)
{
    wire_open_event(out, type);
    buf_printf(out, ",\"sequence_number\":%zu", inference->n_events++);
}

static void write_progress(struct buf *out, struct inference *inference, const char *type)
{
    open_event(out, inference, type);
    buf_append_text(out, ",\"response\":");
    open_response(out, inference, "in_progress");
    buf_append_text(out, ",\"output\":[],\"error\":null,\"incomplete_details\":null}");
    wire_close_event(out);
}

/* Codex counts only events as signs of life. */
static void write_keep_alive(struct buf *out, struct inference *inference)
{
    write_progress(out, inference, "response.in_progress");
}

static void write_stream_start(struct buf *out, struct inference *inference)
{
    write_progress(out, inference, "response.created");
    write_keep_alive(out, inference);
}

static void write_item_event(struct buf *out, const struct item *item, bool is_whole)
{
    open_event(out, item->choice->inference,
               is_whole ? "response.output_item.done" : "response.output_item.added");
    buf_printf(out, ",\"output_index\":%zu,\"item\":", item->index);
    write_item(out, item, is_whole);
    wire_close_event(out);
}

static void open_text_event(struct buf *out, const struct item *item, const char *type)
{
    open_event(out, item->choice->inference, type);
    buf_printf(out, ",\"item_id\":\"%s\",\"output_index\":%zu", item->id.text, item->index);
    if (item->names->content_type)
        buf_append_text(out, ",\"content_index\":0");
}

static void close_text_event(struct buf *out, const struct item *item)
{
    if (item->kind == MESSAGE)
        buf_append_text(out, ",\"logprobs\":[]");
    wire_close_event(out);
}

static void write_content_event(struct buf *out, const struct item *item, bool is_whole)
{
    if (!item->names->content_type)
        return;

    open_text_event(out, item,
                    is_whole ? "response.content_part.done" : "response.content_part.added");
    buf_append_text(out, ",\"part\":");
    write_content(out, item, is_whole);
    wire_close_event(out);
}

/* A custom tool's input is known only once its arguments are whole. */
static void write_delta_event(struct buf *out, const struct item *item,
                              const struct answer_event *event)
{
    if (item->kind == CUSTOM_CALL ? !event->ends : event->len == 0)
        return;

    open_text_event(out, item, item->names->delta_event);
    if (item->kind == CUSTOM_CALL) {
        write_text(out, item, "delta", true);
    } else {
        buf_append_text(out, ",\"delta\":");
        wire_string(out, event->text, event->len);
    }
    close_text_event(out, item);
}

static void write_done_event(struct buf *out, const struct item *item)
{
    open_text_event(out, item, item->names->done_event);
    if (item->kind == FUNCTION_CALL)
        write_name(out, item->part->tool);
    write_text(out, item, item->names->key, true);
    close_text_event(out, item);
}

static void write_events(struct buf *out, struct choice *choice)
{
    struct answer_event event;

    while (answer_next_event(choice->reader.answer, &event)) {
        struct item item = item_at(choice, event.index);

        if (event.begins) {
            write_item_event(out, &item, false);
            write_content_event(out, &item, false);
        }

        write_delta_event(out, &item, &event);

        if (event.ends) {
            write_done_event(out, &item);
            write_content_event(out, &item, true);
            write_item_event(out, &item, true);
        }
    }
}

static void write_stream_end(struct buf *out, struct inference *inference)
{
    open_event(out, inference,
               is_incomplete(inference) ? "response.incomplete" : "response.completed");
    buf_append_text(out, ",\"response\":");
    write_reply(out, inference);
    wire_close_event(out);
}

static const char *failure_code(const struct problem *problem)
{
    if (problem->kind == PROBLEM_OVERFLOW)
        return "context_length_exceeded";
    if (problem->kind == PROBLEM_BUSY)
        return "rate_limit_exceeded";
    return problem_http_status(problem) < 500 ? "invalid_prompt" : "server_error";
}

static void write_failure(struct buf *out, struct inference *inference,
                          const struct problem *problem)
{
    open_event(out, inference, "response.failed");
    buf_append_text(out, ",\"response\":");
    open_response(out, inference, "failed");
    write_output(out, inference);

    buf_printf(out, ",\"incomplete_details\":null,\"error\":{\"code\":\"%s\",\"message\":",
               failure_code(problem));
    wire_text(out, problem->message);
    buf_append_text(out, "}}");
    wire_close_event(out);
}

static void prepare(struct call *call, const struct field *body)
{
    static const struct format format = {
        .id_prefix = "resp_",
        .prompt_key = "input",
        .streams_overflow = true,
        .read = responses_read,
        .write_stream_start = write_stream_start,
        .write_events = write_events,
        .write_stream_end = write_stream_end,
        .write_keep_alive = write_keep_alive,
        .write_failure = write_failure,
        .write_reply = write_reply,
    };

    inference_prepare(call, body, &format);
}

void route_responses(struct call *call)
{
    static const struct call_steps steps = INFERENCE_STEPS(prepare);

    call_run(call, &steps);
}
