#include "dry.h"

#include <math.h>
#include <string.h>

/* Far past where it matters, and a logit stays finite. */
#define MAX_PENALTY 1e30

/* Whether the text ends with the breaker, when its last token is cut to n_bytes. */
static bool ends_with(const struct tenon_vocabulary *vocabulary, const uint32_t *tokens,
                      uint32_t n_tokens, uint32_t n_bytes, const struct breaker *breaker)
{
    uint32_t whole;
    const char *bytes = token_bytes(vocabulary, tokens[n_tokens - 1], &whole);

    for (uint32_t left = breaker->len; left > 0; left--) {
        if (n_bytes == 0 && --n_tokens > 0)
            bytes = token_bytes(vocabulary, tokens[n_tokens - 1], &n_bytes);
        if (n_bytes == 0 || bytes[--n_bytes] != breaker->bytes[left - 1])
            return false;
    }
    return true;
}

bool dry_breaks(const struct dry *dry, const struct tenon_vocabulary *vocabulary,
                const uint32_t *tokens, uint32_t n_tokens)
{
    uint32_t len;

    token_bytes(vocabulary, tokens[n_tokens - 1], &len);
    for (uint32_t i = 0; i < dry->n_breakers; i++) {
        for (uint32_t n_bytes = 1; n_bytes <= len; n_bytes++) {
            if (ends_with(vocabulary, tokens, n_tokens, n_bytes, &dry->breakers[i]))
                return true;
        }
    }
    return false;
}

/* Sets matched[lag] to how many of the last tokens also stood `lag` places earlier. This is the Z
 * function of the reversed window, so it takes linear time. */
static void match_suffixes(const uint32_t *window, uint32_t len, uint32_t *matched)
{
    uint32_t known_lag = 0;
    uint32_t known_end = 0;

    for (uint32_t lag = 1; lag < len; lag++) {
        uint32_t n = 0;

        if (lag < known_end)
            n = matched[lag - known_lag] < known_end - lag ? matched[lag - known_lag]
                                                           : known_end - lag;
        while (lag + n < len && window[len - 1 - n] == window[len - 1 - lag - n])
            n++;

        matched[lag] = n;
        if (lag + n > known_end) {
            known_lag = lag;
            known_end = lag + n;
        }
    }
}

bool dry_penalize(const struct dry *dry, const struct tenon_vocabulary *vocabulary,
                  const uint32_t *tokens, uint32_t n_tokens, uint32_t n_unbroken,
                  struct tally *penalties)
{
    uint32_t len = n_tokens < dry->last_n ? n_tokens : dry->last_n;

    if (len <= dry->allowed_length || n_unbroken < dry->allowed_length)
        return true;

    const uint32_t *window = tokens + n_tokens - len;
    uint32_t *matched = calloc(len, sizeof *matched);
    if (!matched)
        return false;
    match_suffixes(window, len, matched);

    /* First the longest repeat that each token would lengthen, and then its price. */
    for (uint32_t lag = 1; lag < len; lag++) {
        uint32_t n_repeated = matched[lag] < n_unbroken ? matched[lag] : n_unbroken;

        if (n_repeated >= dry->allowed_length) {
            float *longest = tally_at(penalties, window[len - lag]);

            *longest = fmaxf(*longest, (float)n_repeated);
        }
    }
    free(matched);

    for (uint32_t i = 0; i < penalties->len; i++) {
        double excess = (double)penalties->values[i] - dry->allowed_length;
        double penalty = fmin(dry->multiplier * pow(dry->base, excess), MAX_PENALTY);
        bool is_breaker = dry_breaks(dry, vocabulary, &penalties->tokens[i], 1);

        penalties->values[i] = is_breaker ? 0 : (float)penalty;
    }
    return true;
}
