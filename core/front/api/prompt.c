#include "front/api/prompt.h"

#include "base/array.h"
#include "text/infill.h"
#include "text/vocabulary.h"

#include <stdlib.h>
#include <string.h>

struct prompt *prompt_list_add(struct prompt_list *list, struct problem *problem)
{
    if (!array_reserve(list->items, list->capacity, list->len + 1)) {
        problem_set_memory(problem);
        return NULL;
    }

    list->items[list->len] = (struct prompt){0};
    return &list->items[list->len++];
}

void prompt_list_free(struct prompt_list *list)
{
    for (size_t i = 0; i < list->len; i++) {
        tokens_free(&list->items[i].tokens);
        tokens_free(&list->items[i].boundaries);
        buf_free(&list->items[i].text);
    }

    free(list->items);
    *list = (struct prompt_list){0};
}

void prompt_encode_text(struct field field, const struct tokenizer *tokenizer, bool add_bos,
                        struct tokens *out)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    const json_t *text = field_string(field);
    struct tenon_error err = ERROR_INIT;

    if (!text || !field_ok(field))
        return;

    add_bos = add_bos && info->add_bos && info->bos != TOKEN_NONE;
    if (add_bos && !tokens_push(out, info->bos)) {
        problem_set_memory(field.problem);
        return;
    }

    if (tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), NULL, 0, out,
                         &err) != TENON_OK) {
        problem_set_error(field.problem, "prompt", &err);
        return;
    }

    if (add_bos && out->len > 1 && out->ids[1] == info->bos) {
        out->len--;
        memmove(out->ids, out->ids + 1, out->len * sizeof *out->ids);
    }
}

void prompt_encode_infill(struct field prefix, struct field suffix,
                          const struct tokenizer *tokenizer, bool add_bos, struct tokens *out,
                          struct tokens *stop_tokens)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    struct tenon_error err = ERROR_INIT;

    if (!field_string(prefix) || !field_string(suffix))
        return;
    if (add_bos && info->add_bos && !tokens_push(out, info->bos))
        problem_set_memory(prefix.problem);

    int status = infill_encode(tokenizer, json_string_value(prefix.value),
                               json_string_length(prefix.value), json_string_value(suffix.value),
                               json_string_length(suffix.value), out, stop_tokens, &err);

    if (status == TENON_EUNSUPPORTED)
        field_fail(suffix, PROBLEM_UNSUPPORTED, "is not supported: %s", err.message);
    else if (status != TENON_OK)
        problem_set_error(prefix.problem, "prompt", &err);
}

enum thinking prompt_thinking(const struct tokens *prompt, const struct served_text *text)
{
    const struct vocabulary *vocabulary = text->vocabulary;

    if (vocabulary->think_start == vocabulary->think_end)
        return THINKING_OFF;

    for (size_t i = prompt->len; i-- > 0;) {
        uint32_t id = prompt->ids[i];

        if (id == vocabulary->think_start)
            return THINKING_ON;
        if (id == vocabulary->think_end)
            return THINKING_OFF;
        if (tokenizer_is_special(text->tokenizer, id))
            break;
    }
    return THINKING_MAYBE;
}
