#include "hybrid_files.h"

#include "model/head.h"
#include "model/model.h"
#include "model/slice.h"
#include "model/summary.h"

#include <pthread.h>
#include <sys/stat.h>

static struct tenon_error err = ERROR_INIT;
static struct model *model;
static struct program *program;

static const struct tenon_program *open_program(const char *path, struct program_options options)
{
    assert_ok(model_open(path, &model, &err));
    assert_ok(model_program(model, &options, &program, &err));
    return program_abi(program);
}

static void close_program(void)
{
    program_free(program);
    model_free(model);
}

static const struct tenon_op *nth_op(enum tenon_op_kind kind, uint32_t n)
{
    const struct tenon_program *abi = program_abi(program);

    for (uint32_t i = 0; i < abi->n_ops; i++) {
        if (abi->ops[i]->kind == kind && n-- == 0)
            return abi->ops[i];
    }
    fail_msg("too few ops of kind %d", kind);
}

static const struct tenon_linear *nth_linear(uint32_t n)
{
    return nth_op(TENON_OP_LINEAR, n)->attributes;
}

static const struct tenon_tensor *nth_table(uint32_t n)
{
    return ((const struct tenon_embed *)nth_op(TENON_OP_EMBED, n)->attributes)->table;
}

TEST(gguf_version_2_is_read)
{
    struct buf file = {0};

    make_llama_gguf(&file, 2);
    write_file(paths.gguf, file.data, file.len);
    buf_free(&file);
    open_program(paths.gguf, (struct program_options){0});

    const struct model_info *info = model_info(model);
    assert_string_equal(info->architecture, "llama");
    assert_int_equal(info->n_vocab, N_VOCAB);
    assert_int_equal(info->top_k, 20);
    assert_true(tokens_contain(&info->end_tokens, 7));
    close_program();
}

TEST(yarn_extends_the_context)
{
    open_program(paths.gguf, (struct program_options){0});
    assert_int_equal(model_info(model)->max_context, 2 * 16);
    close_program();
}

TEST(sampling_is_neutral_without_a_generation_config)
{
    open_program(paths.folder, (struct program_options){0});

    const struct model_info *info = model_info(model);
    assert_true(info->temperature == 1 && info->top_p == 1 && info->min_p == 0 && info->top_k == 0);
    assert_int_equal(info->end_tokens.len, 1);
    assert_int_equal(info->end_tokens.ids[0], 7);
    close_program();
}

TEST(a_generation_config_gives_sampling_and_end_tokens)
{
    const char *text = "{\"temperature\":0.5,\"top_p\":0.75,\"top_k\":20,\"eos_token_id\":[3,4,3]}";

    write_file(paths.generation_config, text, strlen(text));
    open_program(paths.folder, (struct program_options){0});

    const struct model_info *info = model_info(model);
    assert_true(info->temperature == 0.5f && info->top_p == 0.75f && info->top_k == 20);
    assert_int_equal(info->end_tokens.len, 2);
    assert_memory_equal(info->end_tokens.ids, ((uint32_t[]){3, 4}), 2 * sizeof(uint32_t));
    close_program();
}

TEST(unwanted_rows_of_the_last_layer_only_write_keys_and_values)
{
    const char *const both[] = {paths.gguf, paths.folder};

    for (size_t i = 0; i < COUNT(both); i++) {
        const struct tenon_program *abi = open_program(both[i], (struct program_options){0});
        const struct tenon_op *attend = nth_op(TENON_OP_ATTEND, 0);

        assert_int_equal(abi->values[nth_op(TENON_OP_LINEAR, 0)->output]->rows, TENON_ROWS_WANTED);
        assert_int_equal(abi->values[attend->inputs[1]->value]->rows, TENON_ROWS_ALL);
        assert_int_equal(abi->values[attend->inputs[2]->value]->rows, TENON_ROWS_ALL);
        assert_int_equal(abi->values[attend->output]->rows, TENON_ROWS_WANTED);
        assert_int_equal(abi->values[abi->outputs[0]]->width, N_VOCAB);
        close_program();
    }
}

TEST(a_stored_copy_of_a_tied_head_is_shared_unless_it_differs)
{
    struct buf file = {0};

    open_program(paths.folder, (struct program_options){0});
    assert_ptr_equal(nth_linear(6)->weight, nth_table(0));
    close_program();

    make_gpt2_safetensors(&file);
    file.data[file.len - 2] ^= 1;
    write_file(paths.safetensors, file.data, file.len);
    buf_free(&file);

    open_program(paths.folder, (struct program_options){0});
    assert_string_equal(nth_linear(6)->weight->name, "lm_head.weight");
    close_program();
}

