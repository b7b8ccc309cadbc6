/* The scheduler's choices, one at a time. The rig checks outputs and leaks in each of these too. */
#include "../unit/random.h"
#include "../unit/unit.h"
#include "base/clock.h"
#include "rig.h"

/* Prompts with the same stem begin alike, for n_stem tokens. */
static struct client *ask_with(struct rig *rig, uint64_t stem, uint32_t n_stem, uint32_t n_own,
                               struct params params)
{
    uint64_t own = 1000 + rig->n_clients;
    uint32_t prompt[CONTEXT];

    for (uint32_t i = 0; i < n_stem + n_own; i++)
        prompt[i] = random_below(i < n_stem ? &stem : &own, N_VOCAB);
    params.ignore_eos = true;
    return rig_submit(rig, prompt, n_stem + n_own, params);
}

static struct client *ask(struct rig *rig, uint32_t n_prompt, uint32_t max_tokens,
                          enum priority priority)
{
    return ask_with(rig, 0, 0, n_prompt,
                    (struct params){.max_tokens = max_tokens, .priority = priority});
}

static struct client *ask_stem(struct rig *rig, uint64_t stem, uint32_t n_stem, uint32_t n_own)
{
    return ask_with(rig, stem, n_stem, n_own, (struct params){.max_tokens = 1});
}

static void steps(struct rig *rig, int n)
{
    while (n-- > 0)
        rig_step(rig, false);
}

static struct rig *started_with(uint32_t n_pages, uint32_t max_running)
{
    struct rig *rig = rig_new();

    rig->n_pages = n_pages;
    rig->limits.max_sequences = max_running;
    rig->policy.resume_safe_ms = 1000;
    rig_start(rig);
    return rig;
}

static uint32_t n_preempted(const struct client *client)
{
    return client->n_events[EVENT_SESSION_RESET] + client->n_events[EVENT_SESSION_IDLE];
}

TEST(the_queue_goes_by_class_and_then_by_arrival)
{
    static const enum priority classes[] = {PRIORITY_BACKGROUND, PRIORITY_NORMAL, PRIORITY_HIGH,
                                            PRIORITY_NORMAL, PRIORITY_CRITICAL};
    static const int order[] = {4, 2, 1, 3, 0};
    struct rig *rig = started_with(MAX_PAGES, 1);

    for (int i = 0; i < 5; i++)
        ask(rig, 3, 1, classes[i]);
    for (int i = 0; i < 5; i++) {
        assert_false(rig->clients[order[i]].ended);
        steps(rig, 1);
        assert_true(rig->clients[order[i]].ended);
    }
    rig_finish(rig);
}

TEST(a_full_queue_hands_the_request_back)
{
    struct rig *rig = rig_new();

    rig->limits.max_sequences = 2;
    rig->policy.queue = 1;
    rig_start(rig);
    for (int i = 0; i < 4; i++)
        assert_int_equal(ask(rig, 3, 5, PRIORITY_CRITICAL)->status, i < 3 ? TENON_OK : TENON_EBUSY);
    rig_finish(rig);
}

TEST(the_head_waits_for_its_booking_and_is_not_overtaken)
{
    struct rig *rig = started_with(SEQUENCE_PAGES, 8);
    struct client *first = ask(rig, 40, 9, PRIORITY_NORMAL);

    /* Its prompt would fit in the 12 pages that are left, but not with its watermark. */
    struct client *large = ask(rig, 44, 20, PRIORITY_NORMAL);
    struct client *small = ask(rig, 2, 1, PRIORITY_NORMAL);

    while (!first->ended) {
        assert_int_equal(large->n_events[EVENT_SESSION_CREATED] + small->n_tokens, 0);
        steps(rig, 1);
    }
    rig_finish(rig);
}

