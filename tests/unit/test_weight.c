/* Weights that are made of several runs of stored rows. */
#include "model_files.h"

#include "model/convert.h"
#include "model/safetensors.h"
#include "model/weight.h"

static struct tenon_error err = ERROR_INIT;
static struct stored_table table;
static struct safetensors *files;

static int open_tensors(void **state)
{
    write_models(state);
    return safetensors_open(paths.folder, &table, &files, &err);
}

static int close_tensors(void **state)
{
    stored_free(&table);
    safetensors_free(files);
    return remove_models(state);
}

enum { N_RUNS = 3, RUN_ROWS = 2, N_ROWS = N_RUNS * RUN_ROWS };

static const uint64_t FIRST_ROWS[N_RUNS] = {100, 6, 20};

/* The first and the last run are from one tensor, whose own rows are longer. */
static struct tenon_tensor *stack(enum tenon_type quantize_to, struct weight_progress *progress)
{
    const struct stored_tensor *fused = stored_find(&table, "h.0.mlp.c_fc.weight");
    const struct weight_run runs[N_RUNS] = {
        {fused, FIRST_ROWS[0]},
        {stored_find(&table, "wte.weight"), FIRST_ROWS[1]},
        {fused, FIRST_ROWS[2]},
    };
    struct weight_view view = {
        .runs = runs, .n_runs = N_RUNS, .n_rows = N_ROWS, .n_columns = WIDTH};

    view.type = weight_pick_type(&view, quantize_to);
    return weight_new(&view, progress);
}

static void expect_rows(float expected[N_ROWS][WIDTH])
{
    for (size_t row = 0; row < N_ROWS; row++) {
        uint64_t stored_row = FIRST_ROWS[row / RUN_ROWS] + row % RUN_ROWS;

        for (size_t i = 0; i < WIDTH; i++)
            expected[row][i] = (float)(stored_row * WIDTH + i + 1);
    }
}

TEST(any_read_of_stacked_runs_gives_their_rows)
{
    struct weight_progress progress = {0};
    struct tenon_tensor *weight = stack(TENON_TYPE_F32, &progress);
    float expected[N_ROWS][WIDTH];
    float rows[N_ROWS][WIDTH];

    expect_rows(expected);
    for (size_t first = 0; first < N_ROWS; first++) {
        for (size_t count = 1; first + count <= N_ROWS; count++) {
            assert_ok(weight->read(weight, first, count, rows, &err));
            assert_memory_equal(rows, expected[first], count * sizeof *rows);
        }
    }
    assert_int_equal(weight->read(weight, 1, N_ROWS, rows, &err), TENON_EINVAL);
    weight_free(weight);
}

TEST(stacked_runs_are_quantized_as_one_matrix_is)
{
    struct weight_progress progress = {0};
    struct tenon_tensor *weight = stack(TENON_TYPE_Q4_0, &progress);
    float values[N_ROWS][WIDTH];
    uint8_t expected[N_ROWS * 18];
    uint8_t rows[N_ROWS * 18];

    expect_rows(values);
    assert_true(convert(stored_type_by_id(TENON_TYPE_F32), values,
                        stored_type_by_id(TENON_TYPE_Q4_0), expected, (size_t)N_ROWS * WIDTH));
    assert_ok(weight->read(weight, 0, N_ROWS, rows, &err));
    assert_memory_equal(rows, expected, sizeof rows);
    assert_int_equal(progress.read_bytes, sizeof rows);
    assert_int_equal(progress.total_bytes, sizeof rows);
    weight_free(weight);
}

TEST(the_digest_of_stacked_runs_does_not_depend_on_the_reads)
{
    struct weight_progress at_once = {.digests = true};
    struct weight_progress by_row = {.digests = true};
    struct tenon_tensor *first = stack(TENON_TYPE_F32, &at_once);
    struct tenon_tensor *second = stack(TENON_TYPE_F32, &by_row);
    float row[WIDTH];

    assert_ok(weight_read_through(first, &err));
    for (size_t i = N_ROWS; i-- > 0;)
        assert_ok(second->read(second, i, 1, row, &err));

    assert_int_not_equal(at_once.digest_sums[0], 0);
    assert_int_equal(at_once.digest_sums[0], by_row.digest_sums[0]);
    assert_int_equal(at_once.digest_sums[1], by_row.digest_sums[1]);
    weight_free(first);
    weight_free(second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_read_of_stacked_runs_gives_their_rows),
        cmocka_unit_test(stacked_runs_are_quantized_as_one_matrix_is),
        cmocka_unit_test(the_digest_of_stacked_runs_does_not_depend_on_the_reads),
    };

    return cmocka_run_group_tests(tests, open_tensors, close_tensors);
}
