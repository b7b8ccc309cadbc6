#include "front/api/dialogue.h"

#include "base/array.h"
#include "base/digest.h"
#include "front/api/body.h"
#include "front/api/sampling_fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct unsupported_field unsupported[] = {
    {"chat_template", NULL},
    {"documents", NULL},
};

static const struct {
    const char *type;
    const char *key;
} text_parts[] = {
    {"text", "text"},         {"input_text", "text"},     {"output_text", "text"},
    {"summary_text", "text"}, {"reasoning_text", "text"}, {"refusal", "refusal"},
};

static void put(struct dialogue *dialogue, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0)
        problem_set_memory(dialogue->problem);
}

/* Returns the value, which the list now owns, or NULL. */
static json_t *push(struct dialogue *dialogue, json_t *list, json_t *value)
{
    if (json_array_append_new(list, value) == 0)
        return value;

    problem_set_memory(dialogue->problem);
    return NULL;
}

/* Empties the text. */
static json_t *string_from(struct buf *text)
{
    json_t *string = text->failed ? NULL : json_stringn_nocheck(buf_text(text), text->len);

    buf_free(text);
    return string;
}

void dialogue_init(struct dialogue *dialogue, const struct served_text *text,
                   const struct field *body, const char *key)
{
    json_t *variables = field_object(field_member(body, "chat_template_kwargs"));

    *dialogue = (struct dialogue){
        .text = text,
        .problem = body->problem,
        .key = key,
        .messages = json_array(),
        .variables = variables ? json_copy(variables) : json_object(),
        .add_generation_prompt = true,
        .tools = json_array(),
        .thinking_budget = -1,
    };

    if (!dialogue->messages || !dialogue->variables || !dialogue->tools)
        problem_set_memory(body->problem);
    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
}

void dialogue_clear(struct dialogue *dialogue)
{
    json_decref(dialogue->messages);
    json_decref(dialogue->variables);
    json_decref(dialogue->tools);
    json_decref(dialogue->response_format);
    buf_free(&dialogue->turn_text);
    buf_free(&dialogue->turn_reasoning);
    toolset_free(&dialogue->callable);
}

static const json_t *read_part(struct field part)
{
    struct field type = field_member(&part, "type");

    if (json_is_string(part.value))
        return part.value;
    if (!field_object(field_require(part)) || !field_string(field_require(type)))
        return NULL;

    for (size_t i = 0; i < COUNT(text_parts); i++) {
        if (field_equals(type, text_parts[i].type))
            return field_string(field_require(field_member(&part, text_parts[i].key)));
    }

    field_fail(part, PROBLEM_UNSUPPORTED, "is of type `%.40s`, and only text is supported",
               json_string_value(type.value));
    return NULL;
}

static void append_line(struct buf *text, const json_t *line)
{
    if (text->len > 0 && json_string_length(line) > 0)
        buf_append_char(text, '\n');
    buf_append(text, json_string_value(line), json_string_length(line));
}

void dialogue_append_part(struct buf *text, struct field part)
{
    append_line(text, read_part(part));
}

json_t *dialogue_read_text(struct field content)
{
    struct buf text = {0};

    if (json_is_string(content.value))
        return json_incref(content.value);
    if (content.value && !json_is_array(content.value))
        field_fail(content, PROBLEM_INVALID, "must be a string or a list of parts");

    for (size_t i = 0; i < json_array_size(content.value) && field_ok(content); i++)
        dialogue_append_part(&text, field_item(&content, i));
    return string_from(&text);
}

json_t *dialogue_add(struct dialogue *dialogue, const char *role, json_t *content)
{
    dialogue_end_turn(dialogue);
    return push(dialogue, dialogue->messages,
                json_pack("{s:s, s:o}", "role", role, "content", content));
}

/* Some templates take only short ids, and a history may come from any server. */
static void put_call_id(struct dialogue *dialogue, json_t *object, const char *key, struct field id)
{
    const struct chat_template *chat_template = dialogue->text->chat_template;
    const struct tool_format *format =
        chat_template ? chat_template_tool_format(chat_template) : NULL;
    size_t len = json_string_length(field_string(id));
    char digits[17];

    if (!format || format->id_len == 0 || format->id_len == len) {
        if (field_string(id))
            put(dialogue, object, key, json_incref(id.value));
        return;
    }

    struct digest digest =
        digest_chain((struct digest){0}, len > 0 ? json_string_value(id.value) : "", len);
    snprintf(digits, sizeof digits, "%016" PRIx64, digest.low);
    ASSERT(format->id_len < sizeof digits);
    put(dialogue, object, key, json_stringn(digits, format->id_len));
}

void dialogue_add_result(struct dialogue *dialogue, struct field call_id, json_t *content)
{
    put_call_id(dialogue, dialogue_add(dialogue, "tool", content), "tool_call_id", call_id);
}

static json_t *open_turn(struct dialogue *dialogue)
{
    if (!dialogue->turn)
        dialogue->turn = dialogue_add(dialogue, "assistant", json_string(""));
    return dialogue->turn;
}

void dialogue_say(struct dialogue *dialogue, enum part_kind kind, json_t *text)
{
    if (!open_turn(dialogue) || !text)
        problem_set_memory(dialogue->problem);

    append_line(kind == PART_REASONING ? &dialogue->turn_reasoning : &dialogue->turn_text, text);
    json_decref(text);
}

