#include "sched/params.h"

#include "sched/message.h"

void params_clear(struct params *params)
{
    tokens_free(&params->content_tokens);
    pairs_free(&params->fields);
    tokens_free(&params->stop_tokens);
    stop_list_free(&params->stop_strings);
}

bool params_copy(struct params *copy, const struct params *params)
{
    *copy = *params;
    copy->content_tokens = (struct tokens){0};
    copy->fields = (struct pairs){0};
    copy->stop_tokens = (struct tokens){0};
    copy->stop_strings = (struct stop_list){0};

    for (size_t i = 0; i < params->stop_strings.len; i++) {
        const struct buf *stop = &params->stop_strings.items[i];

        if (!stop_list_add(&copy->stop_strings, stop->data, stop->len))
            return false;
    }
    return pairs_set_all(&copy->fields, &params->fields) &&
           tokens_append(&copy->content_tokens, params->content_tokens.ids,
                         params->content_tokens.len) &&
           tokens_append(&copy->stop_tokens, params->stop_tokens.ids, params->stop_tokens.len);
}

void submit_clear(struct submit *submit)
{
    params_clear(&submit->params);
    tokens_free(&submit->tokens);
    tokens_free(&submit->boundaries);
    tokens_free(&submit->trail);
    pairs_free(&submit->source);
}
