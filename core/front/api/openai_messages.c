/* The conversation in a request for a chat completion. */
#include "front/api/openai.h"

#include "base/array.h"
#include "front/api/sampling_fields.h"

static const struct unsupported_field unsupported_in_message[] = {
    {"audio", NULL},
    {"images", NULL},
    {"function_call", NULL},
};

static void read_tool_call(struct dialogue *dialogue, struct field call)
{
    struct field function = field_member(&call, "function");

    field_object(field_require(call));
    field_object(field_require(function));
    dialogue_add_call(dialogue, field_member(&call, "id"),
                      dialogue_tool_name(NULL, field_member(&function, "name")),
                      field_member(&function, "arguments"));
}

static void read_assistant(struct dialogue *dialogue, const struct field *message)
{
    struct field reasoning = field_member(message, "reasoning_content");
    struct field calls = field_member(message, "tool_calls");

    if (!reasoning.value)
        reasoning = field_member(message, "reasoning");
    if (field_string(reasoning))
        dialogue_say(dialogue, PART_REASONING, json_incref(reasoning.value));

    dialogue_say(dialogue, PART_TEXT, dialogue_read_text(field_member(message, "content")));
    for (size_t i = 0; i < json_array_size(field_list(calls)) && field_ok(calls); i++)
        read_tool_call(dialogue, field_item(&calls, i));
    dialogue_end_turn(dialogue);
}

static void read_message(struct dialogue *dialogue, struct field message)
{
    enum { SYSTEM, DEVELOPER, USER, ASSISTANT, TOOL };
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
    struct field content = field_member(&message, "content");

    field_object(field_require(message));
    sampling_fields_refuse(&message, unsupported_in_message, COUNT(unsupported_in_message));

    int role = field_choice(field_require(field_member(&message, "role")), roles, USER);
    if (role == ASSISTANT)
        read_assistant(dialogue, &message);
    else if (role == TOOL)
        dialogue_add_result(dialogue, field_member(&message, "tool_call_id"),
                            dialogue_read_text(content));
    else
        dialogue_add(dialogue, roles[role], dialogue_read_text(field_require(content)));

    dialogue_set_name(dialogue, field_member(&message, "name"));
}

static void read_tool(struct dialogue *dialogue, struct field tool)
{
    struct field type = field_member(&tool, "type");
    struct field function = field_member(&tool, "function");

    field_object(field_require(tool));
    if (field_string(type) && !field_equals(type, "function"))
        field_fail(type, PROBLEM_UNSUPPORTED, "is not supported, except as \"function\"");

    field_object(field_require(function));
    if (!dialogue_add_tool(dialogue, &function, field_member(&function, "parameters"), NULL))
        return;

    /* The template gets it as it came, as it would in transformers. */
    if (type.value)
        json_array_set(dialogue->tools, json_array_size(dialogue->tools) - 1, tool.value);
}

void openai_read_dialogue(struct dialogue *dialogue, const struct served_text *text,
                          const struct field *body)
{
    struct field messages = field_require(field_member(body, "messages"));
    struct field tools = field_member(body, "tools");
    struct field continues = field_member(body, "continue_final_message");

    dialogue_init(dialogue, text, body, "messages");
    for (size_t i = 0; i < json_array_size(field_list(messages)) && field_ok(messages); i++)
        read_message(dialogue, field_item(&messages, i));

    for (size_t i = 0; i < json_array_size(field_list(tools)) && field_ok(tools); i++)
        read_tool(dialogue, field_item(&tools, i));
    dialogue_read_tool_choice(dialogue, body);
    dialogue_set_effort(dialogue, field_member(body, "reasoning_effort"));

    dialogue->continues = field_bool(continues, false);
    dialogue->add_generation_prompt =
        field_bool(field_member(body, "add_generation_prompt"), !dialogue->continues);
    if (dialogue->continues && dialogue->add_generation_prompt)
        field_fail(continues, PROBLEM_INVALID, "and `add_generation_prompt` cannot both be true");
}