TEST(the_lowest_class_and_then_the_least_work_is_preempted)
{
    for (int with_low = 0; with_low < 2; with_low++) {
        struct rig *rig = started_with(SEQUENCE_PAGES, 8);
        struct client *most = ask(rig, 30, 40, with_low ? PRIORITY_BACKGROUND : PRIORITY_NORMAL);
        struct client *least = ask(rig, 5, 40, PRIORITY_NORMAL);
        struct client *middle = ask(rig, 20, 40, PRIORITY_NORMAL);

        while (n_preempted(most) + n_preempted(least) + n_preempted(middle) == 0)
            assert_true(rig_step(rig, false) > 0);
        assert_int_equal(n_preempted(with_low ? most : least), 1);
        rig_finish(rig);
    }
}

TEST(a_higher_class_preempts_but_not_what_was_just_resumed)
{
    struct rig *rig = started_with(MAX_PAGES, 1);
    struct client *low = ask(rig, 4, 90, PRIORITY_BACKGROUND);

    steps(rig, 3);
    struct client *urgent = ask(rig, 4, 1, PRIORITY_CRITICAL);
    steps(rig, 1);
    assert_true(urgent->ended);

    steps(rig, 3);
    urgent = ask(rig, 4, 1, PRIORITY_CRITICAL);
    steps(rig, 3);
    assert_false(urgent->ended);

    rig->now_ns += NS_PER_S;
    steps(rig, 1);
    assert_true(urgent->ended);
    assert_int_equal(n_preempted(low), 2);
    rig_finish(rig);
}

TEST(a_victim_is_swapped_only_if_that_is_cheaper)
{
    for (int cheap = 0; cheap < 2; cheap++) {
        struct rig *rig = started_with(SEQUENCE_PAGES, 1);
        struct client *low = ask(rig, 50, 10, PRIORITY_BACKGROUND);

        rig->device.swap_ns = cheap ? 20 * NS_PER_MS : 500 * NS_PER_MS;
        steps(rig, 3);
        ask(rig, 90, 1, PRIORITY_HIGH);
        rig_run(rig);

        assert_int_equal(low->n_events[EVENT_SESSION_RESTORED_FROM_CHECKPOINT], cheap);
        assert_int_equal(rig->n_rows, 59 + 90 + (cheap ? 0 : 48));
        rig_finish(rig);
    }
}

TEST(requests_that_arrive_together_compute_their_prefix_once)
{
    struct rig *rig = started_with(MAX_PAGES, 16);

    for (int i = 0; i < 16; i++)
        ask_stem(rig, 7, 80, 3);
    rig_run(rig);
    assert_int_equal(rig->n_rows, 80 + 16 * 3);
    assert_int_equal(rig->clients[15].n_cached, 80);
    rig_finish(rig);
}

TEST(beams_share_the_prompt_and_do_not_stall_a_stream)
{
    struct rig *rig = started_with(SEQUENCE_PAGES + 12, 8);
    struct client *stream = ask(rig, 2, 12, PRIORITY_NORMAL);
    struct client *beams = ask_with(rig, 0, 0, 80, (struct params){.max_tokens = 4, .n_beams = 4});

    for (uint32_t n = 1; !beams->ended; n++) {
        steps(rig, 1);
        assert_int_equal(stream->n_tokens, n);
    }
    assert_int_equal(n_preempted(beams), 0);
    assert_true(rig->n_rows < 80 + 4 * 4 * 3);
    rig_finish(rig);
}

TEST(a_hit_ends_before_the_first_row_that_is_wanted)
{
    struct rig *rig = started_with(MAX_PAGES, 1);

    ask_stem(rig, 7, 40, 0);
    struct client *again = ask_stem(rig, 7, 40, 0);
    struct client *scored = ask_with(rig, 7, 40, 0, (struct params){.prompt_logprobs = true});
    struct client *salted = ask_with(rig, 7, 40, 0, (struct params){.salt = {1, 0}});

    rig_run(rig);
    assert_int_equal(again->n_cached, 40 - PAGE_TOKENS);
    assert_int_equal(scored->n_cached + salted->n_cached, 0);
    rig_finish(rig);
}

