/* How many threads work, on a made-up machine where other processes hold some of the cores. */
#include "cpu/crew.h"
#include "unit.h"

#define REVIEWS_PER_SECOND (1000000000 / CREW_REVIEW_NS)

static int64_t now_ns;

/* Each thread beyond the free cores shares one, and so waits for half of the time. Returns in how
 * many of the reviews' spells there was a thread for each free core, and no more. */
static int run(struct crew *crew, uint32_t n_free, int n_reviews)
{
    int n_fitting = 0;

    for (int i = 0; i < n_reviews; i++) {
        int64_t n_sharing = crew->n_active - smaller(crew->n_active, n_free);

        n_fitting += crew->n_active == n_free;
        now_ns += CREW_REVIEW_NS;
        crew_review(crew, now_ns, CREW_REVIEW_NS, n_sharing * CREW_REVIEW_NS / 2);
        assert_in_range(crew->n_active, 1, crew->n_threads);
    }
    return n_fitting;
}

TEST(it_mostly_uses_just_the_free_cores_and_takes_them_back)
{
    static const uint32_t machines[][2] = {{2, 1}, {8, 7}, {8, 4}, {64, 48}};

    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        struct crew crew = {machines[i][0], .n_active = machines[i][0]};

        assert_true(run(&crew, machines[i][1], 60 * REVIEWS_PER_SECOND) > 50 * REVIEWS_PER_SECOND);
        run(&crew, crew.n_threads, 2 * REVIEWS_PER_SECOND);
        assert_int_equal(crew.n_active, crew.n_threads);
    }
}

TEST(a_burst_costs_a_tenth_of_a_second_and_light_work_nothing)
{
    struct crew crew = {2, .n_active = 2};

    for (int burst = 0; burst < 10; burst++) {
        run(&crew, 1, 1);
        assert_int_equal(run(&crew, 2, REVIEWS_PER_SECOND), REVIEWS_PER_SECOND * 9 / 10);
    }

    crew_review(&crew, now_ns, CREW_REVIEW_NS, CREW_REVIEW_NS / 5);
    assert_int_equal(crew.n_active, 2);
}

TEST(one_thread_always_works)
{
    struct crew crew = {4, .n_active = 4};

    crew_review(&crew, now_ns, CREW_REVIEW_NS, (int64_t)100 * CREW_REVIEW_NS);
    assert_int_equal(crew.n_active, 1);
    run(&crew, 0, 10 * REVIEWS_PER_SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_mostly_uses_just_the_free_cores_and_takes_them_back),
        cmocka_unit_test(a_burst_costs_a_tenth_of_a_second_and_light_work_nothing),
        cmocka_unit_test(one_thread_always_works),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
