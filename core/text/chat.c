#include "text/chat.h"

#include "base/array.h"
#include "base/file.h"
#include "text/boundaries.h"
#include "text/conversation.h"
#include "text/effort.h"
#include "text/jinja/jinja.h"
#include "text/tool_format.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Put after a message's text, to find where the template wrote its end, if at all. The space shows
 * whether the template trims. */
#define END_MARK "TENON_MESSAGE_ENDS"
#define END_SUFFIX END_MARK " "

#define EFFORT_KEY "reasoning_effort"

struct chat_template {
    const struct tokenizer *tokenizer;
    struct jinja_template *plain;
    struct jinja_template *with_tools; /* or NULL */
    struct buf source;                 /* of both, with a NUL between */
    const struct tool_format *tool_format;
};

/* A request's own variables cannot replace these. */
static const char *const reserved_names[] = {
    "messages",   "tools",           "add_generation_prompt",
    "bos_token",  "eos_token",       "unk_token",
    "sep_token",  "pad_token",       "cls_token",
    "mask_token", "raise_exception", "strftime_now",
    "namespace",  "range",           "dict",
};

static int compile_text(const char *text, struct jinja_template **out, struct tenon_error *err)
{
    if (text && jinja_compile(text, strlen(text), out, err) != TENON_OK)
        return error_wrap(err, "the model's chat template");
    return TENON_OK;
}

static int compile_file(struct chat_template *chat_template, const char *path,
                        struct tenon_error *err)
{
    struct buf *source = &chat_template->source;
    int status = file_read(path, JINJA_MAX_SOURCE_BYTES, source, err);

    if (status == TENON_OK &&
        jinja_compile(buf_text(source), source->len, &chat_template->plain, err) != TENON_OK)
        status = error_wrap(err, "%s", path);
    return status;
}

static int compile_own(struct chat_template *chat_template, const struct tokenizer_info *info,
                       struct tenon_error *err)
{
    int status = compile_text(info->chat_template, &chat_template->plain, err);

    if (status == TENON_OK)
        status = compile_text(info->tool_chat_template, &chat_template->with_tools, err);

    buf_append_text(&chat_template->source, info->chat_template);
    if (info->tool_chat_template) {
        buf_append_char(&chat_template->source, '\0');
        buf_append_text(&chat_template->source, info->tool_chat_template);
    }
    return status == TENON_OK && chat_template->source.failed ? fail_memory(err) : status;
}

static int find_tool_format(struct chat_template *chat_template, struct tenon_error *err);

int chat_template_new(const struct tokenizer *tokenizer, const char *path,
                      struct chat_template **out, struct tenon_error *err)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    int status;

    *out = NULL;
    if (!path && !info->chat_template)
        return fail(err, TENON_ENOTFOUND,
                    "the model has no chat template: name a file with the setting chat_template");

    struct chat_template *chat_template = calloc(1, sizeof *chat_template);
    if (!chat_template)
        return fail_memory(err);

    chat_template->tokenizer = tokenizer;
    status = path ? compile_file(chat_template, path, err) : compile_own(chat_template, info, err);
    if (status == TENON_OK)
        status = find_tool_format(chat_template, err);

    if (status == TENON_OK)
        *out = chat_template;
    else
        chat_template_free(chat_template);
    return status;
}

void chat_template_free(struct chat_template *chat_template)
{
    if (!chat_template)
        return;

    jinja_free(chat_template->plain);
    jinja_free(chat_template->with_tools);
    buf_free(&chat_template->source);
    free(chat_template);
}

const char *chat_template_source(const struct chat_template *chat_template)
{
    return buf_text(&chat_template->source);
}

bool chat_template_mentions(const struct chat_template *chat_template, const char *text)
{
    const struct buf *source = &chat_template->source;

    return memmem(buf_text(source), source->len, text, strlen(text)) != NULL;
}

const struct tool_format *chat_template_tool_format(const struct chat_template *chat_template)
{
    return chat_template->tool_format;
}

/* The template's variables, and who wrote which of them. */
struct prompt {
    json_t *variables;
    struct jinja_mark *marks;
    size_t n_marks;
    size_t capacity;
    size_t opening_len; /* of the system text that was folded into the first message */
};

static bool add_mark(struct prompt *prompt, struct jinja_mark mark)
{
    if (!array_reserve(prompt->marks, prompt->capacity, prompt->n_marks + 1))
        return false;
    prompt->marks[prompt->n_marks++] = mark;
    return true;
}

