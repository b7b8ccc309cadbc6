#include "sched/advance.h"

#include "sched/beam.h"
#include "sched/pages.h"
#include "sched/request.h"
#include "sched/row.h"

enum finish advance_finish(const struct sched *sched, const struct sequence *sequence,
                           struct stop_matcher *stops, uint32_t id)
{
    const struct request *request = sequence->request;
    size_t len;
    const char *bytes = vocabulary_bytes(sched->settings.vocabulary, id, &len);

    if (tokens_contain(&request->ending, id) ||
        (sequence->steering &&
         constraint_is_ended_by(sched, request, &sequence->steering->constraint, id)))
        return FINISH_STOP_TOKEN;
    if (stop_matcher_feed(stops, bytes, len))
        return FINISH_STOP_STRING;
    return sequence_n_output(sequence) + 1 == request->params.max_tokens ? FINISH_LENGTH
                                                                         : FINISH_NONE;
}

static int bad_row(struct tenon_error *err)
{
    return fail(err, TENON_EINTERNAL,
                "the logits are not finite numbers, or leave no token to pick");
}

int advance_no_pick(struct sched *sched, const struct sequence *sequence, uint32_t position,
                    const float *raw, struct tenon_error *err)
{
    bool has_grammar = sequence->steering && sequence->steering->constraint.grammar;
    bool may_end = position >= sequence->request->params.min_tokens;
    float max;

    if ((!has_grammar && may_end) || !row_max(raw, sched->settings.n_vocab, &max) ||
        !edit_bans_all(&sched->edit))
        return bad_row(err);

    return fail(err, TENON_EINVAL,
                "no token is left at position %u of the output: all that %s allows are banned, as "
                "by `logit_bias` or `allowed_token_ids`",
                position, has_grammar ? "the grammar" : "`min_tokens`");
}

static int score_prompt(struct sched *sched, struct sequence *sequence,
                        const struct wanted_row *row, struct tenon_error *err)
{
    const struct request *request = sequence->request;
    struct output output = request_output(request, OUTPUT_PROMPT_SCORE, ++sequence->next_wanted);

    output.token.id = sequence->tokens.ids[output.position];
    if (row->logits
            ? !pick_score(sched->picker, row->logits, request->params.n_top_logprobs, &output.token)
            : !pick_read(sched->picker, row->pick, row->picked, &output.token))
        return bad_row(err);

    sched->settings.sink.output(sched->settings.sink.context, &output);
    return TENON_OK;
}

static void dump_pick(struct sched *sched, const struct sequence *sequence, const float *logits,
                      uint32_t picked)
{
    struct logit_dump dump = {
        .attempt = sequence->request->attempt,
        .position = sequence_n_output(sequence),
        .picked = picked,
    };
    double log_total;

    dump.n_after = pick_last_draw(sched->picker, N_DUMPED, dump.after);
    if (pick_log_total(sched->picker, logits, &log_total))
        dump.n_before = pick_top(sched->picker, logits, log_total, N_DUMPED, dump.before);
    sched->settings.sink.dump(sched->settings.sink.context, &dump);
}

static int pick_next(struct sched *sched, const struct sequence *sequence,
                     const struct wanted_row *row, struct scored_token *token,
                     struct tenon_error *err)
{
    const struct params *params = &sequence->request->params;
    uint32_t position = sequence_n_output(sequence);

    if (!row->logits)
        return pick_read(sched->picker, row->pick, row->picked, token) ? TENON_OK : bad_row(err);

    int status =
        steering_edit(sched, sequence->request, sequence->steering, position, row->logits, err);
    if (status != TENON_OK)
        return status;

    struct tenon_pick pick = pick_describe(&params->sampling, position);
    if (!pick_token(sched->picker, edit_result(&sched->edit), &pick, &token->id))
        return advance_no_pick(sched, sequence, position, row->logits, err);

    if (sched->settings.sink.dump)
        dump_pick(sched, sequence, row->logits, token->id);
    if (sequence_needs_scores(sequence) &&
        !pick_score(sched->picker, row->logits, params->n_top_logprobs, token))
        return bad_row(err);
    return TENON_OK;
}

/* Returns whether the next row was computed from that very token. */
static bool verify(struct request *request, struct draft *draft, uint32_t token)
{
    if (draft->n_right == 0)
        request->n_rejected_drafts += draft->n_rows;
    if (draft->n_right == draft->len)
        return false;

    draft->was_wrong = draft->tokens[draft->n_right] != token;
    if (draft->was_wrong || ++draft->n_right > draft->n_rows)
        return false;

    request->n_rejected_drafts--;
    request->n_accepted_drafts++;
    return true;
}

static int generate(struct sched *sched, struct sequence *sequence, struct draft *draft,
                    const struct wanted_row *row, enum progress *progress, struct tenon_error *err)
{
    struct request *request = sequence->request;
    struct scored_token token; /* its alternatives are set only up to n_top */
    struct ruling ruling = {0};

    token.id = token.n_top = 0;
    token.logprob = 0;

    int status = pick_next(sched, sequence, row, &token, err);
    if (status != TENON_OK)
        return status;

    bool drafted = verify(request, draft, token.id);
    ruling.finish = advance_finish(sched, sequence, sequence->stops, token.id);
    sequence->tokens.ids[sequence->tokens.len++] = token.id;
    sequence->next_wanted++;

    if (sequence->steering && ruling.finish == FINISH_NONE &&
        (status = steering_accept(sched, request, sequence->steering, token.id, token.logprob,
                                  &ruling, err)) != TENON_OK)
        return status;

    if (ruling.finish == FINISH_NONE && ruling.n_taken_back > 0)
        return outbox_roll_back(sched, sequence, &ruling, err);

    if (ruling.finish != FINISH_NONE) {
        *progress = PROGRESS_ENDED;
    } else if (drafted) {
        *progress = PROGRESS_MORE;
        sequence->n_computed++;
        pages_publish(sched, sequence);
    }
    return outbox_put(sched, request, &token, &ruling, err);
}

enum progress advance(struct sched *sched, struct sequence *sequence, struct draft *draft,
                      const struct wanted_row *row)
{
    struct request *request = sequence->request;
    enum progress progress = PROGRESS_DONE;
    struct tenon_error *err = &sched->error;
    int status = TENON_OK;

    if (request->search) {
        status = beam_search_advance(sched, sequence, row->logits, &progress, err);
    } else if (sequence->next_wanted + 1 < sequence_n_known(sequence)) {
        status = score_prompt(sched, sequence, row, err);
        progress = PROGRESS_MORE;
    } else if (sequence_n_output(sequence) < request->params.max_tokens) {
        status = generate(sched, sequence, draft, row, &progress, err);
    } else {
        struct output output = request_output(request, OUTPUT_END, sequence_n_output(sequence));

        output.finish = FINISH_LENGTH;
        sched->settings.sink.output(sched->settings.sink.context, &output);
        progress = PROGRESS_ENDED;
    }

    if (status != TENON_OK) {
        request_fail(sched, request, err);
        return PROGRESS_ENDED;
    }
    if (progress == PROGRESS_ENDED)
        request_end(sched, request, EVENT_SESSION_CLOSED, NULL);
    return progress;
}
