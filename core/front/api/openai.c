#include "front/api/openai.h"

#include "base/array.h"
#include "front/api/handoff.h"
#include "front/api/sampling_fields.h"
#include "front/api/wire.h"

#include <inttypes.h>

enum { MAX_PER_PROMPT = 128 };

static const struct {
    const char *type;
    const char *code;
} problem_names[] = {
    [PROBLEM_INVALID] = {"invalid_request_error", NULL},
    [PROBLEM_UNSUPPORTED] = {"invalid_request_error", "unsupported_parameter"},
    [PROBLEM_OVERFLOW] = {"invalid_request_error", "context_length_exceeded"},
    [PROBLEM_BAD_KEY] = {"authentication_error", "invalid_api_key"},
    [PROBLEM_FORBIDDEN] = {"permission_error", "forbidden"},
    [PROBLEM_NO_ROUTE] = {"invalid_request_error", "unknown_url"},
    [PROBLEM_NO_MODEL] = {"invalid_request_error", "model_not_found"},
    [PROBLEM_BAD_METHOD] = {"invalid_request_error", "method_not_allowed"},
    [PROBLEM_BUSY] = {"rate_limit_error", "queue_full"},
    [PROBLEM_INTERNAL] = {"server_error", NULL},
    [PROBLEM_UNAVAILABLE] = {"server_error", "unavailable"},
    [PROBLEM_TIMEOUT] = {"server_error", "timeout"},
};

static const struct unsupported_field unsupported[] = {
    {"prompt_logprobs", NULL},
    {"prompt_embeds", NULL},
};

static void write_problem(struct buf *out, const struct problem *problem)
{
    buf_append_text(out, "{\"error\":{\"message\":");
    wire_text(out, problem->message);
    buf_append_text(out, ",\"type\":");
    wire_text(out, problem_names[problem->kind].type);
    buf_append_text(out, ",\"param\":");
    wire_text(out, problem->field[0] ? problem->field : NULL);
    buf_append_text(out, ",\"code\":");
    wire_text(out, problem_names[problem->kind].code);
    buf_append_text(out, "}}");
}

static void write_problem_event(struct buf *out, const struct problem *problem)
{
    buf_append_text(out, "data: ");
    write_problem(out, problem);
    buf_append_text(out, "\n\n");
}

static void write_keep_alive(struct buf *out)
{
    buf_append_text(out, ": keep-alive\n\n");
}

const struct dialect openai_dialect = {write_problem, write_problem_event, write_keep_alive};

void openai_read_common(struct inference *inference, const struct field *body)
{
    struct field options = field_member(body, "stream_options");
    struct field best_of = field_member(body, "best_of");

    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
    sampling_fields_read(inference->call, body, &inference->params);
    sampling_fields_read_stop(field_member(body, "stop"), &inference->params.stop_strings);

    inference->n_per_prompt =
        (uint32_t)field_integer(field_member(body, "n"), 1, MAX_PER_PROMPT, 1);
    if (field_integer(best_of, 1, INT64_MAX, 1) > inference->n_per_prompt)
        field_fail(best_of, PROBLEM_UNSUPPORTED, "is not supported above `n`");

    sampling_fields_read_beams(body, inference->n_per_prompt, &inference->params);

    handoff_read(inference->call, body, &inference->handoff);

    inference->return_token_ids = field_bool(field_member(body, "return_token_ids"), false);
    inference->stream = field_bool(field_member(body, "stream"), false);

    field_object(options);
    inference->stream_usage = field_bool(field_member(&options, "include_usage"), false);
    inference->stream_running_usage =
        field_bool(field_member(&options, "continuous_usage_stats"), false);
}

void openai_open(struct buf *out, const struct inference *inference, const char *object)
{
    buf_printf(out, "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRIu64 ",\"model\":",
               inference->id.text, object, inference->created_unix_s);
    wire_text(out, inference_model_name(inference));
}

static void write_usage(struct buf *out, const struct inference *inference)
{
    buf_printf(out,
               ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu,"
               "\"prompt_tokens_details\":{\"cached_tokens\":%zu},",
               inference->n_prompt_tokens, inference->n_output_tokens,
               inference->n_prompt_tokens + inference->n_output_tokens, inference->n_cached_tokens);
    buf_printf(out,
               "\"completion_tokens_details\":{\"reasoning_tokens\":%zu,"
               "\"accepted_prediction_tokens\":%zu,\"rejected_prediction_tokens\":%zu}}",
               inference->n_reasoning_tokens, inference->n_accepted_drafts,
               inference->n_rejected_drafts);
}

void openai_close_reply(struct buf *out, const struct inference *inference)
{
    buf_append_text(out, ",\"choices\":[");
    for (size_t i = 0; i < inference->n_choices; i++) {
        const struct buf *choice = &inference->choices[i].whole;

        wire_comma(out);
        buf_append(out, choice->data, choice->len);
        out->failed |= choice->failed;
    }
    buf_append_char(out, ']');

    write_usage(out, inference);
    handoff_write(out, inference->call, &inference->handoff);
    buf_append_char(out, '}');
}

void openai_open_chunk(struct buf *out, const struct inference *inference, const char *object)
{
    buf_append_text(out, "data: ");
    openai_open(out, inference, object);
}

void openai_close_chunk(struct buf *out, const struct inference *inference)
{
    buf_append_char(out, ']');

    if (inference->stream_running_usage)
        write_usage(out, inference);
    buf_append_text(out, "}\n\n");
}

bool openai_has_news(const struct choice *choice)
{
    const struct output *output = &choice->output;

    return choice->finish != FINISH_NONE || output->scores.len > 0 ||
           choice->inference->return_token_ids;
}

static bool ends_in_calls(const struct choice *choice)
{
    return choice->finish != FINISH_NONE && choice->finish != FINISH_LENGTH &&
           choice->reader.answer && answer_has_whole_calls(choice->reader.answer);
}

void openai_close_choice(struct buf *out, const struct choice *choice)
{
    static const char *const reasons[] = {
        [FINISH_STOP_TOKEN] = "stop",
        [FINISH_STOP_STRING] = "stop",
        [FINISH_VERDICT] = "stop",
        [FINISH_LENGTH] = "length",
    };

    if (choice->inference->return_token_ids) {
        buf_append_text(out, ",\"token_ids\":");
        wire_ids(out, &choice->output.tokens);
    }

    if (choice->finish == FINISH_VERDICT) {
        buf_append_text(out, ",\"stop_reason\":");
        wire_text(out, buf_text(&choice->stop_reason));
    }

    ASSERT(choice->finish < COUNT(reasons));
    buf_append_text(out, ",\"finish_reason\":");
    wire_text(out, ends_in_calls(choice) ? "tool_calls" : reasons[choice->finish]);
    buf_append_char(out, '}');
}

void openai_write_stream_end(struct buf *out, const struct inference *inference, const char *object)
{
    if (inference->stream_usage) {
        openai_open_chunk(out, inference, object);
        buf_append_text(out, ",\"choices\":[]");
        write_usage(out, inference);
        buf_append_text(out, "}\n\n");
    }
    buf_append_text(out, "data: [DONE]\n\n");
}
