/* The lookup drafter, through its table, and its index against a plain search. */
#include "drafters/store.h"
#include "loader/host.h"
#include "random.h"
#include "unit.h"

#include <tenon/drafter.h>

enum { MAX_TOKENS = 4096, MAX_PROPOSED = 16 };

struct rig {
    struct host host;
    const struct tenon_drafter *drafter;
    struct tenon_strategy *strategy;

    struct tenon_state *state;
    uint32_t tokens[MAX_TOKENS];
    uint32_t n_tokens;
    uint32_t n_unchanged;
    uint32_t proposed[MAX_PROPOSED];
    float scores[MAX_PROPOSED];
};

static int rig_open(struct rig *rig, const struct setting *settings, struct tenon_error *err)
{
    host_init(&rig->host, "lookup", settings);
    rig->drafter = tenon_plugin_entry(&rig->host.abi, err)->extension(TENON_DRAFTER_ID);
    return rig->drafter->open(&rig->host.abi, NULL, &rig->strategy, err);
}

static void count_up(struct rig *rig, uint32_t first, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        rig->tokens[rig->n_tokens++] = first + i;
}

/* With a prompt that counts up. */
static void rig_begin(struct rig *rig, uint64_t scope, uint32_t first, uint32_t count)
{
    struct tenon_error err = ERROR_INIT;
    struct tenon_request request = {TENON_REQUEST_SIZE, count, rig->tokens, .scope = {1, scope}};

    rig->n_tokens = rig->n_unchanged = 0;
    count_up(rig, first, count);
    assert_ok(rig->drafter->begin(rig->strategy, &request, &rig->state, &err));
}

static void rig_end(struct rig *rig)
{
    rig->drafter->end(rig->state, rig->tokens, rig->n_tokens);
}

static uint32_t propose(struct rig *rig)
{
    struct tenon_error err = ERROR_INIT;
    struct tenon_draft draft = {
        .size = TENON_DRAFT_SIZE,
        .n_tokens = rig->n_tokens,
        .state = rig->state,
        .tokens = rig->tokens,
        .n_unchanged = rig->n_unchanged,
        .max_proposed = MAX_PROPOSED,
        .proposed = rig->proposed,
        .scores = rig->scores,
    };

    assert_ok(rig->drafter->propose(rig->strategy, &(struct tenon_draft *){&draft}, 1, &err));
    for (uint32_t i = 0; i < draft.n_proposed; i++)
        assert_true(rig->scores[i] > 0 && rig->scores[i] < 1);

    rig->n_unchanged = rig->n_tokens;
    return draft.n_proposed;
}

static int set_up(void **state)
{
    static const struct setting settings[] = {{"store_tokens", "512"}, {0}};
    struct tenon_error err = ERROR_INIT;

    *state = calloc(1, sizeof(struct rig));
    return *state ? rig_open(*state, settings, &err) : -1;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;

    rig->drafter->close(rig->strategy);
    free(rig);
    return 0;
}

static struct match search_plainly(struct text text)
{
    struct match best = {0};

    for (uint32_t next = text.len - 1; next > 0; next--) {
        uint32_t len = 0;

        while (len < next && len < NGRAMS_MAX_MATCH &&
               text.tokens[next - 1 - len] == text.tokens[text.len - 1 - len])
            len++;
        if (len >= 2 && len > best.len)
            best = (struct match){next, len};
    }
    return best;
}

TEST(the_index_finds_the_latest_longest_match_as_text_grows_and_is_cut)
{
    static uint32_t tokens[MAX_TOKENS];
    struct text text = {tokens, 0};
    struct ngrams index = {0};
    uint64_t seed = 1;
    uint32_t n_long = 0;

    while (text.len < 2000) {
        if (random_below(&seed, 20) == 0) {
            text.len -= random_below(&seed, text.len / 20 + 1);
            ngrams_truncate(&index, text.len);
        }

        bool copies = text.len > 0 && random_below(&seed, 4) == 0;
        uint32_t from = random_below(&seed, text.len);
        for (uint32_t n = 1 + random_below(&seed, 12); n > 0; n--)
            tokens[text.len++] = copies ? tokens[from++] : random_below(&seed, 30);
        assert_true(ngrams_extend(&index, text));

        struct match found = ngrams_find(&index, text, text);
        struct match expected = search_plainly(text);
        assert_int_equal(found.len, expected.len);
        assert_int_equal(found.next, expected.next);
        n_long += found.len >= 8;
    }
    assert_true(n_long > 10);
    ngrams_clear(&index);
}

TEST(proposals_grow_while_right_and_shrink_and_lose_heart_while_wrong)
{
    struct rig *rig = *state;

    rig_begin(rig, 1, 0, 1000);
    assert_int_equal(propose(rig), 0);

    count_up(rig, 10, 2);
    for (uint32_t length = 4; length <= MAX_PROPOSED; length *= 2) {
        assert_int_equal(propose(rig), length);
        count_up(rig, rig->tokens[rig->n_tokens - 1] + 1, length + 1);
        assert_memory_equal(rig->proposed, rig->tokens + rig->n_tokens - length - 1, length * 4);
    }

    float score = 1;
    for (uint32_t i = 1; i <= 6; i++) {
        count_up(rig, 100 * i, 2);
        uint32_t length = propose(rig);

        assert_true(i < 6 || length == 2);
        assert_true(rig->scores[0] < score);
        score = rig->scores[0];
    }
    rig_end(rig);
}

