#include "sched/beam.h"

#include "base/arena.h"
#include "sched/admit.h"
#include "sched/advance.h"
#include "sched/request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Twice the beams, so that there are enough to go on with if half of them end. */
enum { MAX_OFFERS = 2 * MAX_BEAMS };

/* A token of output, after the line of them that `before` ends. */
struct node {
    const struct node *before;
    const struct scored_token *row; /* the likeliest tokens where it was chosen */
    struct candidate token;
    double total; /* of the line's logprobs */
};

struct beam {
    const struct node *last;
    const struct scored_token *row;
    struct candidate offers[MAX_OFFERS];
    uint32_t n_offers; /* 0 until it has had its row */
    uint32_t n_taken;
};

struct hypothesis {
    const struct node *last;
    uint32_t len;
    double score;
    enum finish finish;
};

struct continuation {
    const struct node *node;
    uint32_t parent;
};

struct beam_search {
    struct arena nodes;
    struct stop_matcher *trial;
    uint32_t len; /* of each beam's output */
    uint32_t n_awaited;
    struct beam beams[MAX_BEAMS];
    struct hypothesis ended[MAX_BEAMS]; /* the best first */
    uint32_t n_ended;
};

struct beam_search *beam_search_new(const struct params *params)
{
    struct beam_search *search = calloc(1, sizeof *search);

    if (!search)
        return NULL;

    search->n_awaited = 1;
    search->trial = stop_matcher_new(&params->stop_strings);
    if (!search->trial) {
        free(search);
        return NULL;
    }
    return search;
}

void beam_search_free(struct beam_search *search)
{
    if (!search)
        return;

    arena_free(&search->nodes);
    stop_matcher_free(search->trial);
    free(search);
}

static double score_of(const struct params *params, double total, uint32_t len)
{
    return total / pow(len, params->length_penalty);
}

static void add_hypothesis(struct beam_search *search, uint32_t n_beams,
                           struct hypothesis hypothesis)
{
    uint32_t at = search->n_ended;

    for (; at > 0 && search->ended[at - 1].score < hypothesis.score; at--) {
        if (at < n_beams)
            search->ended[at] = search->ended[at - 1];
    }
    if (at < n_beams)
        search->ended[at] = hypothesis;
    search->n_ended += search->n_ended < n_beams;
}

static double next_total(const struct beam *beam)
{
    return (beam->last ? beam->last->total : 0) + beam->offers[beam->n_taken].logprob;
}

/* The beam with the best offer that is left, or n_beams. Ties go to the first. */
static uint32_t best_beam(const struct beam_search *search, uint32_t n_beams)
{
    uint32_t best = n_beams;

    for (uint32_t i = 0; i < n_beams; i++) {
        const struct beam *beam = &search->beams[i];

        if (beam->n_taken < beam->n_offers &&
            (best == n_beams || next_total(beam) > next_total(&search->beams[best])))
            best = i;
    }
    return best;
}

/* Goes down the offers, the best first. One that ends counts only if it would have been a beam.
 * Returns false when memory runs out. */
static bool choose(const struct sched *sched, struct request *request, struct continuation *next,
                   uint32_t *n_next)
{
    struct beam_search *search = request->search;
    uint32_t n_beams = request->n_sequences;
    uint32_t parent;

    for (uint32_t rank = 0; *n_next < n_beams && (parent = best_beam(search, n_beams)) < n_beams;
         rank++) {
        struct beam *beam = &search->beams[parent];
        struct node node = {beam->last, beam->row, beam->offers[beam->n_taken], next_total(beam)};

        beam->n_taken++;
        stop_matcher_copy(search->trial, request->sequences[parent].stops);
        enum finish finish =
            advance_finish(sched, request, search->trial, search->len, node.token.id);
        if (finish != FINISH_NONE && rank >= n_beams)
            continue;

        const struct node *kept = arena_copy(&search->nodes, &node, sizeof node);
        if (!kept)
            return false;

        double score = score_of(&request->params, node.total, search->len + 1);
        if (finish == FINISH_NONE)
            next[(*n_next)++] = (struct continuation){kept, parent};
        else
            add_hypothesis(search, n_beams,
                           (struct hypothesis){kept, search->len + 1, score, finish});
    }

    search->len++;
    return true;
}

static void drop_beam(struct sched *sched, struct sequence *sequence)
{
    if (sequence->tokens.len > 0)
        request_tell(sched, sequence->request, EVENT_SESSION_TRIMMED, "beam_dropped", 0);

    admit_release(sched, sequence);
    sequence->tokens.len = 0;
    sequence->next_wanted = 0;
    sequence->n_keys = 0;
}