static bool mark_as_own(struct prompt *prompt, const json_t *value)
{
    return add_mark(prompt, (struct jinja_mark){.value = value, .origin = ORIGIN_TEMPLATE});
}

static bool set_token(struct prompt *prompt, const struct tokenizer *tokenizer, const char *name,
                      uint32_t id)
{
    size_t len;

    if (id == TOKEN_NONE)
        return true;

    const char *bytes = tokenizer_bytes(tokenizer, id, &len);
    json_t *spelling = jsonx_string(bytes, len);

    return json_object_set_new(prompt->variables, name, spelling) == 0 &&
           mark_as_own(prompt, spelling);
}

static bool set_variables(struct prompt *prompt, const struct tokenizer *tokenizer,
                          const struct chat *chat)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    json_t *variables = prompt->variables = json_object();
    json_t *tools = chat->tools ? (json_t *)chat->tools : json_null();

    if (json_object_set_new(variables, "documents", json_null()) != 0 ||
        (json_is_object(chat->variables) &&
         json_object_update(variables, (json_t *)chat->variables) != 0))
        return false;

    for (size_t i = 0; i < COUNT(reserved_names); i++)
        json_object_del(variables, reserved_names[i]);

    return json_object_set(variables, "tools", tools) == 0 &&
           json_object_set_new(variables, "add_generation_prompt",
                               json_boolean(chat->add_generation_prompt)) == 0 &&
           set_token(prompt, tokenizer, "bos_token", info->bos) &&
           set_token(prompt, tokenizer, "eos_token", info->eos);
}

/* A known role counts as the template's own word, since many write '<|' + role + '|>'. Tags
 * only have to tell a message from its neighbours. */
static bool mark_messages(struct prompt *prompt, const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        struct jinja_mark mark = {
            .value = message,
            .origin = conversation_role_is(message, "assistant") ? ORIGIN_ASSISTANT : ORIGIN_USER,
            .tag = (uint8_t)(1 + i % (JINJA_MAX_TAG - 1)),
        };

        if (!add_mark(prompt, mark))
            return false;
        if (conversation_role_is_known(message) &&
            !mark_as_own(prompt, json_object_get(message, "role")))
            return false;
    }

    const json_t *first = json_object_get(json_array_get(messages, 0), "content");
    struct jinja_mark rest = {first, ORIGIN_USER, JINJA_MAX_TAG, prompt->opening_len};

    return prompt->opening_len == 0 || add_mark(prompt, rest);
}

static int render(const struct jinja_template *template, struct prompt *prompt, json_t *messages,
                  struct jinja_output *out, struct tenon_error *err)
{
    size_t n_token_marks = prompt->n_marks;

    if (json_object_set(prompt->variables, "messages", messages) != 0 ||
        !mark_messages(prompt, messages))
        return fail_memory(err);

    struct jinja_input input = {prompt->variables, prompt->marks, prompt->n_marks};
    prompt->n_marks = n_token_marks;
    return jinja_render(template, &input, out, err);
}

static size_t count_marks(const struct buf *text)
{
    const char *at = buf_text(text);
    const char *end = at + text->len;
    size_t count = 0;

    for (; (at = memmem(at, (size_t)(end - at), END_MARK, strlen(END_MARK))); at++)
        count++;
    return count;
}

/* Fails if the template leaves out a system message, as some do with all but the first or the last.
 * `plain` is what it made of the same messages. */
static int check_keeps_system(const struct jinja_template *template, struct prompt *prompt,
                              const json_t *messages, const struct jinja_output *plain,
                              struct tenon_error *err)
{
    struct jinja_output output = {0};
    size_t n_marked;
    json_t *marked = conversation_extend_system(messages, END_SUFFIX, &n_marked);
    int status = marked ? render(template, prompt, marked, &output, err) : fail_memory(err);

    if (status == TENON_OK && count_marks(&output.text) < count_marks(&plain->text) + n_marked)
        status = fail(err, TENON_EINVAL, "a system message is left out");

    jinja_output_free(&output);
    json_decref(marked);
    return status;
}

static int render_whole(const struct jinja_template *template, struct prompt *prompt,
                        json_t *messages, struct jinja_output *out, struct tenon_error *err)
{
    int status = render(template, prompt, messages, out, err);

    if (status == TENON_OK && conversation_needs_folding(messages, FOLD_LATE))
        status = check_keeps_system(template, prompt, messages, out, err);
    if (status != TENON_OK)
        jinja_output_free(out);
    return status;
}

