#include "model.h"

#include "../unit/random.h"
#include "sched/pick.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static uint32_t letter_ends[N_VOCAB] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
static uint32_t end_token = 0;

const struct vocabulary model_vocabulary = {
    .bytes = {.data = "abcdefghijk", .len = N_VOCAB - 1},
    .ends = {.ids = letter_ends, .len = N_VOCAB},
    .end_tokens = {.ids = &end_token, .len = 1},
};

static uint64_t mix(uint64_t digest, uint64_t value)
{
    digest = (digest ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return digest ^ digest >> 29;
}

uint64_t model_cache_entry(const uint64_t *cached, uint32_t position, uint32_t token)
{
    uint64_t entry = token + 1;

    for (uint32_t i = 0; i < position; i++)
        entry = mix(entry, cached[i]);
    return mix(entry, position);
}

void model_logits(uint64_t entry, float *logits)
{
    for (int id = 0; id < N_VOCAB; id++)
        logits[id] = (float)random_below(&entry, id == 0 ? 3000000 : 4000000) / 1e6F;
}

uint64_t model_note_output(uint64_t digest, const struct output *output)
{
    uint32_t bits;

    memcpy(&bits, &output->token.logprob, sizeof bits);
    digest = mix(mix(mix(digest, output->kind), output->choice), output->position);
    return mix(mix(mix(digest, output->token.id), bits), output->finish);
}

struct line {
    uint32_t tokens[CONTEXT];
    uint64_t cached[CONTEXT];
    float logprobs[CONTEXT];
    uint32_t len;
    double total;
    enum finish finish;
};

static void append(struct line *line, uint32_t token)
{
    line->tokens[line->len] = token;
    line->cached[line->len] = model_cache_entry(line->cached, line->len, token);
    line->len++;
}

static enum finish finish_of(const struct line *line, const struct submit *request)
{
    const struct params *params = &request->params;
    char text[CONTEXT + 1] = {0};
    size_t len = 0;

    if (line->tokens[line->len - 1] == 0 && !params->ignore_eos)
        return FINISH_STOP_TOKEN;

    for (uint32_t i = request->n_prompt; i < line->len; i++) {
        if (line->tokens[i] != 0)
            text[len++] = (char)('a' + line->tokens[i] - 1);
    }
    if (params->stop_strings.len > 0 && strstr(text, params->stop_strings.items[0].data))
        return FINISH_STOP_STRING;
    return line->len - request->n_prompt == params->max_tokens ? FINISH_LENGTH : FINISH_NONE;
}

static bool bans_end(const struct submit *request, const struct line *line)
{
    return !request->params.ignore_eos &&
           line->len - request->n_prompt < request->params.min_tokens;
}

static uint64_t sample(struct picker *picker, const struct submit *request, struct line *line)
{
    const struct params *params = &request->params;
    float logits[N_VOCAB];
    uint64_t digest = 0;

    for (uint32_t i = 1; params->prompt_logprobs && i < line->len; i++) {
        struct output output = {
            .kind = OUTPUT_PROMPT_SCORE, .position = i, .token.id = line->tokens[i]};

        model_logits(line->cached[i - 1], logits);
        pick_score(picker, logits, 0, &output.token);
        digest = model_note_output(digest, &output);
    }
    if (params->max_tokens == 0)
        return model_note_output(digest,
                                 &(struct output){.kind = OUTPUT_END, .finish = FINISH_LENGTH});

    while (line->finish == FINISH_NONE) {
        struct output output = {.kind = OUTPUT_TOKEN, .position = line->len - request->n_prompt};
        struct tenon_pick pick = pick_describe(&params->sampling, output.position);
        float edited[N_VOCAB];

        model_logits(line->cached[line->len - 1], logits);
        memcpy(edited, logits, sizeof edited);
        if (bans_end(request, line))
            edited[end_token] = -INFINITY;
        pick_token(picker, edited, &pick, &output.token.id);
        pick_score(picker, logits, 0, &output.token);
        append(line, output.token.id);
        output.finish = line->finish = finish_of(line, request);
        digest = model_note_output(digest, &output);
    }
    return digest;
}

static int by_total(const void *left, const void *right)
{
    double a = ((const struct line *)left)->total;
    double b = ((const struct line *)right)->total;

    return (a < b) - (a > b);
}

/* Every beam followed by every token, the best first. */
static uint32_t extend_all(struct picker *picker, const struct submit *request,
                           const struct line *beams, uint32_t n_beams, struct line *all)
{
    float logits[N_VOCAB];
    uint32_t n = 0;

    for (const struct line *beam = beams; beam < beams + n_beams; beam++) {
        model_logits(beam->cached[beam->len - 1], logits);

        for (uint32_t id = bans_end(request, beam); id < N_VOCAB; id++, n++) {
            struct scored_token token = {.id = id};

            pick_score(picker, logits, 0, &token);
            all[n] = *beam;
            all[n].logprobs[beam->len] = token.logprob;
            all[n].total += token.logprob;
            append(&all[n], id);
        }
    }

    qsort(all, n, sizeof *all, by_total);
    return n;
}

static uint64_t search(struct picker *picker, const struct submit *request,
                       const struct line *prompt)
{
    static struct line all[MAX_BEAMS * N_VOCAB];
    static struct line ended[2 * MAX_BEAMS];
    static struct line beams[MAX_BEAMS];
    uint32_t width = request->params.n_beams;
    uint32_t n_beams = 1;
    uint32_t n_ended = 0;
    uint64_t digest = 0;

    beams[0] = *prompt;
    for (uint32_t len = 1; n_beams > 0; len++) {
        uint32_t n_all = extend_all(picker, request, beams, n_beams, all);
        double divisor = pow(len, request->params.length_penalty);

        n_beams = 0;
        for (uint32_t rank = 0; rank < n_all && n_beams < width; rank++) {
            all[rank].finish = finish_of(&all[rank], request);
            if (all[rank].finish == FINISH_NONE) {
                beams[n_beams++] = all[rank];
            } else if (rank < width) {
                ended[n_ended] = all[rank];
                ended[n_ended++].total /= divisor;
            }
        }

        qsort(ended, n_ended, sizeof *ended, by_total);
        n_ended = n_ended < width ? n_ended : width;
        if (n_ended == width && ended[width - 1].total >= beams[0].total / divisor)
            break;
    }

    for (uint32_t choice = 0; choice < n_ended; choice++) {
        const struct line *line = &ended[choice];

        for (uint32_t i = request->n_prompt; i < line->len; i++) {
            struct output output = {
                .kind = OUTPUT_TOKEN, .choice = choice, .position = i - request->n_prompt};

            output.token =
                (struct scored_token){.id = line->tokens[i], .logprob = line->logprobs[i]};
            output.finish = i + 1 == line->len ? line->finish : FINISH_NONE;
            digest = model_note_output(digest, &output);
        }
    }
    return digest;
}

uint64_t model_solo_digest(const struct submit *request)
{
    struct picker *picker = picker_new(N_VOCAB);
    struct line line = {0};

    ASSERT(picker && request->n_prompt > 0);
    for (uint32_t i = 0; i < request->n_prompt; i++)
        append(&line, request->tokens.ids[i]);

    uint64_t digest = request->params.n_beams > 0 ? search(picker, request, &line)
                                                  : sample(picker, request, &line);
    picker_free(picker);
    return digest;
}
