/* What the GPU backends' host code asks of the vendor's runtime, and makes of its failures. */
#include "../gpu/emulator/emulator.h"
#include "backend/host.h"
#include "unit.h"
#include "verify/backend/reference.h"

#include <tenon/picks.h>

#include <dlfcn.h>
#include <stdio.h>

static struct tenon_error err = {.size = TENON_ERROR_SIZE};
static struct conformance options = {.host = &test_host};
static const struct emu_counts *counts;
static struct sketch *s;

static void open_with(const char *words)
{
    setenv("TENON_EMULATE", words, 1);
    trial_open(0);
}

static int set_up(void **state)
{
    (void)state;
    options.plugin = host_enter(host_built(HOST_EMULATED), 1, 1, &err);
    counts = dlsym(dlopen(host_built(HOST_EMULATED), RTLD_NOW), "emu_counts");
    host_set("device", NULL);
    trial_begin(&options);
    s = sketch_transformer(&sketch_types[3]);
    open_with("");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    trial_release();
    assert_int_equal(counts->n_frees, counts->n_allocations);
    return 0;
}

TEST(the_device_setting_picks_the_card)
{
    static const char *const not_numbers[] = {"", "-1", "first", "1x", "99999999999999999999"};
    struct tenon_device *device;

    assert_non_null(strstr(trial.info->description, "GPU 0"));
    host_set("device", "1");
    open_with("");
    assert_non_null(strstr(trial.info->description, "GPU 1"));

    host_set("device", "2");
    assert_fails(trial.backend->open(&test_host, &device, &err), TENON_EUNAVAILABLE, "0 to 1");

    for (size_t i = 0; i < COUNT_OF(not_numbers); i++) {
        host_set("device", not_numbers[i]);
        assert_fails(trial.backend->open(&test_host, &device, &err), TENON_EINVAL, "device is");
    }
}

TEST(submitting_allocates_nothing_and_waits_for_nothing)
{
    struct tenon_instance *instance = trial_load(&s->program, rig_limits(80));
    struct emu_counts before = *counts;

    assert_ok(trial.backend->submit(instance, &rig_solo(s, 0, 70, 0)->batch, &err));
    assert_ok(trial.backend->submit(instance, &rig_solo(s, 70, 1, 0)->batch, &err));
    assert_fails(trial.backend->submit(instance, &rig_solo(s, 71, 1, 0)->batch, &err), TENON_EBUSY,
                 "not been waited for");
    assert_int_equal(counts->n_waits, before.n_waits);

    rig_wait(instance);
    rig_wait(instance);
    assert_int_equal(counts->n_waits, before.n_waits + 2);
    assert_int_equal(counts->n_allocations, before.n_allocations);
}

/* A graph has blocks for the most rows of its bucket, and those with none must change nothing. */
static void expect_one_launch_in_each_bucket(void)
{
    static const uint32_t sizes[] = {1, 2, 8, 9, 64, 65};
    struct tenon_instance *instance = trial_load(&s->program, rig_limits(256));
    struct outcome first_row = rig_step(instance, rig_solo(s, 0, 1, 0), SKETCH_LOGITS);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct solo *solo = rig_solo(s, 0, sizes[i], 0);
        uint64_t before = counts->n_launches;

        solo->sequence.n_wanted = sizes[i];
        rig_expect_same(first_row, rig_step(instance, solo, SKETCH_LOGITS));
        assert_int_equal(counts->n_launches, before + 1);
    }
}

TEST(a_decode_step_of_any_bucket_is_one_launch)
{
    expect_one_launch_in_each_bucket();
}

/* The buckets also give the experts each of the products' three kernels. */
TEST(so_is_a_step_with_experts_and_a_recurrent_layer)
{
    s = sketch_hybrid(TENON_TYPE_Q4_0, false);
    expect_one_launch_in_each_bucket();
}

/* As in running ahead: the second batch reads a slot that the first has yet to write. */
TEST(a_batch_goes_on_from_the_state_of_one_in_flight)
{
    s = sketch_hybrid(TENON_TYPE_F16, false);

    struct tenon_instance *instance = trial_load(&s->program, rig_limits(8));
    struct outcome expected = rig_step(instance, rig_solo(s, 0, 3, 0), SKETCH_LOGITS);
    struct solo *first = rig_solo(s, 0, 2, 0);
    struct solo *second = rig_solo(s, 2, 1, 0);
    struct emu_counts before = *counts;

    first->sequence.write_slots = (const uint32_t[]){0, 1};
    second->sequence.read_slot = 1;
    second->sequence.write_slots = (const uint32_t[]){1};
    assert_ok(rig_submit(instance, first));
    assert_ok(rig_submit(instance, second));
    assert_int_equal(counts->n_waits, before.n_waits);
    assert_int_equal(counts->n_allocations, before.n_allocations);

    rig_wait(instance);
    assert_memory_equal(rig_wait(instance)->outputs[0], expected.values,
                        SKETCH_LOGITS * sizeof(float));
}

static struct sketch *delta_rule_of(uint32_t key_width)
{
    struct sketch *rule = sketch_new(key_width);
    operand k = sketch_input(rule, key_width, TENON_ROWS_ALL);
    operand small = sketch_input(rule, 1, TENON_ROWS_ALL);
    struct tenon_delta_rule op = {
        .n_key_heads = 1, .n_value_heads = 1, .key_width = key_width, .value_width = 1, .scale = 1};

