#include "text/markup.h"

#include <string.h>

static void set_text(char *to, const char *text)
{
    size_t len = text ? strlen(text) : 0;

    ASSERT(len < MAX_MARKUP_BYTES);
    memcpy(to, text ? text : "", len + 1);
}

void markup_init(struct markup *markup, const struct tool_format *format,
                 const struct think_markers *think)
{
    *markup =
        (struct markup){.format = format, .open_token = TOKEN_NONE, .prelude_token = TOKEN_NONE};

    for (size_t i = 0; format && i < N_CALL_PIECES; i++)
        set_text(markup->pieces[i], format->pieces[i]);

    if (think) {
        set_text(markup->think_start, think->start);
        set_text(markup->think_end, think->end);
    }
}

static void replace(char *text, const char *marker, char stand_in)
{
    char *at = strstr(text, marker);

    if (at) {
        const char *rest = at + strlen(marker);

        *at = stand_in;
        memmove(at + 1, rest, strlen(rest) + 1);
    }
}

void markup_set_special(struct markup *markup, const char *marker, uint32_t token)
{
    char stand_in = (char)(FIRST_STAND_IN + markup->n_special_tokens);

    ASSERT(markup->n_special_tokens < MAX_STAND_INS);
    markup->special_tokens[markup->n_special_tokens++] = token;

    for (size_t i = 0; i < N_CALL_PIECES; i++)
        replace(markup->pieces[i], marker, stand_in);
    replace(markup->think_start, marker, stand_in);
    replace(markup->think_end, marker, stand_in);
}

static uint32_t find_special(const struct tokenizer *tokenizer, const char *spelling)
{
    uint32_t token = spelling ? tokenizer_find(tokenizer, spelling) : TOKEN_NONE;

    return tokenizer_is_special(tokenizer, token) ? token : TOKEN_NONE;
}

static void set_if_special(struct markup *markup, const struct tokenizer *tokenizer,
                           const char *marker)
{
    uint32_t token = find_special(tokenizer, marker);

    if (token != TOKEN_NONE)
        markup_set_special(markup, marker, token);
}

void markup_find(struct markup *markup, const struct tokenizer *tokenizer,
                 const struct chat_template *chat_template)
{
    const struct think_markers *think = thinking_find_markers(tokenizer, chat_template);
    const struct tool_format *format =
        chat_template ? chat_template_tool_format(chat_template) : NULL;

    markup_init(markup, format, think);
    if (think) {
        set_if_special(markup, tokenizer, think->start);
        set_if_special(markup, tokenizer, think->end);
    }
    if (!format)
        return;

    for (size_t i = 0; i < MAX_FORMAT_MARKERS; i++)
        set_if_special(markup, tokenizer, format->markers[i]);

    markup->prelude_token = find_special(tokenizer, format->prelude);
    if (!format->is_whole_message)
        markup->open_token = tokenizer_find(tokenizer, format->pieces[CALL_OPEN]);
}

char markup_stand_in(const struct markup *markup, uint32_t token)
{
    for (size_t i = 0; i < markup->n_special_tokens; i++) {
        if (markup->special_tokens[i] == token)
            return (char)(FIRST_STAND_IN + i);
    }
    return 0;
}

uint32_t markup_token(const struct markup *markup, char byte)
{
    size_t index = (size_t)(unsigned char)byte - FIRST_STAND_IN;

    return index < markup->n_special_tokens ? markup->special_tokens[index] : TOKEN_NONE;
}
