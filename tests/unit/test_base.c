#include "base/arena.h"
#include "base/array.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "base/worker.h"
#include "unit.h"

#include <event2/event.h>

#define BAD "\xEF\xBF\xBD"

TEST(broken_utf8_is_repaired_as_python_does)
{
    static const char *const cases[][2] = {
        {"a\xF0\xA0\x9C\x8Ez", "a\xF0\xA0\x9C\x8Ez"},
        {"\x85", BAD},
        {"\xF0\xA0\x9Cz", BAD "z"},
        {"\xC0\xAF", BAD BAD},
        {"\xED\xA0\xBD", BAD BAD BAD},
        {"\xF4\x90\x80\x80", BAD BAD BAD BAD},
        {"z\xE2\x82", "z" BAD},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf out = {0};

        utf8_append_repaired(&out, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(buf_text(&out), cases[i][1]);
        buf_free(&out);
    }
}

TEST(only_a_possible_character_counts_as_incomplete)
{
    assert_int_equal(utf8_incomplete_len("a\xF0\xA0\x9C", 4), 3);
    assert_int_equal(utf8_incomplete_len("\xE2\x82\xAC", 3), 0);
    assert_int_equal(utf8_incomplete_len("\xED\xA0", 2), 0);
    assert_int_equal(utf8_incomplete_len("\x85", 1), 0);
}

TEST(json_takes_what_real_clients_send)
{
    static const char text[] =
        "\xEF\xBB\xBF[\"a\\ud83d\", \"\\ud83d\\ude00\\udc00\", \"\\\\ud83d\","
        " \"x\\u0000y\", 18446744073709551615, \"99999999999999999999\", -7]";
    struct tenon_error err = ERROR_INIT;
    json_t *value;

    assert_ok(jsonx_parse(text, strlen(text), &value, &err));
    assert_string_equal(json_string_value(json_array_get(value, 0)), "a" BAD);
    assert_string_equal(json_string_value(json_array_get(value, 1)), "\xF0\x9F\x98\x80" BAD);
    assert_string_equal(json_string_value(json_array_get(value, 2)), "\\ud83d");
    assert_int_equal(json_string_length(json_array_get(value, 3)), 3);
    assert_true(json_real_value(json_array_get(value, 4)) == 0x1p64);
    assert_string_equal(json_string_value(json_array_get(value, 5)), "99999999999999999999");
    assert_int_equal(json_integer_value(json_array_get(value, 6)), -7);
    json_decref(value);
}

TEST(bad_json_is_refused_with_its_place)
{
    struct tenon_error err = ERROR_INIT;
    json_t *value;

    assert_fails(jsonx_parse("{\n\"a\": NaN}", 11, &value, &err), TENON_EINVAL, "line 2");
    assert_fails(jsonx_parse("\"\\", 2, &value, &err), TENON_EINVAL, "line 1");
    assert_fails(jsonx_parse("\"a\0b\"", 5, &value, &err), TENON_EINVAL, "line 1");
    assert_fails(jsonx_parse(NULL, 0, &value, &err), TENON_EINVAL, "no text");
}

TEST(logged_text_cannot_forge_a_line)
{
    struct buf out = {0};

    log_append_escaped(&out, "a\ntenon: \x1b[2J\xC2\x9B\xC3\xA9");
    assert_string_equal(buf_text(&out), "a\\ntenon: \\x1b[2J\\u009b\xC3\xA9");
    buf_free(&out);
}

TEST(sizes_that_overflow_fail_cleanly)
{
    struct arena arena = {0};
    struct buf buf = {0};

    assert_null(arena_alloc(&arena, SIZE_MAX / 2, 4));
    buf_append_text(&buf, "kept");
    assert_null(buf_extend(&buf, SIZE_MAX - 2));
    buf_append_text(&buf, "lost");
    assert_string_equal(buf_text(&buf), "kept");
    assert_null(buf_release(&buf));
}

TEST(an_error_can_wrap_itself)
{
    struct tenon_error err = ERROR_INIT;

    error_set(&err, TENON_EIO, "inner");
    assert_int_equal(error_wrap(&err, "outer %d", 1), TENON_EIO);
    assert_string_equal(err.message, "outer 1: inner");
}

struct counting_job {
    struct job job;
    int n_worked;
    int n_done;
};

static void count_work(struct job *job)
{
    ((struct counting_job *)job)->n_worked++;
}

static void count_done(struct job *job)
{
    ((struct counting_job *)job)->n_done += ((struct counting_job *)job)->n_worked;
}

TEST(every_job_is_done_once_even_when_the_worker_is_freed)
{
    struct tenon_error err = ERROR_INIT;
    struct event_base *base = event_base_new();
    struct counting_job jobs[100];
    struct worker *worker;

    assert_ok(worker_new(base, 3, &worker, &err));
    for (size_t i = 0; i < COUNT(jobs); i++) {
        jobs[i] = (struct counting_job){.job = {.work = count_work, .done = count_done}};
        worker_run(worker, &jobs[i].job);
        while (i == 10 && jobs[i].n_done == 0)
            event_base_loop(base, EVLOOP_ONCE);
    }
    worker_free(worker);
    event_base_free(base);

    for (size_t i = 0; i < COUNT(jobs); i++)
        assert_int_equal(jobs[i].n_done, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(broken_utf8_is_repaired_as_python_does),
        cmocka_unit_test(only_a_possible_character_counts_as_incomplete),
        cmocka_unit_test(json_takes_what_real_clients_send),
        cmocka_unit_test(bad_json_is_refused_with_its_place),
        cmocka_unit_test(logged_text_cannot_forge_a_line),
        cmocka_unit_test(sizes_that_overflow_fail_cleanly),
        cmocka_unit_test(an_error_can_wrap_itself),
        cmocka_unit_test(every_job_is_done_once_even_when_the_worker_is_freed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
