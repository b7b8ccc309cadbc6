#include "sched/pick.h"

#include "sched/row.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WEIGHT 0x1p30F
#define MAX_SHARE 0x1p40F     /* of a row's total */
#define MIN_TEMPERATURE 1e-6F /* below it, the pick is greedy */

enum { DIGIT_BITS = 11, N_DIGITS = 1 << DIGIT_BITS };

struct entry {
    uint64_t rank; /* higher is better, and no two are equal; the low half is the id, inverted */
    uint32_t weight;
};

struct picker {
    uint32_t n_vocab;
    float *exps;        /* all three are [n_vocab] */
    struct entry *kept; /* in order of id */
    struct entry *undecided;
    uint32_t n_kept;
};

struct picker *picker_new(uint32_t n_vocab)
{
    struct picker *picker = calloc(1, sizeof *picker);

    if (!picker)
        return NULL;

    picker->n_vocab = n_vocab;
    picker->exps = calloc(n_vocab, sizeof(float));
    picker->kept = calloc(n_vocab, sizeof(struct entry));
    picker->undecided = calloc(n_vocab, sizeof(struct entry));

    if (!picker->exps || !picker->kept || !picker->undecided) {
        picker_free(picker);
        return NULL;
    }
    return picker;
}

void picker_free(struct picker *picker)
{
    if (!picker)
        return;

    free(picker->exps);
    free(picker->kept);
    free(picker->undecided);
    free(picker);
}

