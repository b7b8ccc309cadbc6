/* The conversation in a request to /v1/messages. */
#include "front/api/anthropic.h"

#include "base/array.h"
#include "front/api/sampling_fields.h"

#include <string.h>

/* Claude Code begins its system prompt with this, and changes it for every request. */
#define BILLING_HEADER "x-anthropic-billing-header"

static const struct unsupported_field unsupported[] = {
    {"mcp_servers", NULL},
    {"container", NULL},
};

/* Blocks that only Anthropic's own service can make or read. */
static const char *const foreign_blocks[] = {
    "redacted_thinking",
    "server_tool_use",
    "web_search_tool_result",
    "web_fetch_tool_result",
};

/* Adds a message with the text, unless that is empty, and empties it. */
static void add_text(struct dialogue *dialogue, const char *role, struct buf *text)
{
    if (text->len > 0 || text->failed)
        dialogue_add(dialogue, role,
                     text->failed ? NULL : json_stringn_nocheck(text->data, text->len));
    buf_free(text);
}

static void read_system(struct dialogue *dialogue, struct field system)
{
    const char *first = jsonx_get_text(json_array_get(system.value, 0), "text");
    size_t n_dropped = first && strncmp(first, BILLING_HEADER, strlen(BILLING_HEADER)) == 0;
    struct buf text = {0};

    if (json_is_string(system.value))
        dialogue_append_part(&text, system);
    else if (system.value && !json_is_array(system.value))
        field_fail(system, PROBLEM_INVALID, "must be a string or a list of blocks");

    for (size_t i = n_dropped; i < json_array_size(system.value) && field_ok(system); i++)
        dialogue_append_part(&text, field_item(&system, i));
    add_text(dialogue, "system", &text);
}

static bool is_foreign(struct field type)
{
    for (size_t i = 0; i < COUNT(foreign_blocks); i++) {
        if (field_equals(type, foreign_blocks[i]))
            return true;
    }
    return false;
}

static void read_assistant_block(struct dialogue *dialogue, struct field block)
{
    struct field type = field_member(&block, "type");

    if (field_equals(type, "thinking")) {
        dialogue_say(dialogue, PART_REASONING,
                     dialogue_read_text(field_member(&block, "thinking")));
    } else if (field_equals(type, "tool_use")) {
        dialogue_add_call(dialogue, field_member(&block, "id"),
                          dialogue_tool_name(NULL, field_member(&block, "name")),
                          field_member(&block, "input"));
    } else if (!is_foreign(type)) {
        dialogue_append_part(&dialogue->turn_text, block);
    }
}

static void read_assistant(struct dialogue *dialogue, struct field content)
{
    bool has_blocks = json_is_array(content.value);

    dialogue_say(dialogue, PART_TEXT, has_blocks ? json_string("") : dialogue_read_text(content));
    for (size_t i = 0; i < json_array_size(content.value) && field_ok(content); i++)
        read_assistant_block(dialogue, field_item(&content, i));
}

/* Results are messages of their own, and come straight after the calls. */
static void read_user(struct dialogue *dialogue, struct field content)
{
    struct buf text = {0};
    bool has_results = false;

    for (size_t i = 0; i < json_array_size(content.value) && field_ok(content); i++) {
        struct field block = field_item(&content, i);

        if (field_equals(field_member(&block, "type"), "tool_result")) {
            dialogue_add_result(dialogue, field_member(&block, "tool_use_id"),
                                dialogue_read_text(field_member(&block, "content")));
            has_results = true;
        } else {
            dialogue_append_part(&text, block);
        }
    }

    if (!has_results && text.len == 0)
        dialogue_add(dialogue, "user", dialogue_read_text(content));
    add_text(dialogue, "user", &text);
}

static void read_message(struct dialogue *dialogue, struct field message)
{
    enum { USER, ASSISTANT, SYSTEM };
    static const char *const roles[] = {"user", "assistant", "system", NULL};

    field_object(field_require(message));
    int role = field_choice(field_require(field_member(&message, "role")), roles, USER);
    struct field content = field_require(field_member(&message, "content"));

    if (role == USER)
        read_user(dialogue, content);
    else if (role == ASSISTANT)
        read_assistant(dialogue, content);
    else
        read_system(dialogue, content);
}

/* A tool with any other type is one that Anthropic's service runs or defines. */
static void read_tools(struct dialogue *dialogue, struct field tools)
{
    for (size_t i = 0; i < json_array_size(field_list(tools)) && field_ok(tools); i++) {
        struct field tool = field_item(&tools, i);
        struct field type = field_member(&tool, "type");

        field_object(field_require(tool));
        if (!field_string(type) || field_equals(type, "custom"))
            dialogue_add_tool(dialogue, &tool, field_member(&tool, "input_schema"), NULL);
    }
}

static void read_tool_choice(struct dialogue *dialogue, struct field choice)
{
    enum { NAMED = TOOLS_REQUIRED + 1 };
    static const char *const types[] = {"none", "auto", "any", "tool", NULL};

    if (!field_object(choice))
        return;

    int type = field_choice(field_require(field_member(&choice, "type")), types, TOOLS_AUTO);
    if (type == NAMED)
        dialogue_allow_tool(dialogue, field_member(&choice, "name"), NULL, true);

    dialogue_set_tool_mode(dialogue, choice, type == NAMED ? TOOLS_REQUIRED : type);
    if (field_bool(field_member(&choice, "disable_parallel_tool_use"), false) || type == NAMED)
        dialogue->callable.max_calls = 1;
}

/* In this format a model thinks only when it is asked to. */
static void read_thinking(struct dialogue *dialogue, struct field thinking)
{
    struct field type = field_member(&thinking, "type");
    bool thinks = field_object(thinking) && field_string(field_require(type)) &&
                  !field_equals(type, "disabled");

    dialogue_set_thinking(dialogue, thinks);
    dialogue->thinking_budget =
        field_integer(field_member(&thinking, "budget_tokens"), 0, INT32_MAX, -1);
}

static void read_output_config(struct dialogue *dialogue, const struct field *body)
{
    struct field config = field_member(body, "output_config");
    struct field format = field_member(&config, "format");

    field_object(config);
    dialogue_set_effort(dialogue, field_member(&config, "effort"));

    if (format.value)
        dialogue_set_format(dialogue, format, "output_config.format");
    else
        dialogue_set_format(dialogue, field_member(body, "output_format"), "output_format");
}

void anthropic_read_dialogue(struct dialogue *dialogue, const struct served_text *text,
                             const struct field *body)
{
    struct field messages = field_require(field_member(body, "messages"));

    dialogue_init(dialogue, text, body, "messages");
    sampling_fields_refuse(body, unsupported, COUNT(unsupported));

    read_system(dialogue, field_member(body, "system"));
    if (json_array_size(field_list(messages)) == 0)
        field_fail(messages, PROBLEM_INVALID, "must hold at least one message");
    for (size_t i = 0; i < json_array_size(messages.value) && field_ok(messages); i++)
        read_message(dialogue, field_item(&messages, i));

    /* A last message from the assistant is the start of its answer. */
    dialogue->continues = dialogue->turn && !json_object_get(dialogue->turn, "tool_calls");
    dialogue->add_generation_prompt = !dialogue->continues;

    read_tools(dialogue, field_member(body, "tools"));
    read_tool_choice(dialogue, field_member(body, "tool_choice"));
    read_thinking(dialogue, field_member(body, "thinking"));
    read_output_config(dialogue, body);
}
