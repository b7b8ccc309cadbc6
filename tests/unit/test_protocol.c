#include "base/array.h"
#include "engine/protocol.h"
#include "unit.h"

/* Decodes the message, and checks that no shorter run of its bytes passes for one. */
static void send_through(const struct message *sent, struct buf *bytes, struct message *received)
{
    struct tenon_error err = ERROR_INIT;

    protocol_encode(sent, bytes);
    for (size_t len = 0; len < bytes->len; len++) {
        assert_fails(protocol_decode(bytes->data, len, received, &err), TENON_EINTERNAL, "broken");
        protocol_clear(received);
    }
    assert_ok(protocol_decode(bytes->data, bytes->len, received, &err));
    assert_int_equal(received->type, sent->type);
}

TEST(a_submit_arrives_whole)
{
    uint32_t ids[] = {5, 6, 7};
    struct buf stop = {.data = "a\0b", .len = 3};
    struct message sent = {.type = COMMAND_SUBMIT};
    struct message received;
    struct buf bytes = {0};

    sent.submit = (struct submit){.attempt = 1, .arrival = 2, .tokens = {ids, 3, 0}, .n_prompt = 2};
    sent.submit.boundaries = (struct tokens){ids + 1, 2, 0};
    sent.submit.params = (struct params){
        .sampling = {UINT64_MAX, 3, 4, 0.5F, 0.25F, 0.125F},
        .priority = PRIORITY_HIGH,
        .max_tokens = 9,
        .min_tokens = 8,
        .ignore_eos = true,
        .logprobs = true,
        .prompt_logprobs = true,
        .n_top_logprobs = 7,
        .n_beams = 6,
        .length_penalty = 2,
        .deadline_ns = 5,
        .salt = {4, 3},
        .stop_tokens = {ids, 1, 0},
        .stop_strings = {&stop, 1, 0},
    };
    send_through(&sent, &bytes, &received);

    const struct params *params = &received.submit.params;
    assert_true(received.submit.attempt == 1 && received.submit.arrival == 2 &&
                received.submit.n_prompt == 2);
    assert_memory_equal(received.submit.tokens.ids, ids, sizeof ids);
    assert_int_equal(received.submit.boundaries.len, 2);
    assert_memory_equal(received.submit.boundaries.ids, ids + 1, 2 * sizeof *ids);
    assert_true(params->sampling.seed == UINT64_MAX && params->sampling.min_p == 0.125F);
    assert_true(params->priority == PRIORITY_HIGH && params->max_tokens == 9 &&
                params->min_tokens == 8);
    assert_true(params->ignore_eos && params->logprobs && params->prompt_logprobs);
    assert_true(params->n_top_logprobs == 7 && params->stop_tokens.len == 1);
    assert_true(params->n_beams == 6 && params->length_penalty == 2);
    assert_true(params->deadline_ns == 5 && params->salt.high == 3);
    assert_memory_equal(params->stop_strings.items[0].data, "a\0b", 4);

    protocol_clear(&received);
    buf_free(&bytes);
}

TEST(a_step_carries_all_of_its_outputs)
{
    struct output outputs[] = {
        {.attempt = 4,
         .position = 2,
         .kind = OUTPUT_TOKEN,
         .token = {8, -1, 2, {{8, -1}, {3, -2}}}},
        {.attempt = 5, .kind = OUTPUT_END, .finish = FINISH_ERROR, .status = 3, .message = "why"},
    };
    struct message received;
    struct buf bytes = {0};

    send_through(&(struct message){.type = EFFECT_STEP, .step = {outputs, COUNT(outputs)}}, &bytes,
                 &received);

    assert_int_equal(received.step.n_outputs, 2);
    assert_memory_equal(&received.step.outputs[0].token, &outputs[0].token,
                        sizeof outputs[0].token);
    assert_null(received.step.outputs[0].message);
    assert_string_equal(received.step.outputs[1].message, "why");

    protocol_clear(&received);
    buf_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_submit_arrives_whole),
        cmocka_unit_test(a_step_carries_all_of_its_outputs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
