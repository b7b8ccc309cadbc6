#include "base/utf8.h"
#include "random.h"
#include "text/stream.h"
#include "unit.h"

static void append_random(struct buf *out, uint64_t *seed, uint32_t n_pieces, bool with_broken)
{
    static const char *const pieces[] = {"a",        "b",   "ab", " ", "\xF0\xA0\x9C\x8E",
                                         "\xE9\xBE", "\x98"};

    for (uint32_t i = 0; i < n_pieces; i++)
        buf_append_text(out, pieces[random_below(seed, with_broken ? 7 : 5)]);
}

/* By trying every end, and every string there. */
static size_t len_before_stop(const struct buf *text, const struct stop_list *stops)
{
    for (size_t end = 1; end <= text->len; end++) {
        size_t longest = 0;

        for (size_t i = 0; i < stops->len; i++) {
            const struct buf *stop = &stops->items[i];

            if (stop->len <= end && stop->len > longest &&
                memcmp(text->data + end - stop->len, stop->data, stop->len) == 0)
                longest = stop->len;
        }
        if (longest > 0)
            return end - longest;
    }
    return text->len;
}

static void check_random_stream(uint64_t seed)
{
    struct stop_list stops = {0};
    struct text_stream stream;
    struct buf text = {0};
    struct buf expected = {0};
    struct buf sent = {0};

    for (uint32_t n = random_below(&seed, 4); n > 0; n--) {
        append_random(&text, &seed, random_below(&seed, 6), false);
        assert_true(stop_list_add(&stops, text.data, text.len));
        buf_free(&text);
    }
    append_random(&text, &seed, 40, true);
    utf8_append_repaired(&expected, text.data, len_before_stop(&text, &stops));

    assert_true(text_stream_init(&stream, &stops, false));
    for (size_t at = 0, len; at < text.len; at += len) {
        len = random_below(&seed, 5) % (text.len - at + 1);
        text_stream_feed(&stream, text.data + at, len, &sent);
        assert_int_equal(utf8_valid_len(sent.data, sent.len), sent.len);
    }
    text_stream_end(&stream, &sent);
    assert_string_equal(buf_text(&sent), buf_text(&expected));

    text_stream_clear(&stream);
    stop_list_free(&stops);
    buf_free(&text);
    buf_free(&expected);
    buf_free(&sent);
}

TEST(the_text_is_the_same_however_the_bytes_are_cut)
{
    for (uint64_t seed = 0; seed < 5000; seed++)
        check_random_stream(seed);
}

TEST(only_a_possible_stop_is_held_back)
{
    struct stop_list stops = {0};
    struct text_stream stream;
    struct buf sent = {0};

    assert_true(stop_list_add(&stops, "blue", 4) && stop_list_add(&stops, "d gr", 4));
    assert_true(text_stream_init(&stream, &stops, true));

    text_stream_feed(&stream, " red", 4, &sent);
    assert_string_equal(buf_text(&sent), "re");
    text_stream_feed(&stream, " go", 3, &sent);
    assert_string_equal(buf_text(&sent), "red go");
    text_stream_feed(&stream, "d green blue", 12, &sent);
    text_stream_end(&stream, &sent);
    assert_string_equal(buf_text(&sent), "red go");

    text_stream_clear(&stream);
    stop_list_free(&stops);
    buf_free(&sent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_text_is_the_same_however_the_bytes_are_cut),
        cmocka_unit_test(only_a_possible_stop_is_held_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
