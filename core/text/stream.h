/* stream.h: tokens' bytes in, text that is safe to send out: whole characters, and no part of a
 * stop string. Joined, the text is the same however the bytes were cut.
 */
#ifndef TEXT_STREAM_H
#define TEXT_STREAM_H

#include "text/stop.h"

struct text_stream {
    struct stop_matcher *matcher;
    struct buf held;
    bool strip_space;
    bool stopped;
};

/* Borrows the stop strings. With strip_space, a space at the very start is dropped. False when
 * memory runs out. */
bool text_stream_init(struct text_stream *stream, const struct stop_list *stops, bool strip_space);
void text_stream_clear(struct text_stream *stream);

/* For another text with the same stop strings. */
void text_stream_reset(struct text_stream *stream, bool strip_space);

void text_stream_feed(struct text_stream *stream, const char *bytes, size_t len, struct buf *out);

/* Appends what was held back. */
void text_stream_end(struct text_stream *stream, struct buf *out);

#endif
