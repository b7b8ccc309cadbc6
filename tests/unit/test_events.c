#include "unit.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/spool.h"
#include "events/events.h"
#include "events/history.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static struct events events;

static int set_up(void **state)
{
    struct tenon_error err = ERROR_INIT;

    (void)state;
    log_configure(TENON_LOG_ERROR, LOG_TEXT);
    events = (struct events){0};
    return events_remember(&events, &err);
}

static int tear_down(void **state)
{
    (void)state;
    events_forget(&events);
    return 0;
}

static void emit(enum event_kind kind)
{
    events_emit(&events, NULL, &(struct notice){.kind = kind, .model = "m"});
}

static void report_progress(const char *model, uint64_t current)
{
    struct notice notice = {
        .kind = EVENT_MODEL_LOAD_PROGRESS,
        .model = model,
        .progress_unit = "bytes",
        .progress_current = current,
    };

    events_emit(&events, NULL, &notice);
}

/* Checks their order on the way. */
static size_t count_kept(enum event_kind kind)
{
    const struct history_entry *entry;
    size_t count = 0;

    for (uint64_t cursor = 0; (entry = history_next(events.history, cursor));) {
        assert_true(entry->sequence > cursor);
        cursor = entry->sequence;
        count += entry->kind == kind;
    }
    return count;
}

TEST(sessions_do_not_push_out_other_events)
{
    emit(EVENT_MODEL_AVAILABLE);
    for (int i = 0; i < SESSION_EVENTS_KEPT + 5; i++)
        emit(EVENT_SESSION_ACTIVE);
    emit(EVENT_MODEL_AVAILABLE);

    assert_int_equal(count_kept(EVENT_MODEL_AVAILABLE), 2);
    assert_int_equal(count_kept(EVENT_SESSION_ACTIVE), SESSION_EVENTS_KEPT);
    assert_int_equal(history_next(events.history, 1)->sequence, 7);
    assert_int_equal(history_last_forgotten(events.history, EVENT_SESSION_ACTIVE), 6);
    assert_int_equal(history_last_forgotten(events.history, EVENT_MODEL_AVAILABLE), 0);
    assert_int_equal(events.counts[EVENT_SESSION_ACTIVE], SESSION_EVENTS_KEPT + 5);
}

TEST(progress_is_paced_and_keeps_only_its_latest_value)
{
    uint64_t start_ns = clock_now_ns();
    uint64_t current = 0;
    char wanted[64];

    report_progress("other", 0);
    while (events.last_sequence < 4)
        report_progress("m", ++current);

    snprintf(wanted, sizeof wanted, "\"current\":%ju,", (uintmax_t)current);
    assert_true(clock_now_ns() - start_ns >= 200 * NS_PER_MS);
    assert_int_equal(count_kept(EVENT_MODEL_LOAD_PROGRESS), 2);
    assert_non_null(strstr(history_next(events.history, 1)->json, wanted));
    assert_int_equal(history_last_forgotten(events.history, EVENT_MODEL_LOAD_PROGRESS), 0);
}

/* Fills the file and then the queue while nobody reads, and then reads it all. */
static void overfill(const int fds[2])
{
    struct spool *spool = spool_new(fds[1], 10000);
    FILE *reader = fdopen(fds[0], "r");
    char line[64];
    char wanted[64];
    int n_kept = 0;

    while (spool_write(spool, line, (size_t)snprintf(line, sizeof line, "line %d\n", n_kept)))
        n_kept++;
    assert_true(n_kept > 1000);
    assert_false(fcntl(fds[1], F_GETFL) & O_NONBLOCK);

    for (int i = 0; i < n_kept; i++) {
        snprintf(wanted, sizeof wanted, "line %d\n", i);
        assert_string_equal(fgets(line, sizeof line, reader), wanted);
    }

    spool_flush(spool, 60000);
    assert_true(spool_write(spool, "again\n", 6));
    assert_string_equal(fgets(line, sizeof line, reader), "again\n");
    fclose(reader);
}

TEST(a_spool_waits_for_no_reader_and_keeps_lines_whole_and_in_order)
{
    int fds[2];

    assert_int_equal(pipe(fds), 0);
    overfill(fds);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    overfill(fds);
}

#define WITH_EVENTS(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EVENTS(sessions_do_not_push_out_other_events),
        WITH_EVENTS(progress_is_paced_and_keeps_only_its_latest_value),
        cmocka_unit_test(a_spool_waits_for_no_reader_and_keeps_lines_whole_and_in_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
