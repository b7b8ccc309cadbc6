/* /v1/completions */
#include "front/api/openai.h"

#include "front/api/openai_logprobs.h"
#include "front/api/routes.h"
#include "front/api/sampling_fields.h"
#include "front/api/wire.h"

enum { DEFAULT_MAX_TOKENS = 16 };

static const char object[] = "text_completion";

static void read_prompt(const struct served_text *text, const struct field *body,
                        struct field field, struct prompt_list *out, struct tokens *stop_tokens)
{
    bool add_bos = field_bool(field_member(body, "add_special_tokens"), true);
    bool echo = field_bool(field_member(body, "echo"), false);
    struct field suffix = field_member(body, "suffix");
    struct prompt *prompt = prompt_list_add(out, field.problem);

    if (!prompt)
        return;

    if (json_string_length(field_string(suffix)) > 0) {
        if (echo)
            field_fail(suffix, PROBLEM_INVALID, "cannot be combined with `echo`");
        prompt_encode_infill(field, suffix, text->tokenizer, add_bos, &prompt->tokens, stop_tokens);
    } else if (json_is_string(field.value)) {
        prompt_encode_text(field, text->tokenizer, add_bos, &prompt->tokens);
        if (echo)
            buf_append(&prompt->text, json_string_value(field.value),
                       json_string_length(field.value));
    } else if (json_is_array(field.value)) {
        field_token_ids(field, text->info->n_vocab, &prompt->tokens);
        if (echo)
            tokenizer_decode(text->tokenizer, prompt->tokens.ids, prompt->tokens.len,
                             &prompt->text);
    } else {
        field_fail(field, PROBLEM_INVALID, "must be a string or a list of token ids");
    }

    prompt->thinking = prompt_thinking(&prompt->tokens, text);
    if (prompt->text.failed)
        problem_set_memory(field.problem);
}

void openai_read_prompts(const struct served_text *text, const struct field *body,
                         size_t max_prompts, struct prompt_list *out, struct tokens *stop_tokens)
{
    struct field field = field_require(field_member(body, "prompt"));
    const json_t *first = json_array_get(field.value, 0);

    if (!first || json_is_number(first)) {
        read_prompt(text, body, field, out, stop_tokens);
        return;
    }

    if (json_array_size(field.value) > max_prompts)
        field_fail(field, PROBLEM_INVALID, "and `n` may ask for at most %d choices", MAX_CHOICES);
    for (size_t i = 0; i < json_array_size(field.value) && field_ok(field); i++)
        read_prompt(text, body, field_item(&field, i), out, stop_tokens);
}

static void read_request(struct inference *inference, const struct field *body)
{
    struct params *params = &inference->params;
    struct field logprobs = field_member(body, "logprobs");

    openai_read_common(inference, body);

    params->max_tokens =
        sampling_fields_read_count(field_member(body, "max_tokens"), 0, DEFAULT_MAX_TOKENS);
    params->max_tokens = sampling_fields_read_count(field_member(body, "max_completion_tokens"), 0,
                                                    params->max_tokens);
    inference->echo = field_bool(field_member(body, "echo"), false);

    /* Clients that also speak chat send its `false`. */
    if (logprobs.value && !json_is_false(logprobs.value)) {
        params->logprobs = true;
        params->prompt_logprobs = inference->echo;
        params->n_top_logprobs = (uint32_t)field_integer(logprobs, 0, MAX_TOP_LOGPROBS, 0);
    }

    openai_read_prompts(inference->call->text, body, MAX_CHOICES / inference->n_per_prompt,
                        &inference->prompts, &params->stop_tokens);
}

static void write_text(struct buf *out, const struct choice *choice, bool with_prompt)
{
    struct buf text = {0};

    if (with_prompt)
        buf_append(&text, choice->prompt->text.data, choice->prompt->text.len);
    buf_append(&text, choice->output.text.data, choice->output.text.len);

    wire_string(out, buf_text(&text), text.len);
    out->failed |= text.failed;
    buf_free(&text);
}

static void write_choice(struct buf *out, struct choice *choice)
{
    const struct inference *inference = choice->inference;
    bool with_prompt = inference->echo && !choice->has_written;

    buf_printf(out, "{\"index\":%zu,\"text\":", choice->index);
    write_text(out, choice, with_prompt);

    buf_append_text(out, ",\"logprobs\":");
    if (inference->params.logprobs)
        openai_logprobs_write(out, choice, with_prompt);
    else
        buf_append_text(out, "null");

    if (inference->return_token_ids && !choice->has_written) {
        buf_append_text(out, ",\"prompt_token_ids\":");
        wire_ids(out, &choice->prompt->tokens);
    }
    openai_close_choice(out, choice);
}

static void write_events(struct buf *out, struct choice *choice)
{
    if (!choice->has_written || choice->output.text.len > 0 || openai_has_news(choice)) {
        openai_open_chunk(out, choice->inference, object);
        buf_append_text(out, ",\"choices\":[");
        write_choice(out, choice);
        openai_close_chunk(out, choice->inference);
    }
}

static void write_stream_end(struct buf *out, struct inference *inference)
{
    openai_write_stream_end(out, inference, object);
}

static void write_reply(struct buf *out, struct inference *inference)
{
    openai_open(out, inference, object);
    openai_close_reply(out, inference);
}

static void prepare(struct call *call, const struct field *body)
{
    static const struct format format = {
        .id_prefix = "cmpl-",
        .prompt_key = "prompt",
        .read = read_request,
        .write_events = write_events,
        .write_stream_end = write_stream_end,
        .write_choice = write_choice,
        .write_reply = write_reply,
    };

    inference_prepare(call, body, &format);
}

void route_completions(struct call *call)
{
    static const struct call_steps steps = INFERENCE_STEPS(prepare);

    call_run(call, &steps);
}
