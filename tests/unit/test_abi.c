/* test_abi.c: what plugins that are already built rely on. Lines may be added here, never changed.
 */
#include "unit.h"

#include <tenon/backend.h>

#define ENDS_AT(type, field, end) assert_int_equal(TENON_SIZE(struct tenon_##type, field), end)

TEST(the_fields_of_plugin_h_stay_where_they_are)
{
    if (sizeof(void *) != 8)
        skip();

    ENDS_AT(error, status, 8);
    ENDS_AT(error, message, 1024);

    ENDS_AT(host, abi_min, 8);
    ENDS_AT(host, abi_max, 12);
    ENDS_AT(host, version, 24);
    ENDS_AT(host, extension, 32);
    ENDS_AT(host, log, 40);

    ENDS_AT(settings, get, 16);

    ENDS_AT(plugin, abi, 8);
    ENDS_AT(plugin, kind, 12);
    ENDS_AT(plugin, name, 24);
    ENDS_AT(plugin, version, 32);
    ENDS_AT(plugin, features, 40);
    ENDS_AT(plugin, required_host_features, 48);
    ENDS_AT(plugin, extension, 56);
}

TEST(the_fields_of_program_h_stay_where_they_are)
{
    if (sizeof(void *) != 8)
        skip();

    ENDS_AT(tensor, type, 8);
    ENDS_AT(tensor, n_rows, 16);
    ENDS_AT(tensor, n_columns, 24);
    ENDS_AT(tensor, row_bytes, 32);
    ENDS_AT(tensor, name, 40);
    ENDS_AT(tensor, read, 48);

    ENDS_AT(value, width, 8);
    ENDS_AT(value, rows, 12);

    ENDS_AT(operand, value, 8);
    ENDS_AT(operand, first_column, 12);
    ENDS_AT(operand, width, 16);

    ENDS_AT(op, kind, 8);
    ENDS_AT(op, layer, 12);
    ENDS_AT(op, output, 16);
    ENDS_AT(op, n_inputs, 20);
    ENDS_AT(op, inputs, 32);
    ENDS_AT(op, attributes, 40);

    ENDS_AT(embed, index, 8);
    ENDS_AT(embed, table, 16);
    ENDS_AT(embed, scale, 20);

    ENDS_AT(norm, kind, 8);
    ENDS_AT(norm, weight, 16);
    ENDS_AT(norm, bias, 24);
    ENDS_AT(norm, group_width, 28);
    ENDS_AT(norm, epsilon, 32);
    ENDS_AT(norm, weight_offset, 36);

    ENDS_AT(linear, adapter_site, 8);
    ENDS_AT(linear, weight, 16);
    ENDS_AT(linear, bias, 24);

    ENDS_AT(rope, pairing, 8);
    ENDS_AT(rope, frequencies, 16);
    ENDS_AT(rope, head_width, 20);
    ENDS_AT(rope, rotated_width, 24);
    ENDS_AT(rope, scale, 28);

    ENDS_AT(attend, cache_group, 8);
    ENDS_AT(attend, n_heads, 12);
    ENDS_AT(attend, n_kv_heads, 16);
    ENDS_AT(attend, key_width, 20);
    ENDS_AT(attend, value_width, 24);
    ENDS_AT(attend, scale, 28);
    ENDS_AT(attend, soft_cap, 32);
    ENDS_AT(attend, window, 36);
    ENDS_AT(attend, bidirectional, 40);

    ENDS_AT(act, activation, 8);

    ENDS_AT(add, scale, 8);

    ENDS_AT(cache_group, kind, 8);
    ENDS_AT(cache_group, window, 12);

    ENDS_AT(program, n_values, 8);
    ENDS_AT(program, n_ops, 12);
    ENDS_AT(program, n_cache_groups, 16);
    ENDS_AT(program, n_inputs, 20);
    ENDS_AT(program, n_outputs, 24);
    ENDS_AT(program, values, 32);
    ENDS_AT(program, ops, 40);
    ENDS_AT(program, cache_groups, 48);
    ENDS_AT(program, inputs, 56);
    ENDS_AT(program, outputs, 64);
}

TEST(the_fields_of_backend_h_stay_where_they_are)
{
    if (sizeof(void *) != 8)
        skip();

    ENDS_AT(device_info, page_tokens, 8);
    ENDS_AT(device_info, description, 16);
    ENDS_AT(device_info, numerics_id, 24);
    ENDS_AT(device_info, free_bytes, 32);
    ENDS_AT(device_info, best_rows, 36);
    ENDS_AT(device_info, max_in_flight, 40);

    ENDS_AT(limits, max_rows, 8);
    ENDS_AT(limits, max_wanted_rows, 12);
    ENDS_AT(limits, max_sequences, 16);
    ENDS_AT(limits, max_context, 20);
    ENDS_AT(limits, kv_type, 24);
    ENDS_AT(limits, n_pages, 32);
    ENDS_AT(limits, n_adapter_slots, 36);

    ENDS_AT(memory, weight_bytes, 16);
    ENDS_AT(memory, scratch_bytes, 24);
    ENDS_AT(memory, page_bytes, 32);

    ENDS_AT(sequence, n_rows, 8);
    ENDS_AT(sequence, n_wanted, 12);
    ENDS_AT(sequence, position, 16);
    ENDS_AT(sequence, pages, 24);
    ENDS_AT(sequence, write_slots, 32);
    ENDS_AT(sequence, read_slot, 36);
    ENDS_AT(sequence, adapter_slot, 40);

    ENDS_AT(batch, n_rows, 8);
    ENDS_AT(batch, n_sequences, 12);
    ENDS_AT(batch, tokens, 24);
    ENDS_AT(batch, sequences, 32);
    ENDS_AT(batch, inputs, 40);

    ENDS_AT(result, outputs, 16);

    ENDS_AT(backend, device_kind, 8);
    ENDS_AT(backend, open, 16);
    ENDS_AT(backend, close, 24);
    ENDS_AT(backend, describe, 32);
    ENDS_AT(backend, measure, 40);
    ENDS_AT(backend, load, 48);
    ENDS_AT(backend, unload, 56);
    ENDS_AT(backend, submit, 64);
    ENDS_AT(backend, wait, 72);
    ENDS_AT(backend, copy_page, 80);
    ENDS_AT(backend, export_page, 88);
    ENDS_AT(backend, import_page, 96);
}

