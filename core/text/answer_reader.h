/* answer_reader.h: feeds a generation's tokens and text to an answer, in step.
 *
 * The text lags the tokens while it may be part of a stop string, and a special token has none. So
 * each token waits here until its text has come, and then goes in as that text or as its stand-in.
 */
#ifndef TEXT_ANSWER_READER_H
#define TEXT_ANSWER_READER_H

#include "text/answer.h"
#include "text/stream.h"

/* A zeroed one can be cleared. */
struct answer_reader {
    struct answer *answer;
    const struct markup *markup;
    const struct vocabulary *vocabulary;
    size_t n_reasoning_tokens;

    struct text_stream unstopped; /* tells how much text each token gives */
    struct buf bytes;             /* of all the tokens */
    struct waiting_token *waiting;
    size_t n_waiting;
    size_t capacity;
    bool failed;
};

/* Borrows all. strip_space is as for the generation's text. False when memory runs out. */
bool answer_reader_init(struct answer_reader *reader, const struct markup *markup,
                        const struct toolset *tools, enum answer_start start,
                        const struct vocabulary *vocabulary, bool strip_space);
void answer_reader_clear(struct answer_reader *reader);

/* Each token, but for one that ends the output without text. */
void answer_reader_add_token(struct answer_reader *reader, uint32_t id);

/* Then the text that came with those tokens. False when memory runs out. */
bool answer_reader_add_text(struct answer_reader *reader, const char *text, size_t len,
                            bool is_last);

/* The stop string that ended the output, or NULL. */
const struct buf *answer_reader_find_stop(const struct answer_reader *reader,
                                          const struct stop_list *stops);

#endif
