#include "text/thinking.h"

#include "base/array.h"

static const struct think_markers known[] = {
    {"<think>", "</think>"},           {"[THINK]", "[/THINK]"},
    {"<seed:think>", "</seed:think>"}, {"<|START_THINKING|>", "<|END_THINKING|>"},
    {"◁think▷", "◁/think▷"},
};

static bool are_tokens(const struct tokenizer *tokenizer, const struct think_markers *markers)
{
    return tokenizer_find(tokenizer, markers->start) != TOKEN_NONE &&
           tokenizer_find(tokenizer, markers->end) != TOKEN_NONE;
}

const struct think_markers *thinking_find_markers(const struct tokenizer *tokenizer,
                                                  const struct chat_template *chat_template)
{
    for (size_t i = 0; chat_template && i < COUNT(known); i++) {
        if (chat_template_mentions(chat_template, known[i].start) ||
            chat_template_mentions(chat_template, known[i].end))
            return &known[i];
    }

    for (size_t i = 0; i < COUNT(known); i++) {
        if (are_tokens(tokenizer, &known[i]))
            return &known[i];
    }
    return NULL;
}

void thinking_mark_vocabulary(struct vocabulary *vocabulary, const struct tokenizer *tokenizer,
                              const struct chat_template *chat_template)
{
    const struct think_markers *markers = thinking_find_markers(tokenizer, chat_template);

    if (markers && are_tokens(tokenizer, markers)) {
        vocabulary->think_start = tokenizer_find(tokenizer, markers->start);
        vocabulary->think_end = tokenizer_find(tokenizer, markers->end);
    }
}
