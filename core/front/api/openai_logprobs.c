#include "front/api/openai_logprobs.h"

#include "base/utf8.h"
#include "front/api/wire.h"

#include <string.h>

enum { TOKENS, LOGPROBS, TOP, OFFSETS, N_COLUMNS };

static const char *const column_names[N_COLUMNS] = {"tokens", "token_logprobs", "top_logprobs",
                                                    "text_offset"};

struct table {
    const struct tokenizer *tokenizer;
    struct buf columns[N_COLUMNS];
};

static bool have_same_bytes(const struct tokenizer *tokenizer, uint32_t a, uint32_t b)
{
    size_t a_len;
    size_t b_len;
    const char *a_bytes = tokenizer_bytes(tokenizer, a, &a_len);
    const char *b_bytes = tokenizer_bytes(tokenizer, b, &b_len);

    return a_len == b_len && (a_len == 0 || memcmp(a_bytes, b_bytes, a_len) == 0);
}

/* Two ids can spell the same, such as "A" and SentencePiece's token for its byte. The spelling goes
 * to the chosen token, and failing that to the likelier one. */
static bool is_key_taken(const struct tokenizer *tokenizer, const struct scored_token *token,
                         uint32_t rank)
{
    uint32_t id = token->top[rank].id;

    if (id == token->id)
        return false;
    for (uint32_t i = 0; i < rank; i++) {
        if (have_same_bytes(tokenizer, id, token->top[i].id))
            return true;
    }
    return have_same_bytes(tokenizer, id, token->id);
}

/* The likeliest tokens, and the chosen one whether or not it is among them. */
static void write_top(struct buf *out, const struct tokenizer *tokenizer,
                      const struct scored_token *token)
{
    bool has_chosen = false;

    buf_append_char(out, '{');
    for (uint32_t rank = 0; rank < token->n_top; rank++) {
        wire_comma(out);
        if (is_key_taken(tokenizer, token, rank))
            buf_printf(out, "\"token_id:%u\"", token->top[rank].id);
        else
            wire_token(out, tokenizer, token->top[rank].id);

        buf_append_char(out, ':');
        wire_logprob(out, token->top[rank].logprob);
        has_chosen |= token->top[rank].id == token->id;
    }

    if (!has_chosen) {
        wire_comma(out);
        wire_token(out, tokenizer, token->id);
        buf_append_char(out, ':');
        wire_logprob(out, token->logprob);
    }
    buf_append_char(out, '}');
}

/* score is NULL for a prompt's first token, which nothing predicts. */
static void add_row(struct table *table, uint32_t id, const struct scored_token *score,
                    size_t offset)
{
    struct buf *columns = table->columns;

    for (size_t i = 0; i < N_COLUMNS; i++)
        wire_comma(&columns[i]);

    wire_token(&columns[TOKENS], table->tokenizer, id);
    buf_printf(&columns[OFFSETS], "%zu", offset);

    if (score) {
        wire_logprob(&columns[LOGPROBS], score->logprob);
        write_top(&columns[TOP], table->tokenizer, score);
    } else {
        buf_append_text(&columns[LOGPROBS], "null");
        buf_append_text(&columns[TOP], "null");
    }
}

/* Counts as the text was made: whole characters, and one U+FFFD for each broken one. */
static void advance(struct text_cursor *cursor, const char *bytes, size_t len)
{
    struct buf *unfinished = &cursor->unfinished;
    struct buf text = {0};

    buf_append(unfinished, bytes, len);
    len = unfinished->len - utf8_incomplete_len(buf_text(unfinished), unfinished->len);
    utf8_append_repaired(&text, buf_text(unfinished), len);
    buf_drop(unfinished, len);

    cursor->n_bytes += text.len;
    cursor->n_characters += utf8_count(buf_text(&text), text.len);
    unfinished->failed |= text.failed;
    buf_free(&text);
}

/* A prompt's tokens may hold more than its text: a BOS, and a space that the tokenizer added. */
static void advance_in_prompt(struct text_cursor *cursor, const struct tokenizer *tokenizer,
                              uint32_t id, const struct buf *text)
{
    size_t left = cursor->n_bytes < text->len ? text->len - cursor->n_bytes : 0;
    const char *at = buf_text(text) + text->len - left;
    size_t len;
    const char *bytes = tokenizer_bytes(tokenizer, id, &len);

    if (len == 0)
        return;

    if (cursor->unfinished.len > 0 || (len <= left && memcmp(at, bytes, len) == 0))
        advance(cursor, bytes, len);
    else if (!tokenizer_is_special(tokenizer, id))
        advance(cursor, bytes + (bytes[0] == ' '), len - (bytes[0] == ' '));
}

static void add_prompt(struct table *table, struct choice *choice)
{
    const struct prompt *prompt = choice->prompt;
    const struct score_list *scores = &choice->output.prompt_scores;
    struct text_cursor *cursor = &choice->cursor;
    size_t end = utf8_count(buf_text(&prompt->text), prompt->text.len);

    for (size_t i = 0; i < prompt->tokens.len; i++) {
        uint32_t id = prompt->tokens.ids[i];

        add_row(table, id, i > 0 && i <= scores->len ? &scores->items[i - 1] : NULL,
                cursor->n_characters < end ? cursor->n_characters : end);
        advance_in_prompt(cursor, table->tokenizer, id, &prompt->text);
    }

    /* Normalizing can change the length, but the output starts where the text ends. */
    buf_truncate(&cursor->unfinished, 0);
    cursor->n_characters = end;
}

void openai_logprobs_write(struct buf *out, struct choice *choice, bool with_prompt)
{
    struct table table = {.tokenizer = choice->inference->call->text->tokenizer};
    const struct score_list *scores = &choice->output.scores;

    if (with_prompt)
        add_prompt(&table, choice);

    for (size_t i = 0; i < scores->len; i++) {
        uint32_t id = scores->items[i].id;
        size_t len;
        const char *bytes = tokenizer_bytes(table.tokenizer, id, &len);

        add_row(&table, id, &scores->items[i], choice->cursor.n_characters);
        if (!tokenizer_is_special(table.tokenizer, id))
            advance(&choice->cursor, bytes, len);
    }
    out->failed |= choice->cursor.unfinished.failed;

    buf_append_char(out, '{');
    for (size_t i = 0; i < N_COLUMNS; i++) {
        wire_comma(out);
        buf_printf(out, "\"%s\":[", column_names[i]);
        buf_append(out, table.columns[i].data, table.columns[i].len);
        buf_append_char(out, ']');

        out->failed |= table.columns[i].failed;
        buf_free(&table.columns[i]);
    }
    buf_append_char(out, '}');
}