    sketch_output(rule, sketch_delta_rule(rule, (operand[]){k, k, small, small, small}, op));
    return rule;
}

TEST(the_delta_rule_takes_keys_as_wide_as_its_registers_and_refuses_wider)
{
    struct tenon_memory memory = {.size = TENON_MEMORY_SIZE};

    reference_check(delta_rule_of(256), &(struct workload){.lengths = {3}}, 1, 1e-5);
    assert_fails(trial.backend->measure(trial.device, &delta_rule_of(257)->program, rig_limits(8),
                                        &memory, &err),
                 TENON_ELIMIT, "key_width is 257");
}

TEST(a_row_of_logits_crosses_the_bus_only_when_it_is_asked_for)
{
    enum { WIDTH = 2000 };

    struct tenon_pick pick = {TENON_PICK_SIZE, TENON_PICK_DRAW | TENON_PICK_SCORE, .n_top = 20};
    const struct tenon_pick *picks[] = {&pick};
    const float *logits = trial_alloc(WIDTH, sizeof(float));
    uint64_t n_bytes[2];

    s = sketch_new(1);
    sketch_output(s, sketch_input(s, WIDTH, TENON_ROWS_WANTED));

    struct tenon_instance *instance = trial_load(&s->program, rig_limits(1));
    struct solo *solo = rig_solo(s, 0, 1, 0);

    solo->batch.inputs = &logits;
    solo->batch.picks = picks;
    for (size_t i = 0; i < 2; i++, pick.work |= TENON_PICK_ROW) {
        uint64_t before = counts->bytes_to_host;

        assert_ok(trial.backend->submit(instance, &solo->batch, &err));
        rig_wait(instance);
        n_bytes[i] = counts->bytes_to_host - before;
    }

    assert_in_range(n_bytes[0], 1, 256);
    assert_int_equal(n_bytes[1], n_bytes[0] + WIDTH * sizeof(float));
}

TEST(weights_take_about_their_stored_size)
{
    for (size_t i = 0; i < COUNT_OF(sketch_types); i++) {
        struct tenon_memory memory = {.size = TENON_MEMORY_SIZE};

        s = sketch_new(i);

        const struct tenon_tensor *table = sketch_matrix(s, sketch_types[i].type, 64, 512);
        operand x = sketch_embed(s, (struct tenon_embed){.table = table, .scale = 1});

        sketch_output(s, sketch_linear(s, x, table, false));
        assert_ok(trial.backend->measure(trial.device, &s->program, rig_limits(8), &memory, &err));
        assert_in_range(memory.weight_bytes, 64 * table->row_bytes, 66 * table->row_bytes);
    }
}

TEST(each_failed_allocation_is_out_of_memory_and_leaks_nothing)
{
    struct tenon_instance *instance = NULL;
    unsigned nth = 1;

    for (;; nth++) {
        char words[32];

        snprintf(words, sizeof(words), "deny=%u", nth);
        open_with(words);

        int status = trial.backend->load(trial.device, &s->program, rig_limits(8), &instance, &err);
        if (status == TENON_OK)
            break;

        assert_fails(status, TENON_ENOMEM, "MiB for");
        assert_int_equal(counts->n_frees, counts->n_allocations);
    }

    trial.backend->unload(instance);
    assert_true(nth > 8);
}

TEST(a_pool_past_the_cards_memory_is_refused_and_the_card_still_works)
{
    struct tenon_limits *limits = rig_limits(8);
    struct tenon_instance *instance;

    limits->n_pages = (const uint32_t[]){UINT32_MAX, 1};
    assert_fails(trial.backend->load(trial.device, &s->program, limits, &instance, &err),
                 TENON_ENOMEM, "the KV cache");
    rig_step(trial_load(&s->program, rig_limits(8)), rig_solo(s, 0, 3, 0), SKETCH_LOGITS);
}

TEST(a_lost_device_fails_every_later_call_as_such)
{
    const struct tenon_batch *batch = &rig_solo(s, 0, 3, 0)->batch;
    const struct tenon_result *result;

    open_with("lose=1");

    struct tenon_instance *instance = trial_load(&s->program, rig_limits(8));

    assert_ok(trial.backend->submit(instance, batch, &err));
    assert_fails(trial.backend->wait(instance, &result, &err), TENON_EDEVICE, "was lost");
    assert_fails(trial.backend->submit(instance, batch, &err), TENON_EDEVICE, "was lost");
    assert_fails(trial.backend->copy_page(instance, 0, 0, 1, &err), TENON_EDEVICE, "was lost");
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_device_setting_picks_the_card),
        CASE(submitting_allocates_nothing_and_waits_for_nothing),
        CASE(a_decode_step_of_any_bucket_is_one_launch),
        CASE(so_is_a_step_with_experts_and_a_recurrent_layer),
        CASE(a_batch_goes_on_from_the_state_of_one_in_flight),
        CASE(the_delta_rule_takes_keys_as_wide_as_its_registers_and_refuses_wider),
        CASE(a_row_of_logits_crosses_the_bus_only_when_it_is_asked_for),
        CASE(weights_take_about_their_stored_size),
        CASE(each_failed_allocation_is_out_of_memory_and_leaks_nothing),
        CASE(a_pool_past_the_cards_memory_is_refused_and_the_card_still_works),
        CASE(a_lost_device_fails_every_later_call_as_such),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
