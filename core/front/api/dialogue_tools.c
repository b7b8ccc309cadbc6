/* A dialogue's tools, and the choice among them. */
#include "front/api/dialogue.h"

#include <string.h>

json_t *dialogue_tool_name(const char *namespace, struct field name)
{
    const json_t *own = field_string(field_require(name));
    size_t len = namespace ? strlen(namespace) : 0;
    struct buf text = {0};

    if (len > 0)
        buf_printf(&text, "%s%s", namespace, namespace[len - 1] == '_' ? "" : "__");
    buf_append(&text, json_string_value(own), json_string_length(own));

    json_t *joined = text.failed ? NULL : json_stringn_nocheck(buf_text(&text), text.len);
    buf_free(&text);
    return joined;
}

static void check_name(const struct toolset *tools, struct field field, const json_t *name)
{
    const char *text = json_string_value(name);
    size_t len = json_string_length(name);

    if (!name)
        problem_set_memory(field.problem);
    else if (!tool_name_is_plain(text, len))
        field_fail(field, PROBLEM_INVALID,
                   "must be 1 to %d bytes, with no control characters and none of \"\\<>[",
                   MAX_TOOL_NAME_BYTES);
    else if (toolset_find(tools, text, len))
        field_fail(field, PROBLEM_INVALID, "is `%s`, and so is an earlier tool's", text);
    else if (tools->len == MAX_TOOLS)
        problem_set(field.problem, PROBLEM_INVALID, "tools", "there are more than %d tools",
                    MAX_TOOLS);
}

static json_t *describe(json_t *name, json_t *description, json_t *parameters)
{
    return json_pack("{s:s, s:{s:O, s:O*, s:O*}}", "type", "function", "function", "name", name,
                     "description", description, "parameters", parameters);
}

struct tool *dialogue_add_tool(struct dialogue *dialogue, const struct field *function,
                               struct field parameters, const char *namespace)
{
    struct field own_name = field_member(function, "name");
    json_t *name = dialogue_tool_name(namespace, own_name);
    json_t *description = field_string(field_member(function, "description"));
    json_t *schema = field_object(parameters);
    bool is_strict = field_bool(field_member(function, "strict"), false);
    struct tool *tool = NULL;

    check_name(&dialogue->callable, own_name, name);
    if (field_ok(*function) &&
        json_array_append_new(dialogue->tools, describe(name, description, schema)) == 0)
        tool = toolset_add(&dialogue->callable, json_string_value(name), schema);

    if (tool) {
        tool->is_strict = is_strict;
        tool->namespace_len = namespace ? strlen(namespace) : 0;
        tool->own_name_at = json_string_length(name) - json_string_length(own_name.value);
    } else {
        problem_set_memory(dialogue->problem);
    }

    json_decref(name);
    return tool;
}

/* Takes the value, and tells whether the object lacked it. */
static bool fill(json_t *object, const char *key, json_t *value)
{
    if (!jsonx_get(object, key))
        return json_object_set_new(object, key, value) == 0;

    json_decref(value);
    return false;
}

bool dialogue_complete_tools(struct dialogue *dialogue)
{
    bool has_changed = false;

    for (size_t i = 0; i < json_array_size(dialogue->tools); i++) {
        json_t *function = json_object_get(json_array_get(dialogue->tools, i), "function");

        has_changed |= fill(function, "description", json_string(""));
        has_changed |= fill(function, "parameters", json_pack("{s:s}", "type", "object"));

        json_t *parameters = json_object_get(function, "parameters");
        const char *key;
        json_t *property;

        has_changed |= fill(parameters, "properties", json_object());
        json_object_foreach (json_object_get(parameters, "properties"), key, property) {
            has_changed |= fill(property, "description", json_string(""));
        }
    }
    return has_changed;
}

void dialogue_set_tool_mode(struct dialogue *dialogue, struct field choice, enum tool_mode mode)
{
    if (mode == TOOLS_NONE) {
        json_array_clear(dialogue->tools);
        toolset_free(&dialogue->callable);
    }

    dialogue->callable.must_call = mode == TOOLS_REQUIRED;
    if (mode == TOOLS_REQUIRED && dialogue->callable.len == 0)
        field_fail(choice, PROBLEM_INVALID, "asks for a call, but there are no tools to call");
}

void dialogue_allow_tool(struct dialogue *dialogue, struct field name, const char *namespace,
                         bool is_first)
{
    struct toolset *tools = &dialogue->callable;
    json_t *joined = dialogue_tool_name(namespace, name);

    if (!joined) {
        problem_set_memory(dialogue->problem);
        return;
    }

    for (size_t i = 0; is_first && i < tools->len; i++)
        tools->items[i].is_excluded = true;

    struct tool *tool = toolset_find(tools, json_string_value(joined), json_string_length(joined));
    if (tool)
        tool->is_excluded = false;
    else
        field_fail(name, PROBLEM_INVALID, "is `%.200s`, which is not among the tools",
                   json_string_value(joined));
    json_decref(joined);
}

/* Chat completions put an object's members one level down, under the name of its type. */
static struct field members_of(const struct field *object, const char *type)
{
    struct field inner = field_member(object, type);

    return field_object(inner) ? inner : *object;
}

static void allow_named(struct dialogue *dialogue, const struct field *choice, bool is_first)
{
    static const char *const types[] = {"function", "custom", NULL};
    int type = field_choice(field_require(field_member(choice, "type")), types, 0);
    struct field members = members_of(choice, types[type]);

    dialogue_allow_tool(dialogue, field_member(&members, "name"),
                        json_string_value(field_string(field_member(&members, "namespace"))),
                        is_first);
}

static enum tool_mode read_mode(struct field field)
{
    static const char *const modes[] = {"none", "auto", "required", NULL};

    return field_choice(field, modes, TOOLS_AUTO);
}

static void read_allowed(struct dialogue *dialogue, const struct field *choice)
{
    struct field members = members_of(choice, "allowed_tools");
    struct field list = field_require(field_member(&members, "tools"));
    size_t n_allowed = 0;

    for (size_t i = 0; i < json_array_size(field_list(list)) && field_ok(list); i++) {
        struct field item = field_item(&list, i);
        struct field type = field_member(&item, "type");

        /* Hosted tools were left out. */
        if (field_equals(type, "function") || field_equals(type, "custom"))
            allow_named(dialogue, &item, n_allowed++ == 0);
    }

    if (n_allowed == 0)
        dialogue_set_tool_mode(dialogue, *choice, TOOLS_NONE);
    dialogue_set_tool_mode(dialogue, *choice, read_mode(field_member(&members, "mode")));
}

void dialogue_read_tool_choice(struct dialogue *dialogue, const struct field *body)
{
    struct field choice = field_member(body, "tool_choice");

    if (!field_bool(field_member(body, "parallel_tool_calls"), true))
        dialogue->callable.max_calls = 1;

    if (!json_is_object(choice.value)) {
        dialogue_set_tool_mode(dialogue, choice, read_mode(choice));
    } else if (field_equals(field_member(&choice, "type"), "allowed_tools")) {
        read_allowed(dialogue, &choice);
    } else {
        allow_named(dialogue, &choice, true);
        dialogue_set_tool_mode(dialogue, choice, TOOLS_REQUIRED);
        dialogue->callable.max_calls = 1;
    }
}
