/* What windows and states cost, and when they are found again. Most tests run for each kind of
 * model, and the rig checks outputs, leaks and the budget in all of them. */
#include "../unit/random.h"
#include "../unit/unit.h"
#include "base/clock.h"
#include "peer.h"

enum { N_KINDS = 3, WINDOW = 9, SPAN = 2, N_HEADER = 2 /* the tokens that open an answer */ };

static const struct cache_groups kinds[N_KINDS] = {{0, true}, {WINDOW, false}, {WINDOW, true}};
static const struct cache_groups *const recurrent = &kinds[0];
static const struct cache_groups *const windowed = &kinds[1];

static struct rig *rig_for(const struct cache_groups *kind, uint32_t n_snapshots)
{
    struct rig *rig = rig_new();

    rig->device.groups = *kind;
    rig->n_snapshots = n_snapshots;
    return rig;
}

static struct rig *started(const struct cache_groups *kind, uint32_t n_snapshots)
{
    struct rig *rig = rig_for(kind, n_snapshots);

    rig_start(rig);
    return rig;
}

struct text {
    uint32_t tokens[CONTEXT];
    uint32_t len;
    uint32_t boundaries[CONTEXT];
    uint32_t n_boundaries;
};

static struct text followed_by(struct text text, uint64_t words, uint32_t n_tokens)
{
    while (n_tokens-- > 0)
        text.tokens[text.len++] = random_below(&words, N_VOCAB);
    return text;
}

static struct text raw(uint64_t words, uint32_t n_tokens)
{
    return followed_by((struct text){0}, words, n_tokens);
}

static struct text with_message(struct text text, uint64_t words, uint32_t n_tokens)
{
    text.boundaries[text.n_boundaries++] = text.len;
    return followed_by(text, words, n_tokens);
}

static struct text system_prompt(uint64_t words, uint32_t n_tokens)
{
    return with_message((struct text){0}, words, n_tokens);
}

static struct client *submit(struct rig *rig, struct text text, struct params params)
{
    assert_true(tokens_append(&rig->boundaries, text.boundaries, text.n_boundaries));
    params.ignore_eos = true;
    return rig_submit(rig, text.tokens, text.len, params);
}

static struct client *ask(struct rig *rig, struct text text, uint32_t max_tokens)
{
    return submit(rig, text, (struct params){.max_tokens = max_tokens});
}

static struct client *complete(struct rig *rig, struct text text, uint32_t max_tokens)
{
    struct client *client = ask(rig, text, max_tokens);

    rig_run(rig);
    return client;
}

/* Adds a question and its answer to the chat. Returns the tokens that were cached. */
static uint32_t take_turn(struct rig *rig, struct text *chat, uint32_t n_asked, uint32_t n_answered)
{
    *chat = with_message(with_message(*chat, 100 + rig->n_clients, n_asked), 1, N_HEADER);

    const struct client *client = complete(rig, *chat, n_answered);
    chat->len += n_answered;
    memcpy(chat->tokens, client->prompt, chat->len * sizeof *chat->tokens);
    return client->n_cached;
}

static uint32_t whole_pages(uint32_t n_tokens)
{
    return n_tokens / PAGE_TOKENS * PAGE_TOKENS;
}

/* Each finds all that was computed before, which is all but the last answer's last token. */
static void take_cached_turns(struct rig *rig, struct text *chat, int n_turns, uint32_t n_asked,
                              uint32_t n_answered)
{
    while (n_turns-- > 0) {
        uint32_t n_computed = chat->len - 1;

        assert_int_equal(take_turn(rig, chat, n_asked, n_answered), whole_pages(n_computed));
    }
}

static uint32_t n_held(const struct rig *rig, uint32_t group)
{
    struct sched_counts counts = sched_counts(rig->sched);

    return rig->pool_sizes[group] - counts.n_free[group] - counts.n_cached[group];
}

TEST(pages_are_freed_behind_the_window)
{
    struct rig *rig = started(windowed, 16);
    const struct client *client = ask(rig, raw(1, 30), 60);

    while (!client->ended) {
        rig_step(rig, false);
        assert_in_range(n_held(rig, 1), client->ended ? 0 : SPAN, SPAN + 1);
    }

    /* What is left is for the ends of the prompt and of the answer. */
    assert_int_equal(sched_counts(rig->sched).n_cached[0], 89 / PAGE_TOKENS);
    assert_int_equal(sched_counts(rig->sched).n_cached[1], 2 * SPAN);
    rig_finish(rig);
}

