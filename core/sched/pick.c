#include "sched/pick.h"

#include "sched/row.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WEIGHT 0x1p30F
#define MIN_TEMPERATURE 1e-6F /* below it, the pick is greedy */

enum { DIGIT_BITS = 11, N_DIGITS = 1 << DIGIT_BITS };

struct entry {
    uint64_t rank; /* higher is better, and no two are equal; the low half is the id, inverted */
    uint32_t weight;
};

struct picker {
    uint32_t n_vocab;
    float *edited; /* all four are [n_vocab] */
    float *exps;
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
    picker->edited = calloc(n_vocab, sizeof(float));
    picker->exps = calloc(n_vocab, sizeof(float));
    picker->kept = calloc(n_vocab, sizeof(struct entry));
    picker->undecided = calloc(n_vocab, sizeof(struct entry));

    if (!picker->edited || !picker->exps || !picker->kept || !picker->undecided) {
        picker_free(picker);
        return NULL;
    }
    return picker;
}

void picker_free(struct picker *picker)
{
    if (!picker)
        return;

    free(picker->edited);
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

static void keep_all(struct picker *picker, const float *logits, float max, float temperature)
{
    uint32_t n = 0;

    row_exp(logits, picker->n_vocab, max, 1 / fminf(temperature, FLT_MAX), picker->exps);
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

static uint32_t draw(struct picker *picker, const struct sampling *sampling, uint32_t position)
{
    if (sampling->top_k > 0 && sampling->top_k < picker->n_kept)
        keep_from(picker, rank_reaching(picker, sampling->top_k, false), 0);

    if (sampling->top_p < 1) {
        double share = ceil((double)sampling->top_p * (double)kept_weight(picker));

        keep_from(picker, rank_reaching(picker, (uint64_t)fmax(share, 1), true), 0);
    }
    if (sampling->min_p > 0)
        keep_from(picker, 0, (uint32_t)ceilf(fminf(sampling->min_p, 1) * MAX_WEIGHT));

    uint64_t total = kept_weight(picker);
    ASSERT(total > 0);

    uint64_t random = mix(mix(sampling->seed) ^ ((uint64_t)sampling->choice << 32 | position));
    uint64_t left = random % total;
    const struct entry *entry = picker->kept;

    for (; left >= entry->weight; entry++)
        left -= entry->weight;
    return ~(uint32_t)entry->rank;
}

/* The row itself, with no copy, if nothing is banned. */
static const float *without(struct picker *picker, const float *logits, const struct tokens *banned)
{
    if (!banned || banned->len == 0)
        return logits;

    memcpy(picker->edited, logits, picker->n_vocab * sizeof(float));
    for (size_t i = 0; i < banned->len; i++) {
        if (banned->ids[i] < picker->n_vocab)
            picker->edited[banned->ids[i]] = -INFINITY;
    }
    return picker->edited;
}

bool pick_token(struct picker *picker, const float *logits, const struct sampling *sampling,
                uint32_t position, const struct tokens *banned, uint32_t *id)
{
    float max;

    logits = without(picker, logits, banned);
    if (!row_max(logits, picker->n_vocab, &max))
        return false;

    if (sampling->temperature >= MIN_TEMPERATURE && sampling->top_k != 1) {
        keep_all(picker, logits, max, sampling->temperature);
        *id = draw(picker, sampling, position);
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

static bool find_log_total(struct picker *picker, const float *logits, double *log_total)
{
    double sum = 0;
    float max;

    if (!row_max(logits, picker->n_vocab, &max))
        return false;

    row_exp(logits, picker->n_vocab, max, 1, picker->exps);
    for (uint32_t id = 0; id < picker->n_vocab; id++)
        sum += picker->exps[id];
    *log_total = max + log(sum);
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
    if (!find_log_total(picker, logits, &log_total))
        return false;

    token->logprob = (float)(logits[token->id] - log_total);
    token->n_top = find_top(picker, logits, log_total, n_top, token->top);
    return true;
}

uint32_t pick_top(struct picker *picker, const float *logits, const struct tokens *banned,
                  uint32_t n, struct candidate *top)
{
    double log_total;

    if (!find_log_total(picker, logits, &log_total))
        return 0;
    return find_top(picker, without(picker, logits, banned), log_total, n, top);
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