TEST(a_copy_goes_on_from_the_first_token_after_an_edit)
{
    struct rig *rig = *state;

    rig_begin(rig, 1, 0, 100);
    count_up(rig, 30, 1);
    count_up(rig, 10, 19);
    propose(rig);

    count_up(rig, 5000, 2);
    count_up(rig, 30, 1);
    assert_true(propose(rig) > 0);
    assert_int_equal(rig->proposed[0], 31);
    rig_end(rig);
}

TEST(a_copy_goes_on_at_once_after_one_token_was_replaced_but_not_after_two)
{
    struct rig *rig = *state;

    rig_begin(rig, 1, 0, 100);
    count_up(rig, 10, 20);
    propose(rig);

    count_up(rig, 5000, 1);
    assert_true(propose(rig) > 0);
    assert_int_equal(rig->proposed[0], 31);

    count_up(rig, 5001, 1);
    assert_int_equal(propose(rig), 0);
    rig_end(rig);
}

TEST(a_short_cycle_is_proposed_past_the_end_of_the_text)
{
    struct rig *rig = *state;

    rig_begin(rig, 1, 0, 3);
    for (int i = 0; i < 20; i++)
        count_up(rig, 0, 3);

    assert_int_equal(propose(rig), MAX_PROPOSED);
    for (uint32_t i = 0; i < MAX_PROPOSED; i++)
        assert_int_equal(rig->proposed[i], i % 3);
    rig_end(rig);
}

TEST(tokens_that_were_rolled_back_are_forgotten)
{
    struct rig *rig = *state;

    rig_begin(rig, 1, 0, 20);
    count_up(rig, 100, 20);
    propose(rig);

    rig->n_tokens = rig->n_unchanged = 20;
    count_up(rig, 200, 20);
    count_up(rig, 100, 5);
    assert_int_equal(propose(rig), 0);

    count_up(rig, 200, 5);
    assert_true(propose(rig) > 0);
    assert_int_equal(rig->proposed[0], 205);
    rig_end(rig);
}

static void answer(struct rig *rig, uint64_t scope, uint32_t prompt, uint32_t n_output)
{
    rig_begin(rig, scope, prompt, 8);
    count_up(rig, prompt + 5000, n_output);
    rig_end(rig);
}

static uint32_t recall(struct rig *rig, uint64_t scope, uint32_t prompt)
{
    rig_begin(rig, scope, prompt, 8);
    uint32_t n_proposed = propose(rig);

    assert_true(n_proposed == 0 || rig->proposed[0] == prompt + 5000);
    rig_end(rig);
    return n_proposed;
}

TEST(an_earlier_output_serves_only_its_own_scope_and_ends_where_it_ended)
{
    answer(*state, 1, 0, 3);
    answer(*state, 1, 100, 3);
    assert_int_equal(recall(*state, 1, 0), 3);
    assert_int_equal(recall(*state, 2, 0), 0);
}

TEST(the_store_drops_the_oldest_outputs_and_the_idlest_scopes)
{
    for (uint32_t i = 0; i < 40; i++)
        answer(*state, 1, 100 * i, 50);
    assert_int_equal(recall(*state, 1, 0), 0);
    assert_true(recall(*state, 1, 3900) > 0);

    for (uint64_t scope = 2; scope <= STORE_MAX_SCOPES + 1; scope++) {
        answer(*state, scope, 0, 3000);
        assert_true(recall(*state, 1, 3900) > 0);
    }
    assert_int_equal(recall(*state, 2, 0), 0);
    assert_true(recall(*state, 3, 0) > 0);
}

TEST(a_bad_setting_is_named_and_an_unknown_one_is_noticed)
{
    static struct rig rig;
    struct setting settings[] = {{"store_tokens", "lots"}, {"colour", "red"}, {0}};
    struct tenon_error err = ERROR_INIT;

    assert_fails(rig_open(&rig, settings, &err), TENON_EINVAL, "store_tokens is 'lots'");
    assert_string_equal(host_unread_setting(&rig.host), "colour");
}

TEST(a_host_that_speaks_only_a_later_abi_is_refused)
{
    struct tenon_host host = {.size = TENON_HOST_SIZE, .abi_min = 2, .abi_max = 3};
    struct tenon_error err = ERROR_INIT;

    assert_null(tenon_plugin_entry(&host, &err));
    assert_string_equal(err.message, "it speaks ABI 1, but the host speaks 2 to 3");
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_index_finds_the_latest_longest_match_as_text_grows_and_is_cut),
        WITH_RIG(proposals_grow_while_right_and_shrink_and_lose_heart_while_wrong),
        WITH_RIG(a_copy_goes_on_from_the_first_token_after_an_edit),
        WITH_RIG(a_copy_goes_on_at_once_after_one_token_was_replaced_but_not_after_two),
        WITH_RIG(a_short_cycle_is_proposed_past_the_end_of_the_text),
        WITH_RIG(tokens_that_were_rolled_back_are_forgotten),
        WITH_RIG(an_earlier_output_serves_only_its_own_scope_and_ends_where_it_ended),
        WITH_RIG(the_store_drops_the_oldest_outputs_and_the_idlest_scopes),
        cmocka_unit_test(a_bad_setting_is_named_and_an_unknown_one_is_noticed),
        cmocka_unit_test(a_host_that_speaks_only_a_later_abi_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
