/* tenon/models.h on the CPU backend, as a plugin sees it. */
#include "model_files.h"
#include "random.h"

#include "engine/models/models.h"
#include "engine/models/tracks.h"
#include "loader/resolve.h"
#include "model/summary.h"

#include <libgen.h>
#include <math.h>
#include <tenon/models.h>

enum { CONTEXT = 16, MAX_ROWS = 12 };

static const uint32_t TOKENS[CONTEXT] = {1, 5, 2, 7, 0, 3, 3, 6, 4, 1, 2, 5};

static struct {
    const char *plugin_folder;
    struct backend backend;
    struct model *target;
    uint32_t n_pages;
    struct tenon_limits limits;
    struct models *set;
    struct host host;
} rig;

static const struct tenon_models *models;
static struct tenon_error err = ERROR_INIT;

static void ignore(void *context, const struct notice *notice)
{
    (void)context, (void)notice;
}

/* With weights that count up, the logits would hardly depend on earlier tokens. */
static void write_random_layer(void)
{
    struct buf file = {0};
    uint64_t seed = 1;
    size_t at = (make_llama_gguf(&file, 3) + 31) / 32 * 32;

    for (at += (N_VOCAB * WIDTH + WIDTH / 4) * sizeof(float); at < file.len; at += sizeof(float))
        memcpy(file.data + at, &(float){(float)random_below(&seed, 200) / 100 - 1}, sizeof(float));
    write_file(paths.gguf, file.data, file.len);
    buf_free(&file);
}

static int set_up(void **state)
{
    static const struct setting one_thread[] = {{"threads", "1"}, {0}};
    struct backend_query query = {
        .name = "cpu", .plugin_path = {&rig.plugin_folder, 1}, .settings = one_thread};

    write_models(state);
    write_random_layer();
    rig.n_pages = 2;
    rig.limits =
        (struct tenon_limits){TENON_LIMITS_SIZE, MAX_ROWS, 2, 2, CONTEXT, .n_pages = &rig.n_pages};
    assert_ok(resolve_backend(&query, &(struct notice_sink){ignore, NULL}, &rig.backend, &err));
    assert_ok(model_open(paths.gguf, &rig.target, &err));

    struct models_target target = {&rig.backend, rig.target, paths.gguf, .limits = &rig.limits};
    return models_new(&target, &rig.set, &err);
}

static int tear_down(void **state)
{
    models_free(rig.set);
    model_free(rig.target);
    backend_clear(&rig.backend);
    return remove_models(state);
}

static struct tenon_model *open_copy(uint32_t kv_tokens)
{
    struct tenon_model_spec spec = {TENON_MODEL_SPEC_SIZE, .kv_tokens = kv_tokens};
    struct tenon_model *model;

    assert_ok(models->open(&rig.host.abi, &spec, &model, &err));
    return model;
}

static void load(void)
{
    models_plan(rig.set);
    assert_ok(models_load(rig.set, &err));
}

static struct tenon_track *reserved_track(struct tenon_model *model, uint32_t n_positions)
{
    struct tenon_track *track;
    uint32_t n_held;

    assert_ok(models->new_track(model, &track, &err));
    assert_ok(models->reserve(track, n_positions, &n_held, &err));
    assert_int_equal(n_held, 0);
    return track;
}

static struct {
    uint32_t best;
    float chance;
    float logits[N_VOCAB];
} last;

static int run_rows(struct tenon_model *model, struct tenon_track *track, uint32_t position,
                    uint32_t n_rows, const uint32_t *tokens)
{
    const struct tenon_part *part =
        &(struct tenon_part){TENON_PART_SIZE, position, track, n_rows, 1};
    struct tenon_run run = {TENON_RUN_SIZE, 1, &part, tokens, NULL, &last.best, &last.chance, NULL};
    int status = models->run(model, &run, &err);

    if (status == TENON_OK)
        memcpy(last.logits, run.outputs[0], sizeof last.logits);
    return status;
}