static uint64_t rank_of(float logit, uint32_t id)
{
    uint32_t bits;

    logit += 0.0F; /* so that -0 ties with 0 */
    memcpy(&bits, &logit, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | UINT32_C(1) << 31;
    return (uint64_t)bits << 32 | (uint32_t)~id;
}

static void keep_all(struct picker *picker, const float *logits, float max, float scale)
{
    uint32_t n = 0;

    row_exp(logits, picker->n_vocab, max, scale, picker->exps);
    for (uint32_t id = 0; id < picker->n_vocab; id++) {
        uint32_t weight = (uint32_t)(picker->exps[id] * MAX_WEIGHT);

        picker->kept[n] = (struct entry){rank_of(logits[id], id), weight};
        n += weight > 0;
    }
    picker->n_kept = n;
}

static void keep_from(struct picker *picker, uint64_t lowest_rank, uint32_t lowest_weight)
{
    uint32_t n = 0;

    for (uint32_t i = 0; i < picker->n_kept; i++) {
        if (picker->kept[i].rank >= lowest_rank && picker->kept[i].weight >= lowest_weight)
            picker->kept[n++] = picker->kept[i];
    }
    picker->n_kept = n;
}

static uint64_t kept_weight(const struct picker *picker)
{
    uint64_t sum = 0;

    for (uint32_t i = 0; i < picker->n_kept; i++)
        sum += picker->kept[i].weight;
    return sum;
}

/* The rank at which the best entries' weights, or their count, first reach the target, which is
 * from 1 to their total. A radix selection: each round settles one digit of that rank, with no
 * sorting. */
static uint64_t rank_reaching(struct picker *picker, uint64_t target, bool by_weight)
{
    const struct entry *entries = picker->kept;
    uint32_t n = picker->n_kept;

    for (int shift = 64 - DIGIT_BITS; n > 1; shift = shift > DIGIT_BITS ? shift - DIGIT_BITS : 0) {
        uint64_t sums[N_DIGITS] = {0};
        uint32_t digit = N_DIGITS - 1;
        uint32_t n_left = 0;

        for (uint32_t i = 0; i < n; i++)
            sums[(entries[i].rank >> shift) % N_DIGITS] += by_weight ? entries[i].weight : 1;
        while (digit > 0 && sums[digit] < target)
            target -= sums[digit--];

        for (uint32_t i = 0; i < n; i++) {
            if ((entries[i].rank >> shift) % N_DIGITS == digit)
                picker->undecided[n_left++] = entries[i];
        }
        entries = picker->undecided;
        n = n_left;
    }
    return entries[0].rank;
}

/* SplitMix64's step and output function. */
static uint64_t mix(uint64_t x)
{
    x += UINT64_C(0x9E3779B97F4A7C15);
    x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
    return x ^ x >> 31;
}

struct tenon_pick pick_describe(const struct sampling *sampling, uint32_t position)
{
    bool greedy = !(sampling->temperature >= MIN_TEMPERATURE) || sampling->top_k == 1;

    return (struct tenon_pick){
        .size = TENON_PICK_SIZE,
        .work = TENON_PICK_DRAW,
        .random = mix(mix(sampling->seed) ^ ((uint64_t)sampling->choice << 32 | position)),
        .scale = greedy ? 0 : 1 / fminf(sampling->temperature, 1 / FLT_MIN),
        .top_p = sampling->top_p,
        .top_k = sampling->top_k,
        .min_weight =
            sampling->min_p > 0 ? (uint32_t)ceilf(fminf(sampling->min_p, 1) * MAX_WEIGHT) : 0,
    };
}

static uint32_t draw(struct picker *picker, const struct tenon_pick *pick)
{
    if (pick->top_k > 0 && pick->top_k < picker->n_kept)
        keep_from(picker, rank_reaching(picker, pick->top_k, false), 0);

    if (pick->top_p < 1) {
        double share = ceil((double)pick->top_p * (double)kept_weight(picker));

        keep_from(picker, rank_reaching(picker, (uint64_t)fmax(share, 1), true), 0);
    }
    if (pick->min_weight > 0)
        keep_from(picker, 0, pick->min_weight);

    uint64_t total = kept_weight(picker);
    ASSERT(total > 0);

    uint64_t left = pick->random % total;
    const struct entry *entry = picker->kept;

    for (; left >= entry->weight; entry++)
        left -= entry->weight;
    return ~(uint32_t)entry->rank;
}

bool pick_token(struct picker *picker, const float *logits, const struct tenon_pick *pick,
                uint32_t *id)
{
    float max;

    if (!row_max(logits, picker->n_vocab, &max))
        return false;

    if (pick->scale > 0) {
        keep_all(picker, logits, max, pick->scale);
        *id = draw(picker, pick);
    } else {
        *id = row_find(logits, picker->n_vocab, max);
        picker->kept[0] = (struct entry){rank_of(max, *id), 1};
        picker->n_kept = 1;
    }
    return true;
}

/* Keeps the n highest values in order. Offer ids in rising order, and ties go to the lowest. */
static void offer(struct candidate *top, uint32_t *len, uint32_t n, uint32_t id, float value)
{
    if (*len == n && value <= top[n - 1].logprob)
        return;

    uint32_t at = *len < n ? (*len)++ : n - 1;
    for (; at > 0 && top[at - 1].logprob < value; at--)
        top[at] = top[at - 1];
    top[at] = (struct candidate){id, value};
}

static double log_total_of(float max, uint64_t total)
{
    return max + log((double)total / MAX_SHARE);
}

bool pick_log_total(struct picker *picker, const float *logits, double *log_total)
{
    int64_t total = 0;
    float max;

    if (!row_max(logits, picker->n_vocab, &max))
        return false;

    row_exp(logits, picker->n_vocab, max, 1, picker->exps);
    for (uint32_t id = 0; id < picker->n_vocab; id++)
        total += (int64_t)(picker->exps[id] * MAX_SHARE);
    *log_total = log_total_of(max, (uint64_t)total);
    return true;
}

static uint32_t find_top(const struct picker *picker, const float *logits, double log_total,
                         uint32_t n, struct candidate *top)
{
    uint32_t len = 0;

    for (uint32_t id = 0; n > 0 && id < picker->n_vocab; id++)
        offer(top, &len, n, id, logits[id]);
    while (len > 0 && top[len - 1].logprob == -INFINITY)
        len--;

    for (uint32_t i = 0; i < len; i++)
        top[i].logprob = (float)(top[i].logprob - log_total);
    return len;
}

bool pick_score(struct picker *picker, const float *logits, uint32_t n_top,
                struct scored_token *token)
{
    double log_total;

    ASSERT(n_top <= MAX_TOP_LOGPROBS && token->id < picker->n_vocab);
    if (!pick_log_total(picker, logits, &log_total))
        return false;

    token->logprob = (float)(logits[token->id] - log_total);
    token->n_top = find_top(picker, logits, log_total, n_top, token->top);
    return true;
}

bool pick_read(const struct picker *picker, const struct tenon_pick *pick,
               const struct tenon_picked *picked, struct scored_token *token)
{
    if (picked->token >= picker->n_vocab)
        return false;
    if (pick->work & TENON_PICK_DRAW)
        token->id = picked->token;
    if (!(pick->work & TENON_PICK_SCORE))
        return true;

    double log_total = log_total_of(picked->max, picked->total);
    uint32_t n_top = pick->n_top < picker->n_vocab ? pick->n_top : picker->n_vocab;

    token->logprob = (float)(picked->logit - log_total);
    for (token->n_top = 0; token->n_top < n_top && picked->top_logits[token->n_top] > -INFINITY;
         token->n_top++) {
        uint32_t i = token->n_top;

        if (picked->top[i] >= picker->n_vocab)
            return false;
        token->top[i] =
            (struct candidate){picked->top[i], (float)(picked->top_logits[i] - log_total)};
    }
    return isfinite(log_total) && !isnan(token->logprob);
}

uint32_t pick_top(const struct picker *picker, const float *logits, double log_total, uint32_t n,
                  struct candidate *top)
{
    float max;

    return row_max(logits, picker->n_vocab, &max) ? find_top(picker, logits, log_total, n, top) : 0;
}

uint32_t pick_last_draw(const struct picker *picker, uint32_t n, struct candidate *top)
{
    double total = (double)kept_weight(picker);
    uint32_t len = 0;

    for (uint32_t i = 0; i < picker->n_kept; i++)
        offer(top, &len, n, ~(uint32_t)picker->kept[i].rank, (float)picker->kept[i].weight);
    for (uint32_t i = 0; i < len; i++)
        top[i].logprob = (float)log(top[i].logprob / total);
    return len;
}