TEST(one_seat_serves_a_whole_context_and_the_others_wait_for_it)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = rig_for(kind, 0);

        rig->n_window_pages = SPAN + 1;
        rig->n_slots = 2;
        rig_start(rig);
        ask(rig, raw(1, 70), 26);
        ask(rig, raw(2, 70), 26);

        while (rig_step(rig, false) > 0)
            assert_true(sched_counts(rig->sched).n_running <= 1);
        assert_int_equal(rig->n_rows, 2 * 95);
        rig_finish(rig);
    }
}

TEST(later_turns_and_a_new_chat_are_cached_to_within_a_page)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = started(kind, 16);
        struct text chat = system_prompt(1, 30);
        struct text other = chat;

        assert_int_equal(take_turn(rig, &chat, 7, 11), 0);
        take_cached_turns(rig, &chat, 2, 7, 11);
        assert_int_equal(take_turn(rig, &other, 7, 11), whole_pages(30));
        rig_finish(rig);
    }
}

/* As when a template leaves the thinking out of earlier answers. */
TEST(a_turn_whose_last_answer_was_rewritten_is_cached_up_to_that)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = started(kind, 16);
        struct text chat = system_prompt(1, 21);

        take_turn(rig, &chat, 9, 11);
        for (int turn = 2; turn <= 3; turn++) {
            uint32_t n_unchanged = chat.len - 11 - N_HEADER;

            chat.len = n_unchanged;
            chat = followed_by(chat, 7, 9);
            assert_int_equal(take_turn(rig, &chat, 9, 11), whole_pages(n_unchanged));
        }
        rig_finish(rig);
    }
}

TEST(any_message_of_a_history_that_came_at_once_can_be_edited)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = started(kind, 16);
        struct text starts[8] = {system_prompt(1, 10)};

        for (int i = 1; i < 8; i++)
            starts[i] = with_message(starts[i - 1], i, 11);
        complete(rig, starts[7], 1);

        for (int i = 0; i < 7; i++)
            assert_int_equal(complete(rig, with_message(starts[i], 50, 5), 1)->n_cached,
                             whole_pages(starts[i].len));
        rig_finish(rig);
    }
}

TEST(a_long_chat_or_many_short_ones_do_not_evict_a_system_prompt)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        for (uint32_t n_snapshots = 2; n_snapshots <= 6; n_snapshots += 2) {
            struct rig *rig = started(kind, n_snapshots);
            struct text chat = system_prompt(1, 14);
            struct text other = chat;

            take_turn(rig, &chat, 3, 4);
            take_cached_turns(rig, &chat, 8, 3, 4);
            for (int i = 0; i < 8; i++)
                complete(rig, raw(200 + i, 14), 8);

            assert_int_equal(take_turn(rig, &other, 3, 4), whole_pages(14));
            rig_finish(rig);
        }
    }
}

TEST(a_long_chat_evicts_its_own_old_snapshots_before_those_of_another)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = started(kind, 7);
        struct text idle = system_prompt(1, 6);
        struct text busy = idle;

        take_turn(rig, &idle, 3, 7);
        for (int turn = 1; turn <= 10; turn++)
            take_turn(rig, &busy, 3, 4);

        assert_int_equal(take_turn(rig, &idle, 3, 4), whole_pages(17));
        rig_finish(rig);
    }
}

TEST(the_budget_is_used_and_no_more_and_with_none_nothing_is_found)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        for (uint32_t n_snapshots = 0; n_snapshots <= 5; n_snapshots += 5) {
            struct rig *rig = started(kind, n_snapshots);

            for (int i = 0; i < 8; i++)
                complete(rig, raw(i + 1, 14), 1);
            assert_int_equal(sched_counts(rig->sched).n_cached[1],
                             n_snapshots * (kind->window ? SPAN : 1));

            for (uint32_t age = 0; age < 8; age++)
                assert_int_equal(complete(rig, raw(8 - age, 14), 1)->n_cached,
                                 age < n_snapshots ? 12 : 0);
            rig_finish(rig);
        }
    }
}

