/* The target jinja: the part "template", rendered with the part "variables", or as a model's chat
 * template with the part "chat". */
#include "fuzz.h"

#include "sample.h"
#include "scratch.h"
#include "text/chat.h"
#include "text/jinja/jinja.h"

static void check_output(const struct jinja_output *output)
{
    size_t end = 0;

    ASSERT(target_is_utf8(&output->text));
    target_note(output->text.data, output->text.len);
    for (size_t i = 0; i < output->n_spans; end = output->spans[i++].end) {
        ASSERT(output->spans[i].end > end);
        target_note((size_t[]){output->spans[i].end, output->spans[i].origin}, 2 * sizeof(size_t));
    }
    ASSERT(end == output->text.len);

    for (size_t i = 0; i < output->n_stretches; i++)
        ASSERT(output->stretches[i].start <= output->stretches[i].end &&
               output->stretches[i].end <= end);
}

static bool render(struct bytes source, const json_t *variables)
{
    const struct jinja_mark mark = {json_object_get(variables, "s"), ORIGIN_ASSISTANT, 1, 0};
    const struct jinja_input input = {variables, &mark, mark.value != NULL};
    struct tenon_error err = ERROR_INIT;
    struct jinja_template *template = NULL;
    struct jinja_output output = {0};

    bool is_taken =
        target_succeeds(jinja_compile(source.data, source.len, &template, &err), &err) &&
        target_succeeds(jinja_render(template, &input, &output, &err), &err);
    if (is_taken) {
        check_output(&output);
        jinja_output_trim(&output);
        check_output(&output);
    }

    jinja_output_free(&output);
    jinja_free(template);
    return is_taken;
}

static bool encode_chat(const struct input *input, const json_t *request)
{
    const struct tokenizer *tokenizer = sample_tokenizer();
    const bool continues = json_is_true(json_object_get(request, "continue_final_message"));
    const struct chat chat = {
        .messages = jsonx_get(request, "messages"),
        .tools = jsonx_get(request, "tools"),
        .add_generation_prompt = !continues,
        .continue_final_message = continues,
        .effort = json_object_get(request, "effort") ? "low" : NULL,
    };
    struct tenon_error err = ERROR_INIT;
    struct chat_template *template = NULL;
    struct tokens ids = {0};
    struct tokens boundaries = {0};

    scratch_copy(input, "template");
    struct path path = scratch_path("template");
    bool is_taken =
        target_succeeds(chat_template_new(tokenizer, path.text, &template, &err), &err) &&
        target_succeeds(chat_encode(template, &chat, &ids, &boundaries, &err), &err);

    ASSERT(!is_taken || tokens_highest(&boundaries) <= ids.len);
    target_note(ids.ids, ids.len * sizeof *ids.ids);
    target_note(boundaries.ids, boundaries.len * sizeof *boundaries.ids);

    tokens_free(&ids);
    tokens_free(&boundaries);
    chat_template_free(template);
    return is_taken;
}

bool fuzz_jinja(const struct input *input)
{
    struct bytes source = input_find(input, "template");
    json_t *variables = input_json(input, "variables");
    json_t *chat = input_json(input, "chat");
    bool is_taken = false;

    if (source.data && json_is_object(variables))
        is_taken = render(source, variables);
    else if (source.data && chat)
        is_taken = encode_chat(input, chat);

    json_decref(variables);
    json_decref(chat);
    return is_taken;
}
