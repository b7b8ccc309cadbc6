#include "sched/beam.h"

#include "base/arena.h"
#include "sched/admit.h"
#include "sched/request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Twice the beams, so that there are enough to go on with if half of them end. */
enum { MAX_OFFERS = 2 * MAX_BEAMS };

/* A token of output, after the line of them that `before` ends. */
struct node {
    const struct node *before;
    const struct scored_token *row; /* the likeliest tokens where it was chosen */
    struct candidate token;
    double total; /* of the line's logprobs, after the processors */
};

struct beam {
    const struct node *last;
    const struct scored_token *row;
    struct candidate offers[MAX_OFFERS];
    float raw_logprobs[MAX_OFFERS];
    uint32_t n_offers; /* 0 until it has had its row, and at a dead end */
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
    struct tenon_error dead_end; /* the latest beam's that had no way on */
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

        node.token.logprob = beam->raw_logprobs[beam->n_taken++];
        stop_matcher_copy(search->trial, request->sequences[parent].stops);
        enum finish finish =
            advance_finish(sched, &request->sequences[parent], search->trial, node.token.id);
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
    steering_free(sequence->steering);
    sequence->steering = NULL;
    sequence->tokens.len = 0;
    sequence->next_wanted = 0;
    sequence->n_keys = 0;
}

static int copy_beam(struct sequence *copy, const struct sequence *parent, struct tenon_error *err)
{
    memcpy(copy->tokens.ids, parent->tokens.ids, parent->tokens.len * sizeof *copy->tokens.ids);
    memcpy(copy->keys, parent->keys, parent->n_keys * sizeof *copy->keys);
    stop_matcher_copy(copy->stops, parent->stops);
    copy->tokens.len = parent->tokens.len;
    copy->next_wanted = parent->next_wanted;
    copy->n_keys = parent->n_keys;
    copy->preempted = false;
    return parent->steering ? steering_clone(parent->steering, &copy->steering, err) : TENON_OK;
}

static int extend_beam(struct sched *sched, struct sequence *sequence, struct candidate token,
                       struct tenon_error *err)
{
    const struct request *request = sequence->request;
    struct ruling unused;

    advance_finish(sched, sequence, sequence->stops, token.id);
    sequence->tokens.ids[sequence->tokens.len++] = token.id;
    admit_requeue(sched, sequence);

    if (!sequence->steering)
        return TENON_OK;
    return steering_accept(sched, request, sequence->steering, token.id, token.logprob, &unused,
                           err);
}

static int go_on(struct sched *sched, struct request *request, const struct continuation *next,
                 uint32_t n_next, struct tenon_error *err)
{
    struct beam_search *search = request->search;
    const struct node *placed[MAX_BEAMS] = {0};
    uint32_t spare = 0;
    int status = TENON_OK;

    for (uint32_t i = 0; i < n_next; i++) {
        if (!placed[next[i].parent])
            placed[next[i].parent] = next[i].node;
    }
    for (uint32_t i = 0; i < request->n_sequences; i++) {
        if (!placed[i])
            drop_beam(sched, &request->sequences[i]);
    }

    for (uint32_t i = 0; status == TENON_OK && i < n_next; i++) {
        if (placed[next[i].parent] == next[i].node)
            continue;
        while (placed[spare])
            spare++;
        placed[spare] = next[i].node;
        status = copy_beam(&request->sequences[spare], &request->sequences[next[i].parent], err);
    }

    for (uint32_t i = 0; status == TENON_OK && i < request->n_sequences; i++) {
        search->beams[i] = (struct beam){.last = placed[i]};
        if (placed[i])
            status = extend_beam(sched, &request->sequences[i], placed[i]->token, err);
    }
    search->n_awaited = n_next;
    return status;
}

static int emit_choices(struct sched *sched, const struct request *request, struct tenon_error *err)
{
    struct beam_search *search = request->search;

    if (search->n_ended == 0) {
        *err = search->dead_end;
        return error_status(err);
    }

    const struct node **line = arena_alloc(&search->nodes, search->len, sizeof *line);
    if (!line)
        return fail_memory(err);

    /* A grammar may have fewer texts than there are beams. The last then stands for the rest. */
    for (uint32_t choice = 0; choice < request->n_sequences; choice++) {
        const struct hypothesis *hypothesis = &search->ended[MIN(choice, search->n_ended - 1)];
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
            sched->stats.n_output_tokens++;
            sched->settings.sink.output(sched->settings.sink.context, &output);
        }
    }
    return TENON_OK;
}

/* It ends once the best beam, if it ended now, would not be among the choices. */
static int next_round(struct sched *sched, struct request *request, enum progress *progress,
                      struct tenon_error *err)
{
    const struct beam_search *search = request->search;
    struct continuation next[MAX_BEAMS];
    uint32_t n_next = 0;

    if (!choose(sched, request, next, &n_next))
        return fail_memory(err);

    if (n_next > 0 && (search->n_ended < request->n_sequences ||
                       search->ended[search->n_ended - 1].score <
                           score_of(&request->params, next[0].node->total, search->len)))
        return go_on(sched, request, next, n_next, err);

    *progress = PROGRESS_ENDED;
    return emit_choices(sched, request, err);
}

/* TENON_EINVAL if the request's own bans leave it no token. */
static int make_offers(struct sched *sched, const struct sequence *sequence, struct beam *beam,
                       const float *logits, struct tenon_error *err)
{
    const struct request *request = sequence->request;
    struct beam_search *search = request->search;
    struct scored_token row = {0};
    double log_total = 0;
    int status = steering_edit(sched, request, sequence->steering, search->len, logits, err);

    if (status != TENON_OK)
        return status;

    if (pick_log_total(sched->picker, logits, &log_total))
        beam->n_offers = pick_top(sched->picker, edit_result(&sched->edit), log_total,
                                  2 * request->n_sequences, beam->offers);
    if (beam->n_offers == 0)
        return advance_no_pick(sched, sequence, search->len, logits, err);

    for (uint32_t i = 0; i < beam->n_offers; i++)
        beam->raw_logprobs[i] = (float)(logits[beam->offers[i].id] - log_total);

    if (request->params.n_top_logprobs > 0) {
        row.n_top =
            pick_top(sched->picker, logits, log_total, request->params.n_top_logprobs, row.top);
        if (!(beam->row = arena_copy(&search->nodes, &row, sizeof row)))
            return fail_memory(err);
    }
    return TENON_OK;
}

int beam_search_advance(struct sched *sched, struct sequence *sequence, const float *logits,
                        enum progress *progress, struct tenon_error *err)
{
    struct request *request = sequence->request;
    struct beam_search *search = request->search;
    struct beam *beam = &search->beams[sequence - request->sequences];
    int status = make_offers(sched, sequence, beam, logits, err);

    /* A beam with no offers loses its round. The search fails only if none finds a way to end. */
    if (status == TENON_EINVAL)
        search->dead_end = *err;
    else if (status != TENON_OK)
        return status;

    sequence->next_wanted++;
    return --search->n_awaited > 0 ? TENON_OK : next_round(sched, request, progress, err);
}