TEST(a_prompt_that_is_repeated_or_continued_is_cached)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = started(kind, 16);
        struct text text = raw(1, 40);

        memcpy(text.tokens, complete(rig, text, 22)->prompt, sizeof text.tokens);
        assert_int_equal(complete(rig, text, 1)->n_cached, 36);
        text.len += 22;
        assert_int_equal(complete(rig, followed_by(text, 2, 9), 1)->n_cached, 60);
        rig_finish(rig);
    }
}

TEST(where_two_prompts_have_parted_a_third_finds_a_snapshot)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = started(kind, 16);

        for (uint64_t i = 0; i < 3; i++)
            assert_int_equal(complete(rig, followed_by(raw(1, 40), 2 + i, 30), 1)->n_cached,
                             i < 2 ? 0 : 40);
        rig_finish(rig);
    }
}

TEST(requests_that_arrive_together_compute_their_prefix_once)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        for (uint32_t n_own = 0; n_own <= 13; n_own += 13) {
            struct rig *rig = started(kind, 16);

            for (uint64_t i = 0; i < 8; i++)
                ask(rig, followed_by(raw(1, 77), 2 + i, n_own), 1);
            rig_run(rig);
            assert_int_equal(rig->n_rows, 76 + 8 * (1 + n_own));
            rig_finish(rig);
        }
    }
}

TEST(a_cancelled_prefill_goes_on_from_where_it_was)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = rig_for(kind, 16);

        rig->limits.max_rows = rig->limits.max_wanted_rows = 30;
        rig_start(rig);
        struct client *client = ask(rig, raw(1, 80), 1);

        assert_int_equal(rig_step(rig, false), 30);
        rig_cancel(rig, client);
        assert_int_equal(complete(rig, raw(1, 80), 1)->n_cached, 28);
        rig_finish(rig);
    }
}

TEST(a_step_writes_one_state_and_one_more_for_each_snapshot_within_it)
{
    struct rig *rig = started(recurrent, 16);

    ask(rig, with_message(with_message(system_prompt(1, 30), 2, 19), 3, N_HEADER), 40);
    rig_step(rig, false);
    assert_int_equal(rig->device.n_states_written, 3); /* after 28, 48 and 51 tokens */

    rig_run(rig);
    assert_int_equal(rig->device.n_states_written, 3 + 39);
    rig_finish(rig);
}

static uint64_t rows_for_beams(const struct cache_groups *kind)
{
    struct rig *rig = started(kind, 0);

    submit(rig, raw(1, 41), (struct params){.max_tokens = 20, .n_beams = 4, .length_penalty = 1});
    rig_run(rig);

    uint64_t n_rows = rig->n_rows;
    rig_finish(rig);
    return n_rows;
}

TEST(beams_compute_no_more_than_on_a_plain_model_even_with_no_budget)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++)
        assert_int_equal(rows_for_beams(kind), rows_for_beams(&(struct cache_groups){0}));
}

struct rollbacks {
    uint64_t count;
    uint64_t n_rows;     /* of the whole run */
    uint64_t n_restored; /* these two are events */
    uint64_t n_reset;
};

static struct rollbacks run_with_verdicts(const struct cache_groups *kind, uint32_t n_snapshots)
{
    struct rig *rig = started(kind, n_snapshots);
    struct rollbacks seen = {0};
    char needs[] = {'0' + TENON_NEEDS_VERDICTS, 0};

    for (uint64_t i = 0; i < MAX_CLIENTS; i++) {
        struct params params = {.max_tokens = 60};

        assert_true(pairs_set(&params.fields, "nudge", needs));
        const struct client *client = submit(rig, raw(i + 1, 30), params);

        rig_run(rig);
        seen.n_restored += client->n_events[EVENT_SESSION_RESTORED_FROM_CHECKPOINT];
        seen.n_reset += client->n_events[EVENT_SESSION_RESET];
    }

    seen.count = sched_stats(rig->sched)->n_rollbacks;
    seen.n_rows = rig->n_rows;
    rig_finish(rig);
    return seen;
}

