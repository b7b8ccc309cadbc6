/* ROUTE and EXPERTS against the reference. Scores are inputs or weights, which the backend and the
 * reference see alike, so that both choose the same experts. */
#include "reference.h"

#include <math.h>
#include <string.h>

static const struct workload few_rows = {
    .lengths = {1, 6, 4}, .n_wanted = {1, 0, 3}, .input_scale = 3};

/* Row i of a sequence gets row i of the table. */
static operand scores_from(struct sketch *s, const float *table, uint32_t n_rows, uint32_t width)
{
    const struct tenon_tensor *tensor = sketch_matrix(s, TENON_TYPE_F32, n_rows, width);

    memcpy(s->tensors[s->n_tensors - 1].bytes, table, n_rows * tensor->row_bytes);
    return sketch_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_POSITION, tensor, 1});
}

static void routes_hold_the_best_experts_and_their_weights(void)
{
    /* experts, chosen */
    static const uint32_t shapes[][2] = {{1, 1}, {2, 2}, {5, 1}, {33, 33}, {128, 8}, {515, 10}};

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = few_rows;
        operand scores = sketch_columns(sketch_input(s, shapes[i][0] + 3, i % 2), 1, shapes[i][0]);

        for (uint32_t over_chosen = 0; over_chosen < 2; over_chosen++)
            sketch_output(s, sketch_route(s, scores, shapes[i][1], over_chosen));

        w.input_scale = i == 3 ? 300 : 3;
        reference_check(s, &w, 2, trial_tolerance(1e-6));
    }
}

static void tied_experts_are_chosen_from_the_lowest_number_up(void)
{
    enum { N_ROWS = 6, N_EXPERTS = 200 };

    struct sketch *s = sketch_new(1);
    float *table = trial_alloc((size_t)N_ROWS * N_EXPERTS, sizeof(*table));

    for (uint32_t i = 0; i < N_ROWS * N_EXPERTS; i++)
        table[i] = (float)sketch_below(&s->random, 1 + i / N_EXPERTS * 12);

    sketch_output(s, sketch_route(s, scores_from(s, table, N_ROWS, N_EXPERTS), 9, false));
    reference_check(s, &(struct workload){.lengths = {N_ROWS}}, 1, trial_tolerance(1e-6));
}

static void a_score_of_nan_ranks_last_and_spoils_no_other_row(void)
{
    enum { N_ROWS = 6, N_EXPERTS = 6, N_CHOSEN = 3, WIDTH = 8 };

    static const float table[N_ROWS][N_EXPERTS] = {
        {NAN, NAN, NAN, NAN, NAN, NAN}, {NAN, -INFINITY, NAN, 3, NAN, NAN},
        {NAN, -NAN, 1, 2, NAN, 1},      {-INFINITY, -1, INFINITY, -INFINITY, INFINITY, NAN},
        {-1, -0.0F, 0, -0.0F, 0, -2},   {0, 5, 1, 4, 2, 3},
    };
    static const float chosen[N_ROWS][N_CHOSEN] = {
        {0, 1, 2}, {3, 1, 0}, {3, 2, 5}, {2, 4, 1}, {1, 2, 3}, {1, 3, 5},
    };
    struct sketch *s = sketch_new(1);
    struct workload w = {.lengths = {N_ROWS}, .n_wanted = {2}};
    operand route = sketch_route(s, scores_from(s, table[0], N_ROWS, N_EXPERTS), N_CHOSEN, false);
    struct sketch_experts experts = {N_EXPERTS, 8, WIDTH, .activation = TENON_ACT_SILU};

    sketch_output(s, sketch_pick(s, sketch_experts(s, sketch_input(s, WIDTH, 0), route, experts)));
    reference_check(s, &w, 1, trial_product_tolerance(1e-5));

    s->outputs[0] = sketch_act(s, sketch_columns(route, 0, N_CHOSEN), NULL, 0).value;
    rig_expect_same((struct outcome){(size_t)N_ROWS * N_CHOSEN, (float *)chosen[0]},
                    rig_run(s, &w, (struct manner){0}));
}

