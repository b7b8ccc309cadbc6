/* strategy.h: what logit processors, grammars and drafters have in common.
 *
 * Unless a function says otherwise, it is called on the engine's main thread, between two steps of
 * the model, and must not block. A call that fails, or gives an answer that cannot be used, ends
 * that one request with an error.
 */
#ifndef TENON_STRATEGY_H
#define TENON_STRATEGY_H

#include <tenon/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each plugin defines these two as it likes: what it keeps for a model, and for one sequence. The
 * first may be NULL. All of its states have ended before it is closed. */
struct tenon_strategy;
struct tenon_state;

enum tenon_token_flag {
    TENON_TOKEN_SPECIAL = 1,       /* it adds no text */
    TENON_TOKEN_END = 2,           /* the model ends its output with it */
    TENON_TOKEN_NUMERIC = 4,       /* digits, with at most spaces before them */
    TENON_TOKEN_SENTENCE_END = 8,  /* it ends in a line break, or in . ! ? or their CJK forms */
    TENON_TOKEN_MID_WORD = 16,     /* it begins with a letter, a digit or the rest of a character */
    TENON_TOKEN_ENDS_IN_WORD = 32, /* it ends with one, or with an unfinished character */
};

/* The host's. It stays valid and unchanged until the strategy is closed. Any thread may read it. */
struct tenon_vocabulary {
    uint32_t size;
    uint32_t n_tokens; /* the width of a row of logits */

    /* Token i adds the bytes from offsets[i] to offsets[i + 1], which need not be whole UTF-8. */
    const char *bytes;
    const uint32_t *offsets; /* [n_tokens + 1] */
    const uint8_t *flags;    /* [n_tokens], of enum tenon_token_flag; test only those bits */

    uint32_t think_start; /* both are TENON_NO_TOKEN for a model that does not think */
    uint32_t think_end;
};
#define TENON_VOCABULARY_SIZE TENON_SIZE(struct tenon_vocabulary, think_end)

/* Valid only during the call that takes it. */
struct tenon_request {
    uint32_t size;
    uint32_t n_prompt;
    const uint32_t *prompt;

    /* One for each of the plugin's `fields`: that field of the request as JSON text, or NULL. */
    const char *const *values;

    uint32_t max_tokens;  /* of output */
    uint32_t in_thinking; /* 1 if the prompt ends between the think markers */

    /* What was learned from one request may serve another only if their scopes are equal. */
    uint64_t scope[2];
};
#define TENON_REQUEST_SIZE TENON_SIZE(struct tenon_request, scope)

#ifdef __cplusplus
}
#endif

#endif
