/* A request to /v1/responses. */
#include "front/api/responses.h"

#include "base/array.h"
#include "front/api/sampling_fields.h"
#include "front/api/wire.h"

/* Nothing is stored, so nothing can be referred to, and a prompt is never cut. */
static const struct unsupported_field unsupported[] = {
    {"previous_response_id", NULL}, {"conversation", NULL}, {"prompt", NULL},
    {"background", "false"},        {"top_logprobs", "0"},  {"truncation", "\"disabled\""},
    {"context_management", NULL},
};

/* The other values add to items that are never made here. Codex always asks for one of those. */
static void read_include(struct field include)
{
    for (size_t i = 0; i < json_array_size(field_list(include)) && field_ok(include); i++) {
        struct field item = field_item(&include, i);

        field_string(item);
        if (field_equals(item, "message.output_text.logprobs"))
            field_fail(item, PROBLEM_UNSUPPORTED,
                       "asks for logprobs, which only chat completions and completions give");
    }
}

/* Tools. */

static bool is_callable(struct field type)
{
    return field_equals(type, "function") || field_equals(type, "custom");
}

/* The model is shown any grammar, and is held to one that is a regular expression. */
static json_t *custom_parameters(const struct field *tool)
{
    struct field format = field_member(tool, "format");
    struct field syntax = field_member(&format, "syntax");
    const char *grammar = json_string_value(field_string(field_member(&format, "definition")));
    json_t *input;

    if (!grammar)
        input = json_pack("{s:s, s:s}", "type", "string", "description", "The tool's input.");
    else if (field_equals(syntax, "regex"))
        input = json_pack("{s:s, s:s, s:s++}", "type", "string", "description", "The tool's input.",
                          "pattern", "^(?:", grammar, ")$");
    else
        input = json_pack("{s:s, s:s+}", "type", "string", "description",
                          "The tool's input, in this grammar:\n", grammar);

    return json_pack("{s:s, s:{s:o}, s:[s], s:b}", "type", "object", "properties", CUSTOM_INPUT,
                     input, "required", CUSTOM_INPUT, "additionalProperties", false);
}

static void read_callable(struct dialogue *dialogue, const struct field *source,
                          const char *namespace)
{
    struct field parameters = field_member(source, "parameters");
    bool is_custom = field_equals(field_member(source, "type"), "custom");

    if (is_custom && !(parameters.value = custom_parameters(source)))
        problem_set_memory(dialogue->problem);

    struct tool *tool = dialogue_add_tool(dialogue, source, parameters, namespace);
    if (tool)
        tool->takes_text = is_custom;
    if (is_custom)
        json_decref(parameters.value);
}

static void read_namespace(struct dialogue *dialogue, const struct field *source)
{
    const json_t *name = field_string(field_require(field_member(source, "name")));
    struct field tools = field_require(field_member(source, "tools"));

    for (size_t i = 0; i < json_array_size(field_list(tools)) && field_ok(tools); i++) {
        struct field tool = field_item(&tools, i);

        if (is_callable(field_member(&tool, "type")))
            read_callable(dialogue, &tool, json_string_value(name));
    }
}

/* The other types are tools that OpenAI's service runs or defines. */
static void read_tools(struct dialogue *dialogue, struct field tools)
{
    for (size_t i = 0; i < json_array_size(field_list(tools)) && field_ok(tools); i++) {
        struct field tool = field_item(&tools, i);
        struct field type = field_member(&tool, "type");

        field_object(field_require(tool));
        field_string(field_require(type));

        if (is_callable(type))
            read_callable(dialogue, &tool, NULL);
        else if (field_equals(type, "namespace"))
            read_namespace(dialogue, &tool);
    }
}