/* Where `down` is quantized, an inner activation may round the other way in the reference. */
static void check(struct sketch_experts experts, uint32_t x_width, uint32_t n_chosen,
                  const struct workload *w, uint32_t chunk_rows)
{
    struct sketch *s = sketch_new(experts.inner_width + experts.types[0]);
    enum tenon_rows rows = chunk_rows == 2 ? TENON_ROWS_WANTED : TENON_ROWS_ALL;
    uint32_t skipped = chunk_rows % 2 * 3;
    operand x = sketch_columns(sketch_input(s, skipped + x_width, rows), skipped, x_width);
    operand route =
        sketch_route(s, sketch_input(s, experts.n_experts, rows), n_chosen, skipped > 0);
    bool is_rounded = false;

    sketch_output(s, sketch_experts(s, x, route, experts));
    for (uint32_t i = 0; i < s->n_tensors; i++)
        is_rounded |= s->tensors[i].type->block_columns > 1;

    reference_check(s, w, chunk_rows, 4 * trial_product_tolerance(is_rounded ? 4e-3 : 4e-6));
}

static void experts_take_each_type(const struct sketch_type *type)
{
    uint32_t block = type->block_columns;
    struct sketch_experts experts = {
        5, block == 1 ? 27 : block, 21, {type->type, type->type, type->type}, TENON_ACT_SILU};

    check(experts, block == 256 ? 256 : block == 1 ? 45 : 96, 2, &few_rows, 1);
}

static void experts_take_any_widths_and_a_type_for_each_matrix(void)
{
    static const struct sketch_experts shapes[] = {
        {1, 1, 1, {TENON_TYPE_F32, TENON_TYPE_F32, TENON_TYPE_F32}, TENON_ACT_IDENTITY},
        {7, 50, 35, {TENON_TYPE_Q4_0, TENON_TYPE_Q8_0, TENON_TYPE_F16}, TENON_ACT_GELU_TANH},
        {3, 96, 17, {TENON_TYPE_BF16, TENON_TYPE_Q4_0, TENON_TYPE_Q8_0}, TENON_ACT_RELU},
        {4, 32, 64, {TENON_TYPE_Q8_0, TENON_TYPE_F32, TENON_TYPE_Q5_0}, TENON_ACT_SIGMOID},
    };

    for (uint32_t i = 0; i < COUNT_OF(shapes); i++)
        check(shapes[i], i == 0 ? 1 : 64, shapes[i].n_experts / 2 + 1, &few_rows, i + 1);
}

/* Backends sort rows by expert, and have other kernels for an expert with many. */
static void no_row_is_turned_away_from_a_crowded_expert(void)
{
    struct workload w = {.lengths = {170, 51}, .input_scale = 3};
    struct sketch_experts experts = {
        3, 32, 20, {TENON_TYPE_Q4_0, TENON_TYPE_Q4_0, TENON_TYPE_Q8_0}, TENON_ACT_SILU};

    check(experts, 32, 2, &w, 61);
    check((struct sketch_experts){40, 5, 6, .activation = TENON_ACT_SILU}, 7, 3, &w, 64);
    if (!trial.options->is_thorough)
        return;

    check(experts, 32, 3, &(struct workload){.lengths = {700, 400}, .input_scale = 3}, 601);
    experts.inner_width = 768;
    experts.width = 1000;
    check(experts, 1024, 2, &(struct workload){.lengths = {75, 1}, .input_scale = 3}, 73);
}

const struct trial_check trial_expert_checks[] = {
    {"routes hold the best experts and their weights",
     .run = routes_hold_the_best_experts_and_their_weights},
    {"tied experts are chosen from the lowest number up",
     .run = tied_experts_are_chosen_from_the_lowest_number_up},
    {"a score of nan ranks last among experts and spoils no other row",
     .run = a_score_of_nan_ranks_last_and_spoils_no_other_row},
    {"experts take each type", .run_with = experts_take_each_type},
    {"experts take any widths and a type for each matrix",
     .run = experts_take_any_widths_and_a_type_for_each_matrix},
    {"no row is turned away from a crowded expert",
     .run = no_row_is_turned_away_from_a_crowded_expert},
    {0},
};