TEST(the_least_recently_used_leaves_are_evicted_first)
{
    struct rig *rig = started_with(SEQUENCE_PAGES, 1);

    ask_stem(rig, 1, 32, 1);
    ask_stem(rig, 2, 32, 1);
    ask_stem(rig, 1, 32, 1);
    ask_stem(rig, 3, 44, 0); /* needs 3 more pages than are free */
    struct client *recent = ask_stem(rig, 1, 32, 1);
    struct client *older = ask_stem(rig, 2, 32, 1);

    rig_run(rig);
    assert_int_equal(recent->n_cached, 32);
    assert_int_equal(older->n_cached, 32 - 4 * PAGE_TOKENS);
    rig_finish(rig);
}

TEST(prefill_keeps_a_stream_near_its_target_gap)
{
    /* In the second round, twice a decode is longer than the target. */
    for (uint64_t step_ms = 2; step_ms <= 32; step_ms += 30) {
        struct rig *rig = rig_new();
        uint64_t target_ns = (step_ms == 2 ? 30 : 2 * (step_ms + 3)) * NS_PER_MS;
        uint64_t longest_ns = 0;

        rig->policy.stream_gap_ms = 30;
        rig->step_ns = step_ms * NS_PER_MS;
        rig_start(rig);

        struct client *stream = ask(rig, 2, 90, PRIORITY_NORMAL);
        steps(rig, 2);
        struct client *long_prompt = ask(rig, 95, 1, PRIORITY_NORMAL);

        while (!long_prompt->ended) {
            uint64_t before_ns = rig->now_ns;
            uint32_t n_before = stream->n_tokens;

            steps(rig, 1);
            assert_int_equal(stream->n_tokens, n_before + 1);
            longest_ns =
                rig->now_ns - before_ns > longest_ns ? rig->now_ns - before_ns : longest_ns;
        }
        assert_in_range(longest_ns, target_ns * 8 / 10, target_ns * 12 / 10);
        rig_finish(rig);
    }
}

TEST(a_short_prompt_passes_a_long_one_which_still_advances)
{
    struct rig *rig = rig_new();

    rig->limits.max_rows = rig->limits.max_wanted_rows = 16;
    rig_start(rig);
    struct client *oldest = ask(rig, 64, 1, PRIORITY_NORMAL);
    assert_int_equal(rig_step(rig, false), 16);

    for (int n = 0; n < 12; n++) {
        struct client *quick = ask(rig, 12, 1, PRIORITY_NORMAL);

        ask(rig, 13, 1, PRIORITY_NORMAL);
        steps(rig, 1);
        assert_true(quick->ended || n > 0);
    }
    assert_true(oldest->ended);
    rig_finish(rig);
}

TEST(a_critical_prompt_is_no_slower_for_sharing_a_background_one)
{
    struct rig *rig = rig_new();

    rig->limits.max_rows = rig->limits.max_wanted_rows = 16;
    rig_start(rig);
    ask_with(rig, 1, 64, 1, (struct params){.max_tokens = 1, .priority = PRIORITY_BACKGROUND});
    ask(rig, 90, 1, PRIORITY_NORMAL);

    struct client *critical =
        ask_with(rig, 1, 64, 1, (struct params){.max_tokens = 1, .priority = PRIORITY_CRITICAL});
    steps(rig, 64 / 16 + 1);
    assert_true(critical->ended);
    rig_finish(rig);
}

TEST(a_drain_lets_the_queued_choices_of_a_running_call_finish)
{
    struct rig *rig = started_with(MAX_PAGES, 1);
    struct params sibling = {.max_tokens = 5, .is_sibling = true};

    ask(rig, 3, 5, PRIORITY_NORMAL);
    ask_with(rig, 0, 0, 3, sibling);
    ask(rig, 3, 5, PRIORITY_NORMAL);
    steps(rig, 1);
    rig_drain(rig, NS_PER_S);
    ask_with(rig, 0, 0, 3, sibling);

    rig_run(rig);
    for (int i = 0; i < 4; i++)
        assert_int_equal(rig->clients[i].n_tokens, i == 2 ? 0 : 5);
    rig_finish(rig);
}