static void copy_beam(struct sequence *copy, const struct sequence *parent)
{
    memcpy(copy->tokens.ids, parent->tokens.ids, parent->tokens.len * sizeof *copy->tokens.ids);
    memcpy(copy->keys, parent->keys, parent->n_keys * sizeof *copy->keys);
    stop_matcher_copy(copy->stops, parent->stops);
    copy->tokens.len = parent->tokens.len;
    copy->next_wanted = parent->next_wanted;
    copy->n_keys = parent->n_keys;
    copy->preempted = false;
}

static void go_on(struct sched *sched, struct request *request, const struct continuation *next,
                  uint32_t n_next)
{
    struct beam_search *search = request->search;
    const struct node *placed[MAX_BEAMS] = {0};
    uint32_t spare = 0;

    for (uint32_t i = 0; i < n_next; i++) {
        if (!placed[next[i].parent])
            placed[next[i].parent] = next[i].node;
    }
    for (uint32_t i = 0; i < request->n_sequences; i++) {
        if (!placed[i])
            drop_beam(sched, &request->sequences[i]);
    }

    for (uint32_t i = 0; i < n_next; i++) {
        if (placed[next[i].parent] == next[i].node)
            continue;
        while (placed[spare])
            spare++;
        placed[spare] = next[i].node;
        copy_beam(&request->sequences[spare], &request->sequences[next[i].parent]);
    }

    for (uint32_t i = 0; i < request->n_sequences; i++) {
        struct sequence *sequence = &request->sequences[i];

        search->beams[i] = (struct beam){.last = placed[i]};
        if (placed[i]) {
            advance_finish(sched, request, sequence->stops, search->len - 1, placed[i]->token.id);
            sequence->tokens.ids[sequence->tokens.len++] = placed[i]->token.id;
            admit_requeue(sched, sequence);
        }
    }
    search->n_awaited = n_next;
}

static int emit_choices(struct sched *sched, const struct request *request, struct tenon_error *err)
{
    struct beam_search *search = request->search;

    if (search->n_ended < request->n_sequences)
        return fail(err, TENON_EINTERNAL, "the beam search found only %u ways to end",
                    search->n_ended);

    const struct node **line = arena_alloc(&search->nodes, search->len, sizeof *line);
    if (!line)
        return fail_memory(err);

    for (uint32_t choice = 0; choice < search->n_ended; choice++) {
        const struct hypothesis *hypothesis = &search->ended[choice];
        uint32_t at = hypothesis->len;

        for (const struct node *node = hypothesis->last; node; node = node->before)
            line[--at] = node;

        for (; at < hypothesis->len; at++) {
            struct output output = request_output(request, OUTPUT_TOKEN, at);

            if (line[at]->row)
                output.token = *line[at]->row;
            output.token.id = line[at]->token.id;
            output.token.logprob = line[at]->token.logprob;
            output.choice = choice;
            output.finish = at + 1 == hypothesis->len ? hypothesis->finish : FINISH_NONE;
            sched->settings.sink.output(sched->settings.sink.context, &output);
        }
    }
    return TENON_OK;
}

/* It ends once the best beam, if it ended now, would not be among the choices. */
static bool next_round(struct sched *sched, struct request *request)
{
    const struct beam_search *search = request->search;
    struct tenon_error err = ERROR_INIT;
    struct continuation next[MAX_BEAMS];
    uint32_t n_next = 0;
    int status = choose(sched, request, next, &n_next) ? TENON_OK : fail_memory(&err);

    if (status == TENON_OK && n_next > 0 &&
        (search->n_ended < request->n_sequences ||
         search->ended[search->n_ended - 1].score <
             score_of(&request->params, next[0].node->total, search->len))) {
        go_on(sched, request, next, n_next);
        return true;
    }

    if (status == TENON_OK && emit_choices(sched, request, &err) == TENON_OK)
        request_end(sched, request, EVENT_SESSION_CLOSED, NULL);
    else
        request_fail(sched, request, &err);
    return false;
}

bool beam_search_advance(struct sched *sched, struct sequence *sequence, const float *logits)
{
    struct request *request = sequence->request;
    struct beam_search *search = request->search;
    struct beam *beam = &search->beams[sequence - request->sequences];
    struct scored_token row = {0};

    beam->n_offers = pick_top(sched->picker, logits, advance_banned(request, search->len),
                              2 * request->n_sequences, beam->offers);
    if (beam->n_offers == 0)
        return advance_fail_row(sched, request);

    if (request->params.n_top_logprobs > 0) {
        struct tenon_error err = ERROR_INIT;

        row.n_top = pick_top(sched->picker, logits, NULL, request->params.n_top_logprobs, row.top);
        if (!(beam->row = arena_copy(&search->nodes, &row, sizeof row))) {
            error_set(&err, TENON_ENOMEM, "out of memory");
            request_fail(sched, request, &err);
            return false;
        }
    }

    sequence->next_wanted++;
    return --search->n_awaited > 0 || next_round(sched, request);
}