/* After the choice among the tools. It counts every call, since there are no hosted ones. */
static void read_max_calls(struct dialogue *dialogue, struct field field)
{
    struct toolset *tools = &dialogue->callable;
    int64_t max_calls = field_integer(field, 0, INT32_MAX, -1);

    if (max_calls < 0 || tools->len == 0)
        return;

    if (max_calls == 0 && tools->must_call)
        field_fail(field, PROBLEM_INVALID, "is 0, but `tool_choice` asks for a call");
    else if (max_calls == 0)
        dialogue_set_tool_mode(dialogue, field, TOOLS_NONE);
    else if (!sampling_fields_is_taken(dialogue->text, "structure"))
        field_fail(field, PROBLEM_UNSUPPORTED, "needs a grammar plugin, and the model has none");
    else if (tools->max_calls == 0)
        tools->max_calls = (uint32_t)max_calls;
}

/* Items. */

static void read_message(struct dialogue *dialogue, const struct field *item)
{
    enum { SYSTEM, DEVELOPER, USER, ASSISTANT };
    static const char *const roles[] = {"system", "developer", "user", "assistant", NULL};
    int role = field_choice(field_require(field_member(item, "role")), roles, USER);
    json_t *text = dialogue_read_text(field_require(field_member(item, "content")));

    if (role == ASSISTANT)
        dialogue_say(dialogue, PART_TEXT, text);
    else
        dialogue_add(dialogue, roles[role], text);
}

static void read_reasoning(struct dialogue *dialogue, const struct field *item)
{
    struct field text = field_member(item, "content");

    if (json_array_size(text.value) == 0)
        text = field_member(item, "summary");
    if (json_array_size(text.value) > 0)
        dialogue_say(dialogue, PART_REASONING, dialogue_read_text(text));
}

static void add_call(struct dialogue *dialogue, const struct field *item, struct field arguments)
{
    const char *namespace = json_string_value(field_string(field_member(item, "namespace")));

    dialogue_add_call(dialogue, field_member(item, "call_id"),
                      dialogue_tool_name(namespace, field_member(item, "name")), arguments);
}

static void read_function_call(struct dialogue *dialogue, const struct field *item)
{
    add_call(dialogue, item, field_member(item, "arguments"));
}

static void read_custom_call(struct dialogue *dialogue, const struct field *item)
{
    struct field input = field_member(item, "input");

    input.value = json_pack("{s:o}", CUSTOM_INPUT, dialogue_read_text(input));
    if (!input.value)
        problem_set_memory(dialogue->problem);

    add_call(dialogue, item, input);
    json_decref(input.value);
}

static void read_output(struct dialogue *dialogue, const struct field *item)
{
    dialogue_add_result(dialogue, field_member(item, "call_id"),
                        dialogue_read_text(field_member(item, "output")));
}

static void read_more_tools(struct dialogue *dialogue, const struct field *item)
{
    read_tools(dialogue, field_member(item, "tools"));
}

/* Those with no reader are the traces of hosted tools, in a history from OpenAI's service. */
static const struct {
    const char *type;
    void (*read)(struct dialogue *dialogue, const struct field *item);
} item_readers[] = {
    {"message", read_message},
    {"reasoning", read_reasoning},
    {"function_call", read_function_call},
    {"function_call_output", read_output},
    {"custom_tool_call", read_custom_call},
    {"custom_tool_call_output", read_output},
    {"additional_tools", read_more_tools},
    {"web_search_call", NULL},
    {"file_search_call", NULL},
    {"tool_search_call", NULL},
    {"tool_search_output", NULL},
    {"mcp_list_tools", NULL},
};

static void read_item(struct dialogue *dialogue, struct field item)
{
    struct field type = field_member(&item, "type");

    field_object(field_require(item));
    if (!field_string(type)) {
        read_message(dialogue, &item);
        return;
    }

    for (size_t i = 0; i < COUNT(item_readers); i++) {
        if (!field_equals(type, item_readers[i].type))
            continue;

        if (item_readers[i].read)
            item_readers[i].read(dialogue, &item);
        return;
    }

    field_fail(item, PROBLEM_UNSUPPORTED, "is of type `%.40s`, which is not supported",
               json_string_value(type.value));
}

