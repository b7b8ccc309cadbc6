#include "text/stream.h"

#include "base/utf8.h"

bool text_stream_init(struct text_stream *stream, const struct stop_list *stops, bool strip_space)
{
    *stream = (struct text_stream){.matcher = stop_matcher_new(stops), .strip_space = strip_space};
    return stream->matcher != NULL;
}

void text_stream_clear(struct text_stream *stream)
{
    stop_matcher_free(stream->matcher);
    buf_free(&stream->held);
    stream->matcher = NULL;
}

void text_stream_reset(struct text_stream *stream, bool strip_space)
{
    stop_matcher_reset(stream->matcher);
    buf_truncate(&stream->held, 0);
    stream->strip_space = strip_space;
    stream->stopped = false;
}

static void release(struct text_stream *stream, size_t len, struct buf *out)
{
    if (len == 0)
        return;

    size_t skip = stream->strip_space && stream->held.data[0] == ' ';
    stream->strip_space = false;
    utf8_append_repaired(out, stream->held.data + skip, len - skip);
    buf_drop(&stream->held, len);
}

void text_stream_feed(struct text_stream *stream, const char *bytes, size_t len, struct buf *out)
{
    if (stream->stopped || len == 0)
        return;

    buf_append(&stream->held, bytes, len);
    if (stream->held.failed) {
        out->failed = true;
        return;
    }

    stream->stopped = stop_matcher_feed(stream->matcher, bytes, len);
    size_t safe_len = stream->held.len - stop_matcher_held_len(stream->matcher);

    if (stream->stopped)
        buf_truncate(&stream->held, safe_len);
    release(stream, safe_len - utf8_incomplete_len(stream->held.data, safe_len), out);
}

void text_stream_end(struct text_stream *stream, struct buf *out)
{
    release(stream, stream->held.len, out);
}
