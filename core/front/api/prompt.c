#include "front/api/prompt.h"

#include "base/array.h"
#include "text/conversation.h"

#include <stdlib.h>
#include <string.h>

struct prompt *prompt_list_add(struct prompt_list *list, struct problem *problem)
{
    if (!array_reserve(list->items, list->capacity, list->len + 1)) {
        problem_set_memory(problem);
        return NULL;
    }

    list->items[list->len] = (struct prompt){0};
    return &list->items[list->len++];
}

void prompt_list_free(struct prompt_list *list)
{
    for (size_t i = 0; i < list->len; i++) {
        tokens_free(&list->items[i].tokens);
        buf_free(&list->items[i].text);
    }

    free(list->items);
    *list = (struct prompt_list){0};
}

void prompt_encode_text(struct field field, const struct tokenizer *tokenizer, bool add_bos,
                        struct tokens *out)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    const json_t *text = field_string(field);
    struct tenon_error err = ERROR_INIT;

    if (!text || !field_ok(field))
        return;

    add_bos = add_bos && info->add_bos && info->bos != TOKEN_NONE;
    if (add_bos && !tokens_push(out, info->bos)) {
        problem_set_memory(field.problem);
        return;
    }

    if (tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), NULL, 0, out,
                         &err) != TENON_OK) {
        problem_set_error(field.problem, "prompt", &err);
        return;
    }

    if (add_bos && out->len > 1 && out->ids[1] == info->bos) {
        out->len--;
        memmove(out->ids, out->ids + 1, out->len * sizeof *out->ids);
    }
}

/* NULL when memory runs out. */
static json_t *drop_late_system(const json_t *messages)
{
    json_t *rest = json_array();

    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        bool is_system =
            conversation_role_is(message, "system") || conversation_role_is(message, "developer");

        if ((i == 0 || !is_system) && json_array_append(rest, message) != 0) {
            json_decref(rest);
            return NULL;
        }
    }
    return rest;
}

/* Encodes the chat with other messages, which it takes, in place of what `out` holds. */
static int encode_with(const struct chat_template *chat_template, struct chat chat,
                       json_t *messages, struct tokens *out, struct tenon_error *err)
{
    chat.messages = messages;
    out->len = 0;

    int status = messages ? chat_encode(chat_template, &chat, out, err) : fail_memory(err);
    json_decref(messages);
    return status;
}

/* Some templates do not refuse a system message that is not first, but pass over it. */
static bool skips_late_system(const struct chat_template *chat_template, const struct chat *chat,
                              size_t n_tokens)
{
    struct tenon_error ignored = ERROR_INIT;
    struct tokens without = {0};

    if (!conversation_needs_folding(chat->messages, FOLD_LATE))
        return false;

    json_t *rest = drop_late_system(chat->messages);
    bool skips = encode_with(chat_template, *chat, rest, &without, &ignored) == TENON_OK &&
                 without.len == n_tokens;

    tokens_free(&without);
    return skips;
}

void prompt_encode_chat(const struct chat *chat, const struct served_text *text,
                        struct problem *problem, struct tokens *out)
{
    const struct chat_template *chat_template = text->chat_template;
    struct tenon_error err = ERROR_INIT;

    if (!chat_template)
        problem_set(problem, PROBLEM_INVALID, "messages", "%s", text->chat_error);
    if (problem->kind != PROBLEM_NONE)
        return;

    int status = chat_encode(chat_template, chat, out, &err);
    if (status == TENON_OK && skips_late_system(chat_template, chat, out->len))
        status = encode_with(chat_template, *chat, conversation_fold(chat->messages, FOLD_LATE),
                             out, &err);

    if (status != TENON_OK)
        problem_set_error(problem, "messages", &err);
}
