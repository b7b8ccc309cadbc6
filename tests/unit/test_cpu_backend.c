/* The backend's side of the ABI: settings, memory, pages and refusals. */
#include "backend/host.h"
#include "unit.h"
#include "verify/backend/sketch.h"

#include <dlfcn.h>
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#define N_PAGES 8
#define N_LOGITS 77

/* A small model, with a valid batch of 20 rows. Tests spoil one thing at a time. */
static const struct tenon_backend *backend;
static struct tenon_device *device;
static struct tenon_instance *instance;
static struct tenon_error err = {.size = TENON_ERROR_SIZE};
static struct sketch *s;
static struct tenon_limits limits;
static struct tenon_memory memory;
static struct tenon_sequence sequence;
static struct tenon_batch batch;
static uint64_t page_bytes[SKETCH_GROUPS];
static uint32_t n_pages[SKETCH_GROUPS];
static uint32_t pages[4];
static uint32_t tokens[32];

static int open_with(const char *threads, const char *kernels, struct tenon_device **out)
{
    host_set("threads", threads);
    setenv("TENON_CPU_KERNELS", kernels ? kernels : "", 1);
    return backend->open(&test_host, out, &err);
}

static int set_up(void **state)
{
    static const uint32_t *const tables[] = {pages, pages, NULL};
    static const struct tenon_sequence *const sequences[] = {&sequence, &sequence, &sequence};

    (void)state;
    for (uint32_t i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = 2 * i;
    for (uint32_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = i;

    n_pages[0] = n_pages[1] = n_pages[2] = N_PAGES;
    limits = (struct tenon_limits){TENON_LIMITS_SIZE, 32, 4, 2, 64, .n_pages = n_pages};
    memory = (struct tenon_memory){TENON_MEMORY_SIZE, .page_bytes = page_bytes};
    sequence = (struct tenon_sequence){TENON_SEQUENCE_SIZE, 20, 1, 0, .pages = tables};
    batch = (struct tenon_batch){.size = TENON_BATCH_SIZE,
                                 .n_rows = 20,
                                 .n_sequences = 1,
                                 .tokens = tokens,
                                 .sequences = sequences};

    backend = host_enter(host_built(HOST_CPU), 1, 1, &err)->extension(TENON_BACKEND_ID);
    instance = NULL;
    s = sketch_transformer(&sketch_types[3]);
    return open_with("2", NULL, &device);
}

static int tear_down(void **state)
{
    (void)state;
    backend->unload(instance);
    backend->close(device);
    trial_release();
    return 0;
}

static int measure(void)
{
    return backend->measure(device, &s->program, &limits, &memory, &err);
}

static int load(void)
{
    return backend->load(device, &s->program, &limits, &instance, &err);
}

static int submit(void)
{
    return backend->submit(instance, &batch, &err);
}

static void run(uint32_t position, uint32_t n_rows, float logits[N_LOGITS])
{
    const struct tenon_result *result;

    sequence.position = position;
    sequence.n_rows = batch.n_rows = n_rows;
    assert_ok(submit());
    assert_ok(backend->wait(instance, &result, &err));
    memcpy(logits, result->outputs[0], N_LOGITS * sizeof(float));
}

static struct sketch_op *first_op(enum tenon_op_kind kind)
{
    struct sketch_op *op = s->ops;

    while (op->abi.kind != kind)
        op++;
    return op;
}

/* Sets a field, expects the call to fail, and puts the field back. */
#define assert_spoils(call, field, value, status, words)                                           \
    do {                                                                                           \
        __typeof__(field) good = (field);                                                          \
        (field) = (value);                                                                         \
        assert_fails(call, status, words);                                                         \
        (field) = good;                                                                            \
    } while (0)

#define assert_bad_program(field, value, status, words)                                            \
    do {                                                                                           \
        assert_spoils(measure(), field, value, status, words);                                     \
        assert_spoils(load(), field, value, status, words);                                        \
    } while (0)

TEST(it_names_itself_and_refuses_a_host_of_another_abi)
{
    const struct tenon_plugin *plugin = host_enter(host_built(HOST_CPU), 1, 3, &err);

    assert_string_equal(plugin->name, "cpu");
    assert_int_equal(plugin->abi, 1);
    assert_string_equal(plugin->features[0], TENON_BACKEND_ID);
    assert_non_null(plugin->extension("tenon.lora/1"));

    assert_null(host_enter(host_built(HOST_CPU), 2, 3, &err));
    assert_non_null(strstr(err.message, "2 to 3"));
}

TEST(bad_settings_are_refused_by_name)
{
    static const char *const threads[] = {"", "0", "-1", "two", "2x", "99999999999999999999"};
    struct tenon_device *other;

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_fails(open_with(threads[i], NULL, &other), TENON_EINVAL, "threads is");
    assert_fails(open_with("1", "abacus", &other), TENON_EINVAL, "TENON_CPU_KERNELS");
}

TEST(threads_default_to_the_affinity_mask)
{
    struct tenon_device *other;
    cpu_set_t allowed;
    cpu_set_t one;

    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    assert_ok(open_with(NULL, "portable", &other));
    assert_int_equal(sched_setaffinity(0, sizeof(allowed), &allowed), 0);

    const struct tenon_device_info *info = backend->describe(other);
    assert_string_equal(info->description, "CPU, portable kernels, 1 thread");
    assert_string_equal(info->numerics_id, backend->describe(device)->numerics_id);
    assert_true(info->free_bytes > 0);
    backend->close(other);
}

TEST(a_tied_table_is_stored_once_at_about_its_size)
{
    for (size_t i = 0; i < COUNT_OF(sketch_types); i++) {
        s = sketch_new(i);

        const struct tenon_tensor *table = sketch_matrix(s, sketch_types[i].type, 64, 512);
        operand x = sketch_embed(s, (struct tenon_embed){.table = table, .scale = 1});

        sketch_output(s, sketch_linear(s, x, table, false));
        assert_ok(measure());

        /* Scales of 6 bits take a byte each, which counts for most in Q3_K. */
        size_t most_rows = table->type == TENON_TYPE_Q3_K ? 67 : 66;

        assert_in_range(memory.weight_bytes, 64 * table->row_bytes, most_rows * table->row_bytes);
    }
}

TEST(values_take_turns_in_scratch)
{
    s = sketch_new(1);

    operand x = sketch_input(s, 1 << 16, TENON_ROWS_ALL);
    for (int i = 0; i < 100; i++)
        x = sketch_act(s, x, NULL, TENON_ACT_RELU);
    sketch_output(s, x);

    assert_ok(measure());
    assert_in_range(memory.scratch_bytes, 2 * limits.max_rows << 18, 3 * limits.max_rows << 18);
}

static size_t resident_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");

    assert_non_null(file);
    assert_non_null(fgets(line, sizeof(line), file));
    fclose(file);
    return strtoull(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

TEST(memory_is_touched_only_as_it_is_used)
{
    size_t before = resident_bytes();
    float logits[N_LOGITS];

    s = sketch_hybrid(TENON_TYPE_Q8_0, true);
    sequence.write_slots = (const uint32_t[20]){[19] = 1 << 17};
    limits.max_context = 131072;
    limits.max_rows = limits.max_wanted_rows = 65536;
    n_pages[0] = n_pages[1] = n_pages[2] = 1 << 19;

    assert_ok(measure());
    assert_true(n_pages[0] * page_bytes[0] > 400 << 20 && memory.scratch_bytes > 64 << 20);
    assert_true(n_pages[2] * page_bytes[2] > 400 << 20);
    assert_ok(load());
    run(0, 20, logits);
    assert_true(resident_bytes() < before + (48 << 20));
}

TEST(pages_that_do_not_exist_are_refused)
{
    float bytes[1];

    assert_ok(load());
    assert_fails(backend->copy_page(instance, 0, 0, N_PAGES, &err), TENON_EINVAL, "no page 8");
    assert_fails(backend->copy_page(instance, 0, N_PAGES, 0, &err), TENON_EINVAL, "no page 8");
    assert_fails(backend->export_page(instance, 2, 0, bytes, &err), TENON_EINVAL,
                 "no cache group 2");
    assert_fails(backend->import_page(instance, 1, 9, bytes, &err), TENON_EINVAL, "no page 9");
}

TEST(what_it_does_not_do_is_refused_by_name)
{
    int no = TENON_EUNSUPPORTED;

    assert_bad_program(s->groups[1].kind, 3, no, "cache kind 3");
    assert_bad_program(limits.kv_type, 2, no, "KV type 2");
    assert_bad_program(s->ops[3].abi.kind, 14, no, "op kind 14");
    assert_bad_program(s->ops[3].abi.kind, 0, no, "op kind 0");
    assert_bad_program(s->ops[3].abi.reserved, 1, no, "reserved");
    assert_bad_program(s->values[0].rows, 2, no, "kind of rows 2");
    assert_bad_program(s->tensors[0].abi.type, 16, no,
                       "tensor random: this backend does not know weight type 16");
    assert_bad_program(first_op(TENON_OP_EMBED)->embed.index, 2, no, "index 2");
    assert_bad_program(first_op(TENON_OP_NORM)->norm.kind, 3, no, "norm kind 3");
    assert_bad_program(first_op(TENON_OP_ROPE)->rope.pairing, 2, no, "pairing 2");
    assert_bad_program(first_op(TENON_OP_ACT)->act.activation, 5, no, "activation 5");
    assert_bad_program(first_op(TENON_OP_ATTEND)->attend.bidirectional, 2, no, "bidirectional");
    assert_bad_program(first_op(TENON_OP_PICK)->abi.attributes, &limits, no, "no attributes");
}

TEST(a_longer_struct_is_taken_only_if_its_new_fields_are_zero)
{
    struct {
        struct tenon_add add;
        uint32_t newer;
    } grown = {{sizeof(grown), 1}, 0};

    first_op(TENON_OP_ADD)->abi.attributes = &grown;
    assert_ok(measure());
    assert_bad_program(grown.newer, 1, TENON_EUNSUPPORTED, "tenon_add sets fields");
    assert_bad_program(grown.add.size, 4, TENON_EINVAL, "tenon_add has size 4");
}

TEST(malformed_programs_are_refused_with_the_cause)
{
    struct sketch_op *linear = first_op(TENON_OP_LINEAR);
    struct sketch_op *attend = first_op(TENON_OP_ATTEND);
    int bad = TENON_EINVAL;

    assert_bad_program(s->program.ops, NULL, bad, "n_ops");
    assert_bad_program(s->op_list[2], NULL, bad, "tenon_op is missing");
    assert_bad_program(s->outputs[0], 1000, bad, "never assigned");
    assert_bad_program(s->values[1].width, 0, bad, "width is 0");
    assert_bad_program(s->values[1].rows, TENON_ROWS_WANTED, bad, "wrong rows");
    assert_bad_program(linear->abi.output, 0, bad, "op 2 (LINEAR, layer 0): value 0 is assigned");
    assert_bad_program(linear->abi.output, 1000, bad, "no value 1000");
    assert_bad_program(linear->abi.n_inputs, 0, bad, "n_inputs");
    assert_bad_program(linear->abi.attributes, NULL, bad, "tenon_linear is missing");
    assert_bad_program(linear->operands[0].value, 9, bad, "read before it is assigned");
    assert_bad_program(linear->operands[0].first_column, UINT32_MAX, bad, "no 96 columns");
    assert_bad_program(linear->operands[0].width, 64, bad, "n_columns is 96, but must be 64");
    assert_bad_program(linear->linear.weight, NULL, bad, "tenon_tensor is missing");
    assert_bad_program(linear->linear.bias, &s->tensors[1].abi, bad, "must be 24");
    assert_bad_program(s->tensors[0].abi.type, TENON_TYPE_Q4_K, bad, "not a multiple");
    assert_bad_program(s->tensors[0].abi.row_bytes, 96, bad, "row_bytes");
    assert_bad_program(s->tensors[0].abi.n_rows, 1ULL << 40, TENON_ELIMIT, "n_rows");
    assert_bad_program(first_op(TENON_OP_NORM)->norm.group_width, 0, bad, "group_width");
    assert_bad_program(first_op(TENON_OP_ROPE)->rope.rotated_width, 7, bad, "rotated_width");
    assert_bad_program(first_op(TENON_OP_ROPE)->frequencies[1], 1e38F, bad, "frequency");
    assert_bad_program(attend->attend.n_kv_heads, 3, bad, "n_kv_heads");
    assert_bad_program(attend->attend.n_heads, 0, bad, "q's width");
    assert_bad_program(attend->attend.cache_group, 2, bad, "no cache group 2");
    assert_bad_program(attend->attend.window, 0, bad, "keeps only 37");
    assert_bad_program(limits.max_rows, 0, bad, "max_rows");
    assert_spoils(load(), limits.n_pages, NULL, bad, "n_pages");
}

TEST(malformed_experts_and_recurrent_layers_are_refused_with_the_cause)
{
    s = sketch_hybrid(TENON_TYPE_Q8_0, true);

    struct sketch_op *route = first_op(TENON_OP_ROUTE);
    struct sketch_op *experts = first_op(TENON_OP_EXPERTS);
    struct sketch_op *conv = first_op(TENON_OP_CONV1D);
    struct sketch_op *delta = first_op(TENON_OP_DELTA_RULE);
    struct tenon_tensor *taps = (struct tenon_tensor *)conv->conv1d.weight;
    int bad = TENON_EINVAL;

    assert_bad_program(route->route.n_chosen, 0, bad, "n_chosen is 0");
    assert_bad_program(route->route.n_chosen, 7, TENON_ELIMIT, "from 1 to 6");
    assert_bad_program(route->route.n_chosen, 2, bad, "width is 6, but must be 4");
    assert_bad_program(experts->operands[1], route->operands[0], bad, "output of a ROUTE");
    assert_bad_program(experts->operands[1].width, 4, bad, "whole output");
    assert_bad_program(experts->experts.n_experts, 0, bad, "n_experts is 0, but must be 6");
    assert_bad_program(experts->experts.up, NULL, bad, "tenon_tensor is missing");
    assert_bad_program(experts->experts.gate, &s->tensors[0].abi, bad, "not a multiple");
    assert_bad_program(experts->experts.up, &s->tensors[0].abi, bad, "up's n_rows");
    assert_bad_program(experts->experts.down, experts->experts.up, bad, "must be 32");
    assert_bad_program(s->values[experts->abi.output].width, 65, bad, "down's n_rows");

    assert_bad_program(conv->conv1d.cache_group, 0, bad, "group 0 is not recurrent");
    assert_bad_program(conv->conv1d.cache_group, 3, bad, "no cache group 3");
    assert_bad_program(conv->conv1d.weight, NULL, bad, "tenon_tensor is missing");
    assert_bad_program(taps->n_columns, 17, TENON_ELIMIT, "taps is 17");
    assert_bad_program(taps->type, TENON_TYPE_F16, bad, "weight's type");
    assert_bad_program(taps->n_rows, 95, bad, "weight's n_rows");
    assert_bad_program(delta->delta_rule.cache_group, 1, bad, "group 1 is not recurrent");
    assert_bad_program(delta->delta_rule.rates, NULL, bad, "lacks its rates");
    assert_bad_program(delta->delta_rule.n_key_heads, 0, bad, "n_key_heads");
    assert_bad_program(delta->delta_rule.n_key_heads, 4, bad, "q's width");
    assert_bad_program(delta->delta_rule.value_width, 8, bad, "v's width");
    assert_bad_program(delta->operands[4].width, 3, bad, "b's width");
    assert_bad_program(first_op(TENON_OP_ATTEND)->attend.cache_group, 2, bad, "has no pages");

    s = sketch_new(1);
    sketch_output(s, sketch_conv1d(s, sketch_input(s, 8, TENON_ROWS_WANTED), 4, 0));
    assert_fails(measure(), bad, "wrong rows");
}

TEST(batches_whose_slots_clash_are_refused_and_the_next_one_runs)
{
    uint32_t writes[2][10] = {{[3] = 1, [9] = 2}, {[9] = 3}};
    struct tenon_sequence other;

    s = sketch_hybrid(TENON_TYPE_F32, false);
    sequence.n_rows = 10;
    other = sequence;
    sequence.write_slots = writes[0];
    other.write_slots = writes[1];
    batch.sequences = (const struct tenon_sequence *[]){&sequence, &other};
    batch.n_sequences = 2;
    assert_ok(load());

    assert_spoils(submit(), writes[0][4], 2, TENON_EINVAL, "two rows write state slot 1");
    assert_spoils(submit(), writes[1][0], 1, TENON_EINVAL, "two rows write state slot 0");
    assert_spoils(submit(), sequence.read_slot, 3, TENON_EINVAL, "which sequence 1 writes");
    assert_spoils(submit(), other.read_slot, 1, TENON_EINVAL, "which sequence 0 writes");
    assert_spoils(submit(), writes[1][0], N_PAGES + 1, TENON_EINVAL, "state slot 8");
    assert_ok(submit());
}

TEST(malformed_batches_are_refused_and_the_next_one_runs)
{
    static const uint32_t slots[20] = {[19] = 1};
    const struct tenon_result *result;

    assert_ok(load());
    assert_fails(backend->wait(instance, &result, &err), TENON_EINVAL, "no batch");

    assert_spoils(submit(), tokens[19], N_LOGITS, TENON_EINVAL, "token 77 is past");
    assert_spoils(submit(), pages[1], N_PAGES, TENON_EINVAL, "no page 8");
    assert_spoils(submit(), batch.tokens, NULL, TENON_EINVAL, "no tokens");
    assert_spoils(submit(), batch.n_rows, 19, TENON_EINVAL, "past the batch's 19");
    assert_spoils(submit(), batch.n_rows, 21, TENON_EINVAL, "its sequences have 20");
    assert_spoils(submit(), batch.n_rows, 33, TENON_ELIMIT, "max_rows");
    assert_spoils(submit(), batch.n_sequences, 0, TENON_EINVAL, "no sequences");
    assert_spoils(submit(), batch.n_sequences, 3, TENON_ELIMIT, "max_sequences");
    assert_spoils(submit(), sequence.n_wanted, 5, TENON_ELIMIT, "max_wanted_rows");
    assert_spoils(submit(), sequence.n_wanted, 21, TENON_EINVAL, "wants 21 of 20");
    assert_spoils(submit(), sequence.position, 45, TENON_ELIMIT, "context is 64");
    assert_spoils(submit(), sequence.position, UINT32_MAX, TENON_ELIMIT, "context is 64");
    assert_spoils(submit(), sequence.pages, NULL, TENON_EINVAL, "no page table");
    assert_spoils(submit(), sequence.adapter_slot, 1, TENON_EINVAL, "adapter slot");
    assert_spoils(submit(), sequence.read_slot, 1, TENON_EINVAL, "recurrent");
    assert_spoils(submit(), sequence.write_slots, slots, TENON_EINVAL, "recurrent");

    assert_ok(submit());
    assert_fails(submit(), TENON_EBUSY, "not been waited for");
}

TEST(a_batch_needs_its_inputs_and_a_row_for_each_position)
{
    static const float input[20 * 8];
    static const float *const inputs[] = {input};

    s = sketch_new(1);

    struct tenon_embed embed = {0, TENON_EMBED_BY_POSITION, sketch_matrix(s, 0, 20, 8), 1};
    operand x = sketch_input(s, 8, TENON_ROWS_ALL);

    sketch_output(s, sketch_add(s, x, sketch_embed(s, embed), 1));
    assert_ok(load());
    assert_fails(submit(), TENON_EINVAL, "lacks input 0");

    batch.inputs = inputs;
    batch.tokens = NULL;
    assert_spoils(submit(), sequence.position, 1, TENON_ELIMIT, "context is 20");
    assert_ok(submit());
}

TEST(a_failed_mapping_fails_the_load)
{
    s = sketch_new(1);

    operand x = sketch_input(s, 1 << 20, TENON_ROWS_ALL);
    sketch_attend(s, x, x, x, (struct tenon_attend){0, 0, 1024, 1024, 1024, 1024, .scale = 1});
    assert_spoils(load(), n_pages[0], UINT32_MAX, TENON_ENOMEM, "KV cache");
}

static _Thread_local size_t allocations_until_failure; /* 0 for never */

/* The plugin's calls land here, since a program's symbols come before those of its libraries. So do
 * TSan's, before it knows a new thread. */
__attribute__((no_sanitize("thread"))) void *calloc(size_t nmemb, size_t size)
{
    static void *(*next)(size_t, size_t);

    if (allocations_until_failure > 0 && --allocations_until_failure == 0)
        return NULL;
    if (!next)
        next = dlsym(RTLD_NEXT, "calloc");
    return next(nmemb, size);
}

TEST(each_failed_allocation_fails_the_load_cleanly)
{
    size_t nth = 1;

    s = sketch_hybrid(TENON_TYPE_Q8_0, true);
    for (;; nth++) {
        allocations_until_failure = nth;
        int status = load();
        bool was_reached = allocations_until_failure == 0;

        allocations_until_failure = 0;
        assert_int_equal(status, was_reached ? TENON_ENOMEM : TENON_OK);
        if (!was_reached)
            break;
    }
    assert_true(nth > 10);
}

static size_t count_sleeping_workers(void)
{
    size_t count = 0;
    glob_t found;

    assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "re");
        char line[128];

        if (!file)
            continue;
        count += fgets(line, sizeof(line), file) && strstr(line, "(tenon-cpu) S");
        fclose(file);
    }

    globfree(&found);
    return count;
}

TEST(idle_threads_go_to_sleep_and_batches_still_run)
{
    float expected[N_LOGITS];
    float actual[N_LOGITS];

    assert_ok(load());
    run(0, 20, expected);

    for (int i = 0; i < 20; i++) {
        for (int n_looks = 0; count_sleeping_workers() != 1; n_looks++) {
            assert_true(n_looks < 60000);
            usleep(1000);
        }

        run(0, 20, actual);
        assert_memory_equal(actual, expected, sizeof(expected));
    }
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(it_names_itself_and_refuses_a_host_of_another_abi),
        CASE(bad_settings_are_refused_by_name),
        CASE(threads_default_to_the_affinity_mask),
        CASE(a_tied_table_is_stored_once_at_about_its_size),
        CASE(values_take_turns_in_scratch),
        CASE(memory_is_touched_only_as_it_is_used),
        CASE(pages_that_do_not_exist_are_refused),
        CASE(what_it_does_not_do_is_refused_by_name),
        CASE(a_longer_struct_is_taken_only_if_its_new_fields_are_zero),
        CASE(malformed_programs_are_refused_with_the_cause),
        CASE(malformed_experts_and_recurrent_layers_are_refused_with_the_cause),
        CASE(batches_whose_slots_clash_are_refused_and_the_next_one_runs),
        CASE(malformed_batches_are_refused_and_the_next_one_runs),
        CASE(a_batch_needs_its_inputs_and_a_row_for_each_position),
        CASE(a_failed_mapping_fails_the_load),
        CASE(each_failed_allocation_fails_the_load_cleanly),
        CASE(idle_threads_go_to_sleep_and_batches_still_run),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
