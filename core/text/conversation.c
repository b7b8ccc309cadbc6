#include "text/conversation.h"

#include "base/array.h"

#include <string.h>

bool conversation_role_is(const json_t *message, const char *role)
{
    const json_t *value = json_object_get(message, "role");

    /* A JSON string may go on after a NUL. */
    return json_is_string(value) && json_string_length(value) == strlen(role) &&
           strcmp(json_string_value(value), role) == 0;
}

bool conversation_role_is_known(const json_t *message)
{
    static const char *const roles[] = {
        "system",   "developer", "user",  "assistant",   "tool",
        "function", "ipython",   "model", "observation",
    };

    for (size_t i = 0; i < COUNT(roles); i++) {
        if (conversation_role_is(message, roles[i]))
            return true;
    }
    return false;
}

static json_t *find_reasoning(const json_t *message)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};

    for (size_t i = 0; i < COUNT(names); i++) {
        if (jsonx_get(message, names[i]))
            return jsonx_get(message, names[i]);
    }
    return NULL;
}

static json_t *copy_message(json_t *message, bool keep_developer)
{
    json_t *reasoning = find_reasoning(message);
    json_t *copy = json_object();
    bool ok = copy && (!reasoning || json_object_set(copy, "thinking", reasoning) == 0);
    const char *key;
    json_t *value;

    json_object_foreach (message, key, value) {
        if (ok && !json_is_null(value))
            ok = json_object_set(copy, key, value) == 0;
    }

    if (ok && reasoning)
        ok = json_object_set(copy, "reasoning_content", reasoning) == 0;
    if (ok && !keep_developer && conversation_role_is(copy, "developer"))
        ok = json_object_set_new(copy, "role", json_string("system")) == 0;

    if (!ok)
        json_decref(copy);
    return ok ? copy : NULL;
}

int conversation_copy(const json_t *messages, bool keep_developer, json_t **out,
                      struct tenon_error *err)
{
    *out = NULL;
    if (json_array_size(messages) == 0)
        return fail(err, TENON_EINVAL, "messages must hold at least one message");

    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!jsonx_get_text(json_array_get(messages, i), "role"))
            return fail(err, TENON_EINVAL, "messages[%zu] must be an object with a role", i);
    }

    json_t *copy = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = copy_message(json_array_get(messages, i), keep_developer);

        if (json_array_append_new(copy, message) != 0) {
            json_decref(copy);
            return fail_memory(err);
        }
    }

    *out = copy;
    return TENON_OK;
}

static void append_string(struct buf *text, const json_t *string)
{
    buf_append(text, json_string_value(string), json_string_length(string));
}

/* Sets a member to the text, and frees that. */
static bool set_text(json_t *object, const char *key, struct buf *text)
{
    bool ok = !text->failed &&
              json_object_set_new(object, key, jsonx_string(buf_text(text), text->len)) == 0;

    buf_free(text);
    return ok;
}

/* Returns TENON_ENOTFOUND, and sets no error, if the message has no text. */
static int extend(json_t *message, const char *suffix)
{
    json_t *content = json_object_get(message, "content");
    json_t *holder = message;
    const char *key = "content";
    struct buf text = {0};

    if (json_is_array(content)) {
        /* The parts are still the caller's. */
        content = json_deep_copy(content);
        if (json_object_set_new(message, "content", content) != 0)
            return TENON_ENOMEM;

        key = "text";
        holder = NULL;
        for (size_t i = 0; i < json_array_size(content); i++) {
            if (jsonx_get_text(json_array_get(content, i), key))
                holder = json_array_get(content, i);
        }
    }

    if (!jsonx_get_text(holder, key))
        return TENON_ENOTFOUND;

    append_string(&text, json_object_get(holder, key));
    buf_append_text(&text, suffix);
    return set_text(holder, key, &text) ? TENON_OK : TENON_ENOMEM;
}

int conversation_extend_last(json_t *messages, const char *suffix, struct tenon_error *err)
{
    int status = extend(json_array_get(messages, json_array_size(messages) - 1), suffix);

    if (status == TENON_ENOTFOUND)
        return fail(err, TENON_EINVAL,
                    "continue_final_message is set, but the last message has no text");
    return status == TENON_OK ? TENON_OK : fail_memory(err);
}

static bool is_system(const json_t *message)
{
    return conversation_role_is(message, "system") || conversation_role_is(message, "developer");
}