TEST(four_bits_spare_the_tables_the_vectors_and_odd_widths)
{
    struct program_options options = {.quantize_to = TENON_TYPE_Q4_0};

    open_program(paths.folder, options);
    assert_int_equal(nth_table(0)->type, TENON_TYPE_Q8_0);
    assert_int_equal(nth_table(1)->type, TENON_TYPE_F32);
    assert_int_equal(nth_linear(0)->weight->type, TENON_TYPE_Q4_0);
    assert_int_equal(nth_linear(0)->bias->type, TENON_TYPE_F32);
    close_program();

    open_program(paths.gguf, options);
    assert_string_equal(nth_linear(6)->weight->name, "blk.0.ffn_down.weight");
    assert_int_equal(nth_linear(6)->weight->type, TENON_TYPE_F32);
    close_program();
}

/* Reads the key projection row by row, many times, and returns NULL if it is ever wrong. */
static void *check_key_rows(void *argument)
{
    const struct tenon_tensor *keys = argument;
    struct tenon_error own = ERROR_INIT;
    float row[WIDTH];

    for (uint32_t i = 0; i < 50 * WIDTH; i++) {
        if (keys->read(keys, i % WIDTH, 1, row, &own) != TENON_OK)
            return NULL;

        for (uint32_t column = 0; column < WIDTH; column++) {
            uint32_t stored_index = column * 3 * WIDTH + WIDTH + i % WIDTH;

            if (row[column] != (float)stored_index + 1)
                return NULL;
        }
    }
    return argument;
}

TEST(threads_read_a_transposed_part_at_once)
{
    pthread_t threads[4];
    void *results[COUNT(threads)];

    open_program(paths.folder, (struct program_options){0});
    void *keys = (void *)nth_linear(1)->weight;

    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, check_key_rows, keys), 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], &results[i]);

    for (size_t i = 0; i < COUNT(threads); i++)
        assert_non_null(results[i]);
    close_program();
}

TEST(a_file_cut_after_opening_is_an_error)
{
    float row[WIDTH];

    open_program(paths.gguf, (struct program_options){0});
    const struct tenon_tensor *weight = nth_linear(0)->weight;

    assert_int_equal(truncate(paths.gguf, 100), 0);
    assert_fails(weight->read(weight, 0, 1, row, &err), TENON_EIO, "changed while");
    close_program();
}

TEST(a_file_overwritten_after_opening_is_an_error)
{
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    float row[WIDTH];

    assert_int_equal(utimensat(AT_FDCWD, paths.safetensors, long_ago, 0), 0);
    open_program(paths.folder, (struct program_options){0});
    const struct tenon_tensor *weight = nth_linear(0)->weight;

    int fd = open(paths.safetensors, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, "new", 3, 5000), 3);
    close(fd);

    assert_fails(weight->read(weight, 0, 1, row, &err), TENON_EIO, "changed while");
    close_program();
}

TEST(a_file_replaced_by_name_still_gives_the_old_weights)
{
    float row[WIDTH];

    open_program(paths.gguf, (struct program_options){0});
    const struct tenon_tensor *weight = nth_linear(0)->weight;

    write_file(paths.gguf, "new", 3);
    assert_ok(weight->read(weight, 1, 1, row, &err));
    assert_true(row[0] == WIDTH + 1);
    close_program();
}

TEST(rows_past_the_end_are_refused)
{
    float row[WIDTH];

    open_program(paths.gguf, (struct program_options){0});
    const struct tenon_tensor *weight = nth_linear(0)->weight;

    assert_fails(weight->read(weight, WIDTH, 1, row, &err), TENON_EINVAL, "past the end");
    assert_fails(weight->read(weight, 1, UINT64_MAX, row, &err), TENON_EINVAL, "past the end");
    close_program();
}

TEST(a_tap_on_the_last_layer_has_all_rows)
{
    struct program_options options = {.taps = {(uint32_t[]){0}, 1}};
    const struct tenon_program *abi = open_program(paths.gguf, options);

    assert_int_equal(abi->n_outputs, 2);
    assert_int_equal(abi->values[abi->outputs[0]]->rows, TENON_ROWS_WANTED);
    assert_int_equal(abi->values[abi->outputs[1]]->rows, TENON_ROWS_ALL);
    assert_int_equal(abi->values[abi->outputs[1]]->width, model_info(model)->width);
    assert_int_equal(abi->outputs[1], nth_op(TENON_OP_ADD, 1)->output);
    close_program();
}

