/* grammar.h: a plugin that allows only the tokens which keep the output within a language.
 *
 * A state sees the content alone. The host leaves out thinking, and decides when the output may
 * end.
 */
#ifndef TENON_GRAMMAR_H
#define TENON_GRAMMAR_H

#include <tenon/strategy.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_GRAMMAR_ID "tenon.grammar/1"

/* A compiled constraint, as the plugin likes. The host caches it by content, and many states share
 * it. After compile(), only the main thread touches it, so it may hold caches. */
struct tenon_rules;

struct tenon_grammar {
    uint32_t size;
    uint32_t reserved;
    const char *const *fields; /* those of a request that it takes, ending in NULL */

    /* Reads its settings. Both may block. */
    int32_t (*open)(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary,
                    struct tenon_strategy **strategy, struct tenon_error *err);
    void (*close)(struct tenon_strategy *strategy);

    /* On a worker thread, perhaps on several at once, while the main thread goes on; may block.
     * `values` has one entry for each of `fields`: JSON text, or NULL. Leaves *rules NULL if they
     * ask for no constraint. TENON_EINVAL, TENON_EUNSUPPORTED and TENON_ELIMIT refuse the request,
     * with a message that should name the field. */
    int32_t (*compile)(struct tenon_strategy *strategy, const char *const *values,
                       struct tenon_rules **rules, struct tenon_error *err);
    void (*free_rules)(struct tenon_rules *rules); /* after all of their states have ended */

    int32_t (*begin)(struct tenon_rules *rules, struct tenon_state **state,
                     struct tenon_error *err);
    void (*end)(struct tenon_state *state);

    /* Writes all TENON_MASK_WORDS() of the mask of the tokens that may come next. It may be empty
     * only if can_stop(). */
    int32_t (*fill_mask)(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err);

    /* TENON_EINVAL, with the state unchanged, for a token that the mask would not allow. Drafts are
     * tried this way, so it should be far cheaper than a mask. */
    int32_t (*consume)(struct tenon_state *state, uint32_t token, struct tenon_error *err);

    /* Forgets the last n_tokens, of which it has consumed at least that many. */
    void (*wind_back)(struct tenon_state *state, uint32_t n_tokens);

    int32_t (*clone)(const struct tenon_state *state, struct tenon_state **copy,
                     struct tenon_error *err);

    /* 1 if what it has consumed is a whole text of the language. */
    int32_t (*can_stop)(struct tenon_state *state);

    /* Writes up to max_tokens that spell the text which has to come next, and returns how many.
     * They are only drafts, so a wrong guess at the spelling does no harm. May be NULL. */
    uint32_t (*forced_tokens)(struct tenon_state *state, uint32_t *tokens, uint32_t max_tokens);
};
#define TENON_GRAMMAR_SIZE TENON_SIZE(struct tenon_grammar, forced_tokens)

#ifdef __cplusplus
}
#endif

#endif
