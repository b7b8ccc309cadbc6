/* Replays the fuzzers' corpus. An input whose name begins with "refused" must be refused, and any
 * other taken, so that no seed stops short of the code that it was written to reach. */
#include "../unit/unit.h"
#include "base/file.h"
#include "fuzz.h"

#include <glob.h>
#include <stdio.h>

enum { MAX_INPUT_BYTES = 1 << 20 };

static bool replay(const struct target *target, const char *path)
{
    struct tenon_error err = ERROR_INIT;
    struct buf bytes = {0};

    print_message("%s\n", path);
    assert_ok(file_read(path, MAX_INPUT_BYTES, &bytes, &err));

    bool is_taken = target_run(target, buf_text(&bytes), bytes.len);
    buf_free(&bytes);
    return is_taken;
}

static void each_input_is_taken_or_refused_as_its_name_says(void **state)
{
    const struct target *target = *state;
    const char *root = getenv("srcdir");
    struct buf pattern = {0};
    size_t n_wrong = 0;
    glob_t found;

    buf_printf(&pattern, "%s/tests/fuzz/corpus/%s/*", root ? root : ".", target->name);
    assert_int_equal(glob(buf_text(&pattern), 0, NULL, &found), 0);

    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        bool is_bad = strncmp(strrchr(path, '/'), "/refused", strlen("/refused")) == 0;

        if (replay(target, path) == is_bad) {
            print_error("%s was %s\n", path, is_bad ? "taken" : "refused");
            n_wrong++;
        }
    }

    globfree(&found);
    buf_free(&pattern);
    assert_int_equal(n_wrong, 0);
}

int main(void)
{
    int n_failed = 0;

    for (const struct target *target = targets; target->name; target++) {
        const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(
            each_input_is_taken_or_refused_as_its_name_says, (void *)target)};

        n_failed += cmocka_run_group_tests_name(target->name, tests, NULL, NULL);
    }
    return n_failed > 0;
}
