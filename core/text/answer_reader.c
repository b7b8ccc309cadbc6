#include "text/answer_reader.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct waiting_token {
    size_t len; /* of its text that has not come yet */
    char stand_in;
};

bool answer_reader_init(struct answer_reader *reader, const struct markup *markup,
                        const struct toolset *tools, enum answer_start start,
                        const struct vocabulary *vocabulary, bool strip_space)
{
    static const struct stop_list no_stops;

    *reader = (struct answer_reader){
        .answer = answer_new(markup, tools, start),
        .markup = markup,
        .vocabulary = vocabulary,
    };
    return reader->answer && text_stream_init(&reader->unstopped, &no_stops, strip_space);
}

void answer_reader_clear(struct answer_reader *reader)
{
    answer_free(reader->answer);
    text_stream_clear(&reader->unstopped);
    buf_free(&reader->bytes);
    free(reader->waiting);
    *reader = (struct answer_reader){0};
}

void answer_reader_add_token(struct answer_reader *reader, uint32_t id)
{
    struct buf text = {0};
    size_t len;
    const char *bytes = vocabulary_bytes(reader->vocabulary, id, &len);

    buf_append(&reader->bytes, bytes, len);
    text_stream_feed(&reader->unstopped, bytes, len, &text);

    if (!text.failed && array_reserve(reader->waiting, reader->capacity, reader->n_waiting + 1))
        reader->waiting[reader->n_waiting++] =
            (struct waiting_token){text.len, markup_stand_in(reader->markup, id)};
    else
        reader->failed = true;
    buf_free(&text);
}

/* Feeds the tokens that this text completes, and returns how much of it they took. */
static size_t feed_waiting(struct answer_reader *reader, const char *text, size_t len)
{
    size_t n_fed = 0;
    size_t at = 0;

    for (; n_fed < reader->n_waiting; n_fed++) {
        struct waiting_token *token = &reader->waiting[n_fed];
        bool was_reasoning = answer_is_reasoning(reader->answer);
        size_t n_bytes = MIN(token->len, len - at);

        answer_feed(reader->answer, text + at, n_bytes);
        at += n_bytes;
        token->len -= n_bytes;
        if (token->len > 0)
            break;

        answer_feed(reader->answer, &token->stand_in, token->stand_in != 0);
        reader->n_reasoning_tokens += was_reasoning || answer_is_reasoning(reader->answer);
    }

    if (n_fed > 0) {
        reader->n_waiting -= n_fed;
        memmove(reader->waiting, reader->waiting + n_fed,
                reader->n_waiting * sizeof *reader->waiting);
    }
    return at;
}

bool answer_reader_add_text(struct answer_reader *reader, const char *text, size_t len,
                            bool is_last)
{
    size_t at = feed_waiting(reader, text, len);

    /* No token accounts for the U+FFFD of a character that the end cuts short. */
    answer_feed(reader->answer, text + at, len - at);
    if (is_last)
        answer_end(reader->answer);
    return !reader->failed && !reader->bytes.failed && !answer_has_failed(reader->answer);
}

const struct buf *answer_reader_find_stop(const struct answer_reader *reader,
                                          const struct stop_list *stops)
{
    const struct buf *found = NULL;
    const char *found_end = NULL;

    for (size_t i = 0; i < stops->len; i++) {
        const struct buf *stop = &stops->items[i];
        const char *at = memmem(buf_text(&reader->bytes), reader->bytes.len, stop->data, stop->len);

        if (at && (!found || at + stop->len < found_end ||
                   (at + stop->len == found_end && stop->len > found->len))) {
            found = stop;
            found_end = at + stop->len;
        }
    }
    return found;
}
