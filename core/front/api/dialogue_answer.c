/* What follows from a dialogue for its answer: where that starts, and what holds it to a shape. */
#include "front/api/dialogue.h"

#include "front/api/sampling_fields.h"
#include "text/structure.h"

#include <string.h>
#include <sys/param.h>

/* More than a marker and the line breaks after it, even at one token for each byte. */
enum { N_TAIL_TOKENS = 48 };

static bool ends_with(const struct buf *text, const char *end)
{
    size_t len = strlen(end);

    return text->len >= len && memcmp(text->data + text->len - len, end, len) == 0;
}

/* How far into the text the last such marker ends, or 0. */
static size_t last_end(const json_t *text, const char *marker)
{
    const char *start = json_string_value(text);
    size_t len = strlen(marker);

    for (size_t end = json_string_length(text); end >= len; end--) {
        if (memcmp(start + end - len, marker, len) == 0)
            return end;
    }
    return 0;
}

static enum answer_start find_start(const struct dialogue *dialogue, const struct tokens *prompt)
{
    const struct served_text *text = dialogue->text;
    const struct think_markers *think = thinking_find_markers(text->tokenizer, text->chat_template);
    const json_t *last =
        json_array_get(dialogue->messages, json_array_size(dialogue->messages) - 1);
    const json_t *begun = dialogue->continues ? json_object_get(last, "content") : NULL;
    size_t n_tail = MIN(prompt->len, N_TAIL_TOKENS);
    enum answer_start start = START_IN_EITHER;
    struct buf tail = {0};

    if (!think)
        return START_IN_TEXT;
    if (json_string_length(begun) > 0)
        return last_end(begun, think->start) > last_end(begun, think->end) ? START_IN_REASONING
                                                                           : START_IN_TEXT;

    tokenizer_decode(text->tokenizer, prompt->ids + prompt->len - n_tail, n_tail, &tail);
    while (ends_with(&tail, "\n") || ends_with(&tail, " "))
        buf_truncate(&tail, tail.len - 1);

    if (ends_with(&tail, think->start))
        start = START_IN_REASONING;
    else if (ends_with(&tail, think->end))
        start = START_IN_TEXT;

    if (tail.failed)
        problem_set_memory(dialogue->problem);
    buf_free(&tail);
    return start;
}

static void pass_new(struct params *params, const char *name, json_t *value, const char *key,
                     struct problem *problem)
{
    sampling_fields_pass(params, name, value, key, problem);
    json_decref(value);
}

static void refuse_for_no_grammar(const struct dialogue *dialogue, const char *key)
{
    problem_set(dialogue->problem, PROBLEM_UNSUPPORTED, key,
                "`%s` needs a grammar plugin, and the model has none", key);
}

/* The schema that a response_format asks for. */
static json_t *read_schema(const struct dialogue *dialogue)
{
    static const char *const types[] = {"json_object", "json_schema", NULL};
    const struct field body = {.problem = dialogue->problem};
    struct field format = field_member(&body, dialogue->format_key);

    format.value = dialogue->response_format;
    struct field described = field_member(&format, "json_schema");
    json_t *schema = field_member(&described, "schema").value;

    if (field_choice(field_require(field_member(&format, "type")), types, 0) == 0)
        return json_pack("{s:s}", "type", "object");
    return schema ? json_incref(schema) : json_object();
}

static void pass_structure(const struct dialogue *dialogue, struct inference *inference,
                           struct answer_shape *shape)
{
    struct params *params = &inference->params;
    json_t *schema = dialogue->response_format ? read_schema(dialogue) : NULL;
    struct tenon_error err = ERROR_INIT;
    json_t *structure = NULL;

    shape->schema = schema;
    if (dialogue->response_format && !schema)
        problem_set_memory(dialogue->problem);
    else if (pairs_get(&params->fields, "structure"))
        problem_set(dialogue->problem, PROBLEM_INVALID, "structure",
                    "`structure` cannot be combined with tools or a format");
    else if (structure_make(shape, &structure, &err) != TENON_OK)
        problem_set_error(dialogue->problem, "tools", &err);
    else
        pass_new(params, "structure", structure,
                 shape->tools->len > 0 ? "tools" : dialogue->format_key, dialogue->problem);

    json_decref(schema);
}

/* Without a grammar a model can still choose to call, but nothing can be demanded of it. */
static void constrain(const struct dialogue *dialogue, struct inference *inference,
                      bool has_think_tokens)
{
    const struct toolset *tools = &inference->tools;
    bool has_grammar = sampling_fields_is_taken(dialogue->text, "structure");
    struct answer_shape shape = {
        .markup = &inference->markup,
        .tools = tools,
        .begins_with_reasoning = inference->answer_start == START_IN_REASONING && !has_think_tokens,
    };

    if (has_grammar &&
        (tools->len > 0 || (dialogue->response_format && shape.begins_with_reasoning)))
        pass_structure(dialogue, inference, &shape);
    else if (tools->must_call)
        refuse_for_no_grammar(dialogue, "tool_choice");
    else if (dialogue->response_format &&
             sampling_fields_is_taken(dialogue->text, "response_format"))
        sampling_fields_pass(&inference->params, "response_format", dialogue->response_format,
                             dialogue->format_key, dialogue->problem);
    else if (dialogue->response_format)
        refuse_for_no_grammar(dialogue, dialogue->format_key);
}

static void guide_thinking(const struct dialogue *dialogue, struct inference *inference,
                           struct prompt *prompt)
{
    static const enum thinking states[] = {
        [START_IN_TEXT] = THINKING_OFF,
        [START_IN_EITHER] = THINKING_MAYBE,
        [START_IN_REASONING] = THINKING_ON,
    };
    struct params *params = &inference->params;
    uint32_t open_token = inference->markup.open_token;

    prompt->thinking = states[inference->answer_start];

    if (inference->tools.len > 0 && open_token != TOKEN_NONE &&
        !tokens_push(&params->content_tokens, open_token))
        problem_set_memory(dialogue->problem);

    if (dialogue->thinking_budget >= 0 && prompt->thinking != THINKING_OFF &&
        sampling_fields_is_taken(dialogue->text, "thinking_budget"))
        pass_new(params, "thinking_budget", json_integer(dialogue->thinking_budget),
                 "thinking_budget", dialogue->problem);
}

void dialogue_ask(struct dialogue *dialogue, struct inference *inference)
{
    const struct served_text *text = dialogue->text;
    bool has_think_tokens = text->vocabulary->think_start != text->vocabulary->think_end;
    struct prompt *prompt = prompt_list_add(&inference->prompts, dialogue->problem);

    markup_find(&inference->markup, text->tokenizer, text->chat_template);
    if (dialogue->callable.len > 0 && text->chat_template && !inference->markup.format)
        problem_set(dialogue->problem, PROBLEM_UNSUPPORTED, "tools",
                    "`tools` is not supported by this model: its chat template writes calls in no "
                    "format that Tenon knows");

    if (prompt)
        dialogue_encode(dialogue, &prompt->tokens, &prompt->boundaries);
    if (!prompt || prompt->tokens.len == 0 || dialogue->problem->kind != PROBLEM_NONE)
        return;

    inference->has_answers = true;
    inference->begins_text = !dialogue->continues;
    inference->answer_start = find_start(dialogue, &prompt->tokens);
    inference->tools = dialogue->callable;
    dialogue->callable = (struct toolset){0};

    if (has_think_tokens)
        guide_thinking(dialogue, inference, prompt);
    constrain(dialogue, inference, has_think_tokens);
}