TEST(the_constants_keep_their_numbers)
{
    assert_int_equal(TENON_OK, 0);
    assert_int_equal(TENON_EINVAL, 1);
    assert_int_equal(TENON_ENOMEM, 2);
    assert_int_equal(TENON_EIO, 3);
    assert_int_equal(TENON_ENOTFOUND, 4);
    assert_int_equal(TENON_EUNSUPPORTED, 5);
    assert_int_equal(TENON_EUNAVAILABLE, 6);
    assert_int_equal(TENON_ELIMIT, 7);
    assert_int_equal(TENON_EBUSY, 8);
    assert_int_equal(TENON_ECANCELLED, 9);
    assert_int_equal(TENON_EDEVICE, 10);
    assert_int_equal(TENON_EINTERNAL, 11);
    assert_int_equal(TENON_LOG_DEBUG, 1);
    assert_int_equal(TENON_LOG_INFO, 2);
    assert_int_equal(TENON_LOG_WARNING, 3);
    assert_int_equal(TENON_LOG_ERROR, 4);
    assert_int_equal(TENON_KIND_BACKEND, 1);
    assert_int_equal(TENON_KIND_DRAFTER, 2);
    assert_int_equal(TENON_KIND_LOGIT_PROCESSOR, 3);
    assert_int_equal(TENON_KIND_GRAMMAR, 4);
    assert_int_equal(TENON_KIND_PLANNER, 5);
    assert_int_equal(TENON_TYPE_F32, 0);
    assert_int_equal(TENON_TYPE_F16, 1);
    assert_int_equal(TENON_TYPE_Q4_0, 2);
    assert_int_equal(TENON_TYPE_Q5_0, 6);
    assert_int_equal(TENON_TYPE_Q8_0, 8);
    assert_int_equal(TENON_TYPE_Q4_K, 12);
    assert_int_equal(TENON_TYPE_Q5_K, 13);
    assert_int_equal(TENON_TYPE_Q6_K, 14);
    assert_int_equal(TENON_TYPE_BF16, 30);
    assert_int_equal(TENON_ROWS_ALL, 0);
    assert_int_equal(TENON_ROWS_WANTED, 1);
    assert_int_equal(TENON_OP_EMBED, 1);
    assert_int_equal(TENON_OP_NORM, 2);
    assert_int_equal(TENON_OP_LINEAR, 3);
    assert_int_equal(TENON_OP_ROPE, 4);
    assert_int_equal(TENON_OP_ATTEND, 5);
    assert_int_equal(TENON_OP_ACT, 6);
    assert_int_equal(TENON_OP_ADD, 7);
    assert_int_equal(TENON_OP_CONCAT, 8);
    assert_int_equal(TENON_OP_PICK, 9);
    assert_int_equal(TENON_EMBED_BY_TOKEN, 0);
    assert_int_equal(TENON_EMBED_BY_POSITION, 1);
    assert_int_equal(TENON_NORM_RMS, 0);
    assert_int_equal(TENON_NORM_LAYER, 1);
    assert_int_equal(TENON_NORM_L2, 2);
    assert_int_equal(TENON_ROPE_HALVES, 0);
    assert_int_equal(TENON_ROPE_ADJACENT, 1);
    assert_int_equal(TENON_ACT_IDENTITY, 0);
    assert_int_equal(TENON_ACT_SILU, 1);
    assert_int_equal(TENON_ACT_GELU_TANH, 2);
    assert_int_equal(TENON_ACT_SIGMOID, 3);
    assert_int_equal(TENON_ACT_RELU, 4);
    assert_int_equal(TENON_CACHE_FULL, 0);
    assert_int_equal(TENON_CACHE_WINDOWED, 1);
    assert_int_equal(TENON_CACHE_RECURRENT, 2);
    assert_int_equal(TENON_DEVICE_CPU, 0);
    assert_int_equal(TENON_DEVICE_GPU, 1);
    assert_int_equal(TENON_DEVICE_OTHER, 2);
    assert_int_equal(TENON_KV_F16, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fields_of_plugin_h_stay_where_they_are),
        cmocka_unit_test(the_fields_of_program_h_stay_where_they_are),
        cmocka_unit_test(the_fields_of_backend_h_stay_where_they_are),
        cmocka_unit_test(the_constants_keep_their_numbers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