TEST(a_skipped_layer_leaves_no_op_and_moves_no_adapter_site)
{
    struct program_options options = {.skipped = {(uint32_t[]){0}, 1}};
    const struct tenon_program *abi = open_program(paths.gguf, options);

    assert_int_equal(abi->n_ops, 4); /* EMBED, PICK, NORM and the head */
    assert_int_equal(nth_linear(0)->adapter_site, 8);
    assert_ptr_equal(nth_linear(0)->weight, program_head(program));
    assert_ptr_equal(nth_table(0), program_token_table(program));

    struct program *other = NULL;
    options.skipped.layers = (uint32_t[]){1};
    assert_fails(model_program(model, &options, &other, &err), TENON_EINVAL, "skip layer 1");
    close_program();
}

TEST(a_window_has_a_group_of_its_own_only_if_asked)
{
    for (uint32_t frees = 0; frees < 2; frees++) {
        const struct tenon_program *abi =
            open_program(paths.gguf, (struct program_options){.frees_behind_windows = frees});
        const struct tenon_attend *attend = nth_op(TENON_OP_ATTEND, 0)->attributes;

        assert_int_equal(abi->n_cache_groups, 1 + frees);
        assert_int_equal(abi->cache_groups[0]->kind, TENON_CACHE_FULL);
        assert_int_equal(attend->cache_group, frees);
        assert_int_equal(attend->window, 4);
        assert_int_equal(abi->cache_groups[frees]->window, frees ? 4 : 0);
        close_program();
    }
}

TEST(a_hybrid_model_is_read_from_its_text_config)
{
    write_hybrid();

    const struct tenon_program *abi = open_program(paths.folder, (struct program_options){0});
    const struct tenon_delta_rule *rule = nth_op(TENON_OP_DELTA_RULE, 0)->attributes;
    const struct tenon_conv1d *conv = nth_op(TENON_OP_CONV1D, 0)->attributes;

    assert_int_equal(abi->n_cache_groups, 2);
    assert_int_equal(abi->cache_groups[rule->cache_group]->kind, TENON_CACHE_RECURRENT);
    assert_int_equal(conv->cache_group, rule->cache_group);
    assert_ptr_equal(program_head(program), program_token_table(program));
    assert_true(tokens_contain(&model_info(model)->end_tokens, 5));
    close_program();
}

TEST(experts_are_quantized_but_not_what_steers_them)
{
    write_hybrid();

    const struct tenon_program *abi =
        open_program(paths.folder, (struct program_options){.quantize_to = TENON_TYPE_Q4_0});
    const struct tenon_experts *experts = nth_op(TENON_OP_EXPERTS, 0)->attributes;

    assert_int_equal(experts->down->type, TENON_TYPE_Q4_0);
    for (uint32_t i = 0; i < abi->n_ops; i++) {
        const struct tenon_linear *linear = abi->ops[i]->attributes;

        if (abi->ops[i]->kind == TENON_OP_LINEAR)
            assert_int_equal(linear->weight->type == TENON_TYPE_F32, linear->weight->n_rows <= 2);
    }
    close_program();
}

TEST(skipping_the_recurrent_layers_leaves_no_state)
{
    const uint32_t first = 0;

    write_hybrid();

    const struct tenon_program *abi =
        open_program(paths.folder, (struct program_options){.skipped = {&first, 1}});
    assert_int_equal(abi->n_cache_groups, 1);
    for (uint32_t i = 1; i < abi->n_ops; i++)
        assert_int_equal(abi->ops[i]->layer, 1);
    close_program();
}

TEST(a_recurrent_layer_sees_all_rows_whatever_is_read_of_it)
{
    const uint32_t layers[] = {0, 1};

    write_hybrid();
    for (size_t n_taps = 0; n_taps < 2; n_taps++) {
        struct program_options options = {.taps = {layers, n_taps}, .skipped = {layers + 1, 1}};
        const struct tenon_program *abi = open_program(paths.folder, options);

        assert_int_equal(abi->n_outputs, 1 + n_taps);
        assert_int_equal(abi->values[nth_op(TENON_OP_DELTA_RULE, 0)->output]->rows, TENON_ROWS_ALL);
        assert_int_equal(abi->values[nth_op(TENON_OP_EXPERTS, 0)->output]->rows,
                         abi->values[abi->outputs[n_taps]]->rows);
        assert_int_equal(abi->values[abi->outputs[n_taps]]->rows,
                         n_taps ? TENON_ROWS_ALL : TENON_ROWS_WANTED);
        close_program();
    }
}