TEST(a_short_prompt_passes_a_long_one_that_is_being_scored)
{
    struct rig *rig = rig_new();

    rig->limits.max_sequences = rig->limits.max_wanted_rows = 4;
    rig_start(rig);
    ask_with(rig, 0, 0, 90, (struct params){.prompt_logprobs = true, .priority = PRIORITY_NORMAL});
    steps(rig, 1);

    struct client *quick = ask(rig, 8, 1, PRIORITY_NORMAL);
    steps(rig, 1);
    assert_true(quick->ended);
    rig_finish(rig);
}

TEST(a_critical_prompt_passes_a_long_one_on_a_device_too_slow_for_the_target_gap)
{
    for (int with_stream = 0; with_stream < 2; with_stream++) {
        struct rig *rig = rig_new();

        rig->policy.stream_gap_ms = 1;
        rig->limits.max_rows = rig->limits.max_wanted_rows = 16;
        rig_start(rig);
        if (with_stream)
            ask(rig, 1, 90, PRIORITY_NORMAL);
        steps(rig, 2);
        struct client *long_prompt = ask(rig, 95, 1, PRIORITY_BACKGROUND);
        steps(rig, 2);

        /* Only a stream is a reason for small chunks. */
        struct client *urgent = ask(rig, 8, 1, PRIORITY_CRITICAL);
        steps(rig, with_stream ? 8 : 1);
        assert_true(urgent->ended && !long_prompt->ended);
        rig_finish(rig);
    }
}

TEST(nobody_is_preempted_for_pages_that_others_hold_too)
{
    struct rig *rig = started_with(SEQUENCE_PAGES, 8);
    struct params params = {.max_tokens = 8, .priority = PRIORITY_HIGH};
    struct client *high = ask_with(rig, 7, 60, 1, params);

    steps(rig, 1);
    params.priority = PRIORITY_BACKGROUND;
    struct client *low = ask_with(rig, 7, 60, 1, params);
    steps(rig, 1);

    ask(rig, 40, 1, PRIORITY_NORMAL);
    while (!high->ended) {
        assert_int_equal(n_preempted(low), 0);
        steps(rig, 1);
    }
    rig_finish(rig);
}

TEST(a_beam_that_waits_for_the_others_keeps_its_slot_from_later_requests)
{
    struct rig *rig = rig_new();

    rig->limits.max_sequences = 4;
    rig->limits.max_rows = rig->limits.max_wanted_rows = 3;
    rig_start(rig);
    struct client *beams = ask_with(
        rig, 0, 0, 2, (struct params){.max_tokens = 8, .n_beams = 4, .priority = PRIORITY_HIGH});
    steps(rig, 1);

    ask(rig, 2, 40, PRIORITY_BACKGROUND);
    rig_run(rig);
    assert_int_equal(n_preempted(beams), 0);
    rig_finish(rig);
}

TEST(requests_that_arrive_together_read_their_prefix_from_disk_once)
{
    struct rig *rig = rig_new();
    uint32_t n_reads = 0;

    rig->n_pages = SEQUENCE_PAGES;
    rig->device.n_disk_places = MAX_STORED;
    rig_start(rig);
    ask_stem(rig, 7, 12, 1);
    rig_run(rig);
    ask(rig, CONTEXT - 1, 1, PRIORITY_NORMAL);
    rig_run(rig);

    struct client *first = &rig->clients[rig->n_clients];
    for (int i = 0; i < 4; i++)
        ask_stem(rig, 7, 12, 1);
    rig_run(rig);

    for (int i = 0; i < 4; i++) {
        assert_int_equal(first[i].n_cached, 12);
        n_reads += first[i].n_events[EVENT_SESSION_RESTORED_FROM_CHECKPOINT];
    }
    assert_int_equal(n_reads, 1);
    rig_finish(rig);
}

TEST(a_paused_request_gives_way_even_to_a_lower_class)
{
    struct rig *rig = started_with(MAX_PAGES, 1);
    struct client *slow = ask(rig, 4, 20, PRIORITY_CRITICAL);
    struct client *low = ask(rig, 4, 1, PRIORITY_BACKGROUND);

    steps(rig, 2);
    rig_pause(rig, slow, true);
    steps(rig, 1);
    assert_true(low->ended && !slow->ended);
    rig_finish(rig);
}

