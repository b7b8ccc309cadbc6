/* The routes that turn text into tokens and back, as vLLM has them. */
#include "front/api/openai.h"
#include "front/api/prompt.h"
#include "front/api/routes.h"
#include "front/api/wire.h"

static void encode_messages(const struct call *call, const struct field *body, struct tokens *out)
{
    struct dialogue dialogue;

    openai_read_dialogue(&dialogue, call->text, body);
    dialogue_encode(&dialogue, out, NULL);
    dialogue_clear(&dialogue);
}

static void encode_body(const struct call *call, const struct field *body, struct tokens *out)
{
    struct field prompt = field_member(body, "prompt");
    struct field messages = field_member(body, "messages");

    if (!prompt.value == !messages.value) {
        field_fail(prompt, PROBLEM_INVALID, "or `messages` is required, and not both");
    } else if (prompt.value) {
        bool add_bos = field_bool(field_member(body, "add_special_tokens"), true);

        prompt_encode_text(prompt, call->text->tokenizer, add_bos, out);
    } else {
        encode_messages(call, body, out);
    }
}

static void tokenize(struct call *call, const struct field *body)
{
    bool with_texts = field_bool(field_member(body, "return_token_strs"), false);
    struct buf *out = &call->reply;
    struct tokens tokens = {0};

    encode_body(call, body, &tokens);

    buf_printf(out, "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":", tokens.len,
               call->text->context);
    wire_ids(out, &tokens);

    if (with_texts) {
        buf_append_text(out, ",\"token_strs\":[");
        for (size_t i = 0; i < tokens.len; i++) {
            wire_comma(out);
            wire_token(out, call->text->tokenizer, tokens.ids[i]);
        }
        buf_append_char(out, ']');
    }
    buf_append_char(out, '}');

    tokens_free(&tokens);
}

static void write_prompt(struct buf *out, const struct call *call, const struct tokens *tokens)
{
    struct buf text = {0};

    tokenizer_decode(call->text->tokenizer, tokens->ids, tokens->len, &text);
    buf_append_text(out, "\"prompt\":");
    wire_string(out, buf_text(&text), text.len);

    out->failed |= text.failed;
    buf_free(&text);
}

static void detokenize(struct call *call, const struct field *body)
{
    struct buf *out = &call->reply;
    struct tokens tokens = {0};

    field_token_ids(field_require(field_member(body, "tokens")), call->text->info->n_vocab,
                    &tokens);

    buf_append_char(out, '{');
    write_prompt(out, call, &tokens);
    buf_append_char(out, '}');
    tokens_free(&tokens);
}

static void write_rendered(struct call *call, const struct tokens *tokens)
{
    struct buf *out = &call->reply;

    wire_comma(out);
    buf_append_text(out, "{\"model\":");
    wire_text(out, call->model_config->name);
    buf_append_text(out, ",\"token_ids\":");
    wire_ids(out, tokens);

    buf_append_char(out, ',');
    write_prompt(out, call, tokens);
    buf_append_char(out, '}');
}

static void render_chat(struct call *call, const struct field *body)
{
    struct tokens tokens = {0};

    encode_messages(call, body, &tokens);
    write_rendered(call, &tokens);
    tokens_free(&tokens);
}

static void render_completions(struct call *call, const struct field *body)
{
    struct prompt_list prompts = {0};
    struct tokens stop_tokens = {0};

    openai_read_prompts(call->text, body, MAX_CHOICES, &prompts, &stop_tokens);

    buf_append_char(&call->reply, '[');
    for (size_t i = 0; i < prompts.len; i++)
        write_rendered(call, &prompts.items[i].tokens);
    buf_append_char(&call->reply, ']');

    prompt_list_free(&prompts);
    tokens_free(&stop_tokens);
}

static void write_named_token(struct buf *out, const struct tokenizer *tokenizer, const char *name,
                              uint32_t id)
{
    if (id == TOKEN_NONE) {
        buf_printf(out, ",\"%s\":null,\"%s_id\":null", name, name);
    } else {
        buf_printf(out, ",\"%s_id\":%u,\"%s\":", name, id, name);
        wire_token(out, tokenizer, id);
    }
}

static void describe_tokenizer(struct call *call, const struct field *body)
{
    const struct served_text *text = call->text;
    const struct tokenizer_info *info = tokenizer_info(text->tokenizer);
    struct buf *out = &call->reply;

    (void)body;
    buf_printf(out, "{\"vocab_size\":%u,\"model_max_length\":%u,\"add_bos_token\":%s",
               info->n_tokens, text->context, info->add_bos ? "true" : "false");
    write_named_token(out, text->tokenizer, "bos_token", info->bos);
    write_named_token(out, text->tokenizer, "eos_token", info->eos);

    buf_append_text(out, ",\"chat_template\":");
    wire_text(out, text->chat_template ? chat_template_source(text->chat_template) : NULL);
    buf_append_char(out, '}');
}

void route_tokenize(struct call *call)
{
    static const struct call_steps steps = {.prepare = tokenize};

    call_run(call, &steps);
}

void route_detokenize(struct call *call)
{
    static const struct call_steps steps = {.prepare = detokenize};

    call_run(call, &steps);
}

void route_render_chat(struct call *call)
{
    static const struct call_steps steps = {.prepare = render_chat};

    call_run(call, &steps);
}

void route_render_completions(struct call *call)
{
    static const struct call_steps steps = {.prepare = render_completions};

    call_run(call, &steps);
}

/* A GET has no body, so it is given one that names the model of its query, or else the first. */
void route_tokenizer_info(struct call *call)
{
    static const struct call_steps steps = {.prepare = describe_tokenizer};
    struct buf name = {0};

    if (!http_query(call->request, "model", &name) && call->config->n_models > 0)
        buf_append_text(&name, call->config->models[0].name);

    buf_append_text(&call->body, "{\"model\":");
    wire_string(&call->body, buf_text(&name), name.len);
    buf_append_char(&call->body, '}');

    buf_free(&name);
    call_run(call, &steps);
}
