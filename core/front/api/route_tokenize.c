/* /tokenize and /detokenize, as vLLM has them. */
#include "front/api/openai.h"
#include "front/api/prompt.h"
#include "front/api/routes.h"
#include "front/api/wire.h"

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
        openai_encode_messages(body, call->text, field_list(field_member(body, "tools")), out);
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

static void detokenize(struct call *call, const struct field *body)
{
    struct buf *out = &call->reply;
    struct tokens tokens = {0};
    struct buf text = {0};

    field_token_ids(field_require(field_member(body, "tokens")), call->text->info->n_vocab,
                    &tokens);
    tokenizer_decode(call->text->tokenizer, tokens.ids, tokens.len, &text);
    if (text.failed)
        problem_set_memory(body->problem);

    buf_append_text(out, "{\"prompt\":");
    wire_string(out, buf_text(&text), text.len);
    buf_append_char(out, '}');

    tokens_free(&tokens);
    buf_free(&text);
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
