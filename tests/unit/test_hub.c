/* What only a caller of hub_resolve() can see. tests/e2e/test_pull.py has the rest. */
#include "unit.h"

#include "base/array.h"
#include "config/source.h"
#include "model/hub.h"
#include "model/hub/repo.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

static char home[] = "/tmp/tenon-test-XXXXXX";
static int silent_hub;

static bool cancel_third_report(void *context, const char *file, uint64_t done_bytes,
                                uint64_t total_bytes)
{
    assert_string_equal(file, "owner/name");
    assert_int_equal(done_bytes + total_bytes, 0);
    return ++*(int *)context < 3;
}

TEST(a_wait_for_a_silent_hub_can_be_cancelled)
{
    struct tenon_error err = ERROR_INIT;
    int n_reports = 0;
    struct hub_options options = {.on_progress = cancel_third_report, .context = &n_reports};
    char *path;

    assert_fails(hub_resolve("owner/name", &options, &path, &err), TENON_ECANCELLED, "cancelled");
    assert_int_equal(n_reports, 3);
    assert_null(path);
}

TEST(offline_reports_no_progress)
{
    struct tenon_error err = ERROR_INIT;
    int n_reports = 0;
    struct hub_options options = {
        .offline = true,
        .on_progress = cancel_third_report,
        .context = &n_reports,
    };
    char *path;

    assert_fails(hub_resolve("owner/name", &options, &path, &err), TENON_ENOTFOUND,
                 "not in the cache");
    assert_int_equal(n_reports, 0);
}

TEST(hub_names_are_told_from_paths)
{
    static const char *const names[] = {"a/b", "A-1/b_2.5", "a/b:c.gguf", "a/b.gguf:d/c.gguf"};
    static const char *const paths[] = {"",      "a",        "a/",     "/a",    "./a",   "a/..",
                                        "a/b/c", "a/b.gguf", "a--b/c", "a/b c", "a/b?c", "~/a"};

    for (size_t i = 0; i < COUNT(names); i++)
        assert_true(source_is_hub_name(names[i]));
    for (size_t i = 0; i < COUNT(paths); i++)
        assert_false(source_is_hub_name(paths[i]));
}

TEST(file_names_stay_inside_their_folder)
{
    static const char *const good[] = {"a", ".a", "a..b", "a/b c/é"};
    static const char *const bad[] = {"", ".", "..", "/a", "a/", "a//b", "a/../b", "a\\b", "a\n"};

    for (size_t i = 0; i < COUNT(good); i++)
        assert_true(repo_is_file_name(good[i]));
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(repo_is_file_name(bad[i]));
}

/* The hub is a socket that listens and never answers. */
static int set_up(void **state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    char endpoint[64];

    (void)state;
    silent_hub = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(silent_hub, (struct sockaddr *)&address, len) != 0 || listen(silent_hub, 4) != 0 ||
        getsockname(silent_hub, (struct sockaddr *)&address, &len) != 0)
        return -1;

    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%u", ntohs(address.sin_port));
    return !mkdtemp(home) || clearenv() != 0 || setenv("HF_HOME", home, 1) != 0 ||
           setenv("HF_ENDPOINT", endpoint, 1) != 0;
}

static int tear_down(void **state)
{
    (void)state;
    close(silent_hub);
    return rmdir(home);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_for_a_silent_hub_can_be_cancelled),
        cmocka_unit_test(offline_reports_no_progress),
        cmocka_unit_test(hub_names_are_told_from_paths),
        cmocka_unit_test(file_names_stay_inside_their_folder),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