typedef int renderer(const struct jinja_template *template, struct prompt *prompt, json_t *messages,
                     struct jinja_output *out, struct tenon_error *err);

/* Agents send several user messages in a row, or one after a tool's result, and some templates
 * insist that turns alternate. */
static int render_joining(const struct jinja_template *template, struct prompt *prompt,
                          json_t *messages, renderer *render_once, struct jinja_output *out,
                          struct tenon_error *err)
{
    int status = render_once(template, prompt, messages, out, err);

    if (status != TENON_EINVAL || !conversation_needs_joining(messages))
        return status;

    json_t *joined = conversation_join(messages);
    status = joined ? render_once(template, prompt, joined, out, err) : fail_memory(err);
    json_decref(joined);
    return status;
}

/* Many templates refuse a system message that is not first, and some any at all. So a refusal is
 * tried again with those folded into their neighbours. The last error is the one that folding could
 * not mend. */
static int render_folding(const struct jinja_template *template, struct prompt *prompt,
                          json_t *messages, struct jinja_output *out, struct tenon_error *err)
{
    int status = render_joining(template, prompt, messages, render_whole, out, err);

    for (enum folding folding = FOLD_LATE; folding <= FOLD_ALL; folding++) {
        if (status != TENON_EINVAL || !conversation_needs_folding(messages, folding))
            continue;
        if (folding == FOLD_ALL && !conversation_opening_len(messages, &prompt->opening_len))
            return fail_memory(err);

        json_t *folded = conversation_fold(messages, folding);
        status =
            folded ? render_joining(template, prompt, folded, render, out, err) : fail_memory(err);
        prompt->opening_len = 0;
        json_decref(folded);
    }
    return status;
}

static int render_prompt(const struct jinja_template *template, struct prompt *prompt,
                         json_t *messages, struct jinja_output *out, struct tenon_error *err)
{
    int status = render_folding(template, prompt, messages, out, err);

    /* A template that was written for tools alone loops over them without looking. */
    if (status == TENON_EINVAL && !jsonx_get(prompt->variables, "tools")) {
        if (json_object_set_new(prompt->variables, "tools", json_array()) != 0)
            return fail_memory(err);
        status = render_folding(template, prompt, messages, out, err);

        /* The cause was another, such as the effort, and the next try must not offer tools. */
        if (status == TENON_EINVAL &&
            json_object_set_new(prompt->variables, "tools", json_null()) != 0)
            return fail_memory(err);
    }

    if (status == TENON_OK || status == TENON_ENOMEM)
        return status;

    /* A cap is passed because of what was sent, so it is the request's fault as well. */
    err->status = TENON_EINVAL;
    return error_wrap(err, "chat template");
}

/* A template may refuse an effort that it lacks. The last try is with none, so that an error is
 * about something else. */
static int render_with_effort(const struct jinja_template *template, struct prompt *prompt,
                              json_t *messages, const char *effort, struct jinja_output *out,
                              struct tenon_error *err)
{
    const char *candidates[N_EFFORTS + 1];
    size_t n_candidates = effort_candidates(template, effort, candidates);

    for (size_t i = 0; i < n_candidates; i++) {
        if (json_object_set_new(prompt->variables, EFFORT_KEY, json_string(candidates[i])) != 0)
            return fail_memory(err);

        int status = render_prompt(template, prompt, messages, out, err);
        if (status != TENON_EINVAL)
            return status;
    }

    json_object_del(prompt->variables, EFFORT_KEY);
    return render_prompt(template, prompt, messages, out, err);
}

static int cut_at_mark(struct jinja_output *output, struct tenon_error *err)
{
    const size_t mark_len = strlen(END_MARK);
    const char *text = buf_text(&output->text);

    for (size_t end = output->text.len; end >= mark_len; end--) {
        if (memcmp(text + end - mark_len, END_MARK, mark_len) != 0)
            continue;

        bool trims = text[end] != ' ';
        jinja_output_truncate(output, end - mark_len);
        if (trims)
            jinja_output_trim(output);
        return TENON_OK;
    }
    return fail(err, TENON_EINVAL,
                "continue_final_message is set, but the chat template leaves that message out");
}

