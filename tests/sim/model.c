#include "model.h"

#include "../unit/random.h"
#include "sched/pick.h"
#include "steer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static uint32_t letter_ends[N_VOCAB] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
static uint32_t end_token = 0;

const struct vocabulary model_vocabulary = {
    .bytes = {.data = "abcdefghijk", .len = N_VOCAB - 1},
    .ends = {.ids = letter_ends, .len = N_VOCAB},
    .end_tokens = {.ids = &end_token, .len = 1},
};

uint64_t model_mix(uint64_t digest, uint64_t value)
{
    digest = (digest ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return digest ^ digest >> 29;
}

uint64_t model_cache_entry(const uint64_t *cached, uint32_t position, uint32_t token)
{
    uint64_t entry = token + 1;

    for (uint32_t i = 0; i < position; i++)
        entry = model_mix(entry, cached[i]);
    return model_mix(entry, position);
}

uint64_t model_stored(uint64_t entry, uint32_t group)
{
    return group == 0 ? entry : model_mix(entry, group);
}

void model_logits(uint64_t entry, float *logits)
{
    for (int id = 0; id < N_VOCAB; id++)
        logits[id] = (float)random_below(&entry, id == 0 ? 3000000 : 4000000) / 1e6F;
}

float model_hidden(uint32_t position, uint32_t token)
{
    return (float)(position * N_VOCAB + token);
}

uint64_t model_note_output(uint64_t digest, const struct output *output)
{
    uint32_t bits;

    memcpy(&bits, &output->token.logprob, sizeof bits);
    digest =
        model_mix(model_mix(model_mix(digest, output->kind), output->choice), output->position);
    return model_mix(model_mix(model_mix(digest, output->token.id), bits), output->finish);
}

struct line {
    uint32_t tokens[CONTEXT];
    uint64_t cached[CONTEXT];
    float logprobs[CONTEXT];
    double total;
    uint32_t len;
    enum finish finish;
};

static void append(struct line *line, uint32_t token)
{
    line->tokens[line->len] = token;
    line->cached[line->len] = model_cache_entry(line->cached, line->len, token);
    line->len++;
}

/* Where the text that a grammar sees begins, or past the end while the line is thinking. */
static uint32_t content_start(const struct submit *request, const struct line *line)
{
    enum thinking thinking = request->params.thinking;
    uint32_t at = request->n_prompt;

    if (thinking == THINKING_ON ||
        (thinking == THINKING_MAYBE && at < line->len && line->tokens[at] == THINK_START)) {
        while (at < line->len && line->tokens[at] != THINK_END)
            at++;
        at++;
    }
    return at;
}

static enum finish finish_of(const struct line *line, const struct submit *request)
{
    const struct params *params = &request->params;
    char text[CONTEXT + 1] = {0};
    size_t len = 0;

    if (line->tokens[line->len - 1] == 0 &&
        (!params->ignore_eos ||
         (steer_field(params, "ladder") >= 0 && content_start(request, line) < line->len)))
        return FINISH_STOP_TOKEN;

    for (uint32_t i = request->n_prompt; i < line->len; i++) {
        if (line->tokens[i] != 0)
            text[len++] = (char)('a' + line->tokens[i] - 1);
    }
    if (params->stop_strings.len > 0 && strstr(text, params->stop_strings.items[0].data))
        return FINISH_STOP_STRING;
    return line->len - request->n_prompt == params->max_tokens ? FINISH_LENGTH : FINISH_NONE;
}

static void constrain(const struct submit *request, const struct line *line, float *logits)
{
    const struct params *params = &request->params;
    int length = steer_field(params, "ladder");
    uint32_t start = content_start(request, line);
    uint32_t n_content = line->len - MIN(start, line->len);
    bool is_free = length < 0 || start > line->len;
    bool may_end = line->len - request->n_prompt >= params->min_tokens &&
                   (length < 0 || ladder_can_stop(length, n_content));
    bool must_end = !is_free && n_content == (uint32_t)length;

    if (!must_end && !(params->ignore_eos ? is_free : may_end))
        logits[end_token] = -INFINITY;

    for (uint32_t id = 1; !is_free && id < N_VOCAB; id++) {
        bool opens = id == THINK_START && params->thinking == THINKING_MAYBE &&
                     line->len == request->n_prompt;

        if (!opens && !ladder_allows(length, line->tokens + start, n_content, id))
            logits[id] = -INFINITY;
    }
}

static void show_line(struct nudge *nudge, const struct submit *request, const struct line *line)
{
    nudge->needs = (uint32_t)MAX(steer_field(&request->params, "nudge"), 0);
    nudge->tokens = line->tokens + request->n_prompt;
    nudge->logprobs = line->logprobs + request->n_prompt;
    nudge->n_tokens = line->len - request->n_prompt;
}

static void next_row(const struct submit *request, const struct line *line, struct nudge *nudge,
                     float *raw, float *edited)
{
    model_logits(line->cached[line->len - 1], raw);
    memcpy(edited, raw, N_VOCAB * sizeof *raw);

    if (steer_field(&request->params, "nudge") >= 0) {
        uint32_t token;

        show_line(nudge, request, line);
        float bias = nudge_adjust(nudge, edited, &token);
        edited[token] += bias;
    }
    constrain(request, line, edited);
}

static void generate(struct picker *picker, const struct submit *request, struct line *line)
{
    struct nudge nudge = {0};
    uint32_t n_final = line->len;

    while (line->finish == FINISH_NONE) {
        struct tenon_pick pick =
            pick_describe(&request->params.sampling, line->len - request->n_prompt);
        struct tenon_verdict verdict = {0};
        struct scored_token token;
        float raw[N_VOCAB];
        float edited[N_VOCAB];

        next_row(request, line, &nudge, raw, edited);
        ASSERT(pick_token(picker, edited, &pick, &token.id) && pick_score(picker, raw, 0, &token));
        line->logprobs[line->len] = token.logprob;
        append(line, token.id);

        line->finish = finish_of(line, request);
        show_line(&nudge, request, line);
        if (line->finish == FINISH_NONE)
            nudge_judge(&nudge, &verdict);

        if (verdict.kind == TENON_STOP) {
            line->finish = FINISH_VERDICT;
        } else if (verdict.kind == TENON_ROLL_BACK) {
            line->len -= MIN(verdict.n_tokens, line->len - n_final);
            nudge.notes[nudge.n_notes++] = verdict.note;
        } else {
            n_final = MAX(n_final, line->len - MIN(verdict.n_open, line->len));
        }
    }
}

static uint64_t note_line(uint64_t digest, const struct submit *request, const struct line *line,
                          uint32_t choice)
{
    for (uint32_t i = request->n_prompt; i < line->len; i++) {
        struct output output = {
            .kind = OUTPUT_TOKEN,
            .choice = choice,
            .position = i - request->n_prompt,
            .token = {.id = line->tokens[i], .logprob = line->logprobs[i]},
            .finish = i + 1 == line->len ? line->finish : FINISH_NONE,
        };

        digest = model_note_output(digest, &output);
    }
    return digest;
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

    generate(picker, request, line);
    return note_line(digest, request, line, 0);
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
    uint32_t n = 0;

    for (const struct line *beam = beams; beam < beams + n_beams; beam++) {
        float raw[N_VOCAB];
        float edited[N_VOCAB];
        double log_total;

        next_row(request, beam, &(struct nudge){0}, raw, edited);
        ASSERT(pick_log_total(picker, raw, &log_total));

        for (uint32_t id = 0; id < N_VOCAB; id++) {
            all[n] = *beam;
            all[n].logprobs[beam->len] = (float)(raw[id] - log_total);
            all[n].total += (float)(edited[id] - log_total);
            append(&all[n], id);
            n += edited[id] > -INFINITY;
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

    for (uint32_t choice = 0; choice < width; choice++)
        digest = note_line(digest, request, &ended[MIN(choice, n_ended - 1)], choice);
    return digest;
}

uint64_t model_solo_digest(const struct submit *request, uint32_t *tokens)
{
    struct picker *picker = picker_new(N_VOCAB);
    struct line line = {0};

    ASSERT(picker && request->n_prompt > 0);
    for (uint32_t i = 0; i < request->n_prompt; i++)
        append(&line, request->tokens.ids[i]);

    uint64_t digest = request->params.n_beams > 0 ? search(picker, request, &line)
                                                  : sample(picker, request, &line);
    memcpy(tokens, line.tokens, sizeof line.tokens);
    picker_free(picker);
    return digest;
}
