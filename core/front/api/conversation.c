#include "front/api/conversation.h"

#include <string.h>

void conversation_clear(struct conversation *conversation)
{
    json_decref(conversation->messages);
    json_decref(conversation->variables);
    *conversation = (struct conversation){0};
}

static bool has_role(const json_t *messages, size_t index, const char *role)
{
    const char *its_role = jsonx_get_text(json_array_get(messages, index), "role");

    return its_role && strcmp(its_role, role) == 0;
}

static size_t count_leading_system(const json_t *messages)
{
    size_t count = 0;

    while (has_role(messages, count, "system"))
        count++;
    return count;
}

/* Appends one message with the contents of messages[start] to messages[end - 1]. */
static bool append_joined(json_t *out, const char *role, const json_t *messages, size_t start,
                          size_t end)
{
    struct buf text = {0};
    json_t *joined = NULL;

    for (size_t i = start; i < end; i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");

        if (i > start)
            buf_append_text(&text, "\n\n");
        buf_append(&text, json_string_value(content), json_string_length(content));
    }

    if (!text.failed)
        joined = json_pack("{s:s,s:s%}", "role", role, "content", buf_text(&text), text.len);
    buf_free(&text);
    return json_array_append_new(out, joined) == 0;
}

/* The first n_kept messages become one system message. Each system message after them is joined
 * with the user's messages around it. NULL when memory runs out. */
static json_t *fold_system(const json_t *messages, size_t n_kept)
{
    json_t *folded = json_array();
    bool ok = n_kept == 0 || append_joined(folded, "system", messages, 0, n_kept);

    for (size_t start = n_kept; ok && start < json_array_size(messages);) {
        size_t end = start;

        while (has_role(messages, end, "system") || has_role(messages, end, "user"))
            end++;

        if (end > start)
            ok = append_joined(folded, "user", messages, start, end);
        else
            ok = json_array_append(folded, json_array_get(messages, end++)) == 0;
        start = end;
    }

    if (!ok)
        json_decref(folded);
    return ok ? folded : NULL;
}

/* Without the system messages after the first message. NULL when memory runs out. */
static json_t *drop_late_system(const json_t *messages)
{
    json_t *rest = json_array();

    for (size_t i = 0; i < json_array_size(messages); i++) {
        if ((i == 0 || !has_role(messages, i, "system")) &&
            json_array_append(rest, json_array_get(messages, i)) != 0) {
            json_decref(rest);
            return NULL;
        }
    }
    return rest;
}

static bool has_late_system(const json_t *messages)
{
    for (size_t i = 1; i < json_array_size(messages); i++) {
        if (has_role(messages, i, "system"))
            return true;
    }
    return false;
}

/* Encodes the conversation with these messages, which it takes, in place of what `out` holds. */
static int encode_as(const struct conversation *conversation, const struct served_text *text,
                     json_t *messages, struct tokens *out, struct tenon_error *err)
{
    const struct chat chat = {
        .messages = messages,
        .tools = json_array_size(conversation->tools) > 0 ? conversation->tools : NULL,
        .variables = conversation->variables,
        .add_generation_prompt = conversation->add_generation_prompt,
        .continue_final_message = conversation->continue_final_message,
    };

    out->len = 0;
    int status = messages ? chat_encode(text->chat_template, &chat, out, err) : fail_memory(err);
    json_decref(messages);
    return status;
}

/* Some templates do not refuse a late system message, but skip it. */
static bool skips_late_system(const struct conversation *conversation,
                              const struct served_text *text, const struct tokens *whole)
{
    json_t *rest = drop_late_system(conversation->messages);
    struct tenon_error ignored = ERROR_INIT;
    struct tokens without = {0};

    bool same = encode_as(conversation, text, rest, &without, &ignored) == TENON_OK &&
                without.len == whole->len;
    tokens_free(&without);
    return same;
}

static int encode(const struct conversation *conversation, const struct served_text *text,
                  struct tokens *out, struct tenon_error *err)
{
    json_t *messages = conversation->messages;
    size_t n_leading = count_leading_system(messages);
    int status = encode_as(conversation, text, json_incref(messages), out, err);

    if (has_late_system(messages) &&
        (status == TENON_EINVAL ||
         (status == TENON_OK && skips_late_system(conversation, text, out))))
        status = encode_as(conversation, text, fold_system(messages, n_leading), out, err);

    /* Some have no system role at all. */
    if (status == TENON_EINVAL && n_leading > 0)
        status = encode_as(conversation, text, fold_system(messages, 0), out, err);
    return status;
}

void conversation_encode(const struct conversation *conversation, const struct served_text *text,
                         struct problem *problem, struct tokens *out)
{
    struct tenon_error err = ERROR_INIT;

    if (problem->kind != PROBLEM_NONE)
        return;

    if (!text->chat_template)
        problem_set(problem, PROBLEM_INVALID, "messages", "this model cannot chat: %s",
                    text->chat_error);
    else if (encode(conversation, text, out, &err) != TENON_OK)
        problem_set_error(problem, "messages", &err);
}
