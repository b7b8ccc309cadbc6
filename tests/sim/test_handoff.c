/* Each handoff command in each state. The rig checks outputs and leaks in all of these too. */
#include "../unit/unit.h"
#include "base/clock.h"
#include "peer.h"

enum { ID = 1, N_PROMPT = 18, N_MOVED = 16 /* its full pages before its last token */ };

static struct rig *started(uint32_t n_pages)
{
    struct rig *rig = rig_new();

    rig->n_pages = n_pages;
    rig_start(rig);
    return rig;
}

static struct client *ask(struct rig *rig, enum handoff_role role, uint64_t id, uint32_t n_prompt,
                          uint32_t max_tokens)
{
    uint32_t prompt[CONTEXT];

    for (uint32_t i = 0; i < n_prompt; i++)
        prompt[i] = (i * i + 1) % N_VOCAB;
    return rig_submit_as(rig, role, id, prompt, n_prompt,
                         (struct params){.max_tokens = max_tokens, .ignore_eos = true});
}

static uint32_t n_pinned(const struct rig *rig)
{
    struct sched_counts counts = sched_counts(rig->sched);

    return rig->n_pages - counts.n_free[0] - counts.n_cached[0];
}

static struct client *bring_to(struct rig *rig, enum handoff_state state)
{
    bool is_source = state == SOURCE_PENDING || state == SOURCE_HELD;
    struct client *client =
        ask(rig, is_source ? HANDOFF_SOURCE : HANDOFF_DESTINATION,
            state == HANDOFF_UNKNOWN ? ID + 1 : ID, N_PROMPT, is_source ? 1 : 10);

    assert_int_equal(client->result, is_source ? RESULT_SUBMITTED : RESULT_DESTINATION_ACCEPTED);
    if (state != SOURCE_PENDING && state != DESTINATION_PENDING)
        rig_step(rig, false);
    if (state == DESTINATION_ACTIVE)
        peer_command(rig, ACTIVATE_DESTINATION, ID, UINT32_MAX);

    assert_int_equal(peer_state(rig, ID), state);
    return client;
}

TEST(each_command_applies_only_in_its_states)
{
    static const struct cell {
        enum peer_command command;
        enum handoff_state before;
        enum handoff_state after;
        bool aborts;
    } applied[] = {
        {RELEASE_SOURCE, SOURCE_HELD, HANDOFF_UNKNOWN, false},
        {RELEASE_SOURCE, SOURCE_PENDING, HANDOFF_UNKNOWN, false},
        {CANCEL_SOURCE, SOURCE_HELD, HANDOFF_UNKNOWN, false},
        {CANCEL_SOURCE, SOURCE_PENDING, HANDOFF_UNKNOWN, true},
        {ACTIVATE_DESTINATION, DESTINATION_RESERVED, DESTINATION_ACTIVE, false},
        {CANCEL_DESTINATION, DESTINATION_PENDING, HANDOFF_UNKNOWN, true},
        {CANCEL_DESTINATION, DESTINATION_RESERVED, HANDOFF_UNKNOWN, true},
        {CANCEL_DESTINATION, DESTINATION_ACTIVE, HANDOFF_UNKNOWN, true},
    };

    for (int command = RELEASE_SOURCE; command <= CANCEL_DESTINATION; command++) {
        for (int from = HANDOFF_UNKNOWN; from <= DESTINATION_ACTIVE; from++) {
            struct rig *rig = started(MAX_PAGES);
            struct client *client = bring_to(rig, from);
            uint32_t n_before = n_pinned(rig);
            const struct cell *cell = NULL;

            for (size_t i = 0; i < sizeof applied / sizeof *applied; i++) {
                if ((int)applied[i].command == command && (int)applied[i].before == from)
                    cell = &applied[i];
            }

            assert_int_equal(peer_command(rig, command, ID, UINT32_MAX),
                             cell ? RESULT_APPLIED : RESULT_NOOP);
            assert_int_equal(peer_state(rig, ID), cell ? (int)cell->after : from);
            assert_int_equal(n_pinned(rig), cell && cell->after == HANDOFF_UNKNOWN ? 0 : n_before);
            assert_int_equal(peer_command(rig, command, ID, UINT32_MAX), RESULT_NOOP);

            rig_run(rig);
            assert_int_equal(client->n_events[EVENT_SESSION_CLOSED], !(cell && cell->aborts));
            rig_finish(rig);
        }
    }
}

