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

/* Tools that may not be called are left out of the prompt, so that the model does not try. */
static void refuse_tools(const struct field *body)
{
    struct field tools = field_member(body, "tools");
    struct field choice = field_member(body, "tool_choice");

    if (json_array_size(field_list(tools)) > 0 && !field_equals(choice, "none"))
        field_fail(tools, PROBLEM_UNSUPPORTED,
                   "is not supported, unless `tool_choice` is \"none\"");
    else if (choice.value && !field_equals(choice, "none") && !field_equals(choice, "auto"))
        field_fail(choice, PROBLEM_UNSUPPORTED, "is not supported, except as \"none\" or \"auto\"");
}

static void read_request(struct inference *inference, const struct field *body)
{
    struct params *params = &inference->params;
    struct field top_logprobs = field_member(body, "top_logprobs");

    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
    refuse_tools(body);
    openai_read_common(inference, body);

    params->max_tokens =
        sampling_fields_read_count(field_member(body, "max_tokens"), 1, UINT32_MAX);
    params->max_tokens = sampling_fields_read_count(field_member(body, "max_completion_tokens"), 1,
                                                    params->max_tokens);

    params->logprobs = field_bool(field_member(body, "logprobs"), false);
    params->n_top_logprobs = (uint32_t)field_integer(top_logprobs, 0, MAX_TOP_LOGPROBS, 0);
    if (params->n_top_logprobs > 0 && !params->logprobs)
        field_fail(top_logprobs, PROBLEM_INVALID, "needs `logprobs` to be true");

    inference->begins_text = !field_bool(field_member(body, "continue_final_message"), false);

    struct prompt *prompt = prompt_list_add(&inference->prompts, body->problem);
    if (prompt)
        openai_encode_messages(body, inference->call->text, NULL, &prompt->tokens);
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

static void write_choice(struct buf *out, struct choice *choice)
{
    const struct buf *text = &choice->output.text;
    bool is_delta = choice->inference->stream;

    buf_printf(out, "{\"index\":%zu,\"%s\":{", choice->index, is_delta ? "delta" : "message");
    buf_append_text(out, "\"content\":");
    wire_string(out, buf_text(text), text->len);
    buf_append_text(out, is_delta ? "}" : ",\"role\":\"assistant\",\"refusal\":null}");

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
    buf_printf(out, "{\"index\":%zu,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}",
               choice->index);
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
        openai_close_chunk(out, choice, write_role);
    }

    if (openai_has_news(choice)) {
        openai_open_chunk(out, choice->inference, chunk_object);
        openai_close_chunk(out, choice, write_choice);
    }
}

static void write_stream_end(struct buf *out, const struct inference *inference)
{
    openai_write_stream_end(out, inference, chunk_object);
}

static void write_reply(struct buf *out, const struct inference *inference)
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
        .write_choice = write_choice,
        .write_reply = write_reply,
    };

    inference_prepare(call, body, &format);
}

void route_chat_completions(struct call *call)
{
    static const struct call_steps steps = {prepare, inference_start, inference_resume,
                                            inference_free};

    call_run(call, &steps);
}