TEST(a_track_that_was_cut_back_gives_the_logits_of_a_fresh_one)
{
    struct tenon_model *model = open_copy(0);
    float expected[N_VOCAB];
    float total = 0;
    uint32_t n_held;

    load();
    assert_ok(run_rows(model, reserved_track(model, 10), 0, 10, TOKENS));
    memcpy(expected, last.logits, sizeof expected);

    struct tenon_track *track = reserved_track(model, CONTEXT);
    assert_ok(run_rows(model, track, 0, 4, TOKENS));
    assert_ok(run_rows(model, track, 4, 9, (uint32_t[9]){7, N_VOCAB, TENON_NO_TOKEN}));
    assert_ok(run_rows(model, track, 9, 1, TOKENS + 9));
    assert_memory_not_equal(last.logits, expected, sizeof expected);

    assert_ok(run_rows(model, track, 4, 6, TOKENS + 4));
    assert_memory_equal(last.logits, expected, sizeof expected);
    assert_ok(models->reserve(track, 1, &n_held, &err));
    assert_int_equal(n_held, 10);

    for (uint32_t i = 0; i < N_VOCAB; i++) {
        assert_true(expected[i] <= expected[last.best]);
        total += expf(expected[i] - expected[last.best]);
    }
    assert_float_equal(last.chance, 1 / total, 1e-4);
}

TEST(pages_of_its_own_are_planned_as_fixed_and_others_by_the_targets_pool)
{
    struct tenon_model *fixed = open_copy(160);
    struct tenon_model *following = open_copy(0);
    struct models_plan both = models_plan(rig.set);

    models->close(fixed);
    struct models_plan one = models_plan(rig.set);
    assert_true(one.fixed_bytes > 0);
    assert_int_equal(one.page_bytes, 16 * 2 * WIDTH * 2);
    assert_int_equal(both.page_bytes, one.page_bytes);
    assert_int_equal(both.fixed_bytes, 2 * one.fixed_bytes + 10 * one.page_bytes);

    rig.limits.max_context = 9;
    load();
    assert_int_equal(models->describe(following)->max_context, 9);
}

TEST(calls_at_the_wrong_time_and_bad_specs_are_refused)
{
    const struct tenon_host *host = &rig.host.abi;
    struct tenon_model *model = open_copy(0);
    struct tenon_model_spec spec = {TENON_MODEL_SPEC_SIZE, 1, .skipped = &(uint32_t){5}};
    const struct tenon_tensor *tensor;
    struct tenon_track *track;

    assert_fails(models->new_track(model, &track, &err), TENON_EINVAL, "not loaded");
    assert_fails(models->open(host, &spec, &model, &err), TENON_EINVAL, "layer");
    assert_fails(models->tensor(host, NULL, "nope", &tensor, &err), TENON_ENOTFOUND, "tensor nope");

    spec = (struct tenon_model_spec){
        TENON_MODEL_SPEC_SIZE, .program = &(struct tenon_program){.size = TENON_PROGRAM_SIZE}};
    assert_fails(models->open(host, &spec, &model, &err), TENON_EINVAL, "no output");

    load();
    assert_fails(models->open(host, &spec, &model, &err), TENON_EINVAL, "already planned");
}

TEST(a_named_tensor_comes_from_any_source)
{
    const struct tenon_host *host = &rig.host.abi;
    const struct tenon_tensor *tensor;
    float row[WIDTH];

    assert_ok(models->tensor(host, paths.folder, "wpe.weight", &tensor, &err));
    assert_int_equal(tensor->n_rows, 16);
    assert_int_equal(tensor->type, TENON_TYPE_Q8_0);

    assert_ok(models->tensor(host, NULL, "token_embd.weight", &tensor, &err));
    assert_ok(tensor->read(tensor, 2, 1, row, &err));
    assert_float_equal(row[3], 2 * WIDTH + 4, 0);
}