TEST(a_request_is_cancelled_only_while_it_is_known)
{
    struct rig *rig = started(MAX_PAGES);
    struct client *client = ask(rig, HANDOFF_NONE, 0, N_PROMPT, 5);

    assert_int_equal(client->result, RESULT_SUBMITTED);
    assert_int_equal(sched_cancel(rig->sched, 2), RESULT_NOOP);
    assert_int_equal(sched_cancel(rig->sched, 1), RESULT_APPLIED);
    assert_int_equal(sched_cancel(rig->sched, 1), RESULT_NOOP);
    client->ended = true;
    rig_finish(rig);
}

TEST(the_creating_commands_refuse_a_live_id_a_full_queue_and_too_long_a_prompt)
{
    for (int role = HANDOFF_NONE; role <= HANDOFF_DESTINATION; role++) {
        struct rig *rig = rig_new();

        rig->limits.max_sequences = 1;
        rig->limits.max_context = 32;
        rig->policy.queue = 1;
        rig_start(rig);
        ask(rig, HANDOFF_SOURCE, ID, N_PROMPT, 1);

        struct submit twin = {.attempt = 1, .role = role, .handoff = {ID + 1, 0}};
        assert_int_equal(sched_take(rig->sched, &twin), RESULT_REFUSED);
        if (role != HANDOFF_NONE)
            assert_int_equal(ask(rig, role, ID, N_PROMPT, 1)->status, TENON_EINVAL);
        assert_int_equal(ask(rig, role, ID + 1, 40, 1)->status, TENON_ELIMIT);
        assert_int_not_equal(ask(rig, role, ID + 1, N_PROMPT, 1)->result, RESULT_REFUSED);
        assert_int_equal(ask(rig, role, ID + 2, N_PROMPT, 1)->status, TENON_EBUSY);
        rig_finish(rig);
    }
}

TEST(a_hold_keeps_its_pages_and_no_slot_until_it_expires)
{
    struct rig *rig = started(MAX_PAGES);
    struct client *client = bring_to(rig, SOURCE_HELD);
    uint64_t expiry_ns = rig->now_ns + rig->policy.handoff_ms * NS_PER_MS;

    assert_true(client->ended);
    assert_int_equal(client->n_transferable, N_MOVED);
    assert_int_equal(sched_counts(rig->sched).n_running, 0);
    assert_int_equal(sched_wake_ns(rig->sched), expiry_ns);

    rig->now_ns = expiry_ns - 1;
    rig_step(rig, false);
    assert_int_equal(n_pinned(rig), N_MOVED / PAGE_TOKENS);

    rig->now_ns = expiry_ns;
    rig_step(rig, false);
    assert_int_equal(n_pinned(rig), 0);
    assert_int_equal(client->n_handoff_events[HANDOFF_EXPIRED], 1);
    rig_finish(rig);
}

TEST(a_destination_asks_only_for_what_it_lacks_and_computes_only_the_rest)
{
    struct rig *rig = started(MAX_PAGES);

    ask(rig, HANDOFF_NONE, 0, 9, 1);
    rig_run(rig);
    rig->n_rows = 0;

    struct client *client = bring_to(rig, DESTINATION_RESERVED);
    assert_int_equal(client->n_transferable, N_MOVED - 8);
    assert_int_equal(rig->n_announced, 2);

    peer_command(rig, ACTIVATE_DESTINATION, ID, UINT32_MAX);
    assert_int_equal(rig->n_announced, N_MOVED / PAGE_TOKENS);
    assert_int_equal(rig_step(rig, false), N_PROMPT - N_MOVED);
    assert_int_equal(rig->n_rows, N_PROMPT - N_MOVED);
    assert_int_equal(sched_stats(rig->sched)->n_received_tokens, N_MOVED - 8);
    rig_finish(rig);
}

