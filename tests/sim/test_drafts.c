/* What drafting and running ahead save and cost, on the rig's clock. */
#include "../unit/unit.h"
#include "base/clock.h"
#include "rig.h"

enum { N_OUTPUT = 90, N_ROUNDS = 12 };

/* A step costs as much as ten of its rows, as for a lone stream on a CPU. */
static struct rig *started(uint32_t right_percent, uint64_t propose_ms)
{
    struct rig *rig = rig_new();

    rig->step_ns = 10 * NS_PER_MS;
    rig->policy.draft_control = true;
    rig->plugins.right_percent = right_percent;
    rig->plugins.propose_ns = propose_ms * NS_PER_MS;
    rig_start(rig);
    return rig;
}

static struct client *ask(struct rig *rig)
{
    uint32_t prompt[] = {rig->n_clients % N_VOCAB, rig->n_clients / N_VOCAB};

    return rig_submit(rig, prompt, 2, (struct params){.max_tokens = N_OUTPUT, .ignore_eos = true});
}

/* Requests one after another. Returns the time that they took. */
static double run_rounds(struct rig *rig)
{
    uint64_t start_ns = rig->now_ns;

    for (int i = 0; i < N_ROUNDS; i++) {
        ask(rig);
        rig_run(rig);
    }
    return (double)(rig->now_ns - start_ns);
}

static double time_without_drafts(void)
{
    struct rig *rig = started(0, 0);
    double elapsed = run_rounds(rig);

    rig_finish(rig);
    return elapsed;
}

TEST(a_good_drafter_saves_time_and_is_never_suspended)
{
    double plain = time_without_drafts();
    struct rig *rig = started(100, 1);

    assert_true(run_rounds(rig) < plain / 2);
    assert_true(rig->clients[0].n_accepted_drafts > N_OUTPUT / 2);
    assert_int_equal(sched_stats(rig->sched)->drafts[0].n_suspensions, 0);
    rig_finish(rig);
}

TEST(a_bad_drafter_loses_its_rows_and_wins_them_back)
{
    double plain = time_without_drafts();
    struct rig *rig = started(1, 0);

    assert_true(run_rounds(rig) < plain * 1.03);
    rig->plugins.right_percent = 100;
    assert_true(run_rounds(rig) < plain * 0.75);
    rig_finish(rig);
}

TEST(a_drafter_that_takes_more_than_it_saves_is_suspended_and_tried_again)
{
    double plain = time_without_drafts();
    struct rig *rig = started(50, 30);

    assert_true(run_rounds(rig) < plain * 1.05);
    assert_true(sched_stats(rig->sched)->drafts[0].n_suspensions >= 2);
    rig_finish(rig);
}

TEST(plain_streams_run_ahead_and_an_arrival_waits_for_one_step_at_most)
{
    struct rig *rig = rig_new();

    rig->device_picks = rig->policy.run_ahead = true;
    rig_start(rig);
    ask(rig);
    for (int i = 0; i < 20; i++)
        rig_step(rig, false);
    assert_true(sched_stats(rig->sched)->n_steps_ahead >= 18);

    struct client *late = ask(rig);
    rig_step(rig, false);
    rig_step(rig, false);
    assert_int_equal(late->n_tokens, 1);
    rig_finish(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_good_drafter_saves_time_and_is_never_suspended),
        cmocka_unit_test(a_bad_drafter_loses_its_rows_and_wins_them_back),
        cmocka_unit_test(a_drafter_that_takes_more_than_it_saves_is_suspended_and_tried_again),
        cmocka_unit_test(plain_streams_run_ahead_and_an_arrival_waits_for_one_step_at_most),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