TEST(a_run_cannot_reach_past_what_its_tracks_hold)
{
    struct tenon_model *model = open_copy(0);
    struct tenon_model *other = open_copy(0);
    uint32_t n_held;

    load();
    struct tenon_track *empty = reserved_track(model, 0);
    struct tenon_track *track = reserved_track(model, CONTEXT);
    assert_fails(run_rows(model, empty, 0, 1, TOKENS), TENON_EINVAL, "reserved");
    assert_fails(run_rows(model, track, 1, 1, TOKENS), TENON_EINVAL, "holds 0 positions");
    assert_fails(run_rows(model, track, 0, UINT32_MAX, TOKENS), TENON_EINVAL, "reserved");
    assert_fails(run_rows(model, track, 0, MAX_ROWS + 1, TOKENS), TENON_ELIMIT, "at most 12 rows");
    assert_fails(run_rows(model, track, 0, 1, NULL), TENON_EINVAL, "no tokens");
    assert_fails(run_rows(other, track, 0, 1, TOKENS), TENON_EINVAL, "another model's");
    assert_fails(models->reserve(track, CONTEXT + 1, &n_held, &err), TENON_ELIMIT, "context");

    const struct tenon_part *part = &(struct tenon_part){TENON_PART_SIZE, 0, track, 1, 1};
    struct tenon_run twice = {TENON_RUN_SIZE, 2, (const struct tenon_part *[]){part, part},
                              .tokens = TOKENS};
    assert_fails(models->run(model, &twice, &err), TENON_EINVAL, "twice");
}

TEST(only_long_idle_tracks_lose_their_pages_and_only_if_that_helps)
{
    struct track_pool pool;

    assert_ok(tracks_init(&pool, (struct track_sizes){6, 10, .max_context = 60}, &err));
    struct tenon_track *idlest = track_new(&pool);
    struct tenon_track *idle = track_new(&pool);
    struct tenon_track *busy = track_new(&pool);
    struct tenon_track *late = track_new(&pool);

    assert_ok(track_reserve(idlest, 20, 0, &err));
    assert_ok(track_reserve(idle, 20, 1, &err));
    assert_ok(track_reserve(busy, 11, TRACK_SAFE_NS, &err));
    idlest->n_held = idle->n_held = 20;

    assert_fails(track_reserve(late, 1, TRACK_SAFE_NS - 1, &err), TENON_EBUSY, "in use");
    assert_fails(track_reserve(late, 41, TRACK_SAFE_NS + 1, &err), TENON_EBUSY, "in use");
    assert_int_equal(idlest->n_held + idle->n_held, 40);

    assert_ok(track_reserve(late, 20, TRACK_SAFE_NS + 1, &err));
    assert_int_equal(idlest->n_held + track_room(idlest), 0);
    assert_int_equal(idle->n_held, 20);

    track_free(busy);
    assert_int_equal(pool.free_pages.len, 2);
    tracks_clear(&pool);
}

static uint32_t run_to(struct tenon_track *track, uint32_t from, uint32_t to)
{
    struct track_slots slots = track_choose_slots(track, from);

    assert_int_equal(track_rewind(track, from), from);
    track_note_run(track, from, to - from, 0);
    return slots.write;
}

TEST(a_recurrent_track_goes_back_only_to_the_ends_of_its_last_runs)
{
    struct track_pool pool;

    assert_ok(tracks_init(&pool, (struct track_sizes){6, 10, 60, 1, .bank_slots = 3}, &err));
    struct tenon_track *track = track_new(&pool);

    assert_ok(track_reserve(track, 30, 0, &err));
    assert_int_equal(track_choose_slots(track, 0).read, 0);
    run_to(track, 0, 10);
    uint32_t after_20 = run_to(track, 10, 20);
    run_to(track, 20, 21);
    assert_int_equal(track_rewind(track, 19), 10);

    run_to(track, 21, 22);
    assert_int_equal(track_rewind(track, 19), 0);
    assert_int_equal(track_rewind(track, 25), 22);
    assert_int_equal(track_choose_slots(track, 20).read, after_20);

    assert_int_not_equal(run_to(track, 20, 24), after_20);
    assert_int_equal(track_rewind(track, 23), 20);

    track_note_run(track, 24, 0, 0);
    assert_int_equal(track->n_held, 24);
    tracks_clear(&pool);
}