/* Templates want an object. What a model wrote need not be one, since max_tokens can cut it short,
 * and refusing it would end that conversation for good. */
static json_t *read_arguments(struct dialogue *dialogue, struct field field)
{
    struct tenon_error ignored = ERROR_INIT;
    json_t *parsed = NULL;

    if (json_is_object(field.value))
        return json_incref(field.value);

    const char *text = json_string_value(field_string(field));
    size_t len = json_string_length(field.value);

    if (len == 0 || !body_count_arguments(text, len, &dialogue->n_argument_items, field.problem))
        return json_object();

    jsonx_parse(text, len, &parsed, &ignored);
    if (json_is_object(parsed))
        return parsed;

    json_decref(parsed);
    return json_pack("{s:O}", "arguments", field.value);
}

void dialogue_add_call(struct dialogue *dialogue, struct field id, json_t *name,
                       struct field arguments)
{
    json_t *turn = open_turn(dialogue);

    /* Many templates test only whether the key is there. */
    if (!json_object_get(turn, "tool_calls"))
        put(dialogue, turn, "tool_calls", json_array());

    json_t *call = push(dialogue, json_object_get(turn, "tool_calls"), json_object());
    put_call_id(dialogue, call, "id", id);
    put(dialogue, call, "type", json_string("function"));
    put(dialogue, call, "function",
        json_pack("{s:o, s:o}", "name", name, "arguments", read_arguments(dialogue, arguments)));
}

void dialogue_end_turn(struct dialogue *dialogue)
{
    struct buf *reasoning = &dialogue->turn_reasoning;

    if (!dialogue->turn)
        return;

    put(dialogue, dialogue->turn, "content", string_from(&dialogue->turn_text));
    if (reasoning->len > 0 || reasoning->failed)
        put(dialogue, dialogue->turn, "reasoning_content", string_from(reasoning));
    dialogue->turn = NULL;
}

void dialogue_set_name(struct dialogue *dialogue, struct field name)
{
    json_t *last = json_array_get(dialogue->messages, json_array_size(dialogue->messages) - 1);

    if (field_string(name))
        put(dialogue, last, "name", json_incref(name.value));
}

void dialogue_set_thinking(struct dialogue *dialogue, bool thinks)
{
    /* DeepSeek's templates have the second name. */
    static const char *const names[] = {"enable_thinking", "thinking"};

    if (jsonx_get(dialogue->variables, names[0]) || jsonx_get(dialogue->variables, names[1]))
        return;

    for (size_t i = 0; i < COUNT(names); i++)
        put(dialogue, dialogue->variables, names[i], json_boolean(thinks));
}

void dialogue_set_effort(struct dialogue *dialogue, struct field effort)
{
    if (field_string(effort)) {
        dialogue->effort = json_string_value(effort.value);
        dialogue_set_thinking(dialogue, !field_equals(effort, "none"));
    }
}

void dialogue_set_format(struct dialogue *dialogue, struct field format, const char *key)
{
    enum { TEXT, OBJECT, SCHEMA };
    static const char *const types[] = {"text", "json_object", "json_schema", NULL};

    if (!field_object(format))
        return;

    int type = field_choice(field_require(field_member(&format, "type")), types, TEXT);
    if (type == TEXT)
        return;

    json_t *schema =
        type == SCHEMA ? field_object(field_require(field_member(&format, "schema"))) : NULL;

    dialogue->format_key = key;
    dialogue->response_format = json_pack("{s:s}", "type", types[type]);
    if (schema)
        put(dialogue, dialogue->response_format, "json_schema",
            json_pack("{s:s, s:O}", "name", "answer", "schema", schema));
    else if (!dialogue->response_format)
        problem_set_memory(dialogue->problem);
}

void dialogue_encode(struct dialogue *dialogue, struct tokens *out, struct tokens *boundaries)
{
    const struct served_text *text = dialogue->text;
    struct tenon_error err = ERROR_INIT;
    const struct chat chat = {
        .messages = dialogue->messages,
        .tools = json_array_size(dialogue->tools) > 0 ? dialogue->tools : NULL,
        .variables = dialogue->variables,
        .effort = dialogue->effort,
        .add_generation_prompt = dialogue->add_generation_prompt,
        .continue_final_message = dialogue->continues,
    };

    dialogue_end_turn(dialogue);
    if (json_array_size(dialogue->messages) == 0)
        problem_set(dialogue->problem, PROBLEM_INVALID, dialogue->key,
                    "`%s` must hold at least one message", dialogue->key);
    if (!text->chat_template)
        problem_set(dialogue->problem, PROBLEM_INVALID, dialogue->key, "%s", text->chat_error);

    if (dialogue->problem->kind != PROBLEM_NONE)
        return;

    int status = chat_encode(text->chat_template, &chat, out, boundaries, &err);
    if (status == TENON_EINVAL && dialogue_complete_tools(dialogue))
        status = chat_encode(text->chat_template, &chat, out, boundaries, &err);
    if (status != TENON_OK)
        problem_set_error(dialogue->problem, dialogue->key, &err);
}