TEST(every_slice_of_a_hybrid_model_keeps_all_its_groups)
{
    write_hybrid();

    const struct tenon_program *abi = open_program(paths.folder, (struct program_options){0});
    for (uint32_t layer = 0; layer < 2; layer++) {
        struct slice slice = {0};

        assert_ok(slice_init(&slice, abi, layer, layer + 1, &err));
        assert_int_equal(slice.abi.n_cache_groups, 2);
        slice_clear(&slice);
    }
    close_program();
}

TEST(a_programs_digest_holds_no_address)
{
    struct program *second = NULL;

    write_hybrid();

    struct digest first = summary_digest(open_program(paths.folder, (struct program_options){0}));
    assert_ok(model_program(model, &(struct program_options){0}, &second, &err));

    struct digest again = summary_digest(program_abi(second));
    assert_memory_equal(&first, &again, sizeof first);
    program_free(second);
    close_program();
}

TEST(a_head_with_a_tensor_of_integers_is_refused)
{
    static const char entry[] = "mtp.pre_fc_norm_embedding.weight\":{\"dtype\":\"";
    struct shape shapes[2 + COUNT(HYBRID_SHAPES)] = {
        {"mtp.pre_fc_norm_embedding.weight", 0, WIDTH},
        {"mtp.fc.weight", WIDTH, 2 * WIDTH},
    };
    struct buf file = {0};
    struct head *head;

    memcpy(shapes + 2, HYBRID_SHAPES, sizeof HYBRID_SHAPES);
    make_safetensors(&file, shapes, COUNT(shapes));
    char *found = memmem(file.data, file.len, entry, strlen(entry));
    assert_non_null(found);
    found[strlen(entry)] = 'I';

    write_hybrid();
    write_file(paths.safetensors, file.data, file.len);
    buf_free(&file);
    open_program(paths.folder, (struct program_options){0});

    struct head_origin origin = {model, model, program};
    assert_fails(head_new(&HEAD_MTP, origin, TENON_TYPE_F32, &head, &err), TENON_EUNSUPPORTED,
                 "mtp.pre_fc_norm_embedding.weight has type I32");
    close_program();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(gguf_version_2_is_read),
        MODEL_TEST(yarn_extends_the_context),
        MODEL_TEST(sampling_is_neutral_without_a_generation_config),
        MODEL_TEST(a_generation_config_gives_sampling_and_end_tokens),
        MODEL_TEST(unwanted_rows_of_the_last_layer_only_write_keys_and_values),
        MODEL_TEST(a_stored_copy_of_a_tied_head_is_shared_unless_it_differs),
        MODEL_TEST(four_bits_spare_the_tables_the_vectors_and_odd_widths),
        MODEL_TEST(threads_read_a_transposed_part_at_once),
        MODEL_TEST(a_file_cut_after_opening_is_an_error),
        MODEL_TEST(a_file_overwritten_after_opening_is_an_error),
        MODEL_TEST(a_file_replaced_by_name_still_gives_the_old_weights),
        MODEL_TEST(rows_past_the_end_are_refused),
        MODEL_TEST(a_tap_on_the_last_layer_has_all_rows),
        MODEL_TEST(a_skipped_layer_leaves_no_op_and_moves_no_adapter_site),
        MODEL_TEST(a_window_has_a_group_of_its_own_only_if_asked),
        MODEL_TEST(a_hybrid_model_is_read_from_its_text_config),
        MODEL_TEST(experts_are_quantized_but_not_what_steers_them),
        MODEL_TEST(skipping_the_recurrent_layers_leaves_no_state),
        MODEL_TEST(a_recurrent_layer_sees_all_rows_whatever_is_read_of_it),
        MODEL_TEST(every_slice_of_a_hybrid_model_keeps_all_its_groups),
        MODEL_TEST(a_programs_digest_holds_no_address),
        MODEL_TEST(a_head_with_a_tensor_of_integers_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