TEST(a_destination_computes_what_a_cut_transfer_or_an_expiry_left_out)
{
    struct rig *rig = started(MAX_PAGES);

    bring_to(rig, DESTINATION_RESERVED);
    peer_command(rig, ACTIVATE_DESTINATION, ID, 1);
    assert_int_equal(rig_step(rig, false), N_PROMPT - PAGE_TOKENS);
    rig_finish(rig);

    rig = started(MAX_PAGES);
    bring_to(rig, DESTINATION_RESERVED);
    rig->now_ns = sched_wake_ns(rig->sched);
    assert_int_equal(rig_step(rig, false), N_PROMPT);
    assert_int_equal(peer_command(rig, ACTIVATE_DESTINATION, ID, UINT32_MAX), RESULT_NOOP);
    rig_finish(rig);
}

TEST(a_release_lets_waiting_destinations_reserve_in_their_order)
{
    struct rig *rig = started(SEQUENCE_PAGES);
    uint32_t other[CONTEXT] = {0};

    rig_submit_as(rig, HANDOFF_SOURCE, 3, other, 80, (struct params){.max_tokens = 1});
    while (peer_state(rig, 3) != SOURCE_HELD)
        rig_step(rig, false);

    ask(rig, HANDOFF_DESTINATION, 1, 60, 1);
    ask(rig, HANDOFF_DESTINATION, 2, 2, 1);
    rig_step(rig, false);
    assert_int_equal(peer_state(rig, 1), DESTINATION_PENDING);
    assert_int_equal(peer_state(rig, 2), DESTINATION_PENDING);

    peer_command(rig, RELEASE_SOURCE, 3, 0);
    rig_step(rig, false);
    assert_int_equal(peer_state(rig, 1), DESTINATION_RESERVED);
    assert_int_equal(peer_state(rig, 2), DESTINATION_RESERVED);
    rig_finish(rig);
}

TEST(a_hold_lasts_through_a_drain_until_its_deadline)
{
    struct rig *rig = started(MAX_PAGES);

    bring_to(rig, SOURCE_HELD);
    rig_drain(rig, NS_PER_MS);
    rig_step(rig, false);
    assert_int_equal(sched_counts(rig->sched).n_holds, 1);

    rig->now_ns += NS_PER_MS;
    assert_int_equal(sched_wake_ns(rig->sched), rig->now_ns);
    rig_step(rig, false);
    assert_int_equal(sched_counts(rig->sched).n_holds, 0);
    rig_finish(rig);
}

TEST(an_idle_sequence_gives_its_slot_to_a_destination_whose_pages_the_head_waits_for)
{
    struct rig *rig = rig_new();
    uint32_t prompt[CONTEXT] = {0};

    rig->n_pages = SEQUENCE_PAGES;
    rig->limits.max_sequences = 1;
    rig_start(rig);
    struct client *slow = ask(rig, HANDOFF_NONE, 0, 3, 5);
    ask(rig, HANDOFF_DESTINATION, ID, N_PROMPT, 5);
    rig_step(rig, false);

    rig_pause(rig, slow, true);
    peer_command(rig, ACTIVATE_DESTINATION, ID, UINT32_MAX);
    struct client *head = rig_submit(rig, prompt, CONTEXT - 1,
                                     (struct params){.max_tokens = 1, .priority = PRIORITY_HIGH});
    rig_run(rig);
    assert_int_equal(head->n_events[EVENT_SESSION_CLOSED], 1);
    rig_finish(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_command_applies_only_in_its_states),
        cmocka_unit_test(a_request_is_cancelled_only_while_it_is_known),
        cmocka_unit_test(the_creating_commands_refuse_a_live_id_a_full_queue_and_too_long_a_prompt),
        cmocka_unit_test(a_hold_keeps_its_pages_and_no_slot_until_it_expires),
        cmocka_unit_test(a_destination_asks_only_for_what_it_lacks_and_computes_only_the_rest),
        cmocka_unit_test(a_destination_computes_what_a_cut_transfer_or_an_expiry_left_out),
        cmocka_unit_test(a_release_lets_waiting_destinations_reserve_in_their_order),
        cmocka_unit_test(a_hold_lasts_through_a_drain_until_its_deadline),
        cmocka_unit_test(
            an_idle_sequence_gives_its_slot_to_a_destination_whose_pages_the_head_waits_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