TEST(a_rollback_goes_back_to_the_ring_or_else_computes_all_again)
{
    struct rollbacks plain = run_with_verdicts(&(struct cache_groups){0}, 0);

    assert_true(plain.count >= MAX_CLIENTS);
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rollbacks ring = run_with_verdicts(kind, 4);
        struct rollbacks none = run_with_verdicts(kind, 0);

        assert_in_range(ring.n_rows, plain.n_rows, plain.n_rows + ring.count * PAGE_TOKENS / 2);
        assert_int_equal(ring.n_restored, ring.count);
        assert_int_equal(ring.n_reset, 0);

        assert_true(none.n_rows > plain.n_rows + none.count * 10);
        assert_true(none.n_reset > 0);
        assert_int_equal(none.n_restored + none.n_reset, none.count);
    }
}

TEST(drafts_are_cut_to_the_free_slots_and_evict_no_snapshot)
{
    for (uint32_t n_free = 0; n_free <= 6; n_free += 2) {
        struct rig *rig = rig_for(recurrent, 1);
        uint32_t most_rows = 0;

        /* One is cached, and the stream has one to write and at times its anchor. */
        rig->n_slots = 2 + n_free;
        rig->plugins.right_percent = 100;
        rig_start(rig);
        complete(rig, raw(1, 6), 1);

        const struct client *client = ask(rig, raw(2, 1), 90);
        for (uint32_t n_rows; (n_rows = rig_step(rig, false)) > 0 && !client->ended;) {
            most_rows = n_rows > most_rows ? n_rows : most_rows;
            assert_int_equal(sched_counts(rig->sched).n_cached[1], 1);
        }
        assert_in_range(most_rows, n_free, n_free + 1);
        assert_int_equal(rig->n_rows, 6 + 90);
        rig_finish(rig);
    }
}

TEST(a_victim_that_is_swapped_computes_nothing_again)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        struct rig *rig = rig_for(kind, 0);

        rig->n_pages = SEQUENCE_PAGES;
        rig->device.swap_ns = 0;
        rig_start(rig);
        ask(rig, raw(1, 50), 10);
        rig_step(rig, false);

        submit(rig, raw(2, 90), (struct params){.max_tokens = 1, .priority = PRIORITY_HIGH});
        rig_run(rig);
        assert_int_equal(sched_stats(rig->sched)->n_swapped, 1);
        assert_int_equal(rig->n_rows, 59 + 90);
        rig_finish(rig);
    }
}

TEST(a_snapshot_comes_back_from_disk_once_whether_its_full_pages_went_there_or_not)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        for (uint32_t n_pages = SEQUENCE_PAGES; n_pages < 100; n_pages *= 4) {
            struct rig *rig = rig_for(kind, 1);
            uint32_t n_reads = 0;

            rig->n_pages = n_pages;
            rig->device.n_disk_places = MAX_STORED;
            rig_start(rig);
            complete(rig, raw(1, 13), 1);
            complete(rig, raw(2, 95), 1);

            for (int i = 0; i < 4; i++)
                ask(rig, raw(1, 13), 1);
            rig_run(rig);

            for (int i = 2; i < 6; i++) {
                assert_int_equal(rig->clients[i].n_cached, 12);
                n_reads += rig->clients[i].n_events[EVENT_SESSION_RESTORED_FROM_CHECKPOINT];
            }
            assert_int_equal(n_reads, 1);
            rig_finish(rig);
        }
    }
}

TEST(a_source_holds_its_tail_even_with_the_cache_off)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        for (uint32_t n_prompt = 37; n_prompt <= 40; n_prompt++) {
            struct rig *rig = rig_for(kind, 0);
            struct text text = raw(1, n_prompt);

            rig->policy.prefix_cache = false;
            rig_start(rig);
            const struct client *client = rig_submit_as(rig, HANDOFF_SOURCE, 1, text.tokens,
                                                        text.len, (struct params){.max_tokens = 1});

            while (rig_step(rig, false) > 0)
                continue;
            assert_int_equal(peer_state(rig, 1), SOURCE_HELD);
            assert_int_equal(client->n_transferable, 36);
            assert_int_equal(n_held(rig, 1), kind->window ? SPAN : 1);
            rig_finish(rig);
        }
    }
}

