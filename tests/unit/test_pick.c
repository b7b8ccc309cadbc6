#include "base/array.h"
#include "base/error.h"
#include "random.h"
#include "sched/edit.h"
#include "sched/pick.h"
#include "sched/row.h"
#include "unit.h"

#include <math.h>

enum { N_VOCAB = 203, N_DRAWS = 20000 };

static bool draw(struct picker *picker, const float *logits, const struct sampling *sampling,
                 uint32_t position, uint32_t *id)
{
    struct tenon_pick pick = pick_describe(sampling, position);

    return pick_token(picker, logits, &pick, id);
}

/* In steps of a quarter, so that there are many ties. */
static void fill_row(float *logits, uint64_t seed)
{
    for (int i = 0; i < N_VOCAB; i++)
        logits[i] = (float)random_below(&seed, 48) / 4 - 9;
}

static void sort_ids(const float *logits, uint32_t *ids)
{
    for (uint32_t id = 0; id < N_VOCAB; id++) {
        uint32_t at = id;

        for (; at > 0 && logits[ids[at - 1]] < logits[id]; at--)
            ids[at] = ids[at - 1];
        ids[at] = id;
    }
}

/* The textbook way: sort, cut, and normalize. */
static void expected_shares(const float *logits, const struct sampling *sampling, double *shares)
{
    uint32_t ids[N_VOCAB];
    uint32_t n = sampling->top_k > 0 ? sampling->top_k : N_VOCAB;
    double total = 0;
    double kept = 0;

    sort_ids(logits, ids);
    memset(shares, 0, N_VOCAB * sizeof *shares);
    for (uint32_t i = 0; i < n; i++)
        total += exp((double)(logits[ids[i]] - logits[ids[0]]) / sampling->temperature);

    for (uint32_t i = 0; i < n && (i == 0 || kept < sampling->top_p * total); i++) {
        double weight = exp((double)(logits[ids[i]] - logits[ids[0]]) / sampling->temperature);

        if (weight < sampling->min_p)
            break;
        kept += shares[ids[i]] = weight;
    }
    for (int id = 0; id < N_VOCAB; id++)
        shares[id] /= kept;
}

TEST(draws_follow_the_textbook_distribution)
{
    static const struct sampling cases[] = {
        {.temperature = 1, .top_p = 1},
        {.temperature = 3, .top_p = 1, .top_k = 7},
        {.temperature = 0.7F, .top_p = 0.8F},
        {.temperature = 1, .top_p = 1, .min_p = 0.3F},
        {.temperature = 2, .top_p = 0.9F, .top_k = 50, .min_p = 0.05F},
        {.temperature = 1, .top_p = 0},
        {.temperature = 1e30F, .top_p = 1, .top_k = 3},
    };
    struct picker *picker = picker_new(N_VOCAB);
    float logits[N_VOCAB];
    double shares[N_VOCAB];

    for (size_t c = 0; c < COUNT(cases); c++) {
        uint32_t counts[N_VOCAB] = {0};
        uint32_t id;

        fill_row(logits, c);
        expected_shares(logits, &cases[c], shares);
        for (uint32_t position = 0; position < N_DRAWS; position++) {
            assert_true(draw(picker, logits, &cases[c], position, &id));
            counts[id]++;
        }

        for (id = 0; id < N_VOCAB; id++) {
            double mean = shares[id] * N_DRAWS;

            if (fabs(counts[id] - mean) > (mean > 0 ? 4.5 * sqrt(mean) + 2 : 0))
                fail_msg("case %zu drew token %u %u times, not %.1f", c, id, counts[id], mean);
        }
    }
    picker_free(picker);
}

TEST(seed_choice_and_position_each_change_the_draw)
{
    struct picker *picker = picker_new(N_VOCAB);
    float logits[N_VOCAB] = {0};
    uint32_t n_same[4] = {0};

    for (uint32_t i = 0; i < 200; i++) {
        uint32_t ids[5];

        for (uint32_t v = 0; v < 5; v++) {
            struct sampling sampling = {i + (v == 0), v == 1, 0, 1, 1, 0};

            assert_true(draw(picker, logits, &sampling, v == 2, &ids[v]));
        }
        for (int v = 0; v < 4; v++)
            n_same[v] += ids[v] == ids[4];
    }

    assert_true(n_same[0] < 8 && n_same[1] < 8 && n_same[2] < 8);
    assert_int_equal(n_same[3], 200);
    picker_free(picker);
}

TEST(greedy_takes_the_lowest_best_id_that_is_not_banned)
{
    struct picker *picker = picker_new(N_VOCAB);
    struct sampling greedy = {.top_p = 1};
    float logits[N_VOCAB];
    uint32_t ids[N_VOCAB];
    uint32_t id;

    fill_row(logits, 1);
    sort_ids(logits, ids);
    struct edit edit;
    assert_true(edit_init(&edit, N_VOCAB));
    edit_begin(&edit, logits);
    assert_ptr_equal(edit_result(&edit), logits);

    for (size_t n_banned = 0; n_banned < N_VOCAB; n_banned++) {
        assert_true(draw(picker, edit_result(&edit), &greedy, 0, &id));
        assert_int_equal(id, ids[n_banned]);
        edit_bias(&edit, id, -INFINITY);
    }
    assert_false(draw(picker, edit_result(&edit), &greedy, 0, &id));
    edit_clear(&edit);
    picker_free(picker);
}

TEST(a_nan_or_an_infinity_anywhere_fails_the_row)
{
    float logits[N_VOCAB];
    float max;

    for (int at = 0; at < N_VOCAB; at++) {
        fill_row(logits, 2);
        logits[at] = -INFINITY;
        assert_true(row_max(logits, N_VOCAB, &max));
        logits[at] = at % 2 ? NAN : INFINITY;
        assert_false(row_max(logits, N_VOCAB, &max));
    }
}

TEST(logprobs_are_the_log_softmax_with_the_best_first)
{
    struct picker *picker = picker_new(N_VOCAB);
    struct scored_token token = {.id = 77};
    float logits[N_VOCAB];
    uint32_t ids[N_VOCAB];
    double total = 0;

    fill_row(logits, 3);
    sort_ids(logits, ids);
    for (int id = 0; id < N_VOCAB; id++)
        total += exp((double)logits[id]);

    assert_true(pick_score(picker, logits, MAX_TOP_LOGPROBS, &token));
    assert_true(fabs(token.logprob - (logits[77] - log(total))) < 2e-6);
    assert_int_equal(token.n_top, MAX_TOP_LOGPROBS);
    for (int i = 0; i < MAX_TOP_LOGPROBS; i++) {
        assert_int_equal(token.top[i].id, ids[i]);
        assert_true(fabs(token.top[i].logprob - (logits[ids[i]] - log(total))) < 2e-6);
    }
    picker_free(picker);
}

TEST(our_exp_is_close_to_the_true_one)
{
    for (int i = 0; i < 79000; i++) {
        float x = (float)-i / 1000;
        float ours;

        row_exp(&x, 1, 0, 1, &ours);
        assert_true(fabs(ours / exp((double)x) - 1) <= (i == 0 ? 0 : 4e-7));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_textbook_distribution),
        cmocka_unit_test(seed_choice_and_position_each_change_the_draw),
        cmocka_unit_test(greedy_takes_the_lowest_best_id_that_is_not_banned),
        cmocka_unit_test(a_nan_or_an_infinity_anywhere_fails_the_row),
        cmocka_unit_test(logprobs_are_the_log_softmax_with_the_best_first),
        cmocka_unit_test(our_exp_is_close_to_the_true_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
