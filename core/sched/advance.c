#include "sched/advance.h"

#include "sched/beam.h"
#include "sched/request.h"

const struct tokens *advance_banned(const struct request *request, uint32_t position)
{
    static const struct tokens none;

    return position < request->params.min_tokens ? &request->ending : &none;
}

enum finish advance_finish(const struct sched *sched, const struct request *request,
                           struct stop_matcher *stops, uint32_t position, uint32_t id)
{
    size_t len;
    const char *bytes = vocabulary_bytes(sched->settings.vocabulary, id, &len);

    if (tokens_contain(&request->ending, id))
        return FINISH_STOP_TOKEN;
    if (stop_matcher_feed(stops, bytes, len))
        return FINISH_STOP_STRING;
    return position + 1 == request->params.max_tokens ? FINISH_LENGTH : FINISH_NONE;
}

bool advance_fail_row(struct sched *sched, struct request *request)
{
    struct tenon_error err = ERROR_INIT;

    error_set(&err, TENON_EINTERNAL,
              "the model's logits are not finite numbers, or leave no token to pick");
    request_fail(sched, request, &err);
    return false;
}

static bool score_prompt(struct sched *sched, const struct sequence *sequence, const float *logits,
                         struct output *output)
{
    output->kind = OUTPUT_PROMPT_SCORE;
    output->position = sequence->next_wanted + 1;
    output->token.id = sequence->tokens.ids[output->position];
    return pick_score(sched->picker, logits, sequence->request->params.n_top_logprobs,
                      &output->token);
}

static void dump_pick(struct sched *sched, const float *logits, const struct output *output)
{
    struct logit_dump dump = {
        .attempt = output->attempt,
        .position = output->position,
        .picked = output->token.id,
    };

    dump.n_after = pick_last_draw(sched->picker, N_DUMPED, dump.after);
    dump.n_before = pick_top(sched->picker, logits, NULL, N_DUMPED, dump.before);
    sched->settings.sink.dump(sched->settings.sink.context, &dump);
}

static bool pick_next(struct sched *sched, struct sequence *sequence, const float *logits,
                      struct output *output)
{
    const struct request *request = sequence->request;
    const struct params *params = &request->params;
    struct scored_token *token = &output->token;

    output->kind = OUTPUT_TOKEN;
    if (!pick_token(sched->picker, logits, &params->sampling, output->position,
                    advance_banned(request, output->position), &token->id))
        return false;

    if (sched->settings.sink.dump)
        dump_pick(sched, logits, output);
    if (params->logprobs && !pick_score(sched->picker, logits, params->n_top_logprobs, token))
        return false;

    sequence->tokens.ids[sequence->tokens.len++] = token->id;
    output->finish = advance_finish(sched, request, sequence->stops, output->position, token->id);
    return true;
}

bool advance(struct sched *sched, struct sequence *sequence, const float *logits)
{
    struct request *request = sequence->request;
    struct output output = request_output(request, OUTPUT_END, sequence_n_output(sequence));
    bool usable = true;

    if (request->search)
        return beam_search_advance(sched, sequence, logits);

    if (sequence->next_wanted + 1 < sequence_n_known(sequence))
        usable = score_prompt(sched, sequence, logits, &output);
    else if (output.position < request->params.max_tokens)
        usable = pick_next(sched, sequence, logits, &output);
    else
        output.finish = FINISH_LENGTH;

    if (!usable)
        return advance_fail_row(sched, request);

    sequence->next_wanted++;
    sched->settings.sink.output(sched->settings.sink.context, &output);
    if (output.finish != FINISH_NONE)
        request_end(sched, request, EVENT_SESSION_CLOSED, NULL);
    return output.finish == FINISH_NONE;
}