TEST(a_destination_uses_what_came_only_if_all_of_it_did)
{
    for (const struct cache_groups *kind = kinds; kind < kinds + N_KINDS; kind++) {
        for (uint32_t n_short = 0; n_short < 2; n_short++) {
            struct rig *rig = started(kind, 16);
            struct text text = raw(1, 38);
            const struct client *client = rig_submit_as(rig, HANDOFF_DESTINATION, 1, text.tokens,
                                                        text.len, (struct params){.max_tokens = 1});

            rig_step(rig, false);
            uint32_t n_listed = sched_view_handoff(rig->sched, (struct digest){1, 0}).list_len;
            peer_command(rig, ACTIVATE_DESTINATION, 1, n_listed - n_short);
            rig_run(rig);

            assert_int_equal(client->n_cached, n_short ? 0 : 36);
            assert_int_equal(rig->n_rows, n_short ? 38 : 2);
            rig_finish(rig);
        }
    }
}

static struct tail_pools size_pools(struct rig *rig, uint64_t room_bytes)
{
    static const uint64_t page_bytes[MAX_CACHE_GROUPS] = {1, 10, 100};
    struct tail_wish wish = {{WINDOW, true}, &rig->limits, page_bytes, PAGE_TOKENS, 8, 1300};

    return groups_size_pools(&wish, room_bytes);
}

TEST(pools_shrink_to_their_room_and_run_as_many_sequences_as_they_say)
{
    for (uint64_t room_bytes = 0; room_bytes <= 6000; room_bytes += 500) {
        struct rig *rig = rig_for(&kinds[2], 0);
        struct tail_pools least = size_pools(rig, 0);
        struct tail_pools pools = size_pools(rig, room_bytes);

        assert_int_equal(pools.n_bytes, 10 * pools.n_pages[1] + 100 * pools.n_pages[2]);
        assert_true(pools.n_bytes <= room_bytes || pools.n_bytes == least.n_bytes);
        assert_true(least.n_sequences == 1 && least.n_snapshots == 0);
        assert_true(room_bytes < 6000 || (pools.n_sequences == 16 && pools.n_snapshots == 10));

        rig->n_window_pages = pools.n_pages[1];
        rig->n_slots = pools.n_pages[2];
        rig->n_snapshots = pools.n_snapshots;
        rig_start(rig);
        for (uint64_t i = 0; i < 16; i++)
            ask(rig, raw(i + 1, 2), 30);

        rig_step(rig, false);
        assert_true(sched_counts(rig->sched).n_running >= pools.n_sequences);
        rig_finish(rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_are_freed_behind_the_window),
        cmocka_unit_test(one_seat_serves_a_whole_context_and_the_others_wait_for_it),
        cmocka_unit_test(later_turns_and_a_new_chat_are_cached_to_within_a_page),
        cmocka_unit_test(a_turn_whose_last_answer_was_rewritten_is_cached_up_to_that),
        cmocka_unit_test(any_message_of_a_history_that_came_at_once_can_be_edited),
        cmocka_unit_test(a_long_chat_or_many_short_ones_do_not_evict_a_system_prompt),
        cmocka_unit_test(a_long_chat_evicts_its_own_old_snapshots_before_those_of_another),
        cmocka_unit_test(the_budget_is_used_and_no_more_and_with_none_nothing_is_found),
        cmocka_unit_test(a_prompt_that_is_repeated_or_continued_is_cached),
        cmocka_unit_test(where_two_prompts_have_parted_a_third_finds_a_snapshot),
        cmocka_unit_test(requests_that_arrive_together_compute_their_prefix_once),
        cmocka_unit_test(a_cancelled_prefill_goes_on_from_where_it_was),
        cmocka_unit_test(a_step_writes_one_state_and_one_more_for_each_snapshot_within_it),
        cmocka_unit_test(beams_compute_no_more_than_on_a_plain_model_even_with_no_budget),
        cmocka_unit_test(a_rollback_goes_back_to_the_ring_or_else_computes_all_again),
        cmocka_unit_test(drafts_are_cut_to_the_free_slots_and_evict_no_snapshot),
        cmocka_unit_test(a_victim_that_is_swapped_computes_nothing_again),
        cmocka_unit_test(
            a_snapshot_comes_back_from_disk_once_whether_its_full_pages_went_there_or_not),
        cmocka_unit_test(a_source_holds_its_tail_even_with_the_cache_off),
        cmocka_unit_test(a_destination_uses_what_came_only_if_all_of_it_did),
        cmocka_unit_test(pools_shrink_to_their_room_and_run_as_many_sequences_as_they_say),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
