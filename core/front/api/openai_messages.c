/* OpenAI's messages, read into the form that chat templates are written for. */
#include "front/api/openai.h"

#include "base/array.h"
#include "front/api/sampling_fields.h"

static const struct unsupported_field unsupported[] = {
    {"chat_template", NULL},
    {"documents", NULL},
};

static const struct unsupported_field unsupported_in_message[] = {
    {"audio", NULL},
    {"images", NULL},
    {"function_call", NULL},
};

/* Each takes the value, and NULL for it or for the container means that memory ran out. */
static void put(json_t *object, const char *key, json_t *value, struct problem *problem)
{
    if (json_object_set_new(object, key, value) != 0)
        problem_set_memory(problem);
}

static void push(json_t *list, json_t *value, struct problem *problem)
{
    if (json_array_append_new(list, value) != 0)
        problem_set_memory(problem);
}

static void copy_string(json_t *object, const char *key, struct field field)
{
    if (field_string(field))
        put(object, key, json_incref(field.value), field.problem);
}

static void append_part(struct buf *text, struct field part)
{
    struct field type = field_member(&part, "type");
    const json_t *string = NULL;

    if (json_is_string(part.value))
        string = part.value;
    else if (!field_object(field_require(part)) || !field_string(field_require(type)))
        return;
    else if (field_equals(type, "text") || field_equals(type, "refusal"))
        string = field_string(field_require(field_member(&part, json_string_value(type.value))));
    else
        field_fail(part, PROBLEM_UNSUPPORTED, "is of type `%.40s`, and only text is supported",
                   json_string_value(type.value));

    buf_append(text, json_string_value(string), json_string_length(string));
}

static json_t *read_content(struct field content)
{
    struct buf text = {0};

    if (json_is_string(content.value))
        return json_incref(content.value);
    if (content.value && !json_is_array(content.value))
        field_fail(content, PROBLEM_INVALID, "must be a string or a list of parts");

    for (size_t i = 0; i < json_array_size(content.value) && field_ok(content); i++) {
        if (i > 0)
            buf_append_char(&text, '\n');
        append_part(&text, field_item(&content, i));
    }

    json_t *string = text.failed ? NULL : json_stringn_nocheck(buf_text(&text), text.len);
    buf_free(&text);
    return string;
}

/* Templates want an object. What a model wrote need not be one, since max_tokens can cut it short,
 * and refusing it would end that conversation for good. */
static json_t *read_arguments(struct field field)
{
    struct tenon_error ignored = ERROR_INIT;
    json_t *parsed = NULL;

    if (json_is_object(field.value))
        return json_incref(field.value);
    if (json_string_length(field_string(field)) == 0)
        return json_object();

    jsonx_parse(json_string_value(field.value), json_string_length(field.value), &parsed, &ignored);
    if (json_is_object(parsed))
        return parsed;

    json_decref(parsed);
    return json_pack("{s:O}", "arguments", field.value);
}

static json_t *read_tool_call(struct field source)
{
    struct field function_source = field_member(&source, "function");
    json_t *call = json_object();
    json_t *function = json_object();

    field_object(field_require(source));
    field_object(field_require(function_source));

    copy_string(function, "name", field_require(field_member(&function_source, "name")));
    put(function, "arguments", read_arguments(field_member(&function_source, "arguments")),
        source.problem);

    copy_string(call, "id", field_member(&source, "id"));
    put(call, "type", json_string("function"), source.problem);
    put(call, "function", function, source.problem);
    return call;
}

static void read_assistant_fields(json_t *message, const struct field *source)
{
    struct field reasoning = field_member(source, "reasoning_content");
    struct field calls_source = field_member(source, "tool_calls");
    size_t n_calls = json_array_size(field_list(calls_source));

    if (!reasoning.value)
        reasoning = field_member(source, "reasoning");
    copy_string(message, "reasoning_content", reasoning);

    /* Many templates test only whether the key is there. */
    if (n_calls > 0) {
        json_t *calls = json_array();

        for (size_t i = 0; i < n_calls && field_ok(*source); i++)
            push(calls, read_tool_call(field_item(&calls_source, i)), source->problem);
        put(message, "tool_calls", calls, source->problem);
    }
}

static json_t *read_message(struct field source)
{
    enum { SYSTEM, DEVELOPER, USER, ASSISTANT, TOOL };
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
    struct field content = field_member(&source, "content");
    json_t *message = json_object();

    field_object(field_require(source));
    sampling_fields_refuse(&source, unsupported_in_message, COUNT(unsupported_in_message));

    int role = field_choice(field_require(field_member(&source, "role")), roles, USER);
    put(message, "role", json_string(roles[role]), source.problem);

    if (role != ASSISTANT && role != TOOL)
        field_require(content);
    put(message, "content", read_content(content), source.problem);
    copy_string(message, "name", field_member(&source, "name"));

    if (role == ASSISTANT)
        read_assistant_fields(message, &source);
    if (role == TOOL)
        copy_string(message, "tool_call_id", field_member(&source, "tool_call_id"));
    return message;
}

static json_t *read_variables(const struct field *body)
{
    json_t *given = field_object(field_member(body, "chat_template_kwargs"));
    json_t *variables = json_object();

    copy_string(variables, "reasoning_effort", field_member(body, "reasoning_effort"));
    if (!variables || (given && json_object_update(variables, given) != 0))
        problem_set_memory(body->problem);
    return variables;
}

static json_t *read_messages(struct field source)
{
    size_t n_messages = json_array_size(field_list(source));
    json_t *messages = json_array();

    if (n_messages == 0)
        field_fail(source, PROBLEM_INVALID, "must hold at least one message");
    for (size_t i = 0; i < n_messages && field_ok(source); i++)
        push(messages, read_message(field_item(&source, i)), source.problem);
    return messages;
}

void openai_encode_messages(const struct field *body, const struct served_text *text,
                            const json_t *tools, struct tokens *out)
{
    struct field continues = field_member(body, "continue_final_message");
    json_t *messages = read_messages(field_require(field_member(body, "messages")));
    json_t *variables = read_variables(body);
    struct chat chat = {
        .messages = messages,
        .tools = json_array_size(tools) > 0 ? tools : NULL,
        .variables = variables,
        .continue_final_message = field_bool(continues, false),
    };

    chat.add_generation_prompt =
        field_bool(field_member(body, "add_generation_prompt"), !chat.continue_final_message);
    if (chat.continue_final_message && chat.add_generation_prompt)
        field_fail(continues, PROBLEM_INVALID, "and `add_generation_prompt` cannot both be true");

    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
    prompt_encode_chat(&chat, text, body->problem, out);
    json_decref(messages);
    json_decref(variables);
}