json_t *conversation_extend_system(const json_t *messages, const char *suffix, size_t *n_extended)
{
    json_t *copy = json_array();

    *n_extended = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = copy_message(json_array_get(messages, i), true);
        int status = is_system(message) ? extend(message, suffix) : TENON_ENOTFOUND;

        *n_extended += status == TENON_OK;
        if (json_array_append_new(copy, message) != 0 || status == TENON_ENOMEM) {
            json_decref(copy);
            return NULL;
        }
    }
    return copy;
}

bool conversation_needs_folding(const json_t *messages, enum folding folding)
{
    for (size_t i = folding == FOLD_LATE ? 1 : 0; i < json_array_size(messages); i++) {
        if (is_system(json_array_get(messages, i)))
            return true;
    }
    return false;
}

/* Appends a message's text as a new paragraph. */
static void append_content(struct buf *text, const json_t *message)
{
    const json_t *content = json_object_get(message, "content");

    if (text->len > 0 && (json_string_length(content) > 0 || json_array_size(content) > 0))
        buf_append_text(text, "\n\n");

    append_string(text, content);
    for (size_t i = 0; i < json_array_size(content); i++)
        append_string(text, json_object_get(json_array_get(content, i), "text"));
}

/* One message with the text of those from start up to end. */
static json_t *merge(const json_t *messages, size_t start, size_t end, bool as_user)
{
    json_t *merged = copy_message(json_array_get(messages, start), true);
    struct buf text = {0};

    for (size_t i = start; i < end; i++)
        append_content(&text, json_array_get(messages, i));

    if (!set_text(merged, "content", &text) ||
        (as_user && json_object_set_new(merged, "role", json_string("user")) != 0)) {
        json_decref(merged);
        return NULL;
    }
    return merged;
}

/* The end of the messages that become one with the message at start. A system message joins what is
 * on both sides of it, so that two user turns are not left side by side. */
static size_t group_end(const json_t *messages, size_t start, bool as_user)
{
    size_t end = start + 1;

    for (; end < json_array_size(messages); end++) {
        const json_t *previous = json_array_get(messages, end - 1);
        const json_t *next = json_array_get(messages, end);
        bool joins = is_system(next)
                         ? is_system(previous) || conversation_role_is(previous, "user")
                         : as_user && is_system(previous) && conversation_role_is(next, "user");

        if (!joins)
            break;
    }
    return end;
}

json_t *conversation_fold(const json_t *messages, enum folding folding)
{
    json_t *folded = json_array();

    for (size_t start = 0, end; start < json_array_size(messages); start = end) {
        json_t *first = json_array_get(messages, start);
        bool as_user = !(folding == FOLD_LATE && start == 0 && is_system(first));

        end = group_end(messages, start, as_user);

        bool changes = end > start + 1 || (as_user && is_system(first));
        json_t *message = changes ? merge(messages, start, end, as_user) : json_incref(first);

        if (json_array_append_new(folded, message) != 0) {
            json_decref(folded);
            return NULL;
        }
    }
    return folded;
}

bool conversation_opening_len(const json_t *messages, size_t *len)
{
    struct buf text = {0};

    for (size_t i = 0; is_system(json_array_get(messages, i)); i++)
        append_content(&text, json_array_get(messages, i));

    bool ok = !text.failed;

    *len = text.len;
    buf_free(&text);
    return ok;
}

static bool joins_previous(const json_t *messages, size_t index)
{
    const json_t *previous = json_array_get(messages, index - 1);

    return conversation_role_is(json_array_get(messages, index), "user") &&
           (conversation_role_is(previous, "user") || conversation_role_is(previous, "tool"));
}

bool conversation_needs_joining(const json_t *messages)
{
    for (size_t i = 1; i < json_array_size(messages); i++) {
        if (joins_previous(messages, i))
            return true;
    }
    return false;
}

json_t *conversation_join(const json_t *messages)
{
    json_t *joined = json_array();

    for (size_t start = 0, end; start < json_array_size(messages); start = end) {
        end = start + 1;
        while (joins_previous(messages, end))
            end++;

        json_t *message = end > start + 1 ? merge(messages, start, end, false)
                                          : json_incref(json_array_get(messages, start));

        if (json_array_append_new(joined, message) != 0) {
            json_decref(joined);
            return NULL;
        }
    }
    return joined;
}
