#include "sched/sequence.h"

#include <stdlib.h>

static uint32_t n_output(const struct submit *request)
{
    return (uint32_t)request->tokens.len - request->n_prompt;
}

static bool feed_stops(struct sequence *sequence, uint32_t id)
{
    size_t len;
    const char *bytes = vocabulary_bytes(sequence->vocabulary, id, &len);

    return stop_matcher_feed(sequence->stops, bytes, len);
}

struct sequence *sequence_take(struct submit *submit, const struct vocabulary *vocabulary,
                               const struct kv_pool *pool)
{
    const struct params *params = &submit->params;
    const struct tokens *model_ends = &vocabulary->end_tokens;
    struct sequence *sequence = calloc(1, sizeof *sequence);

    if (!sequence)
        return NULL;

    sequence->vocabulary = vocabulary;
    sequence->stops = stop_matcher_new(&params->stop_strings);
    sequence->table.pages =
        calloc(kv_pages_needed(pool, submit->n_prompt + params->max_tokens), sizeof(uint32_t));

    if (!sequence->stops || !sequence->table.pages ||
        !tokens_append(&sequence->ending, params->stop_tokens.ids, params->stop_tokens.len) ||
        !tokens_append(&sequence->ending, model_ends->ids,
                       params->ignore_eos ? 0 : model_ends->len)) {
        sequence_free(sequence);
        return NULL;
    }

    /* The earlier output held no whole stop string, or it would have ended there. */
    for (size_t i = submit->n_prompt; i < submit->tokens.len; i++) {
        if (feed_stops(sequence, submit->tokens.ids[i]))
            break;
    }

    bool scoring = params->prompt_logprobs && n_output(submit) == 0;
    sequence->next_wanted = scoring ? 0 : (uint32_t)submit->tokens.len - 1;
    sequence->request = *submit;
    *submit = (struct submit){0};
    return sequence;
}

void sequence_free(struct sequence *sequence)
{
    if (!sequence)
        return;

    ASSERT(sequence->table.n_pages == 0);
    stop_matcher_free(sequence->stops);
    params_clear(&sequence->request.params);
    tokens_free(&sequence->request.tokens);
    tokens_free(&sequence->ending);
    free(sequence->table.pages);
    free(sequence);
}

static struct output new_output(const struct submit *request, enum output_kind kind)
{
    return (struct output){
        .attempt = request->attempt,
        .choice = request->params.sampling.choice,
        .position = n_output(request),
        .kind = kind,
    };
}

void sequence_emit_error(const struct submit *request, const struct tenon_error *err,
                         const struct output_sink *sink)
{
    struct output output = new_output(request, OUTPUT_END);

    output.finish = FINISH_ERROR;
    output.status = err->status;
    output.message = err->message;
    sink->emit(sink->context, &output);
}

static int fail_row(struct tenon_error *err)
{
    return fail(err, TENON_EINTERNAL,
                "the model's logits are not finite numbers, or leave no token to pick");
}

static int score_prompt(const struct sequence *sequence, struct picker *picker, const float *logits,
                        struct output *output, struct tenon_error *err)
{
    output->kind = OUTPUT_PROMPT_SCORE;
    output->position = sequence->next_wanted + 1;
    output->token.id = sequence->request.tokens.ids[output->position];

    if (!pick_score(picker, logits, sequence->request.params.n_top_logprobs, &output->token))
        return fail_row(err);
    return TENON_OK;
}

static int pick_next(struct sequence *sequence, struct picker *picker, const float *logits,
                     struct output *output, struct tenon_error *err)
{
    static const struct tokens none;
    const struct params *params = &sequence->request.params;
    const struct tokens *banned = output->position < params->min_tokens ? &sequence->ending : &none;
    struct scored_token *token = &output->token;

    output->kind = OUTPUT_TOKEN;
    if (!pick_token(picker, logits, &params->sampling, output->position, banned, &token->id))
        return fail_row(err);
    if (params->logprobs && !pick_score(picker, logits, params->n_top_logprobs, token))
        return fail_row(err);
    if (!tokens_push(&sequence->request.tokens, token->id))
        return fail_memory(err);

    if (tokens_contain(&sequence->ending, token->id))
        output->finish = FINISH_STOP_TOKEN;
    else if (feed_stops(sequence, token->id))
        output->finish = FINISH_STOP_STRING;
    else if (output->position + 1 == params->max_tokens)
        output->finish = FINISH_LENGTH;
    return TENON_OK;
}

bool sequence_advance(struct sequence *sequence, struct picker *picker, const float *logits,
                      const struct output_sink *sink)
{
    struct output output = new_output(&sequence->request, OUTPUT_END);
    struct tenon_error err = ERROR_INIT;
    int status = TENON_OK;

    if (sequence->next_wanted + 1 < sequence_n_known(sequence))
        status = score_prompt(sequence, picker, logits, &output, &err);
    else if (output.position < sequence->request.params.max_tokens)
        status = pick_next(sequence, picker, logits, &output, &err);
    else
        output.finish = FINISH_LENGTH;

    if (status != TENON_OK) {
        sequence_emit_error(&sequence->request, &err, sink);
        return false;
    }

    sequence->next_wanted++;
    sink->emit(sink->context, &output);
    return output.finish == FINISH_NONE;
}
