#include "sched/outbox.h"

#include "base/array.h"
#include "sched/pages.h"
#include "sched/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* An entry of a trail. It counts just before the token at its position of the output. */
enum { POSITION, AUTHOR, LOW, HIGH, ENTRY_WORDS };
enum { LOGPROB = 0 }; /* in place of an author */

/* By name, since the next engine may have other plugins. */
static uint32_t author_of(const struct processor_state *processor)
{
    return (uint32_t)digest_chain_text((struct digest){0}, processor->plugin->name).low | 1;
}

void outbox_clear(struct outbox *outbox)
{
    free(outbox->held);
    tokens_free(&outbox->notes);
    tokens_free(&outbox->trail);
}

static bool make_trail(struct outbox *outbox, const struct steering *steering, float logprob)
{
    struct tokens *notes = &outbox->notes;
    uint32_t entry[ENTRY_WORDS] = {[POSITION] = outbox->n_sent, [AUTHOR] = LOGPROB};
    size_t n_due = 0;

    while (n_due < notes->len && notes->ids[n_due + POSITION] <= outbox->n_sent)
        n_due += ENTRY_WORDS;

    outbox->trail.len = 0;
    if (n_due > 0) {
        if (!tokens_append(&outbox->trail, notes->ids, n_due))
            return false;
        notes->len -= n_due;
        memmove(notes->ids, notes->ids + n_due, notes->len * sizeof *notes->ids);
    }

    memcpy(&entry[LOW], &logprob, sizeof logprob);
    return !steering || !(steering->needs & TENON_NEEDS_LOGPROB) ||
           tokens_append(&outbox->trail, entry, ENTRY_WORDS);
}

static bool send(struct sched *sched, struct request *request, const struct scored_token *token,
                 const struct ruling *last)
{
    struct outbox *outbox = &request->outbox;
    struct output output = request_output(request, OUTPUT_TOKEN, outbox->n_sent);

    if (!make_trail(outbox, request->sequences[0].steering, token->logprob))
        return false;

    output.token = *token;
    output.trail = outbox->trail;
    if (last) {
        output.finish = last->finish;
        output.message = last->finish == FINISH_VERDICT ? last->reason : NULL;
    }

    outbox->n_sent++;
    sched->stats.n_output_tokens++;
    sched->settings.sink.output(sched->settings.sink.context, &output);
    return true;
}

int outbox_put(struct sched *sched, struct request *request, const struct scored_token *token,
               const struct ruling *ruling, struct tenon_error *err)
{
    struct outbox *outbox = &request->outbox;
    size_t n_open = ruling->finish == FINISH_NONE ? ruling->n_open : 0;
    size_t n_final = outbox->n_held - MIN(outbox->n_held, n_open - (n_open > 0));

    for (size_t i = 0; i < n_final; i++) {
        if (!send(sched, request, &outbox->held[i], NULL))
            return fail_memory(err);
    }

    outbox->n_held -= n_final;
    if (n_final > 0)
        memmove(outbox->held, outbox->held + n_final, outbox->n_held * sizeof *outbox->held);

    if (n_open == 0)
        return send(sched, request, token, ruling) ? TENON_OK : fail_memory(err);

    if (!array_reserve(outbox->held, outbox->capacity, outbox->n_held + 1))
        return fail_memory(err);
    outbox->held[outbox->n_held++] = *token;
    return TENON_OK;
}

static bool keep_note(struct outbox *outbox, const struct ruling *ruling)
{
    uint32_t position = outbox->n_sent + (uint32_t)outbox->n_held;
    uint32_t entry[ENTRY_WORDS] = {position, author_of(ruling->author), (uint32_t)ruling->note,
                                   (uint32_t)(ruling->note >> 32)};

    /* Notes outlive a winding back, so those from further on now count from here. */
    for (size_t i = POSITION; i < outbox->notes.len; i += ENTRY_WORDS)
        outbox->notes.ids[i] = MIN(outbox->notes.ids[i], position);
    return tokens_append(&outbox->notes, entry, ENTRY_WORDS);
}

int outbox_roll_back(struct sched *sched, struct sequence *sequence, const struct ruling *ruling,
                     struct tenon_error *err)
{
    struct request *request = sequence->request;
    struct outbox *outbox = &request->outbox;
    uint32_t n_tokens = (uint32_t)MIN(ruling->n_taken_back, outbox->n_held + 1);

    if (++outbox->n_rollbacks > MAX_ROLLBACKS)
        return fail(err, TENON_EINTERNAL, "the %s plugin rolled the output back more than %d times",
                    ruling->author->plugin->name, MAX_ROLLBACKS);

    outbox->n_held -= n_tokens - 1;
    if (!keep_note(outbox, ruling))
        return fail_memory(err);

    steering_wind_back(sequence->steering, n_tokens);
    steering_recall(ruling->author, ruling->note);

    tail_cut(sched, sequence, sequence_n_known(sequence) - n_tokens - 1);
    sequence->tokens.len -= n_tokens;
    sequence->next_wanted = sequence_n_known(sequence) - 1;
    pages_cut(sched, sequence, sequence->next_wanted);
    drafting_cut(request, sequence_n_known(sequence));
    request_rematch_stops(sched, sequence);

    sched->stats.n_rollbacks++;
    request_tell(sched, request, EVENT_SESSION_TRIMMED, "rolled_back", n_tokens);
    return TENON_OK;
}

static void recall(struct sequence *sequence, const uint32_t *entry)
{
    const struct steering *steering = sequence->steering;

    sequence->request->outbox.n_rollbacks++;
    for (uint32_t i = 0; i < steering->n_processors; i++) {
        if (author_of(&steering->processors[i]) == entry[AUTHOR])
            steering_recall(&steering->processors[i], (uint64_t)entry[HIGH] << 32 | entry[LOW]);
    }
}

int outbox_replay(const struct sched *sched, struct sequence *sequence, const struct tokens *trail,
                  struct tenon_error *err)
{
    struct request *request = sequence->request;
    int status = TENON_OK;
    size_t at = 0;

    request->outbox.n_sent = sequence_n_output(sequence);

    for (uint32_t i = 0; sequence->steering && status == TENON_OK && i < request->outbox.n_sent;
         i++) {
        struct ruling ignored;
        float logprob = 0;

        for (; at + ENTRY_WORDS <= trail->len && trail->ids[at + POSITION] <= i;
             at += ENTRY_WORDS) {
            if (trail->ids[at + AUTHOR] == LOGPROB)
                memcpy(&logprob, &trail->ids[at + LOW], sizeof logprob);
            else
                recall(sequence, trail->ids + at);
        }
        status =
            steering_accept(sched, request, sequence->steering,
                            sequence->tokens.ids[request->n_prompt + i], logprob, &ignored, err);
    }
    return status;
}
