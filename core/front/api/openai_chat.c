/* /v1/chat/completions */
#include "front/api/openai.h"

#include "base/array.h"
#include "front/api/routes.h"
#include "front/api/sampling_fields.h"
#include "front/api/wire.h"

static const char chunk_object[] = "chat.completion.chunk";

static const struct unsupported_field unsupported[] = {
    {"functions", NULL},
    {"web_search_options", NULL},
    {"modalities", "[\"text\"]"},
    {"audio", NULL},
    {"echo", "false"},
};

/* It goes to the plugins by way of the dialogue, since with tools it is part of their grammar. */
static void take_format(struct dialogue *dialogue, const struct field *body)
{
    struct field format = field_member(body, "response_format");

    if (json_object_size(field_object(format)) > 0 &&
        !field_equals(field_member(&format, "type"), "text")) {
        dialogue->response_format = json_incref(format.value);
        dialogue->format_key = format.key;
    }
    json_object_del(body->value, format.key);
}

static void read_request(struct inference *inference, const struct field *body)
{
    struct params *params = &inference->params;
    struct field top_logprobs = field_member(body, "top_logprobs");
    struct dialogue dialogue;

    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
    openai_read_dialogue(&dialogue, inference->call->text, body);
    take_format(&dialogue, body);
    openai_read_common(inference, body);

    params->max_tokens =
        sampling_fields_read_count(field_member(body, "max_tokens"), 1, UINT32_MAX);
    params->max_tokens = sampling_fields_read_count(field_member(body, "max_completion_tokens"), 1,
                                                    params->max_tokens);

    params->logprobs = field_bool(field_member(body, "logprobs"), false);
    params->n_top_logprobs = (uint32_t)field_integer(top_logprobs, 0, MAX_TOP_LOGPROBS, 0);
    if (params->n_top_logprobs > 0 && !params->logprobs)
        field_fail(top_logprobs, PROBLEM_INVALID, "needs `logprobs` to be true");

    dialogue_ask(&dialogue, inference);
    dialogue_clear(&dialogue);
}

static void open_candidate(struct buf *out, const struct tokenizer *tokenizer, uint32_t id,
                           float logprob)
{
    wire_comma(out);
    buf_append_text(out, "{\"token\":");
    wire_token(out, tokenizer, id);
    buf_append_text(out, ",\"logprob\":");
    wire_logprob(out, logprob);
    buf_append_text(out, ",\"bytes\":");
    wire_token_bytes(out, tokenizer, id);
}

static void write_logprobs(struct buf *out, const struct choice *choice)
{
    const struct tokenizer *tokenizer = choice->inference->call->text->tokenizer;
    const struct score_list *scores = &choice->output.scores;

    if (!choice->inference->params.logprobs) {
        buf_append_text(out, ",\"logprobs\":null");
        return;
    }

    buf_append_text(out, ",\"logprobs\":{\"content\":[");
    for (size_t i = 0; i < scores->len; i++) {
        const struct scored_token *token = &scores->items[i];

        open_candidate(out, tokenizer, token->id, token->logprob);
        buf_append_text(out, ",\"top_logprobs\":[");
        for (uint32_t rank = 0; rank < token->n_top; rank++) {
            open_candidate(out, tokenizer, token->top[rank].id, token->top[rank].logprob);
            buf_append_char(out, '}');
        }
        buf_append_text(out, "]}");
    }
    buf_append_text(out, "],\"refusal\":null}");
}

/* The news of an answer, as the three members of a message or a delta. */
struct news {
    struct buf reasoning;
    struct buf text;
    struct buf calls; /* the items of a JSON list */
};

static void write_call(struct buf *out, const struct choice *choice,
                       const struct answer_event *event)
{
    wire_comma(out);
    buf_append_char(out, '{');
    if (choice->inference->stream)
        buf_printf(out, "\"index\":%zu,", event->part->ordinal);

    if (event->begins) {
        buf_printf(out, "\"id\":\"%s\",\"type\":\"function\",\"function\":{\"name\":",
                   inference_part_id(choice, event->index, "call_").text);
        wire_text(out, event->part->tool->name);
        buf_append_text(out, ",\"arguments\":");
    } else {
        buf_append_text(out, "\"function\":{\"arguments\":");
    }

    wire_string(out, event->text, event->len);
    buf_append_text(out, "}}");
}

static struct news take_news(struct choice *choice)
{
    struct news news = {0};
    struct answer_event event;