TEST(tracks_never_share_state_slots)
{
    struct track_pool pool;

    assert_ok(tracks_init(&pool, (struct track_sizes){6, 10, 60, 2, .bank_slots = 1}, &err));
    struct tenon_track *idle = track_new(&pool);
    struct tenon_track *busy = track_new(&pool);
    struct tenon_track *late = track_new(&pool);

    assert_ok(track_reserve(idle, 5, 0, &err));
    assert_ok(track_reserve(busy, 5, 0, &err));
    uint32_t slot = run_to(idle, 0, 5);
    assert_int_not_equal(run_to(busy, 0, 5), slot);
    assert_fails(track_reserve(late, 5, 1, &err), TENON_EBUSY, "in use");

    assert_ok(track_reserve(busy, 6, TRACK_SAFE_NS, &err));
    assert_ok(track_reserve(late, 5, TRACK_SAFE_NS, &err));
    assert_int_equal(track_rewind(idle, 5) + track_rewind(late, 5), 0);
    assert_int_equal(run_to(late, 0, 5), slot);

    /* A run that fails may have spoilt the one state that it had. */
    track_note_run(busy, 5, 0, 0);
    assert_int_equal(busy->n_held, 0);
    tracks_clear(&pool);
}

TEST(a_spec_of_an_older_plugin_is_not_read_past_its_size)
{
    struct tenon_model_spec spec = {TENON_SIZE(struct tenon_model_spec, kv_tokens), .head = 7};
    struct tenon_model *model;

    assert_ok(models->open(&rig.host.abi, &spec, &model, &err));
    spec.size = TENON_MODEL_SPEC_SIZE;
    assert_fails(models->open(&rig.host.abi, &spec, &model, &err), TENON_EUNSUPPORTED, "head 7");
}

static struct digest program_digest(struct program_options options)
{
    struct program *program;

    assert_ok(model_program(rig.target, &options, &program, &err));
    struct digest digest = summary_digest(program_abi(program));
    program_free(program);
    return digest;
}

TEST(a_tap_on_the_last_layer_leaves_the_name_of_the_targets_pages)
{
    struct layer_list last_layer = {&(uint32_t){model_info(rig.target)->n_layers - 1}, 1};
    struct digest plain = program_digest((struct program_options){0});
    struct digest tapped = program_digest((struct program_options){.taps = last_layer});
    struct digest shorter = program_digest((struct program_options){.skipped = last_layer});

    assert_memory_equal(&tapped, &plain, sizeof plain);
    assert_memory_not_equal(&shorter, &plain, sizeof plain);
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        WITH_RIG(a_track_that_was_cut_back_gives_the_logits_of_a_fresh_one),
        WITH_RIG(pages_of_its_own_are_planned_as_fixed_and_others_by_the_targets_pool),
        WITH_RIG(calls_at_the_wrong_time_and_bad_specs_are_refused),
        WITH_RIG(a_named_tensor_comes_from_any_source),
        WITH_RIG(a_run_cannot_reach_past_what_its_tracks_hold),
        cmocka_unit_test(only_long_idle_tracks_lose_their_pages_and_only_if_that_helps),
        cmocka_unit_test(a_recurrent_track_goes_back_only_to_the_ends_of_its_last_runs),
        cmocka_unit_test(tracks_never_share_state_slots),
        WITH_RIG(a_spec_of_an_older_plugin_is_not_read_past_its_size),
        WITH_RIG(a_tap_on_the_last_layer_leaves_the_name_of_the_targets_pages),
    };
    char *relative = file_join(dirname(argv[0]), "../../tenon-plugins");
    char *folder = realpath(relative, NULL);

    (void)argc;
    rig.plugin_folder = folder;
    models_offer();
    host_init(&rig.host, "test", NULL);
    models = rig.host.abi.extension(&rig.host.abi, TENON_MODELS_ID);

    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    free(relative);
    free(folder);
    return n_failed;
}