static void read_input(struct dialogue *dialogue, const struct field *body)
{
    json_t *instructions = field_string(field_member(body, "instructions"));
    struct field input = field_require(field_member(body, "input"));

    if (json_string_length(instructions) > 0)
        dialogue_add(dialogue, "system", json_incref(instructions));

    if (json_is_string(input.value))
        dialogue_add(dialogue, "user", json_incref(input.value));
    else if (!json_is_array(input.value))
        field_fail(input, PROBLEM_INVALID, "must be a string or a list of items");

    for (size_t i = 0; i < json_array_size(input.value) && field_ok(input); i++)
        read_item(dialogue, field_item(&input, i));
}

/* What a response repeats of its request. */

static void echo_member(struct buf *out, const struct field *body, const char *key,
                        const char *fallback)
{
    const json_t *value = field_member(body, key).value;

    buf_printf(out, ",\"%s\":%s", key, value ? "" : fallback);
    if (value)
        wire_json(out, value);
}

/* Without the hosted ones, and with the members that a request may leave out. */
static void echo_tools(struct buf *out, struct field tools)
{
    buf_append_text(out, ",\"tools\":[");
    for (size_t i = 0; i < json_array_size(tools.value); i++) {
        struct field tool = field_item(&tools, i);
        struct field type = field_member(&tool, "type");

        if (!is_callable(type) && !field_equals(type, "namespace"))
            continue;

        json_t *whole = field_equals(type, "function")
                            ? json_pack("{s:n, s:b}", "parameters", "strict", false)
                            : json_object();

        out->failed |= json_object_update(whole, tool.value) != 0;
        wire_comma(out);
        wire_json(out, whole);
        json_decref(whole);
    }
    buf_append_char(out, ']');
}

static void echo_request(struct inference *inference, const struct field *body)
{
    const struct sampling *sampling = &inference->params.sampling;
    struct buf *out = &inference->repeated;

    field_object(field_member(body, "metadata"));
    echo_member(out, body, "instructions", "null");
    echo_member(out, body, "max_output_tokens", "null");
    echo_member(out, body, "max_tool_calls", "null");
    echo_member(out, body, "metadata", "{}");
    echo_member(out, body, "parallel_tool_calls", "true");
    echo_member(out, body, "reasoning", "null");
    echo_member(out, body, "text", "{\"format\":{\"type\":\"text\"}}");
    echo_member(out, body, "tool_choice", "\"auto\"");
    echo_tools(out, field_member(body, "tools"));

    buf_printf(out, ",\"temperature\":%g,\"top_p\":%g,\"store\":false,\"truncation\":\"disabled\"",
               sampling->temperature, sampling->top_p);
    if (out->failed)
        problem_set_memory(body->problem);
}

void responses_read(struct inference *inference, const struct field *body)
{
    struct field reasoning = field_member(body, "reasoning");
    struct field text = field_member(body, "text");
    struct dialogue dialogue;

    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
    read_include(field_member(body, "include"));
    sampling_fields_read(inference->call, body, &inference->params);
    inference->params.max_tokens =
        sampling_fields_read_count(field_member(body, "max_output_tokens"), 1, UINT32_MAX);
    inference->stream = field_bool(field_member(body, "stream"), false);

    dialogue_init(&dialogue, inference->call->text, body, "input");
    read_tools(&dialogue, field_member(body, "tools"));
    read_input(&dialogue, body);
    dialogue_read_tool_choice(&dialogue, body);
    read_max_calls(&dialogue, field_member(body, "max_tool_calls"));

    field_object(reasoning);
    field_object(text);
    dialogue_set_effort(&dialogue, field_member(&reasoning, "effort"));
    dialogue_set_format(&dialogue, field_member(&text, "format"), "text.format");

    if (field_ok(*body))
        echo_request(inference, body);
    dialogue_ask(&dialogue, inference);
    dialogue_clear(&dialogue);
}