/* A template may write both bos_token and its spelling. */
static void drop_extra_bos(uint32_t bos, struct tokens *ids, struct tokens *boundaries)
{
    uint32_t n_extra = 0;

    while (n_extra + 1 < ids->len && ids->ids[n_extra] == bos && ids->ids[n_extra + 1] == bos)
        n_extra++;
    if (n_extra == 0)
        return;

    ids->len -= n_extra;
    memmove(ids->ids, ids->ids + n_extra, ids->len * sizeof *ids->ids);
    for (size_t i = 0; boundaries && i < boundaries->len; i++)
        boundaries->ids[i] -= MIN(n_extra, boundaries->ids[i]);
}

static int render_chat(const struct chat_template *chat_template, const struct chat *chat,
                       struct jinja_output *out, struct tenon_error *err)
{
    const struct jinja_template *template = chat_template->plain;
    bool sets_effort = chat->effort && !jsonx_get(chat->variables, EFFORT_KEY) &&
                       chat_template_mentions(chat_template, EFFORT_KEY);
    struct prompt prompt = {0};
    json_t *messages = NULL;
    int status;

    if (chat->continue_final_message && chat->add_generation_prompt)
        return fail(err, TENON_EINVAL,
                    "continue_final_message and add_generation_prompt cannot both be set");
    if (chat_template->with_tools && json_array_size(chat->tools) > 0)
        template = chat_template->with_tools;

    status =
        conversation_copy(chat->messages, jinja_has_literal(template, "developer"), &messages, err);
    if (status == TENON_OK && chat->continue_final_message)
        status = conversation_extend_last(messages, END_SUFFIX, err);
    if (status == TENON_OK && !set_variables(&prompt, chat_template->tokenizer, chat))
        status = fail_memory(err);

    if (status == TENON_OK && sets_effort)
        status = render_with_effort(template, &prompt, messages, chat->effort, out, err);
    else if (status == TENON_OK)
        status = render_prompt(template, &prompt, messages, out, err);
    if (status == TENON_OK && chat->continue_final_message)
        status = cut_at_mark(out, err);

    json_decref(messages);
    json_decref(prompt.variables);
    free(prompt.marks);
    return status;
}

int chat_encode(const struct chat_template *chat_template, const struct chat *chat,
                struct tokens *out, struct tokens *boundaries, struct tenon_error *err)
{
    const struct tokenizer *tokenizer = chat_template->tokenizer;
    struct jinja_output output = {0};
    int status = render_chat(chat_template, chat, &output, err);

    if (status == TENON_OK)
        status = tokenizer_encode(tokenizer, buf_text(&output.text), output.text.len, output.spans,
                                  output.n_spans, out, err);
    if (status == TENON_OK && boundaries)
        status = boundaries_find(tokenizer, &output, out, boundaries, err);
    if (status == TENON_OK)
        drop_extra_bos(tokenizer_info(tokenizer)->bos, out, boundaries);

    jinja_output_free(&output);
    return status;
}

/* Templates build a call from pieces in many ways, so the format is read off one that they wrote.
 */
static int find_tool_format(struct chat_template *chat_template, struct tenon_error *err)
{
    json_t *tools = json_pack("[{s:s, s:{s:s, s:s, s:{s:s, s:{s:{s:s, s:s}}, s:[s]}}}]", "type",
                              "function", "function", "name", PROBE_TOOL, "description", "A tool.",
                              "parameters", "type", "object", "properties", "key", "type", "string",
                              "description", "A key.", "required", "key");
    json_t *call = json_pack("{s:s, s:s, s:{s:s, s:{s:s}}}", "id", "call00001", "type", "function",
                             "function", "name", PROBE_TOOL, "arguments", "key", "value");
    json_t *messages =
        json_pack("[{s:s, s:s}, {s:s, s:s, s:[o]}, {s:s, s:s, s:s}]", "role", "user", "content",
                  "Hi", "role", "assistant", "content", "", "tool_calls", call, "role", "tool",
                  "content", "Ok", "tool_call_id", "call00001");
    const struct chat chat = {.messages = messages, .tools = tools, .add_generation_prompt = true};
    struct jinja_output output = {0};
    struct tenon_error refusal = ERROR_INIT;
    int status =
        tools && messages ? render_chat(chat_template, &chat, &output, &refusal) : TENON_ENOMEM;

    if (status == TENON_OK)
        chat_template->tool_format = tool_format_recognize(buf_text(&output.text));

    jinja_output_free(&output);
    json_decref(tools);
    json_decref(messages);
    return status == TENON_ENOMEM ? fail_memory(err) : TENON_OK;
}