    while (answer_next_event(choice->reader.answer, &event)) {
        struct buf *text = event.part->kind == PART_TEXT ? &news.text : &news.reasoning;

        if (event.part->kind != PART_CALL) {
            /* A call came between the two. */
            if (event.begins && event.part->ordinal > 0)
                buf_append_char(text, '\n');
            buf_append(text, event.text, event.len);
        } else if (event.len > 0) {
            write_call(&news.calls, choice, &event);
        }
    }
    return news;
}

/* An answer that is only calls has null for content, so none is sent while it may be one. */
static bool has_content(const struct choice *choice, const struct news *news)
{
    if (news->text.len > 0)
        return true;
    if (answer_count(choice->reader.answer, PART_CALL) > 0)
        return false;
    return choice->finish != FINISH_NONE ||
           (choice->inference->tools.len == 0 && news->reasoning.len == 0);
}

static void write_news(struct buf *out, const struct choice *choice, const struct news *news)
{
    if (has_content(choice, news)) {
        buf_append_text(out, "\"content\":");
        wire_string(out, buf_text(&news->text), news->text.len);
    } else if (!choice->inference->stream) {
        buf_append_text(out, "\"content\":null");
    }

    if (news->reasoning.len > 0) {
        wire_comma(out);
        buf_append_text(out, "\"reasoning_content\":");
        wire_string(out, news->reasoning.data, news->reasoning.len);
    }

    if (news->calls.len > 0) {
        wire_comma(out);
        buf_printf(out, "\"tool_calls\":[%s]", news->calls.data);
    }
}

static void news_free(struct news *news, struct buf *out)
{
    out->failed |= news->reasoning.failed || news->text.failed || news->calls.failed;
    buf_free(&news->reasoning);
    buf_free(&news->text);
    buf_free(&news->calls);
}

static void write_message(struct buf *out, struct choice *choice)
{
    struct news news = take_news(choice);

    buf_printf(out, "{\"index\":%zu,\"message\":{", choice->index);
    write_news(out, choice, &news);
    buf_append_text(out, ",\"role\":\"assistant\",\"refusal\":null}");

    write_logprobs(out, choice);
    openai_close_choice(out, choice);
    news_free(&news, out);
}

static void write_delta(struct buf *out, struct choice *choice, const struct news *news)
{
    buf_printf(out, ",\"choices\":[{\"index\":%zu,\"delta\":{", choice->index);
    write_news(out, choice, news);
    buf_append_char(out, '}');

    write_logprobs(out, choice);
    openai_close_choice(out, choice);
}

static void write_prompt_ids(struct buf *out, const struct inference *inference)
{
    if (inference->return_token_ids) {
        buf_append_text(out, ",\"prompt_token_ids\":");
        wire_ids(out, &inference->prompts.items[0].tokens);
    }
}

static void write_role(struct buf *out, struct choice *choice)
{
    buf_printf(out,
               ",\"choices\":[{\"index\":%zu,\"delta\":{\"role\":\"assistant\",\"content\":%s}",
               choice->index, choice->inference->tools.len > 0 ? "null" : "\"\"");
    if (choice->inference->return_token_ids)
        buf_append_text(out, ",\"token_ids\":[]");
    buf_append_text(out, ",\"logprobs\":null,\"finish_reason\":null}");
}

static void write_events(struct buf *out, struct choice *choice)
{
    /* The role leaves with the first token, since load tools time the first chunk. It has a chunk
     * to itself, since the openai client's stream helper counts that chunk's logprobs twice. */
    if (!choice->has_written) {
        openai_open_chunk(out, choice->inference, chunk_object);
        write_prompt_ids(out, choice->inference);
        write_role(out, choice);
        openai_close_chunk(out, choice->inference);
    }

    struct news news = take_news(choice);
    if (news.reasoning.len + news.text.len + news.calls.len > 0 || openai_has_news(choice)) {
        openai_open_chunk(out, choice->inference, chunk_object);
        write_delta(out, choice, &news);
        openai_close_chunk(out, choice->inference);
    }
    news_free(&news, out);
}

static void write_stream_end(struct buf *out, struct inference *inference)
{
    openai_write_stream_end(out, inference, chunk_object);
}

static void write_reply(struct buf *out, struct inference *inference)
{
    openai_open(out, inference, "chat.completion");
    write_prompt_ids(out, inference);
    openai_close_reply(out, inference);
}

static void prepare(struct call *call, const struct field *body)
{
    static const struct format format = {
        .id_prefix = "chatcmpl-",
        .prompt_key = "messages",
        .read = read_request,
        .write_events = write_events,
        .write_stream_end = write_stream_end,
        .write_choice = write_message,
        .write_reply = write_reply,
    };

    inference_prepare(call, body, &format);
}

void route_chat_completions(struct call *call)
{
    static const struct call_steps steps = INFERENCE_STEPS(prepare);

    call_run(call, &steps);
}