TEST(a_deadline_or_a_drain_names_the_state_that_it_found)
{
    static const char *const states[] = {"preempted", "in decode", "paused", "in prefill",
                                         "queued"};

    for (int by_drain = 0; by_drain < 2; by_drain++) {
        struct rig *rig = rig_new();
        struct params params = {.max_tokens = 30, .deadline_ns = by_drain ? 0 : NS_PER_S};

        rig->limits.max_sequences = 3;
        rig->limits.max_rows = rig->limits.max_wanted_rows = 16;
        rig_start(rig);

        for (int i = 0; i < 5; i++) {
            params.priority = i > 0 && i < 4 ? PRIORITY_HIGH : PRIORITY_NORMAL;
            ask_with(rig, 0, 0, i == 3 ? 60 : 2, params);
            steps(rig, 1);
        }
        rig_pause(rig, &rig->clients[2], true);
        if (by_drain)
            rig_drain(rig, NS_PER_MS);
        assert_int_equal(rig->clients[4].ended, by_drain);

        rig->now_ns += NS_PER_S;
        steps(rig, 1);
        for (int i = 0; i < 5; i++) {
            assert_int_equal(rig->clients[i].status,
                             by_drain ? TENON_EUNAVAILABLE : ERROR_DEADLINE);
            assert_non_null(strstr(rig->clients[i].message, states[i]));
        }
        rig_finish(rig);
    }
}

TEST(a_record_goes_on_where_it_was_left_even_past_a_full_queue)
{
    struct rig *rig = rig_new();

    rig->limits.max_sequences = 1;
    rig->policy.queue = 0;
    rig_start(rig);

    struct client *first = ask(rig, 5, 20, PRIORITY_NORMAL);
    steps(rig, 7);
    rig_cancel(rig, first);
    ask(rig, 5, 20, PRIORITY_NORMAL);

    struct client *resumed = rig_resume(rig, first);
    rig_run(rig);
    assert_int_equal(resumed->status, TENON_OK);
    assert_int_equal(resumed->n_tokens, 20);
    rig_finish(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_queue_goes_by_class_and_then_by_arrival),
        cmocka_unit_test(a_full_queue_hands_the_request_back),
        cmocka_unit_test(the_head_waits_for_its_booking_and_is_not_overtaken),
        cmocka_unit_test(the_lowest_class_and_then_the_least_work_is_preempted),
        cmocka_unit_test(a_higher_class_preempts_but_not_what_was_just_resumed),
        cmocka_unit_test(a_victim_is_swapped_only_if_that_is_cheaper),
        cmocka_unit_test(requests_that_arrive_together_compute_their_prefix_once),
        cmocka_unit_test(beams_share_the_prompt_and_do_not_stall_a_stream),
        cmocka_unit_test(a_hit_ends_before_the_first_row_that_is_wanted),
        cmocka_unit_test(the_least_recently_used_leaves_are_evicted_first),
        cmocka_unit_test(prefill_keeps_a_stream_near_its_target_gap),
        cmocka_unit_test(a_short_prompt_passes_a_long_one_which_still_advances),
        cmocka_unit_test(a_critical_prompt_is_no_slower_for_sharing_a_background_one),
        cmocka_unit_test(a_drain_lets_the_queued_choices_of_a_running_call_finish),
        cmocka_unit_test(a_short_prompt_passes_a_long_one_that_is_being_scored),
        cmocka_unit_test(
            a_critical_prompt_passes_a_long_one_on_a_device_too_slow_for_the_target_gap),
        cmocka_unit_test(nobody_is_preempted_for_pages_that_others_hold_too),
        cmocka_unit_test(a_beam_that_waits_for_the_others_keeps_its_slot_from_later_requests),
        cmocka_unit_test(requests_that_arrive_together_read_their_prefix_from_disk_once),
        cmocka_unit_test(a_paused_request_gives_way_even_to_a_lower_class),
        cmocka_unit_test(a_deadline_or_a_drain_names_the_state_that_it_found),
        cmocka_unit_test(a_record_goes_on_where_it_was_left_even_past_a_full_queue),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
